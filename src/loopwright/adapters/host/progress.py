"""Tells the store which commands are under way on this host, so that any client can show them."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Mapping
from typing import TYPE_CHECKING

from loopwright.adapters.store.progress import ProgressRow, last_time, publish, withdraw
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import digest, one_line
from loopwright.domain.runs.progress import CommandKind, CommandState, RunningCommand
from loopwright.domain.workspace.newest_line import WIDTH, NewestLine

if TYPE_CHECKING:
    from loopwright.adapters.store.database import Store

TICK_SECONDS = 1.0


class Shown:
    """One command under way. It is the `Watch` of the sandbox that runs it."""

    def __init__(self, run: str, command: str, facts: RunningCommand, until: str) -> None:
        self.run, self.digest, self.facts = run, digest(command), facts
        self.key = digest(run, command, facts.label, facts.number)
        self._until = until
        self.since = time.time()
        self.took: float | None = None
        self.is_published = False
        self._newest = NewestLine({})

    def begin(self) -> None:
        """Say that its turn has come."""
        self._enter("preparing")

    def started(self, secrets: Mapping[str, str]) -> None:
        self._newest = NewestLine(secrets, self._until)
        self._enter("running")

    def printed(self, chunk: bytes) -> None:
        self._newest.add(chunk)

    def ended(self, seconds: float) -> None:
        self.took = seconds

    def row(self) -> ProgressRow:
        shown = self.facts.model_copy(update={"line": self._newest.text()})
        return ProgressRow(self.key, self.run, self.digest, self.since, shown)

    def _enter(self, state: CommandState) -> None:
        self.facts.state, self.since = state, time.time()


class Progress:
    def __init__(self, store: Store | None) -> None:
        self._store = store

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
        """Show a command of the run with this key while the block lasts, unless that is only a moment."""
        of = max(of, number)
        facts = RunningCommand(kind=kind, command=one_line(command, WIDTH), label=label, number=number, of=of)
        facts.state = "waiting" if waiting else "preparing"
        shown = Shown(run, command, facts, until)
        ticking = asyncio.create_task(self._tick(shown))
        try:
            yield shown
        finally:
            ticking.cancel()
            if self._store and shown.is_published:
                with contextlib.suppress(LoopwrightError):
                    await self._store.write(withdraw, shown.row(), shown.took)

    async def _tick(self, shown: Shown) -> None:
        while self._store:
            await asyncio.sleep(TICK_SECONDS)
            with contextlib.suppress(LoopwrightError):
                if not shown.is_published:
                    shown.facts.last_seconds = await self._store.read(last_time, shown.row())
                shown.is_published = True
                await self._store.write(publish, [shown.row()])
