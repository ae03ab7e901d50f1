"""What a command in a worktree sees: its mounts and its environment."""

import functools
import os
import sys
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from loopwright.adapters.sandbox.bubblewrap import Mount, command_line
from loopwright.adapters.sandbox.process import Launch
from loopwright.adapters.sandbox.toolchain import SYSTEM_PATH, toolchain_mounts, with_project_venv
from loopwright.domain.sandbox import Site, Toolchain

OBJECTS = Path("/loopwright/objects")
"""Where the mirror's objects appear inside the sandbox."""
_HOME = Path("/loopwright/home")

_ENVIRONMENT = {
    "LANG": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8",
    "TERM": "dumb",
    "NO_COLOR": "1",
    "PAGER": "cat",
    "GIT_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "PYTHONUNBUFFERED": "1",  # or a command that times out shows nothing
    "PYTHONDONTWRITEBYTECODE": "1",  # Python misses a same-size edit within a second of its cache
    "UV_NO_SYNC": "1",  # `uv run` must use the environment as it is
}


@dataclass(frozen=True)
class View:
    """The folders on the host behind one worktree's commands."""

    run: str
    tree: Path
    home: Path
    tmp: Path
    """Used only without a sandbox; in one, /tmp is new for each command."""
    objects: Path
    lent: tuple[Path, ...]
    """Dependency folders of the checkout, such as `.venv`, relative to it."""
    private: tuple[Path, ...]
    """What no toolchain mount may show."""


class Sandbox:
    """Prepares command lines. Its methods block, so call them in a thread."""

    def __init__(self, bwrap: Callable[[], Path]) -> None:
        self._find_bwrap = functools.cache(bwrap)
        self._finding = threading.Lock()

    def launch(self, site: Site, view: View) -> Launch:
        repo = Path(site.repo)
        toolchain = with_project_venv(site.toolchain, repo)
        path = os.pathsep.join(dict.fromkeys((*toolchain.path, *SYSTEM_PATH)))
        environment = {**_ENVIRONMENT, **toolchain.variables, "PATH": path}
        if site.sandbox == "none":
            own = {"HOME": view.home, "TMPDIR": view.tmp, "GIT_CEILING_DIRECTORIES": view.tree.parent}
            return Launch([], view.tree, environment | {name: str(value) for name, value in own.items()})
        mounts = [
            *_toolchain_mounts(toolchain.model_dump_json(), view.private, view.run),
            # At the checkout's own path, an editable install imports the worktree's code.
            Mount(view.tree, repo, "write"),
            Mount(view.home, _HOME, "write"),
            Mount(view.objects, OBJECTS),
            *(
                Mount(repo / folder, repo / folder, "throwaway")
                for folder in view.lent
                if (repo / folder).is_dir() and _can_mount_on(view.tree / folder)
            ),
        ]
        return Launch(
            command_line(self._bwrap(), mounts, repo), view.tree, environment | {"HOME": str(_HOME)}
        )

    def confine(self, site: Site, program: Path, mounts: Iterable[Mount], folder: Path) -> list[str]:
        """What to put before a program of the harness's own that reads a maker's files."""
        if site.sandbox == "none":
            return []
        needed = _toolchain_mounts(Toolchain(path=[str(program.parent)]).model_dump_json(), (), "")
        line = command_line(self._bwrap(), [*needed, *mounts], folder)
        return [*line, "--cap-add", "CAP_DAC_READ_SEARCH"]  # a file left unreadable is still work

    def _bwrap(self) -> Path:
        with self._finding:
            return self._find_bwrap()


@functools.lru_cache(maxsize=256)
def _toolchain_mounts(toolchain: str, private: tuple[Path, ...], run: str) -> list[Mount]:
    """Worked out once for each run, so that a new run sees newly installed tools."""
    return toolchain_mounts(Toolchain.model_validate_json(toolchain), private)


def _can_mount_on(path: Path) -> bool:
    """bubblewrap would follow a link planted on the way, while it can still reach the host's files."""
    try:
        return os.path.realpath(path) == str(path) and (path if path.exists() else path.parent).is_dir()
    except OSError:
        return False
