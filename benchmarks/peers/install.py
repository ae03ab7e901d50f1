"""An environment for each peer, so that neither pays for importing the other's dependencies."""

import hashlib
import subprocess
import sys
from pathlib import Path

from filelock import FileLock

from benchmarks.rig import ROOT, progress
from loopwright.domain.common.errors import LoopwrightError

CONSTRAINTS = Path(__file__).with_name("constraints.txt")
PINS = dict(line.split("==") for line in CONSTRAINTS.read_text().splitlines() if "==" in line)
REQUIREMENTS = {"pydantic-ai": "pydantic-ai-slim[temporal,anthropic]", "mini-swe-agent": "mini-swe-agent"}
FOLDER = (ROOT / ".venv-peers").resolve()  # checkouts that link to one folder must agree on its stamps


def python_of(peer: str) -> Path:
    return FOLDER / peer / "bin" / "python"


def install(peer: str) -> None:
    python, stamp = python_of(peer), FOLDER / peer / "installed"
    recipe = f"{python} {sys.version} {REQUIREMENTS[peer]} {PINS}"
    digest = hashlib.sha256(recipe.encode()).hexdigest()
    FOLDER.mkdir(exist_ok=True)
    with FileLock(FOLDER / f"{peer}.lock"):
        if python.exists() and stamp.exists() and stamp.read_text() == digest:
            return
        progress(f"Installing {peer} into {stamp.parent}")
        _run(sys.executable, "-m", "venv", "--clear", stamp.parent)
        # What is imported gets compiled while warming up.
        _run(python, "-m", "pip", "install", "--no-compile", "--constraint", CONSTRAINTS, REQUIREMENTS[peer])
        stamp.write_text(digest)


def _run(*command: str | Path) -> None:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
    if done.returncode != 0:
        raise LoopwrightError(f"{done.stderr}\nCould not install a peer. Put the above right and try again.")
