"""Starts the sandbox of an agent's next command while the agent waits for its model.

A standby is an ordinary command that has yet to be given its text. It serves one command, and only if a
sandbox that was started at that moment would be the same.
"""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Awaitable, Callable

from loopwright.adapters.sandbox.contract import LateInput, LaunchConfig, ProcessResult, Sandbox, Watch

_MOST = 2
"""With more agents than this at work, the processors are the limit, and a standby adds to their work."""
_LINGER_SECONDS = 1.0


class Standby:
    """A sandbox that has started, and whose program waits for its input."""

    def __init__(
        self, sandbox: Sandbox, launch: LaunchConfig, program: list[str], timeout: float, limit: int
    ) -> None:
        self._started_as = launch, program, timeout, limit, _inodes(launch)
        self._stdin: LateInput = asyncio.get_running_loop().create_future()
        self._task = asyncio.create_task(sandbox.run(launch, program, self._stdin, timeout, limit))
        self._task.add_done_callback(_ignore_failure)

    def fits(self, launch: LaunchConfig, program: list[str], timeout: float, limit: int) -> bool:
        is_alive = not (self._task.done() or self._task.cancelling())
        return is_alive and self._started_as == (launch, program, timeout, limit, _inodes(launch))

    async def run(self, stdin: bytes, watch: Watch | None) -> ProcessResult:
        self._stdin.set_result((stdin, watch))
        return await self._task

    def cancel(self) -> None:
        if not self._task.cancelling():  # A second cancel would interrupt its clean-up.
            self._task.cancel()

    async def close(self) -> None:
        self.cancel()
        await asyncio.wait([self._task])


class Standbys:
    """Holds at most one standby for each worktree."""

    def __init__(self) -> None:
        self._waiting: dict[str, Standby] = {}
        self._wanted = 0

    @contextlib.asynccontextmanager
    async def during(self, worktree: str, start: Callable[[], Awaitable[Standby]]) -> AsyncIterator[None]:
        """Start one beside the block, and keep it for a moment after. If that fails, do without."""

        async def hold() -> None:
            if self._wanted <= _MOST:
                standby = await start()
                await self.dismiss(worktree)
                self._waiting[worktree] = standby

        self._wanted += 1
        starting = asyncio.create_task(hold())
        starting.add_done_callback(_ignore_failure)
        try:
            yield
            await asyncio.wait([starting])
        except BaseException:
            starting.cancel()
            await asyncio.wait([starting])
            await self.dismiss(worktree)
            raise
        finally:
            self._wanted -= 1
        if standby := self._waiting.get(worktree):
            asyncio.get_running_loop().call_later(_LINGER_SECONDS, self._expire, worktree, standby)

    @contextlib.asynccontextmanager
    async def taken(self, worktree: str) -> AsyncIterator[Standby | None]:
        """Lend the worktree's standby to one command. It ends with the block, whether used or not."""
        standby = self._waiting.pop(worktree, None)
        try:
            yield standby
        finally:
            if standby:
                await standby.close()

    async def dismiss(self, worktree: str) -> None:
        if standby := self._waiting.pop(worktree, None):
            await standby.close()

    def _expire(self, worktree: str, standby: Standby) -> None:
        if self._waiting.get(worktree) is standby:
            self._waiting.pop(worktree).cancel()


def _inodes(launch: LaunchConfig) -> list[tuple[int, int] | None]:
    """Identify what is mounted and where, since a mount does not follow a file that is replaced."""
    mount_points = (str(launch.folders.tree / path) for path in launch.folders.dependency_paths)
    return [_inode(path) for path in (*filter(os.path.isabs, launch.wrapper), *mount_points)]


def _inode(path: str) -> tuple[int, int] | None:
    try:
        found = os.stat(path)  # noqa: PTH116
    except OSError:
        return None
    return found.st_dev, found.st_ino


def _ignore_failure(task: asyncio.Task[object]) -> None:
    """Keep asyncio from logging an error that nobody came to read."""
    if not task.cancelled():
        task.exception()
