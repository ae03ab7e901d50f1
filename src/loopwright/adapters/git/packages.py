"""Copies the installed packages out of a `.venv` or `node_modules`, for a stranger's code.

These folders also hold credentials, caches built from the user's files, and copies of their own projects.
Every call blocks.
"""

import contextlib
import csv
import json
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from loopwright.adapters.host.files import delete
from loopwright.adapters.sandbox.dependencies import clone
from loopwright.domain.common.secrets import is_dotenv

_PACKAGE_STORES = (".pnpm", ".store", ".bun")
_NEVER = (".npmrc", ".yarnrc", ".yarnrc.yml", ".git", ".cache", "direct_url.json")


def copy_packages(source: Path, target: Path) -> None:
    """Make `target`, unless it is there. Its files may be hard links, so nothing may write to them."""
    if target.exists():
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(dir=target.parent), target.name)
    try:
        clone(source, draft, share=True)
        _prune(draft, _is_node_package if target.name == "node_modules" else _installed_in(draft))
        with contextlib.suppress(OSError):  # Another worktree of the run made it meanwhile.
            draft.rename(target)
    finally:
        delete(draft.parent)


def _prune(root: Path, stays: Callable[[Path], bool]) -> None:
    for parent, folders, files in os.walk(root):
        for name in (*folders, *files):
            if name in _NEVER or is_dotenv(name) or not stays(Path(parent, name)):
                delete(Path(parent, name))


def _is_node_package(path: Path) -> bool:
    if path.parent.name in _PACKAGE_STORES:
        return path.is_dir() and "@file+" not in path.name and "@git+" not in path.name
    if path.parent.name != "node_modules" or path.name in (".bin", *_PACKAGE_STORES):
        return True
    return not path.name.startswith(".") and (path.is_symlink() or path.is_dir())


def _installed_in(environment: Path) -> Callable[[Path], bool]:
    """Return a test for the interpreter, the files that an installer recorded, and their folders."""
    files = {environment / "pyvenv.cfg", environment / "lib64", *environment.glob("bin/python*")}
    files |= {Path(os.path.normpath(path)) for path in _recorded(environment)}
    kept = files | {
        parent for folder in {path.parent for path in files} for parent in (folder, *folder.parents)
    }

    def stays(path: Path) -> bool:
        if path.parent.name == "__pycache__":
            return path.parent.with_name(f"{path.name.partition('.')[0]}.py") in kept
        return path in kept or path.name == "__pycache__"

    return stays


def _recorded(environment: Path) -> Iterator[Path]:
    for record in environment.glob("lib/*/site-packages/*.dist-info/RECORD"):
        if not _is_a_local_copy(record.with_name("direct_url.json")):
            rows = csv.reader(record.read_text(errors="replace").splitlines())
            yield from (record.parent.parent / row[0] for row in rows if row)
    for record in environment.glob("conda-meta/*.json"):
        with contextlib.suppress(ValueError, LookupError, TypeError):
            yield from (environment / name for name in json.loads(record.read_bytes())["files"])


def _is_a_local_copy(origin: Path) -> bool:
    """Tell whether a package was copied from a folder, a file or a repository, and not from an index."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        return not json.loads(origin.read_bytes())["dir_info"]["editable"]
    return origin.exists()
