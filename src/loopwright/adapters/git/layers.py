"""Layers: worktrees of the base commit where `setup` or installs ran, which give others their dependencies.

Each lies in environments/<key>/, where layer.json is written last.
"""

import asyncio
import contextlib
import os
import shlex
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

from filelock import AsyncFileLock
from pydantic import Field

from loopwright.adapters.git.dependencies import Offer, relocated
from loopwright.adapters.git.worktree import Worktree
from loopwright.adapters.host.disk import disk_guard
from loopwright.adapters.host.files import delete, write_atomically
from loopwright.adapters.host.progress import Progress
from loopwright.adapters.sandbox.contract import Watch
from loopwright.adapters.sandbox.dependencies import DependencyMount
from loopwright.adapters.sandbox.environments import is_environment, python_packages
from loopwright.adapters.sandbox.shell import script
from loopwright.domain.common.base import Record, format_duration
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import clip, digest
from loopwright.domain.workspace.environment import CommandEnvironment, CommandOptions, CommandResult
from loopwright.domain.workspace.needs import UnmetNeed

_SETTINGS = {*CommandOptions.model_fields, "toolchain"}


class Layer(Record):
    key: str = ""
    loans: list[DependencyMount] = []
    replaces: list[Path] = []
    """The checkout's folders at these paths are for other declarations, and are not lent."""
    changed: list[str] = []
    """The layer's command rewrote these committed files, such as a lock file."""
    output: str = ""
    unmet: list[UnmetNeed] = Field(default=[], exclude=True)
    """These installs failed in this run. The next run tries them again."""
    dropped: list[str] = Field(default=[], exclude=True)
    """These Python packages are hidden, because the commit no longer declares them."""


Build = Callable[
    [CommandEnvironment, str, Worktree, Offer | None, str, bool, Watch | None],
    Awaitable[tuple[CommandResult, Layer]],
]
"""Runs a run's command in a new worktree of the base. If it is installing, it gets copies and a network."""


class FailedInstall(LoopwrightError):
    def __init__(self, what: str, result: CommandResult, site: CommandEnvironment) -> None:
        super().__init__(_failure(what, result, site))
        self.result, self.how = result, _how(result, site)


class Layers:
    def __init__(self, home: Path, build: Build, progress: Progress) -> None:
        self._root, self._build, self._progress = home / "environments", build, progress
        self._disk, self._awaits_room = disk_guard(home), set[str]()
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._last_failures: dict[str, CommandResult] = {}

    def has(self, key: str) -> bool:
        return (self._root / key / "layer.json").exists()

    def tree(self, layer: Layer) -> Path:
        return Worktree(self._root / layer.key).tree

    async def make(
        self,
        site: CommandEnvironment,
        run: str,
        key: str,
        under: Offer | None,
        command: str,
        what: str,
        shown_as: str = "",
    ) -> Layer:
        """`shown_as` is the command as a person would write it, if that differs.

        A run that waited while the same install failed gets that failure. One that asks later tries again.
        """
        attempt = digest(key, command, site.stranger_run, site.model_dump(include=_SETTINGS))
        failed_before = self._last_failures.get(attempt)
        worktree, record = Worktree(self._root / key), self._root / key / "layer.json"
        async with self._making(worktree.folder) as is_new:
            if is_new:
                if key in self._awaits_room and self._disk.shortage():
                    raise self._disk.error()
                if (failed := self._last_failures.get(attempt)) and failed is not failed_before:
                    raise FailedInstall(what, failed, site)
                async with self._progress.showing(run, shown_as or command, kind="setup") as shown:
                    result, layer = await self._build(
                        site, run, worktree, under, script("install") + command, True, shown
                    )
                if result.exit_code or result.timed_out:
                    await asyncio.to_thread(worktree.clear)
                    if result.no_room and result.lacked_room and not result.no_room.is_cause:
                        self._awaits_room.add(key)  # Something else filled the disk, so the run waits.
                        raise self._disk.error()
                    if not result.lacked_room:
                        self._last_failures[attempt] = result
                    raise FailedInstall(what, result, site)
                layer.key, layer.output = key, clip(result.output, 4000)
                write_atomically(record, layer.model_dump_json())
        return Layer.model_validate_json(record.read_bytes())

    def touch(self, layer: Layer) -> bool:
        """Mark a layer's folders as used. Return False if `gc` has removed one."""
        folders = {each.owner.parent for each in layer.loans if each.owner.is_relative_to(self._root)}
        with contextlib.suppress(FileNotFoundError):
            for folder in folders | ({self._root / layer.key} if layer.key else set()):
                os.utime(folder / "layer.json")
            return True
        return False

    async def probe(
        self, site: CommandEnvironment, run: str, offer: Offer, folder: str, command: str
    ) -> CommandResult:
        worktree = Worktree(self._root / f"probe-{os.urandom(8).hex()}")
        worktree.folder.mkdir(parents=True)
        try:
            there = site.model_copy(update={"folder": folder})
            line = f"cd {shlex.quote('./' + folder)} && {command}"
            return (await self._build(there, run, worktree, offer, line, False, None))[0]
        finally:
            await asyncio.to_thread(delete, worktree.folder)

    async def relocate(self, site: CommandEnvironment, mount: DependencyMount) -> DependencyMount:
        """The main checkout's Python environment names that checkout, so a copy is made that does not."""
        if not (site.capabilities.mounts and is_environment(mount.source)):
            return mount
        has = await asyncio.to_thread(python_packages, mount.source, mount.owner)
        changed_at = (mount.source / "bin").stat().st_mtime
        folder = self._root / f"borrowed-{digest(site.repo, mount, has, changed_at)}"
        async with self._making(folder) as is_new:
            if is_new:
                await asyncio.to_thread(relocated, mount, Worktree(folder).tree, Path(site.repo))
                write_atomically(folder / "layer.json", Layer(key=folder.name).model_dump_json())
        return DependencyMount(path=mount.path, owner=Worktree(folder).tree)

    @contextlib.asynccontextmanager
    async def _making(self, folder: Path) -> AsyncIterator[bool]:
        """Tell whether a layer has yet to be made. If so, nobody else makes it meanwhile."""
        record = folder / "layer.json"
        if record.exists():
            yield False
        else:
            folder.mkdir(parents=True, exist_ok=True)
            async with self._locks[folder.name], AsyncFileLock(f"{folder}.lock"):
                yield not record.exists()
        os.utime(record)  # Its age says when the layer was last used.


def _how(result: CommandResult, site: CommandEnvironment) -> str:
    if result.timed_out:
        return f"was stopped after {format_duration(site.setup_timeout)}. Raise `setup_timeout`"
    return f"failed with exit status {result.exit_code}"


def _failure(what: str, result: CommandResult, site: CommandEnvironment) -> str:
    if result.no_room and result.lacked_room:
        shortage = result.no_room.shortage
        return (
            f"{what} was stopped, because it left the disk with {shortage}. Free some space, or install less."
        )
    advice = "" if result.timed_out else ". Correct it and try again"
    return f"{what} {_how(result, site)}{advice}. It printed:\n{clip(result.output.strip(), 2000)}"
