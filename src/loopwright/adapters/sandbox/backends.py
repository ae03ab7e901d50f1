"""The two implementations of `Sandbox`, and the table from which the `sandbox` setting chooses."""

import asyncio
import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from loopwright.adapters.sandbox import contract, grants, proxy
from loopwright.adapters.sandbox.bubblewrap import command_line, tmp_size
from loopwright.adapters.sandbox.contract import (
    HOME,
    OUTPUT_LIMIT,
    Input,
    LaunchConfig,
    Mount,
    ProcessResult,
    WorktreeFolders,
)
from loopwright.adapters.sandbox.environments import with_environments
from loopwright.adapters.sandbox.etc import is_in_etc, with_etc_copy
from loopwright.adapters.sandbox.installations import credential_files, matches
from loopwright.adapters.sandbox.managers import ManagerSetup
from loopwright.adapters.sandbox.process import as_text, supervise
from loopwright.adapters.sandbox.scripts import with_scripts
from loopwright.adapters.sandbox.shell import command_variables
from loopwright.adapters.sandbox.toolchain import cover, program_mounts, toolchain_mounts
from loopwright.adapters.stack.tools import Progress, find_bwrap
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.workspace.disk import full_tmp_advice, tells_of_a_full_disk
from loopwright.domain.workspace.environment import CommandEnvironment, Toolchain
from loopwright.domain.workspace.variables import for_a_stranger
from loopwright.settings import Settings

_NOBODY = ("--uid", "65534", "--gid", "65534")
_IS_FOLDER = 21
_TIMEOUT_SECONDS = 60
_EXPLAINED_BYTES = 100_000
_REGULAR = f"""
[ -d "$1" ] && exit {_IS_FOLDER}
[ -e "$1" ] && [ ! -f "$1" ] && {{ echo "it is not a regular file"; exit 1; }}
"""
_READ = f"""{_REGULAR}
[ -e "$1" ] || {{ echo "it does not exist"; exit 1; }}
exec head -c {OUTPUT_LIMIT} "$1"
"""
# Writing to a copy and renaming it keeps the file's mode and never leaves half a file.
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


def sandboxes(settings: Settings, own_ports: Callable[[], Iterable[int]] = tuple) -> contract.Sandboxes:
    """Return every sandbox, since each run names its own. The proxy never dials `own_ports` here."""
    return {"bubblewrap": BubblewrapSandbox(settings, own_ports), "none": NoSandbox()}


class _LocalSandbox:
    """Reads and writes files by running commands, so that a symlink reaches no further than they do."""

    async def read(self, launch: LaunchConfig, path: str) -> bytes:
        inside = await asyncio.to_thread(_relative_path, launch.folders, path)
        done = await supervise(launch, ["sh", "-c", _READ, "read", f"./{inside}"], b"", _TIMEOUT_SECONDS)
        if done.exit_code == _IS_FOLDER:
            raise IsADirectoryError(path)
        if done.exit_code:
            raise LoopwrightError(f"Cannot read {path}: {as_text(done.output[-500:]).strip()}.")
        if len(done.output) >= OUTPUT_LIMIT:
            raise LoopwrightError(f"Cannot read {path}: {_TOO_LARGE}.")
        return done.output

    async def write(self, launch: LaunchConfig, path: str, data: bytes) -> None:
        inside = await asyncio.to_thread(_relative_path, launch.folders, path)
        if len(data) >= OUTPUT_LIMIT:
            why = _TOO_LARGE
        elif any(map(inside.is_relative_to, launch.folders.dependency_paths)):
            why = "installed dependencies and lent files cannot be changed"
        elif any(map(inside.is_relative_to, launch.folders.submodules)):
            why = "it is in a submodule, and would not be committed"
        else:
            program = ["sh", "-c", _WRITE, "write", f"./{inside}", os.urandom(4).hex()]
            done = await supervise(launch, program, data, _TIMEOUT_SECONDS)
            if not done.exit_code:
                return
            if done.no_room and done.no_room.cut_short:
                raise LoopwrightError(f"Cannot write {path}. {done.no_room}")
            why = "it is a folder" if done.exit_code == _IS_FOLDER else as_text(done.output).strip()
        raise LoopwrightError(f"Cannot write {path}: {why}.")


