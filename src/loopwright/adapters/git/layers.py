"""Layers: worktrees of the base commit where `setup` or installs ran, which give others their dependencies.

Each lies in environments/<key>/, where layer.json is written last. The store says which
installs a run was granted, so that any host can build them.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections import defaultdict
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import AsyncFileLock

from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.git.worktree import Worktree
from loopwright.adapters.host.disk import disk_guard
from loopwright.adapters.host.files import write_atomically
from loopwright.adapters.sandbox.dependencies import DependencyMount
from loopwright.adapters.sandbox.shell import script
from loopwright.domain.common.base import Record, format_duration
from loopwright.domain.common.errors import DiskFull, LoopwrightError
from loopwright.domain.common.text import clip, digest
from loopwright.domain.workspace.environment import CommandEnvironment, CommandResult
from loopwright.domain.workspace.installs import Installs, decides_setup, setup_script

if TYPE_CHECKING:
    from loopwright.adapters.store.database import Store, Tx


class Layer(Record):
    key: str = ""
    loans: list[DependencyMount] = []
    changed: list[str] = []
    """The layer's command rewrote these committed files, such as a lock file."""
    output: str = ""


Build = Callable[
    [CommandEnvironment, str, Worktree, list[DependencyMount] | None, str],
    Awaitable[tuple[CommandResult, Layer]],
]
"""Runs a run's install in a new worktree that has copies of these dependencies and the checkout's."""


class Layers:
    def __init__(self, home: Path, mirrors: Mirrors, build: Build, store: Store | None) -> None:
        self._store = store
        self._root, self._mirrors, self._build = home / "environments", mirrors, build
        self._setups: dict[str, Layer | str] = {}  # Each run has a layer, or the error from building it.
        self._disk, self._awaits_room = disk_guard(home), set[str]()
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def current(self, site: CommandEnvironment, run: str) -> Layer:
        """Return the layer that the run's worktrees use, building it if need be."""
        run = site.installs_of or run
        installs = await self._installs(site, run)
        return await (self._installed(site, run, installs) if installs.commands else self._setup(site, run))

    async def add(self, site: CommandEnvironment, run: str, command: str) -> Layer:
        """A failed install leaves the run as it was. Adding one twice changes nothing."""
        run = site.installs_of or run
        assert self._store, "installs need a store"
        layer = await self._installed(site, run, (await self._installs(site, run)).plus(command, run))
        # `_grant` reads the installs again, since another child of the run may have added one.
        await self._store.write(_grant, run, command)
        return layer

    def tree(self, layer: Layer) -> Path:
        return Worktree(self._root / layer.key).tree

    async def _setup(self, site: CommandEnvironment, run: str) -> Layer:
        if not site.setup:
            return Layer()
        known = self._setups.get(run)
        if isinstance(known, str):
            raise LoopwrightError(known)
        if known:
            with contextlib.suppress(FileNotFoundError):  # `gc` has removed it.
                os.utime(self._root / known.key / "layer.json")
                return known
        files = await self._mirrors.files(site.mirror, site.base)
        inputs = {path: blob for path, blob in files.items() if decides_setup(path, site.setup)}
        key = f"setup-{digest(site.repo, site.setup, site.sandbox, site.toolchain, inputs)}"
        command = setup_script(site.setup)
        try:
            layer = self._setups[run] = await self._layer(
                site, run, key, None, command, "The `setup` command"
            )
        except DiskFull:
            raise
        except LoopwrightError as error:
            self._setups[run] = str(error)
            raise
        return layer

    async def _installed(self, site: CommandEnvironment, run: str, installs: Installs) -> Layer:
        under = await self._setup(site, run)
        command = " &&\n".join(installs.commands)
        return await self._layer(site, run, installs.key, under.loans, command, "The install")

    async def _layer(
        self,
        site: CommandEnvironment,
        run: str,
        key: str,
        under: list[DependencyMount] | None,
        command: str,
        what: str,
    ) -> Layer:
        folder = self._root / key
        record = folder / "layer.json"
        if not record.exists():
            folder.mkdir(parents=True, exist_ok=True)
            async with self._locks[key], AsyncFileLock(self._root / f"{key}.lock"):
                if not record.exists():
                    if key in self._awaits_room and self._disk.shortage():
                        raise self._disk.error()
                    worktree = Worktree(folder)
                    result, layer = await self._build(site, run, worktree, under, script("install") + command)
                    if result.exit_code or result.timed_out:
                        await asyncio.to_thread(worktree.clear)
                        if result.no_room and result.lacked_room and not result.no_room.is_cause:
                            self._awaits_room.add(key)  # Something else filled the disk, so the run waits.
                            raise self._disk.error()
                        raise LoopwrightError(_failure(what, result, site))
                    layer.key, layer.output = key, clip(result.output, 4000)
                    write_atomically(record, layer.model_dump_json())
        os.utime(record)  # Its age says when the layer was last used.
        return Layer.model_validate_json(record.read_bytes())

    async def _installs(self, site: CommandEnvironment, run: str) -> Installs:
        if not self._store:
            return Installs()
        own, inherited = [await self._store.read(_granted, key) for key in (run, site.inherits)]
        if own.commands or not inherited.commands:
            return own
        await self._store.write(_inherit, run, inherited)
        return inherited


def _granted(tx: Tx, run: str) -> Installs:
    return (tx.results.get(run, Installs) if run else None) or Installs()


def _failure(what: str, result: CommandResult, site: CommandEnvironment) -> str:
    how = f"failed with exit status {result.exit_code}. Correct it and try again"
    if result.no_room and result.lacked_room:
        shortage = result.no_room.shortage
        return (
            f"{what} was stopped, because it left the disk with {shortage}. Free some space, or install less."
        )
    if result.timed_out:
        how = f"was stopped after {format_duration(site.setup_timeout)}. Raise `setup_timeout`"
    return f"{what} {how}. It printed:\n{clip(result.output.strip(), 2000)}"


def _grant(tx: Tx, run: str, command: str) -> None:
    tx.results.put(run, _granted(tx, run).plus(command, run))


def _inherit(tx: Tx, run: str, installs: Installs) -> None:
    tx.results.put(run, tx.results.get(run, Installs) or installs)
