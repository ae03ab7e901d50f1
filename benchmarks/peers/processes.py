"""The benchmark's own child processes, and the stand-in as the benchmark sees it."""

import contextlib
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from benchmarks.peers.task import Task
from benchmarks.rig import ROOT
from loopwright.domain.common.errors import LoopwrightError

PATH = "/usr/local/bin:/usr/bin:/bin"


class Child:
    """Speaks JSON, a line at a time. Its first line says that it is ready."""

    def __init__(self, module: str, process: subprocess.Popen[str], log: IO[str]) -> None:
        self._module, self._process, self._log = module, process, log
        self.pid = process.pid
        self.greeting = self._read()

    def ask(self, question: object) -> Any:
        with contextlib.suppress(BrokenPipeError):  # reading then gives the reason
            print(json.dumps(question), file=self._process.stdin, flush=True)
        return self._read()

    def log(self) -> str:
        self._log.seek(0)
        return self._log.read()

    def require_alive(self) -> None:
        if self._process.poll() is not None:
            raise LoopwrightError(f"{self.log()[-3000:]}\n{self._module} stopped, as above.")

    def _read(self) -> Any:
        assert self._process.stdout
        if not (line := self._process.stdout.readline()):
            self._process.wait()
            self.require_alive()
        return json.loads(line)


@contextlib.contextmanager
def child(python: Path, module: str, *arguments: str, cwd: Path, env: Mapping[str, str]) -> Iterator[Child]:
    """It gets an empty home, and of our environment nothing."""
    with (
        tempfile.TemporaryDirectory(prefix="loopwright-benchmark-") as home,
        tempfile.TemporaryFile("a+", errors="replace") as log,
        subprocess.Popen(
            [python, "-m", f"benchmarks.peers.{module}", *arguments],
            cwd=cwd,
            env={"HOME": home, "PATH": PATH, "PYTHONPATH": str(ROOT), **env},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        ) as process,
    ):
        try:
            yield Child(module, process, log)
        finally:
            process.kill()
            process.wait()


class Model:
    def __init__(self, process: Child) -> None:
        self._process = process
        self.pid = process.pid
        self.url: str = process.greeting["url"]
        self.api_key: str = process.greeting["api_key"]

    def notes(self, task: Task) -> dict[str, Any]:
        """What the stand-in saw of a task. One rejected request voids the measurement."""
        notes: dict[str, Any] = self._process.ask(task.name)
        if notes["rejections"]:
            raise LoopwrightError(f"The stand-in rejected a request: {notes['rejections'][0]}")
        return notes


@contextlib.contextmanager
def stand_in() -> Iterator[Model]:
    with child(Path(sys.executable), "model", cwd=ROOT, env={}) as process:
        yield Model(process)