class NoSandbox(_LocalSandbox):
    """Runs commands as the user, with only a clean environment and a HOME of their own."""

    run = staticmethod(supervise)

    def probe(self, progress: Progress | None = None) -> str:
        return 'off (sandbox = "none"): the model\'s commands run as you'

    def prepare(
        self,
        site: CommandEnvironment,
        folders: WorktreeFolders,
        installing: bool = False,
        extra: Iterable[Mount] = (),
    ) -> LaunchConfig:
        own = {"HOME": folders.home, "TMPDIR": folders.tmp, "GIT_CEILING_DIRECTORIES": folders.tree.parent}
        variables = _managers(site, folders, installing).variables
        return LaunchConfig([], folders, variables | {name: str(value) for name, value in own.items()})

    def confine(self, program: Path, mounts: Iterable[Mount], folder: Path) -> list[str]:
        return []


class BubblewrapSandbox(_LocalSandbox):
    """Runs commands in Linux namespaces, where they see only what is mounted."""

    def __init__(self, settings: Settings, own_ports: Callable[[], Iterable[int]]) -> None:
        self._settings, self._own_ports, self._lock = settings, own_ports, threading.Lock()
        self._found: Path | None = None

    def probe(self, progress: Progress | None = None) -> str:
        return str(self._bwrap(progress))

    def prepare(
        self,
        site: CommandEnvironment,
        folders: WorktreeFolders,
        installing: bool = False,
        extra: Iterable[Mount] = (),
    ) -> LaunchConfig:
        policy = grants.network_policy(site, installing)
        managers = _managers(site, folders, installing)
        site, variables = managers.site, {"TMPDIR": "/tmp"} | managers.variables | {"HOME": str(HOME)}
        # Without a host to reach, the variables would only change how a project's tests behave.
        variables |= proxy.VARIABLES if policy and policy.has_hosts else {}
        named = [*grants.outside_mounts(site, folders.private), *extra]
        mounts = [
            *named,
            *grants.device_mounts(site),
            *grants.network_mounts(policy),
            # The worktree takes the checkout's path, so that an editable install imports the worktree's code.
            Mount(folders.tree, folders.checkout, "write"),
        ]
        # The copy of /etc is read-only, so it cannot be used when something must be mounted inside /etc.
        etc = None if any(map(is_in_etc, mounts)) else folders.etc_copies
        toolchain = with_environments(site.toolchain, folders.dependencies)
        changes = (folders.run, *map(_changed_at, toolchain.path))
        more = tuple(managers.installations)
        tools = _toolchain_mounts(toolchain.model_dump_json(), folders.private, more, etc, changes)
        # What is mounted by name takes the place of the toolchain's parts.
        tools = [tool for tool in tools if not any(tool.target.is_relative_to(each.target) for each in named)]
        tools += [copy for copy in managers.mounts if _has_room(copy.target, tools, named)]
        mounts += [Mount(folders.home, HOME, "write"), Mount(folders.objects, contract.OBJECTS)]
        mounts += _dependency_mounts(folders)
        line = command_line(self._bwrap(), [*tools, *mounts], folders.checkout, self._tmp_size)
        if site.services and os.geteuid() == 0:
            line += _NOBODY  # Some servers, such as PostgreSQL, refuse to run as root.
        line += [] if policy else ["--share-net"]
        return LaunchConfig(line, folders, variables, policy, tools=tuple(tools))

    async def run(
        self,
        launch: LaunchConfig,
        program: list[str],
        stdin: Input,
        timeout: float,
        limit: int = OUTPUT_LIMIT,
    ) -> ProcessResult:
        result = await self._run(launch, program, stdin, timeout, limit)
        # The folders in memory are gone by now, so only the program's words tell that one was full.
        may_have_filled = (result.exit_code or result.timed_out) and not result.no_room
        if may_have_filled and tells_of_a_full_disk(as_text(result.output[-_EXPLAINED_BYTES:])):
            return replace(result, output=result.output + f"\n[{full_tmp_advice(self._tmp_size)}]\n".encode())
        return result

    async def _run(
        self, launch: LaunchConfig, program: list[str], stdin: Input, timeout: float, limit: int
    ) -> ProcessResult:
        if launch.network is None:
            return await supervise(launch, program, stdin, timeout, limit)
        way_out = proxy.Proxy(launch.network, self._own_ports, launch.served)
        try:
            result = await supervise(launch, program, stdin, timeout, limit, way_out.attach)
        finally:
            await way_out.close()
        if result.exit_code:
            await asyncio.to_thread(way_out.explain, as_text(result.output[-_EXPLAINED_BYTES:]))
        return replace(result, refused=tuple(way_out.refused))

    def confine(self, program: Path, mounts: Iterable[Mount], folder: Path) -> list[str]:
        line = command_line(self._bwrap(), [*program_mounts(program), *mounts], folder, self._tmp_size)
        return [*line, "--cap-add", "CAP_DAC_READ_SEARCH"]  # Git must commit even an unreadable file.

    @property
    def _tmp_size(self) -> int:
        return tmp_size(self._settings.tmp_size)

    def _bwrap(self, progress: Progress | None = None) -> Path:
        with self._lock:
            self._found = self._found or find_bwrap(self._settings, progress)
            return self._found


