"""What a command in a worktree sees: its mounts and its environment."""

import functools
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from loopwright.adapters.sandbox import grants
from loopwright.adapters.sandbox.bubblewrap import Mount, command_line
from loopwright.adapters.sandbox.etc import as_one, is_in_etc
from loopwright.adapters.sandbox.loans import DependencyMount
from loopwright.adapters.sandbox.process import Launch
from loopwright.adapters.sandbox.toolchain import (
    SYSTEM_PATH,
    program_mounts,
    toolchain_mounts,
    with_project_venv,
)
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.workspace.environment import CommandEnvironment, Toolchain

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
}
_INSTALLING = {"POETRY_VIRTUALENVS_IN_PROJECT": "true"}
_AS_INSTALLED = {"UV_NO_SYNC": "1", "npm_config_update_notifier": "false"}
# Where a tool keeps what it downloads. The user's own is read-only, so `setup` fills one in HOME.
_DOWNLOADS = {"CARGO_HOME": ".cargo", "COREPACK_HOME": ".cache/node/corepack"}
_NOBODY = ("--uid", "65534", "--gid", "65534")


@dataclass(frozen=True)
class View:
    """The folders on the host behind one worktree's commands."""

    run: str
    tree: Path
    home: Path
    tmp: Path
    """Used only without a sandbox; in one, /tmp is new for each command."""
    objects: Path
    loans: tuple[DependencyMount, ...]
    mounted: tuple[DependencyMount, ...]
    """The loans that are not copies."""
    submodules: tuple[Path, ...]
    private: tuple[Path, ...]
    """What no toolchain mount may show."""
    etc: Path | None = None
    """Where copies of /etc are kept."""

    @property
    def lent(self) -> list[Path]:
        return [loan.path for loan in self.loans if loan.place == "tree"]


class Sandbox:
    """Prepares command lines. Its methods block, so call them in a thread."""

    def __init__(self, bwrap: Callable[[], Path], own_ports: Callable[[], Iterable[int]] = tuple) -> None:
        """`own_ports` are those that a command with network must not reach."""
        self._find_bwrap, self._own_ports = functools.cache(bwrap), own_ports
        self._finding = threading.Lock()

    def launch(self, site: CommandEnvironment, view: View, installing: bool = False) -> Launch:
        repo = Path(site.repo)
        toolchain = with_project_venv(site.toolchain, repo)
        environment = _environment(site, toolchain, view, installing)
        if site.sandbox == "none":
            own = {"HOME": view.home, "TMPDIR": view.tmp, "GIT_CEILING_DIRECTORIES": view.tree.parent}
            return Launch([], view.tree, environment | {name: str(value) for name, value in own.items()})
        granted = [
            *grants.outside_mounts(site, view.private),
            *grants.device_mounts(site),
            *(grants.network_mounts() if site.network else ()),
        ]
        # At the checkout's own path, an editable install imports the worktree's code.
        tree = Mount(view.tree, repo, "write")
        etc = None if any(map(is_in_etc, [*granted, tree])) else view.etc  # nothing mounts into the copy
        mounts = [
            *_toolchain_mounts(toolchain.model_dump_json(), view.private, etc, view.run),
            *granted,
            tree,
            Mount(view.home, _HOME, "write"),
            Mount(view.objects, OBJECTS),
            *_loan_mounts(repo, view),
        ]
        line = command_line(self._bwrap(), mounts, repo)
        if site.services and os.geteuid() == 0:
            line += _NOBODY  # PostgreSQL, for one, will not run as root
        if site.network:
            line = [*grants.without_ports(self._own_ports()), *line, "--share-net"]
        return Launch(line, view.tree, environment | {"HOME": str(_HOME)})

    def confine(
        self, site: CommandEnvironment, program: Path, mounts: Iterable[Mount], folder: Path
    ) -> list[str]:
        """What to put before a program of the harness's own that reads a maker's files."""
        if site.sandbox == "none":
            return []
        line = command_line(self._bwrap(), [*_program_mounts(program), *mounts], folder)
        return [*line, "--cap-add", "CAP_DAC_READ_SEARCH"]  # a file left unreadable is still work

    def _bwrap(self) -> Path:
        with self._finding:
            return self._find_bwrap()


_program_mounts = functools.cache(program_mounts)


@functools.lru_cache(maxsize=256)
def _toolchain_mounts(toolchain: str, private: tuple[Path, ...], etc: Path | None, run: str) -> list[Mount]:
    """Worked out once for each run, so that a new run sees newly installed tools."""
    mounts = toolchain_mounts(Toolchain.model_validate_json(toolchain), private)
    return as_one(mounts, etc) if etc else mounts


def _environment(
    site: CommandEnvironment, toolchain: Toolchain, view: View, installing: bool
) -> dict[str, str]:
    repo, path, variables = Path(site.repo), list(toolchain.path), dict(toolchain.variables)
    built = [loan for loan in view.loans if loan.owner != repo]
    if installing or any(loan.path == Path(".venv") for loan in built):
        uses_another = any(Path(entry).parent in (repo / lent for lent in view.lent) for entry in path[:1])
        if built or not uses_another:
            path.insert(0, str(repo / ".venv/bin"))
            variables["VIRTUAL_ENV"] = str(repo / ".venv")
            if Path(".venv") not in view.lent:  # it is still to be made
                del variables["VIRTUAL_ENV"]
    for name, folder in _DOWNLOADS.items():
        if installing or any((loan.owner / folder).is_dir() for loan in built if loan.place == "home"):
            variables.pop(name, None)

    def in_worktree(value: str) -> str:
        if site.sandbox != "none" or not Path(value).is_relative_to(repo):
            return value
        return str(view.tree / Path(value).relative_to(repo))

    path = [in_worktree(entry) for entry in path]
    for entry in path:
        if os.pathsep in entry and view.tree in Path(entry).parents and Path(entry).is_dir():
            raise LoopwrightError(f"PATH cannot hold {entry}. Set LOOPWRIGHT_HOME to a path with no colon.")

    return {
        **_ENVIRONMENT,
        **(_INSTALLING if installing else _AS_INSTALLED),
        **{name: in_worktree(value) for name, value in variables.items()},
        "PATH": os.pathsep.join(dict.fromkeys((*path, *SYSTEM_PATH))),
        **({} if site.offline else grants.network_variables()),
        **grants.passed_variables(site),
    }


def _loan_mounts(repo: Path, view: View) -> Iterator[Mount]:
    for loan in view.mounted:
        outside, inside = (view.tree, repo) if loan.place == "tree" else (view.home, _HOME)
        if loan.source.exists() and _can_mount_on(outside / loan.path, loan.source.is_dir()):
            yield Mount(loan.source, inside / loan.path, "read" if loan.read_only else "throwaway")


def _can_mount_on(path: Path, folder: bool) -> bool:
    """bubblewrap would follow a link planted on the way, while it can still reach the host's files."""
    try:
        if os.path.realpath(path) != str(path):
            return False
        return (path.is_dir() if folder else path.is_file()) if path.exists() else path.parent.is_dir()
    except OSError:
        return False
