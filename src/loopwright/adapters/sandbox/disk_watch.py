"""Puts one running program under the disk's guard."""

import asyncio
import contextlib
import signal
from functools import partial
from typing import Self

from loopwright.adapters.host import usage
from loopwright.adapters.host.disk import Writer
from loopwright.adapters.sandbox import sweep
from loopwright.adapters.sandbox.contract import LaunchConfig
from loopwright.domain.workspace.disk import NoRoom, largest, tells_of_a_file_limit, tells_of_a_full_disk

_LAST_BYTES = 100_000


class DiskWatch(contextlib.ExitStack):
    def __init__(self, launch: LaunchConfig, marker: str, pid: int) -> None:
        super().__init__()
        self._guard, self._folders, loop = launch.disk, launch.folders, asyncio.get_running_loop()
        self.stopped: asyncio.Future[None] = loop.create_future()
        """This is done once the program must be stopped."""
        self._limit, self._shortage = 0, ""
        self._new_writer = partial(
            Writer,
            launch.folders.tree.parent,
            lambda: sweep.members(marker, pid),
            lambda: loop.call_soon_threadsafe(self.stopped.cancel),
        )
        self._writer = self._new_writer()

    def __enter__(self) -> Self:
        if self._guard:
            self._writer = self._new_writer()  # It answers only for what is written from now on.
            self.enter_context(self._guard.watching(self._writer))
            if self._writer.began_short:
                reserve, free = self._guard.room()
                self._limit, self._shortage = reserve.allowance(free).size, reserve.shortage(free)
        return self

    @property
    def file_limit(self) -> str:
        """Limit a file's size only inside the reserve, since the limit also refuses sparse files."""
        return str(self._limit // 1024) if self._limit else ""

    async def outcome(self, status: int, output: bytes) -> NoRoom | None:
        """Say how the disk stands, now that the program has ended, if it is or was short of room."""
        guard, writer, was_stopped = self._guard, self._writer, self.stopped.done()
        said = output[-_LAST_BYTES:].decode(errors="replace")
        met_limit = bool(self._limit) and (status == 128 + signal.SIGXFSZ or tells_of_a_file_limit(said))
        if not (guard and (writer.shortage or guard.shortage())):
            if not met_limit:
                return None
            return NoRoom(
                shortage=self._shortage, allowance=self._limit, cut_short=bool(status), has_passed=True
            )
        await asyncio.to_thread(guard.look, writer)
        if writer.shortage:
            writer.written = await asyncio.to_thread(usage.changed_files, writer.folder, writer.since)
        if is_cause := bool(writer.shortage and not writer.began_short):
            guard.blame(writer.folder)
        reserve, free = guard.room()
        return NoRoom(
            shortage=writer.shortage or reserve.shortage(free),
            allowance=reserve.allowance(free).size,
            cut_short=bool(status and (was_stopped or met_limit or tells_of_a_full_disk(said))),
            is_cause=is_cause,
            largest=largest(writer.written.values(), self._names()) if writer.shortage else "",
        )

    def _names(self) -> dict[str, str]:
        """Map the program's folders on the host to what it calls them."""
        return {str(self._folders.tree): ".", str(self._folders.home): "~", str(self._folders.tmp): "$TMPDIR"}
