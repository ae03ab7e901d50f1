"""Keep .venv at the pinned versions. The arguments are extras to install. Needs only the standard library."""

import fcntl
import hashlib
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"
STAMP = VENV / "installed"
CONSTRAINTS = ROOT / "infra" / "constraints.txt"
UV, UV_FOLDER = "uv==0.14.0", VENV / "installer"


def fail(message: str) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(2)


def run(*command: str | Path) -> None:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, cwd=ROOT, errors="replace")
    if done.returncode != 0:
        fail(f"{done.stdout}{done.stderr}\nCould not set up {VENV}. Put the above right and try again.")


def provide_uv() -> None:
    """pip takes over a minute for the development packages. uv stays out of .venv/bin, which tests see."""
    if not (shutil.which("uv") or UV_FOLDER.exists()):
        run(ROOT / "infra" / "pip-install", PYTHON, "--target", UV_FOLDER, UV)
    os.environ["PATH"] += f"{os.pathsep}{UV_FOLDER / 'bin'}"


def prepare(extras: set[str]) -> None:
    # The path counts too: a virtual environment does not survive a move.
    recipe = bytes(ROOT) + CONSTRAINTS.read_bytes() + (ROOT / "pyproject.toml").read_bytes()
    digest = hashlib.sha256(recipe).hexdigest()
    stamp = STAMP.read_text().split() if STAMP.exists() and PYTHON.exists() else []
    if stamp[:1] == [digest] and extras <= set(stamp[1:]):
        if "dev" in extras:
            provide_uv()  # The install check needs it, and it may have left PATH since.
        return

    extras = extras | set(stamp[1:])
    print(f"Installing loopwright's dependencies into {VENV}", file=sys.stderr)
    if not stamp:
        if not (importlib.util.find_spec("venv") and importlib.util.find_spec("ensurepip")):
            fail(
                f"{sys.executable} cannot make virtual environments. On Debian or Ubuntu, run: "
                f"sudo apt install python3.{sys.version_info.minor}-venv"
            )
        run(sys.executable, "-m", "venv", "--clear", VENV)
    if "dev" in extras:
        provide_uv()
    project = f".[{','.join(sorted(extras))}]" if extras else "."
    run(ROOT / "infra" / "pip-install", PYTHON, "--constraint", CONSTRAINTS, "--editable", project)
    STAMP.write_text(" ".join([digest, *sorted(extras)]))


if __name__ == "__main__":
    # Two first commands at once would otherwise install over each other.
    fcntl.flock(os.open(ROOT / "infra", os.O_RDONLY), fcntl.LOCK_EX)
    try:
        prepare(set(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
    except OSError as error:
        fail(f"Could not set up {VENV}: {error}")
