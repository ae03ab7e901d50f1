"""Worktrees by handle: run commands in them, read and write their files, and commit the work."""

import asyncio
import contextlib
import functools
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from loopwright.adapters.browser.images import PreparedImage, is_image, prepare
from loopwright.adapters.git.command import git_program
from loopwright.adapters.git.dependencies import Offer, pruned_environments
from loopwright.adapters.git.layers import Layer, Layers
from loopwright.adapters.git.left_out import LEFT_OUT
from loopwright.adapters.git.manifests import Manifests
from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.git.setups import Setups
from loopwright.adapters.git.worktree import State, Worktree
from loopwright.adapters.host.disk import disk_guard
from loopwright.adapters.host.files import delete
from loopwright.adapters.host.progress import Progress
from loopwright.adapters.host.trash import discard
from loopwright.adapters.sandbox.commands import run_command, stand_by
from loopwright.adapters.sandbox.contract import (
    Handler,
    LaunchConfig,
    Mount,
    Sandbox,
    Sandboxes,
    Watch,
    WorktreeFolders,
)
from loopwright.adapters.sandbox.grants import secrets_of
from loopwright.adapters.sandbox.shell import service_failed
from loopwright.adapters.sandbox.standby import Standby, Standbys
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.secrets import mask_values
from loopwright.domain.runs.progress import CommandKind
from loopwright.domain.workspace.check_folders import folder_of
from loopwright.domain.workspace.disk import NoRoom
from loopwright.domain.workspace.dropped import dropped_note
from loopwright.domain.workspace.environment import CommandEnvironment, CommandResult, Installed, Workspace
from loopwright.domain.workspace.ignored import IgnoredFile
from loopwright.domain.workspace.install_requests import InstallRequest
from loopwright.domain.workspace.installs import InstallPlan, plan_install
from loopwright.domain.workspace.network import RefusedHost

if TYPE_CHECKING:
    from loopwright.adapters.store.database import Store, Tx

_MOST_REFUSALS = 20


