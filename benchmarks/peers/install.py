"""An environment for each peer and for the release, so that none imports another's dependencies."""

import hashlib
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from filelock import FileLock

from benchmarks.rig import ROOT, progress
from loopwright.adapters.git.command import Git
from loopwright.domain.common.errors import LoopwrightError

CONSTRAINTS = Path(__file__).with_name("constraints.txt")
PINS = dict(line.split("==") for line in CONSTRAINTS.read_text().splitlines() if "==" in line)
REQUIREMENTS = {"pydantic-ai": "pydantic-ai-slim[temporal,anthropic]", "mini-swe-agent": "mini-swe-agent"}
RELEASE, RELEASE_COMMIT = "loopwright-0.1.0", "ded40fd30925bffe2c1591ead94660172e062df3"
FOLDER = (ROOT / ".venv-peers").resolve()  # checkouts that link to one folder must agree on its stamps


def python_of(peer: str) -> Path:
    return FOLDER / peer / "bin" / "python"


def install(peer: str) -> None:
    python, stamp = python_of(peer), FOLDER / peer / "installed"
    wanted = RELEASE_COMMIT if peer == RELEASE else f"{REQUIREMENTS[peer]} {PINS}"
    digest = hashlib.sha256(f"{python} {sys.version} {wanted}".encode()).hexdigest()
    FOLDER.mkdir(exist_ok=True)
    with FileLock(FOLDER / f"{peer}.lock"):
        if python.exists() and stamp.exists() and stamp.read_text() == digest:
            return
        progress(f"Installing {peer} into {stamp.parent}")
        with (
            _released() if peer == RELEASE else nullcontext((REQUIREMENTS[peer], CONSTRAINTS)) as (what, pins)
        ):
            _run(sys.executable, "-m", "venv", "--clear", stamp.parent)
            # What is imported gets compiled while warming up.
            _run(python, "-m", "pip", "install", "--no-compile", "--constraint", pins, what)
        stamp.write_text(digest)


@contextmanager
def _released() -> Iterator[tuple[str, Path]]:
    """Give the release's source, from this repository's history, and the versions that it was pinned to."""
    git = Git.as_user(ROOT)
    if git.attempt("cat-file", "-e", RELEASE_COMMIT) is None:
        raise LoopwrightError(
            f"The benchmark installs {RELEASE} from commit {RELEASE_COMMIT[:12]}, which {ROOT} lacks. "
            "In a shallow clone, run `git fetch --unshallow`. Or choose other parts with --only."
        )
    with tempfile.TemporaryDirectory(prefix="loopwright-release-") as folder:
        source = Path(folder, "source")
        source.mkdir()
        unpacking = git.using(GIT_WORK_TREE=source, GIT_INDEX_FILE=Path(folder, "index"))
        unpacking("read-tree", "--reset", "-u", "--no-sparse-checkout", RELEASE_COMMIT)
        yield str(source), source / "infra/constraints.txt"


def _run(*command: str | Path) -> None:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
    if done.returncode != 0:
        raise LoopwrightError(f"{done.stderr}\nCould not install a peer. Put the above right and try again.")