def _managers(site: CommandEnvironment, folders: WorktreeFolders, installing: bool) -> ManagerSetup:
    if site.stranger_run:
        public = site.toolchain.model_copy(update={"variables": for_a_stranger(site.toolchain.variables)})
        site = site.model_copy(update={"toolchain": public})
    setup = ManagerSetup(site, folders, command_variables(site, folders, installing))
    if not installing:
        setup.variables["PATH"], setup.mounts = with_scripts(site, folders, setup.variables["PATH"])
    return setup.arrange()


def _has_room(target: Path, tools: list[Mount], named: list[Mount]) -> bool:
    """A read-only mount can take no new file, and what the owner has mounted by name stays as it is."""
    around = [tool for tool in tools if tool.target in target.parents]
    innermost = max(around, key=lambda tool: len(tool.target.parts), default=None)
    is_possible = (
        not innermost or innermost.access == "hidden" or (target.is_file() and not target.is_symlink())
    )
    return is_possible and not any(target.is_relative_to(each.target) for each in named)


@functools.lru_cache(maxsize=256)
def _toolchain_mounts(
    toolchain: str,
    private: tuple[Path, ...],
    more: tuple[Path, ...],
    etc: Path | None,
    changes: tuple[object, ...],
) -> list[Mount]:
    """`changes` is part of the cache key, so that a new run or a new file on PATH gives a new search."""
    mounts = toolchain_mounts(Toolchain.model_validate_json(toolchain), private, more)
    return with_etc_copy(mounts, etc) if etc else mounts


def _changed_at(folder: str) -> float:
    try:
        return Path(folder).stat().st_mtime
    except OSError:
        return 0


def _dependency_mounts(folders: WorktreeFolders) -> Iterator[Mount]:
    for each in folders.dependencies:
        outside, inside = (folders.tree, folders.checkout) if each.place == "tree" else (folders.home, HOME)
        is_mounted = each in folders.mounted
        if not (each.source.exists() and _can_mount_on(outside / each.path, each.source.is_dir())):
            continue
        if is_mounted:
            yield Mount(each.source, inside / each.path, "read" if each.read_only else "throwaway")
        # The user's .venv may hold a pip.conf, and so may the copy that an install works on.
        if each.place == "tree" and not each.read_only:
            folder = each.source if is_mounted else outside / each.path
            for file in _credential_files(folder, folders.run):
                yield cover(file, inside / each.path / file.relative_to(folder))


@functools.lru_cache(maxsize=256)
def _credential_files(folder: Path, run: str) -> list[Path]:
    return credential_files(folder) if matches(folder, ("pyvenv.cfg", "conda-meta")) else []


def _can_mount_on(path: Path, folder: bool) -> bool:
    """Refuse a path with a symlink in it: bubblewrap would follow the link while it still sees the host."""
    try:
        if os.path.realpath(path) != str(path):
            return False
        return (path.is_dir() if folder else path.is_file()) if path.exists() else path.parent.is_dir()
    except OSError:
        return False


def _relative_path(folders: WorktreeFolders, path: str) -> Path:
    if not path or len(path) > 4096 or any(c == "\0" or "\ud800" <= c <= "\udfff" for c in path):
        raise LoopwrightError(f"{path[:200]!r} is not a valid path. Give one relative to the repository.")
    given = Path(path)
    if given.is_relative_to(folders.checkout) and not given.is_relative_to(folders.tree):
        given = given.relative_to(folders.checkout)
    real = Path(os.path.realpath(folders.tree / given))
    if not real.is_relative_to(folders.tree):
        raise LoopwrightError(f"{path} leads outside the repository. Give a path inside it.")
    return real.relative_to(folders.tree)
