"""The processes of a run: the mock, and one for each contestant."""

from __future__ import annotations

import json
import os
import resource
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from functools import cached_property
from pathlib import Path

from benchmarks import BenchmarkError, peers
from benchmarks.contestants import LITELLM, Contestant
from benchmarks.script import Endpoint
from benchmarks.worker import Cost, Job

_SCRIPTS = Path(__file__).resolve().parents[1]
_ANSWER_SECONDS = 300
_OPEN_FILES = 8192


class Child:
    """A process of ours. What it says on stderr is shown only if it fails."""

    def __init__(self, name: str, process: subprocess.Popen[str], log: Path) -> None:
        self.name = name
        self.process = process
        self._log = log

    def ask(self, line: str) -> str:
        assert self.process.stdin is not None
        print(line, file=self.process.stdin, flush=True)
        return self.hear()

    def hear(self) -> str:
        assert self.process.stdout is not None
        watchdog = threading.Timer(_ANSWER_SECONDS, self.process.kill)
        watchdog.start()
        try:
            line: str = self.process.stdout.readline()
        finally:
            watchdog.cancel()
        if not line:
            raise self.failure(f"failed, or took more than {_ANSWER_SECONDS} s")
        return line

    def failure(self, what: str) -> BenchmarkError:
        return BenchmarkError(f"{self.name} {what}:\n{self._log.read_text()[-3000:]}")


class Arena(ExitStack):
    """Starts each process when it is first needed, and ends them all on exit."""

    def __init__(self, litellm_environment: Path | None, compiled: Path | None = None) -> None:
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self._litellm_environment = litellm_environment
        self._compiled = compiled
        self._workers: dict[Contestant, Child] = {}
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(_OPEN_FILES, hard)), hard))

    def mock_url(self, endpoint: Endpoint) -> str:
        return f"http://127.0.0.1:{self._mock_port}/only-{endpoint}/v1"

    @cached_property
    def _mock_port(self) -> int:
        mock = self.enter_context(self.start("The mock", [sys.executable, "-m", "benchmarks.mock"]))
        return int(mock.hear())

    @cached_property
    def litellm_python(self) -> Path | None:
        """The interpreter that has LiteLLM, or None if this run leaves it out."""
        return self._litellm_environment and peers.install("LiteLLM", self._litellm_environment)

    @cached_property
    def compiled_pythons(self) -> dict[str, Path]:
        """The interpreter of each compiled gateway's environment, by its name."""
        folder, names = self._compiled, ("switchyard", "codex-relay")
        return {name: peers.install(name, folder / name) for name in names} if folder else {}

    def measure(self, contestant: Contestant, job: Job) -> Cost:
        if contestant not in self._workers:
            python = self.litellm_python if contestant is LITELLM else sys.executable
            arguments = [contestant.module, contestant.variant]
            worker = self.start(contestant.name, [python, "-m", "benchmarks.worker", *arguments])
            self._workers[contestant] = self.enter_context(worker)
        order = json.dumps([self.mock_url(job.endpoint), asdict(job)])
        return Cost(**json.loads(self._workers[contestant].ask(order)))

    @contextmanager
    def start(
        self,
        name: str,
        command: Sequence[object],
        *,
        settings: Mapping[str, str] | None = None,
        is_heard: bool = True,
    ) -> Iterator[Child]:
        # None of the user's keys, proxies or Python switches reach a contestant.
        environment = {
            "PATH": os.environ.get("PATH", ""),
            "HOME": str(self.folder),
            "PYTHONPATH": str(_SCRIPTS),
            **peers.OFFLINE,
            **(settings or {}),
        }
        with tempfile.NamedTemporaryFile(dir=self.folder) as log:
            process = subprocess.Popen(
                list(map(str, command)),
                cwd=self.folder,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE if is_heard else log,
                stderr=log,
                text=True,
            )
            with process:
                try:
                    yield Child(name, process, Path(log.name))
                finally:
                    process.kill()
