"""Tells the store which commands are under way on this host, so that any client can show them.

One task writes for all of them, about once a second. No command waits for it, and a quick one costs no write.
"""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import logging
import time
from collections.abc import AsyncIterator, Callable, Mapping
from typing import TYPE_CHECKING

from loopwright.adapters.store.hosts import CURRENT_PLACEMENT, HEARTBEAT_SECONDS
from loopwright.adapters.store.progress import ProgressRow, last_times, publish, withdraw
from loopwright.domain.common.secrets import mask
from loopwright.domain.common.text import digest, one_line
from loopwright.domain.runs.progress import CommandKind, CommandState, ProgressLog, RunningCommand, in_order
from loopwright.domain.workspace.newest_line import WIDTH, NewestLine

if TYPE_CHECKING:
    from loopwright.adapters.store.database import Store

TICK_SECONDS = 1.0

logger = logging.getLogger(__name__)


class Shown:
    """One command under way. It is the `Watch` of the sandbox that runs it."""

    def __init__(self, run: str, facts: RunningCommand, until: str) -> None:
        self.facts, self._run, self._until = facts, run, until
        self.created = self._since = time.monotonic()
        self.written: RunningCommand | None = None
        self._took: float | None = None
        self._newest, self._held = NewestLine({}), CURRENT_PLACEMENT.get()

    def begin(self, state: CommandState = "preparing") -> None:
        """Say that its turn has come."""
        self.facts.state, self._since, self._took = state, time.monotonic(), None

    def started(self, secrets: Mapping[str, str]) -> None:
        self._newest = NewestLine(secrets, self._until)
        self.begin("running")

    def printed(self, chunk: bytes) -> None:
        self._newest.add(chunk)

    def ended(self, seconds: float) -> None:
        self._took = seconds

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._since

    def row(self) -> ProgressRow:
        facts, command = self.facts, one_line(mask(self.facts.command[: 20 * WIDTH]), WIDTH)
        shown = facts.model_copy(update={"command": command, "line": self._newest.text()})
        key, since = digest(self._run, facts.command, facts.label, facts.number), time.time() - self.seconds
        return ProgressRow(key, self._run, digest(facts.command), since, shown, self._took, self._held)


class Progress:
    def __init__(self, store: Store | None, say: Callable[[str], None] | None = None) -> None:
        """With `say`, the commands belong to no run, and their lines go there instead."""
        self._store, self._say, self._log = store, say, ProgressLog()
        self._live: list[Shown] = []
        self._ended: list[Shown] = []
        self._writer: asyncio.Task[None] | None = None
        self._woken, self._renewed = asyncio.Event(), 0.0

    @contextlib.asynccontextmanager
    async def showing(
        self,
        run: str,
        command: str,
        *,
        kind: CommandKind = "check",
        label: str = "",
        number: int = 1,
        of: int = 1,
        waiting: bool = False,
        until: str = "",
    ) -> AsyncIterator[Shown]:
        """Show a command of the run with this key while the block lasts. Its output ends at `until`."""
        facts = RunningCommand(kind=kind, command=command, label=label, number=number, of=of)
        facts.state = "waiting" if waiting else "preparing"
        self._live.append(shown := Shown(run, facts, until))
        if (self._store or self._say) and (not self._writer or self._writer.done()):
            self._woken = asyncio.Event()
            # The writer serves many activities, so it must not take on this one's placement.
            self._writer = asyncio.create_task(self._write_while_needed(), context=contextvars.Context())
        try:
            yield shown
        finally:
            self._live.remove(shown)
            if shown.written:
                self._ended.append(shown)
                self._woken.set()

    async def tick(self) -> None:
        """Report once on the commands that have lasted more than a moment."""
        now = time.monotonic()
        slow = [each for each in self._live if each.written or now - each.created >= TICK_SECONDS]
        if self._say:
            found = [each.row().shown.model_copy(update={"seconds": int(each.seconds)}) for each in slow]
            for line in self._log.lines(in_order(found), now):
                self._say(f"  {line}")
        elif self._store:
            await self._write(self._store, slow, now)

    async def _write(self, store: Store, slow: list[Shown], now: float) -> None:
        if self._ended:  # This goes first, so that a command's next run finds the time that it took.
            ended, self._ended = self._ended, []
            await store.write_under(None, withdraw, [each.row() for each in ended])
        if new := [each for each in slow if not each.written]:
            times = await store.read(last_times, [each.row() for each in new])
            for each, seconds in zip(new, times, strict=True):
                each.facts.last_seconds = seconds
        rows = {each: each.row() for each in slow if each in self._live}
        if now - self._renewed >= HEARTBEAT_SECONDS:  # Readers take a row that is not renewed for stale.
            self._renewed = now
        else:
            rows = {each: row for each, row in rows.items() if row.shown != each.written}
        for each, row in rows.items():
            each.written = row.shown
        if rows:
            await store.write_under(None, publish, list(rows.values()))

    async def _write_while_needed(self) -> None:
        while self._live or self._ended:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._woken.wait(), TICK_SECONDS)
            self._woken.clear()
            try:
                await self.tick()
            except Exception:  # No fault here may stop a run. What was not written goes stale by itself.
                logger.debug("Could not record the commands that are under way", exc_info=True)
