"""Worktrees by handle: run commands in them, read and write their files, and commit the work."""

import asyncio
from pathlib import Path

from loopwright.adapters.git.command import git_program
from loopwright.adapters.git.disk import delete
from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.git.worktree import Worktree
from loopwright.adapters.sandbox.bubblewrap import Mount
from loopwright.adapters.sandbox.files import read_file, write_file
from loopwright.adapters.sandbox.output import as_text
from loopwright.adapters.sandbox.process import Launch, supervise
from loopwright.adapters.sandbox.runner import Sandbox, View
from loopwright.domain.errors import LoopwrightError
from loopwright.domain.sandbox import CommandResult, Site, Workspace

# The command arrives on standard input, since an argument cannot be over 128 KB.
_SHELL = ["bash", "--norc", "-c", 'IFS= read -r -d "" _command; exec </dev/null; eval "$_command"']


class Worktrees:
    """Each worktree is cut from its handle's commit on first use."""

    def __init__(self, home: Path, mirrors: Mirrors, sandbox: Sandbox) -> None:
        self._home = home.resolve()
        self._mirrors = mirrors
        self._sandbox = sandbox

    async def run(self, site: Site, workspace: Workspace, command: str, timeout: float) -> CommandResult:
        if "\0" in command:
            return CommandResult(exit_code=2, output="A command cannot contain a NUL character.", seconds=0)
        launch, _ = await asyncio.to_thread(self._enter, site, workspace)
        done = await supervise(launch, _SHELL, command.encode(errors="replace"), timeout)
        return CommandResult(
            exit_code=done.exit_code,
            output=as_text(done.output),
            seconds=done.seconds,
            timed_out=done.timed_out,
        )

    async def read(self, site: Site, workspace: Workspace, path: str) -> bytes:
        """Raises IsADirectoryError for a folder."""
        launch, view = await asyncio.to_thread(self._enter, site, workspace)
        return await read_file(launch, view, site.repo, path)

    async def write(self, site: Site, workspace: Workspace, path: str, data: bytes) -> None:
        launch, view = await asyncio.to_thread(self._enter, site, workspace)
        await write_file(launch, view, site.repo, path, data)

    async def commit(self, site: Site, workspace: Workspace, message: str) -> str:
        """Commit every file that is not ignored. Returns the previous commit if nothing changed."""
        return await asyncio.to_thread(self._commit, site, workspace, message)

    async def restore(self, site: Site, workspace: Workspace) -> list[str]:
        """Put back the committed files that were changed, and name them. New files stay."""
        return await asyncio.to_thread(self._restore, site, workspace)

    async def remove(self, workspace: Workspace) -> None:
        """Delete the worktree. Its commits stay in the mirror; what was not committed is lost."""
        await asyncio.to_thread(self._remove, workspace)

    def exists(self, workspace: Workspace) -> bool:
        return self._worktree(workspace).exists()

    def _worktree(self, workspace: Workspace) -> Worktree:
        if workspace.key in ("", ".", "..") or "/" in workspace.key:
            raise LoopwrightError(f"{workspace.key!r} cannot name a worktree. Use a plain folder name.")
        return Worktree(self._home / "worktrees" / workspace.key)

    def _open(self, site: Site, workspace: Workspace) -> Worktree:
        worktree = self._worktree(workspace)
        with worktree.lock():
            if not worktree.exists():
                worktree.cut(site, self._mirrors.path(site.repo), workspace.commit)
        return worktree

    def _enter(self, site: Site, workspace: Workspace) -> tuple[Launch, View]:
        worktree = self._open(site, workspace)
        state = worktree.state()
        view = View(
            run=workspace.run,
            tree=worktree.tree,
            home=worktree.home,
            tmp=worktree.tmp,
            objects=self._mirrors.path(site.repo) / "objects",
            lent=tuple(state.lent),
            private=(self._home, Path(site.repo), state.user_git_dir),
        )
        return self._sandbox.launch(site, view), view

    def _confined(self, site: Site, workspace: Workspace) -> tuple[Worktree, Path, list[str]]:
        worktree, mirror = self._open(site, workspace), self._mirrors.path(site.repo)
        mounts = [Mount(path, path, "write") for path in (worktree.folder, mirror)]
        return worktree, mirror, self._sandbox.confine(site, git_program(), mounts, worktree.tree)

    def _restore(self, site: Site, workspace: Workspace) -> list[str]:
        worktree, mirror, wrapper = self._confined(site, workspace)
        with worktree.lock():
            return worktree.restore(mirror, wrapper)

    def _commit(self, site: Site, workspace: Workspace, message: str) -> str:
        worktree, mirror, wrapper = self._confined(site, workspace)
        with worktree.lock():
            commit = worktree.commit(mirror, message, wrapper)
            self._mirrors.keep(site.repo, commit)
            worktree.save(worktree.state().model_copy(update={"head": commit}))
        return commit

    def _remove(self, workspace: Workspace) -> None:
        worktree = self._worktree(workspace)
        with worktree.lock():
            worktree.clear()
            delete(worktree.folder)
