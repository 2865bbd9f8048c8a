"""The gateways as processes, each with one worker, in front of the mock's Chat endpoint."""

from __future__ import annotations

import http.client
import json
import re
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from benchmarks import BenchmarkError
from benchmarks.arena import Arena, Child
from benchmarks.script import KEY, MODEL

_START_SECONDS = 180


@dataclass(frozen=True)
class Gateway:
    url: str
    pid: int

    def cpu_seconds(self) -> float:
        # Linux numbers another process's CPU clock like this: see clock_getcpuclockid(3).
        return time.clock_gettime(~self.pid << 3 | 2)

    def megabytes(self) -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.findall(r"VmRSS:\s*(\d+)", status)[0]) * 1024 / 1e6

    def wait_until_idle(self) -> None:
        """Wait for the work that it leaves until after the answer, such as logging."""
        for _ in range(100):
            before = self.cpu_seconds()
            time.sleep(0.05)
            if self.cpu_seconds() - before < 0.002:
                return


def contenders(arena: Arena) -> list[str]:
    return ["turnwire", "LiteLLM"] if arena.litellm_python else ["turnwire"]


@contextmanager
def serving(arena: Arena, name: str) -> Iterator[Gateway]:
    """Start a gateway, and wait until it says that it is healthy."""
    if sys.platform != "linux":
        raise BenchmarkError("The gateway's rows need Linux. Name the other rows to run them.")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    health: str | None = None
    if name in ("turnwire", "LiteLLM"):
        command, health = _turnwire(arena) if name == "turnwire" else _litellm(arena)
        command += ["--host", "127.0.0.1", "--port", port]
    else:
        command = (_switchyard if name == "switchyard" else _codex_relay)(arena, port)
    settings = {"TURNWIRE_GATEWAY_TOKEN": KEY, "TURNWIRE_UPSTREAM_KEY": KEY}
    with arena.start(name, command, settings=settings, is_heard=False) as child:
        _wait_for(child, port, health)
        yield Gateway(f"http://127.0.0.1:{port}/v1", child.process.pid)


@contextmanager
def piping(arena: Arena) -> Iterator[Gateway]:
    mock = urlsplit(arena.mock_url("responses"))
    with arena.start("The pipe", [sys.executable, "-m", "benchmarks.pipe", mock.port]) as child:
        yield Gateway(f"http://127.0.0.1:{int(child.hear())}{mock.path}", child.process.pid)


def _turnwire(arena: Arena) -> tuple[list[object], str]:
    upstream = ["--upstream", arena.mock_url("chat"), "--upstream-endpoint", "chat"]
    return [
        Path(sys.executable).with_name("turnwire"),
        "serve",
        "--responses",
        *upstream,
    ], "/health"


def _litellm(arena: Arena) -> tuple[list[object], str]:
    assert arena.litellm_python is not None
    upstream = {
        "model": f"openai/{MODEL}",
        "api_base": arena.mock_url("chat"),
        "api_key": KEY,
        "use_chat_completions_api": True,
    }
    settings = {
        "model_list": [{"model_name": MODEL, "litellm_params": upstream}],
        "general_settings": {"master_key": KEY},
    }
    config = arena.folder / "litellm.yaml"
    config.write_text(json.dumps(settings))
    return [arena.litellm_python.with_name("litellm"), "--config", config], "/health/liveliness"


def _switchyard(arena: Arena, port: int) -> list[object]:
    """Its wheel has no executable: the Rust server runs inside Python."""
    routes = arena.folder / "switchyard.toml"
    upstream = f'base_url = "{arena.mock_url("chat")}", api_key_env = "TURNWIRE_UPSTREAM_KEY"'
    routes.write_text(
        "schema_version = 1\n"
        f'llm_clients.chat = {{ format = "openai_chat", {upstream} }}\n'
        f'targets.model = {{ id = "{MODEL}", llm_client = "chat" }}\n'
        f'routes.model = {{ id = "{MODEL}", type = "passthrough", target = "model" }}\n'
    )
    program = (
        "import threading, switchyard_rust.server as rust\n"
        f"with rust.Server({str(routes)!r}, {port}): threading.Event().wait()"
    )
    return [arena.compiled_pythons["switchyard"], "-c", program]


def _codex_relay(arena: Arena, port: int) -> list[object]:
    program = arena.compiled_pythons["codex-relay"].with_name("codex-relay")
    upstream = ["--upstream", arena.mock_url("chat"), "--api-key", KEY]
    return [program, *upstream, "--bind", "127.0.0.1", "--port", port]


def _wait_for(child: Child, port: int, path: str | None) -> None:
    """Without a path, wait until it takes a connection."""
    deadline = time.monotonic() + _START_SECONDS
    while child.process.poll() is None and time.monotonic() < deadline:
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=10)
        with suppress(OSError), closing(connection):
            if path is None:
                return connection.connect()
            connection.request("GET", path)
            if connection.getresponse().status == 200:
                return None
        time.sleep(0.02)
    raise child.failure("did not start")