class Worktrees:
    """Each worktree is created from its handle's commit on first use."""

    def __init__(
        self,
        home: Path,
        mirrors: Mirrors,
        sandboxes: Sandboxes,
        store: "Store | None" = None,
        say: Callable[[str], None] | None = None,
    ) -> None:
        """Without a `store`, there are no installs. `say` is told of dependencies as they are set up."""
        self._home, self._mirrors, self._sandboxes, self._store = home.resolve(), mirrors, sandboxes, store
        self._disk = disk_guard(home)
        self.progress = Progress(store, say)
        self._layers = Layers(self._home, self._build, self.progress)
        self._setups = Setups(self._layers, mirrors, store, say)
        self._standbys = Standbys()

    async def run(
        self,
        site: CommandEnvironment,
        workspace: Workspace,
        command: str,
        timeout: float,
        extra: Iterable[Mount] = (),
        served: Mapping[int, Handler] | None = None,
        expiry: asyncio.Future[None] | None = None,
        watch: Watch | None = None,
    ) -> CommandResult:
        if "\0" in command:
            return CommandResult(exit_code=2, output="A command cannot contain a NUL character.", seconds=0)
        async with self._standbys.taken(workspace.key) as standby:
            sandbox, launch = await self.enter(site, workspace, extra, command)
            launch = replace(launch, served=served or {}, expiry=expiry, watch=watch)
            result = await run_command(site, sandbox, launch, command, timeout, standby)
        await self._record_refusals(site, workspace.run, result)
        if result.no_room and result.no_room.is_cause and self._store:  # Others that wait will name the run.
            with contextlib.suppress(LoopwrightError):  # The command's result matters more.
                run = await self._store.status(workspace.run)
                self._disk.blame(self._worktree(workspace).folder, run.id)
        if service_failed(result) and workspace.commit == site.base:  # Later, the work may be the cause.
            raise LoopwrightError(result.output.strip())
        based = _based(site, workspace)
        if result.exit_code and workspace.commit in (site.base, based.base):
            for unmet in (await self._setups.current(based, workspace.run)).unmet:
                if error := unmet.error_for(result.output):
                    raise LoopwrightError(error)
        if result.exit_code and site.as_declared:
            result.output += dropped_note((await self._layer(site, workspace)).dropped)
        return result

    async def run_shown(
        self, site: CommandEnvironment, workspace: Workspace, command: str, timeout: float, kind: CommandKind
    ) -> CommandResult:
        """Run a command, and show it to whoever watches its run."""
        async with self.progress.showing(workspace.run, command, kind=kind) as shown:
            return await self.run(site, workspace, command, timeout, watch=shown)

    def standing_by(
        self, site: CommandEnvironment, workspace: Workspace, timeout: float
    ) -> contextlib.AbstractAsyncContextManager[None]:
        """Start a sandbox beside the block, for a command that may come right after it."""

        async def start() -> Standby:
            return stand_by(*await self.enter(site, workspace), timeout)

        is_worth_it = site.capabilities.mounts
        return self._standbys.during(workspace.key, start) if is_worth_it else contextlib.nullcontext()

    async def enter(
        self, site: CommandEnvironment, workspace: Workspace, extra: Iterable[Mount] = (), command: str = ""
    ) -> tuple[Sandbox, LaunchConfig]:
        """Make the worktree and its dependencies ready, and return what starts programs in it."""
        await self._standbys.dismiss(workspace.key)  # What it has mounted may be about to change.
        sandbox = self._sandboxes[site.sandbox]
        layer = await self._layer(site, workspace)
        # The folder in which the command works decides which Python environment is activated.
        there = site.model_copy(update={"folder": folder_of(command, site.checks, site.folder)})

        def configure() -> LaunchConfig:
            worktree, mirror = self._worktree(workspace), self._mirrors.path(site.mirror)
            with worktree.lock():
                self._create_if_missing(site, worktree, workspace.commit)
                if worktree.state().layer != layer.key:
                    with self._disk.writing(worktree.folder, lambda: None, "dependencies") as check:
                        offer = self._setups.offer(site, layer)
                        worktree.add_dependencies(site, mirror, layer.key, offer, False, check)
            mounts = [*extra, *pruned_environments(site, mirror)]
            return sandbox.prepare(there, self._folders(site, worktree, workspace.run), extra=mounts)

        with self._disk.naming_a_full_disk():
            return sandbox, replace(await asyncio.to_thread(configure), disk=self._disk)

    async def read_file_or_image(
        self, site: CommandEnvironment, workspace: Workspace, path: str
    ) -> bytes | PreparedImage:
        """Read a file, masking secrets unless it is an image. Raise IsADirectoryError for a folder."""
        data = await self._read(site, workspace, path)
        if is_image(data):
            return await asyncio.to_thread(prepare, data)
        return mask_values(data, secrets_of(site))

    async def write(self, site: CommandEnvironment, workspace: Workspace, path: str, data: bytes) -> None:
        sandbox, launch = await self.enter(site, workspace)
        await sandbox.write(launch, path, data)

    async def edit(
        self, site: CommandEnvironment, workspace: Workspace, path: str, how: Callable[[bytes], bytes]
    ) -> None:
        """Rewrite a file from its true content: masks must not be written back."""
        await self.write(site, workspace, path, how(await self._read(site, workspace, path)))

    async def commit(
        self, site: CommandEnvironment, workspace: Workspace, message: str, approved: bool = False
    ) -> str:
        """Commit all files but ignored or huge ones, and those that gain a secret that is not `approved`.

        Return the previous commit if nothing changed.
        """
        return await asyncio.to_thread(self._commit, site, workspace, message, approved)

    async def restore(self, site: CommandEnvironment, workspace: Workspace) -> list[str]:
        """Put back the committed files that were changed, and name them. New files stay."""
        return await asyncio.to_thread(self._restore, site, workspace)

    async def plan(
        self, site: CommandEnvironment, workspace: Workspace, request: InstallRequest
    ) -> InstallPlan:
        files = await self._setups.files(_based(site, workspace))
        return await asyncio.to_thread(plan_install, request, files, site)

    async def install(
        self, site: CommandEnvironment, workspace: Workspace, request: InstallRequest
    ) -> Installed:
        """Give every worktree of the run these packages, and this one the manifests that name them."""
        site, plan = _based(site, workspace), await self.plan(site, workspace, request)
        before = await self._setups.current(site, workspace.run)
        layer = await self._setups.add(site, workspace.run, plan.installs(request, workspace.run))
        manifests = Manifests(
            self._worktree(workspace).tree,
            read=functools.partial(self._read, site, workspace),
            write=functools.partial(self.write, site, workspace),
            at_the_base=functools.partial(self._mirrors.read, site.mirror, site.base),
        )
        updated = await manifests.update(self._layers, before, layer)
        if plan.manifest and await manifests.declare(plan, request.packages):
            updated.append(plan.manifest)
        return Installed(output=layer.output, updated=updated, was_declared=plan.is_declared)

    async def remove(self, workspace: Workspace) -> None:
        """Delete the worktree. Its commits stay in the mirror; what was not committed is lost."""
        await self._standbys.dismiss(workspace.key)
        await asyncio.to_thread(self._remove, workspace)

    async def arrive(self, run: str, epoch: int, stop: Callable[[str], Awaitable[None]]) -> None:
        """Delete the worktrees that the run left here before it moved to another host."""
        mark = self._arrival(run, epoch)
        if not mark.exists():
            for folder in (self._home / "worktrees").glob(f"{run}-*"):
                await stop(folder.name)
                await asyncio.to_thread(delete, folder)
            mark.parent.mkdir(exist_ok=True)
            mark.touch()

    def has_arrived(self, run: str, epoch: int) -> bool:
        return self._arrival(run, epoch).exists()

    def require_room(self, run: str) -> None:
        """Raise `DiskFull` if the disk is short of room, unless one of the run's own commands filled it."""
        if self._disk.shortage() and not self.filled_by(run):
            raise self._disk.error()

    def filled_by(self, run: str) -> NoRoom | None:
        """Describe the lack of room, if it is due to files that one of the run's commands left."""
        reserve, free = self._disk.room()
        if not (reserve.is_short(free) and self._disk.blames(run)):
            return None
        return NoRoom(shortage=reserve.shortage(free), allowance=reserve.allowance(free).size, cut_short=True)

    def state(self, workspace: Workspace) -> State:
        """Return what the worktree's last commit holds, and what it left out."""
        return self._worktree(workspace).state()

    def copies_folder(self, workspace: Workspace) -> Path:
        return self._home / LEFT_OUT / workspace.key

    async def note_written(
        self, site: CommandEnvironment, workspace: Workspace, paths: list[str], since: float
    ) -> list[IgnoredFile]:
        """Return those of the paths that were written since then and that git leaves out, each only once."""
        worktree, mirror = self._worktree(workspace), self._mirrors.path(site.mirror)
        confine = functools.partial(self._confine, site, worktree)
        return await asyncio.to_thread(worktree.note_written, mirror, confine, paths, since)

    def note_renormalising(self, workspace: Workspace) -> None:
        """Let the next commit store untouched files by their present attributes."""
        self._worktree(workspace).renormalised.touch()

    def folder(self, workspace: Workspace) -> str:
        return str(self._worktree(workspace).tree)

    def exists(self, workspace: Workspace) -> bool:
        return self._worktree(workspace).exists()

    def _arrival(self, run: str, epoch: int) -> Path:
        return self._home / "arrivals" / f"{run}-{epoch}"

    async def _layer(self, site: CommandEnvironment, workspace: Workspace) -> Layer:
        based, since = _based(site, workspace), site.before_makers or site.base
        if site.as_declared and since not in ("", workspace.commit):
            return await self._setups.as_declared(based, workspace.run, since, workspace.commit)
        return await self._setups.current(based, workspace.run)

    async def _read(self, site: CommandEnvironment, workspace: Workspace, path: str) -> bytes:
        sandbox, launch = await self.enter(site, workspace)
        return await sandbox.read(launch, path)

    def _worktree(self, workspace: Workspace) -> Worktree:
        if workspace.key in ("", ".", "..") or "/" in workspace.key:
            raise LoopwrightError(f"{workspace.key!r} cannot name a worktree. Use a plain folder name.")
        return Worktree(self._home / "worktrees" / workspace.key)

    def _open(self, site: CommandEnvironment, workspace: Workspace) -> Worktree:
        worktree = self._worktree(workspace)
        with worktree.lock():
            self._create_if_missing(site, worktree, workspace.commit)
        return worktree

    def _create_if_missing(self, site: CommandEnvironment, worktree: Worktree, commit: str) -> None:
        if not worktree.exists():
            with self._disk.writing(worktree.folder, worktree.clear):
                worktree.create(site, self._mirrors, commit)

    async def _build(
        self,
        site: CommandEnvironment,
        run: str,
        worktree: Worktree,
        under: Offer | None,
        command: str,
        installing: bool,
        watch: Watch | None,
    ) -> tuple[CommandResult, Layer]:
        online, mirror = site.for_setup(), self._mirrors.path(site.mirror)
        sandbox = self._sandboxes[site.sandbox]

        def configure() -> LaunchConfig:
            with self._disk.writing(worktree.folder, worktree.clear) as check:
                worktree.create(online, self._mirrors, site.base)
                if under is not None:
                    worktree.add_dependencies(online, mirror, "", under, installing, check)
            folders = self._folders(online, worktree, worktree.folder.name)
            return sandbox.prepare(online, folders, installing, pruned_environments(online, mirror))

        def survey() -> Layer:
            wrapper = self._confine(site, worktree)
            added = worktree.added_files(mirror, wrapper)
            return Layer(loans=added, changed=worktree.changed(mirror, wrapper))

        launch = replace(await asyncio.to_thread(configure), disk=self._disk, watch=watch)
        result = await run_command(online, sandbox, launch, command, site.setup_timeout)
        if not installing:
            return result, Layer()
        await self._record_refusals(site, run, result)
        return result, Layer() if result.lacked_room else await asyncio.to_thread(survey)

    async def _record_refusals(self, site: CommandEnvironment, run: str, result: CommandResult) -> None:
        if result.refused and self._store:
            await self._store.write_in(run, _keep_refusals, {run, site.installs_of or run}, result.refused)

    def _folders(self, site: CommandEnvironment, worktree: Worktree, run: str) -> WorktreeFolders:
        state = worktree.state()
        return WorktreeFolders(
            run=run,
            checkout=Path(site.repo),
            tree=worktree.tree,
            home=worktree.home,
            tmp=worktree.tmp,
            objects=self._mirrors.path(site.mirror) / "objects",
            dependencies=tuple(state.loans),
            mounted=tuple(state.mounted),
            submodules=tuple(state.submodules),
            private=(self._home, Path(site.repo), state.user_git_dir),
            etc_copies=self._home / "etc",
        )

    def _confine(self, site: CommandEnvironment, worktree: Worktree) -> list[str]:
        mounts = [Mount(path, path, "write") for path in (worktree.folder, self._mirrors.path(site.mirror))]
        return self._sandboxes[site.sandbox].confine(git_program(), mounts, worktree.tree)

    def _restore(self, site: CommandEnvironment, workspace: Workspace) -> list[str]:
        worktree = self._open(site, workspace)
        with self._disk.naming_a_full_disk(), worktree.lock():
            return worktree.restore(self._mirrors.path(site.mirror), lambda: self._confine(site, worktree))

    def _commit(self, site: CommandEnvironment, workspace: Workspace, message: str, approved: bool) -> str:
        worktree, mirror = self._open(site, workspace), self._mirrors.path(site.mirror)
        limit: int = site.max_commit_size
        if no_room := self.filled_by(workspace.run):  # Waiting for room would not remove the run's own files.
            limit = min(limit, no_room.allowance // 2)
        with self._disk.naming_a_full_disk(), worktree.lock():
            wrapper = self._confine(site, worktree)
            copies = None if site.sealed else self.copies_folder(workspace)
            state = worktree.commit(
                mirror, message, wrapper, secrets_of(site), limit, approved, self._disk.require, copies
            )
            self._mirrors.keep(site.mirror, state.head, share=False)
            worktree.save(state)
            worktree.renormalised.unlink(missing_ok=True)
        return state.head

    def _remove(self, workspace: Workspace) -> None:
        worktree = self._worktree(workspace)
        with worktree.lock():
            worktree.forget()
            if self._disk.shortage():  # The room is wanted now.
                delete(worktree.folder)
            else:
                discard(worktree.folder, self._home)


def _based(site: CommandEnvironment, workspace: Workspace) -> CommandEnvironment:
    """Return the site whose base is the commit that decides this worktree's dependencies."""
    tip = site.branch_tip if workspace.commit != site.base else ""
    return site.at(tip or site.before_makers or site.base or workspace.commit, site.inherits)


def _keep_refusals(tx: "Tx", runs: set[str], refused: list[RefusedHost]) -> None:
    for run in runs:
        room = max(0, _MOST_REFUSALS - len(tx.results.all(run, RefusedHost)))
        for each in refused[:room]:
            tx.results.put(run, each, each.host)
