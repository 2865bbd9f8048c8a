"""The processes of a soak: Valkey, three upstreams and the gateways."""

from __future__ import annotations

import multiprocessing
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import NamedTuple

from soaking import upstream

RATE = 120
_SPAWN = multiprocessing.get_context("spawn")


class Gateway(NamedTuple):
    process: subprocess.Popen[bytes]
    url: str

    def megabytes(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmRSS:")[2].split()[0]) / 1024


class Site:
    def __init__(self, stack: ExitStack, pace: float) -> None:
        self._stack, self._pace = stack, pace
        self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self._ports = {name: self._reserve() for name in ("a", "b", "spare")}
        self.upstreams = {name: self.start_upstream(name) for name in self._ports}
        self._store = self._reserve()
        program = shutil.which("valkey-server") or sys.exit("valkey-server is not on PATH.")
        self._run("valkey", [program, "--bind", "127.0.0.1", "--port", str(self._store)])
        for port in (self._store, *self._ports.values()):
            while not _is_listening(port):
                time.sleep(0.05)

    def spawn(self, target: Callable[..., object], *arguments: object) -> BaseProcess:
        process = _SPAWN.Process(target=target, args=arguments)
        process.start()
        self._stack.callback(process.join)
        self._stack.callback(process.kill)
        return process

    def start_upstream(self, name: str) -> BaseProcess:
        return self.spawn(upstream.serve, name, self._ports[name], self._pace)

    def configure(self, *secrets: str) -> None:
        a, b, spare = (f"http://127.0.0.1:{port}/v1" for port in self._ports.values())
        (self._folder / "team.toml").write_text(f"""
            [gateway]
            http = {{ port = 0, drain_delay = {self._pace * upstream.DELTAS + 3} }}
            store.url = "redis://127.0.0.1:{self._store}"
            upstreams = {{ main.url = ["{a}", "{b}"], spare.url = "{spare}" }}
            models.m = [{{ upstream = "main" }}, {{ upstream = "spare" }}]
            [gateway.tokens]
            team.secrets = {list(secrets)}
            probe = "probe"
            limited = {{ secrets = "limited", requests_per_minute = {RATE} }}
            flood = {{ secrets = "flood", max_concurrent = 50 }}
            stall = "stall"
        """)

    def start_gateway(self) -> Gateway:
        name = f"gateway-{time.monotonic()}"
        flags = ["-m", "turnwire", "serve", "--responses", "--config", "team.toml"]
        process, log = self._run(name, [sys.executable, *flags]), self._folder / name
        while not (found := re.search(r"Listening on (\S+)/v1\n", log.read_text())):
            assert process.poll() is None, log.read_text()
            time.sleep(0.05)
        return Gateway(process, found[1])

    def _run(self, name: str, command: list[str]) -> subprocess.Popen[bytes]:
        env = {k: v for k, v in os.environ.items() if not k.startswith("TURNWIRE_")}
        with (self._folder / name).open("wb") as log:
            process = subprocess.Popen(command, cwd=self._folder, env=env, stdout=log, stderr=log)
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        return process

    def _reserve(self) -> int:
        """Hold a port without listening, so that it stays ours while its server is dead."""
        holder = self._stack.enter_context(socket.socket())
        for option in (socket.SO_REUSEADDR, socket.SO_REUSEPORT):
            holder.setsockopt(socket.SOL_SOCKET, option, 1)
        holder.bind(("127.0.0.1", 0))
        return int(holder.getsockname()[1])


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
