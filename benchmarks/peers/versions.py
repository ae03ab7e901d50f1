"""This checkout and the release, each as shipped, with its own home, stack and client process."""

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.peers.contenders import OURS
from benchmarks.peers.install import FOLDER, RELEASE, python_of
from benchmarks.peers.processes import PATH, Child, Model, child
from benchmarks.peers.task import Task
from benchmarks.rig import TOOL_CACHE
from loopwright.domain.common.errors import LoopwrightError

_DOWNLOADS = re.compile(r"(?i:_proxy)$|^SSL_CERT_|^CONDA|^RATTLER_")


@dataclass(frozen=True)
class Timing:
    began: float
    """The client's call, by `time.time`."""
    seconds: float
    """From that call until the client has the final status."""


@dataclass(frozen=True)
class Version:
    name: str
    home: Path
    stack: dict[str, Any]
    """What `loopwright up --json` printed."""
    _client: Child
    _model: Model

    def run(self, tasks: Sequence[Task], repo: Path, checks: Sequence[str], **options: Any) -> list[Timing]:
        """Run the tasks as goals, all at once. Raise unless each was verified, after all of its turns."""
        shared = {"repo": str(repo), "checks": checks, **options}
        endings = self._client.ask([{"goal": task.text, "id": task.name} | shared for task in tasks])
        for task, ending in zip(tasks, endings, strict=True):
            turns = len(self._model.notes(task)["gaps"])
            if (ending["status"], ending["iterations"], turns) != ("verified", task.setbacks + 1, task.turns):
                raise LoopwrightError(
                    f"A goal of {self.name} ended as {ending['status']} in iteration {ending['iterations']}, "
                    f"after {turns} of {task.turns} turns. {ending['reason']}"
                )
        return [Timing(ending["began"], ending["seconds"]) for ending in endings]


@contextlib.contextmanager
def running(name: str, model: Model, sandbox: str) -> Iterator[Version]:
    """Start `OURS` or `RELEASE`. The release keeps its tools apart, since it may fetch others."""
    python = {OURS: Path(sys.executable), RELEASE: python_of(RELEASE)}[name]
    with tempfile.TemporaryDirectory(prefix="loopwright-benchmark-") as folder:
        home = Path(folder, "home")
        env = {
            "HOME": folder,
            "PATH": PATH,
            "ANTHROPIC_API_KEY": model.api_key,
            "ANTHROPIC_BASE_URL": model.url,
            "LOOPWRIGHT_HOME": str(home),
            "LOOPWRIGHT_CACHE": str(TOOL_CACHE if name == OURS else FOLDER / f"{RELEASE}-cache"),
            "LOOPWRIGHT_SANDBOX": sandbox,
        }

        def command(word: str) -> dict[str, Any]:
            line = [str(python), "-m", "loopwright", word, "--json"]
            done = subprocess.run(line, cwd=folder, env=_download_settings() | env, capture_output=True)
            if done.returncode:
                said = (done.stderr or done.stdout).decode(errors="replace")
                raise LoopwrightError(f"{said}\n`loopwright {word}` of {name} failed, as above.")
            return dict(json.loads(done.stdout))

        try:
            stack = command("up")
            with child(python, "goal_client", cwd=Path(folder), env=env) as client:
                yield Version(name, home, stack, client, model)
        finally:
            command("down")


def _download_settings() -> dict[str, str]:
    """Return the variables without which a first start may not reach its tools."""
    return {name: value for name, value in os.environ.items() if _DOWNLOADS.search(name)}
