"""Reading and writing a worktree's files with no more reach than its commands have."""

import asyncio
import os
from pathlib import Path

from loopwright.adapters.sandbox.output import OUTPUT_LIMIT, as_text
from loopwright.adapters.sandbox.process import Launch, supervise
from loopwright.adapters.sandbox.runner import View
from loopwright.domain.common.errors import LoopwrightError

_FOLDER = 21
_TIMEOUT_SECONDS = 60
_REGULAR = f"""
[ -d "$1" ] && exit {_FOLDER}
[ -e "$1" ] && [ ! -f "$1" ] && {{ echo "it is not a regular file"; exit 1; }}
"""
_READ = f"""{_REGULAR}
[ -e "$1" ] || {{ echo "it does not exist"; exit 1; }}
exec head -c {OUTPUT_LIMIT} "$1"
"""
# By way of a copy, which keeps the mode and never leaves half a file.
_WRITE = f"""{_REGULAR}
set -e
draft="${{1%/*}}/.loopwright-draft-$2"
trap 'rm -f "$draft"' EXIT
mkdir -p "${{1%/*}}"
if [ -e "$1" ]; then cp -p "$1" "$draft"; fi
cat > "$draft"
mv -f "$draft" "$1"
"""
_TOO_LARGE = "it is over 8 MB. Use a shell command, such as head or sed, on the part that you need"


async def read_file(launch: Launch, view: View, repo: str, path: str) -> bytes:
    inside = await asyncio.to_thread(_locate, view, repo, path)
    done = await supervise(launch, ["sh", "-c", _READ, "read", f"./{inside}"], b"", _TIMEOUT_SECONDS)
    if done.exit_code == _FOLDER:
        raise IsADirectoryError(path)
    if done.exit_code:
        raise LoopwrightError(f"Cannot read {path}: {as_text(done.output[-500:]).strip()}.")
    if len(done.output) >= OUTPUT_LIMIT:
        raise LoopwrightError(f"Cannot read {path}: {_TOO_LARGE}.")
    return done.output


async def write_file(launch: Launch, view: View, repo: str, path: str, data: bytes) -> None:
    inside = await asyncio.to_thread(_locate, view, repo, path)
    if len(data) >= OUTPUT_LIMIT:
        raise LoopwrightError(f"Cannot write {path}: {_TOO_LARGE}.")
    if any(inside.is_relative_to(folder) for folder in view.lent):
        raise LoopwrightError(
            f"Cannot write {path}: installed dependencies and lent files cannot be changed."
        )
    if any(inside.is_relative_to(folder) for folder in view.submodules):
        raise LoopwrightError(f"Cannot write {path}: it is in a submodule, and would not be committed.")
    program = ["sh", "-c", _WRITE, "write", f"./{inside}", os.urandom(4).hex()]
    done = await supervise(launch, program, data, _TIMEOUT_SECONDS)
    if done.exit_code:
        why = "it is a folder" if done.exit_code == _FOLDER else as_text(done.output).strip()
        raise LoopwrightError(f"Cannot write {path}: {why}.")


def _locate(view: View, repo: str, path: str) -> Path:
    """Where `path` leads, relative to the worktree."""
    if not path or len(path) > 4096 or any(c == "\0" or "\ud800" <= c <= "\udfff" for c in path):
        raise LoopwrightError(f"{path[:200]!r} is not a valid path. Give one relative to the repository.")
    given = Path(path)
    if given.is_relative_to(repo) and not given.is_relative_to(view.tree):
        given = given.relative_to(repo)
    real = Path(os.path.realpath(view.tree / given))
    if not real.is_relative_to(view.tree):
        raise LoopwrightError(f"{path} leads outside the repository. Give a path inside it.")
    return real.relative_to(view.tree)
