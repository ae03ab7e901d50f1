"""Caches live interpreters. A lost one is rebuilt by replaying its journal."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING

from loopwright.adapters.host.extras import require_interpreter
from loopwright.domain.common.errors import LoopwrightError
from loopwright.features.scripting.logic import Program
from loopwright.features.scripting.schema import JournalEntry

if TYPE_CHECKING:
    from loopwright.features.scripting.io.interpreter import Interpreter

_MOST_IDLE = 32


class Engine:
    def __init__(self) -> None:
        self._idle: dict[str, Interpreter] = {}

    @contextlib.asynccontextmanager
    async def before(
        self, run: str, step: int, recall: Callable[[], Awaitable[tuple[Program, list[JournalEntry]]]]
    ) -> AsyncIterator[Interpreter]:
        """Yield the run's interpreter, ready for this step. An overlapping retry gets its own."""
        interpreter = self._idle.pop(run, None)
        try:
            if interpreter and interpreter.steps != step:
                await interpreter.close()
                interpreter = None
            if not interpreter:
                program, journal = await recall()
                interpreter = _interpreter(program)
                await _replay(interpreter, journal)
            yield interpreter
            if not interpreter.finish and run not in self._idle:
                self._idle[run], interpreter = interpreter, None
        finally:
            if interpreter:
                await interpreter.close()
        while len(self._idle) > _MOST_IDLE:
            await self.release(next(iter(self._idle)))

    async def check(self, program: Program) -> str:
        return await _interpreter(program).check()

    async def release(self, run: str) -> None:
        if interpreter := self._idle.pop(run, None):
            await interpreter.close()

    async def close(self) -> None:
        for run in list(self._idle):
            await self.release(run)


def _interpreter(program: Program) -> Interpreter:
    """Every worker imports this module, also one without the extra."""
    require_interpreter(under_way=True)
    from loopwright.features.scripting.io.interpreter import Interpreter

    return Interpreter(program)


async def _replay(interpreter: Interpreter, journal: list[JournalEntry]) -> None:
    for entry in journal:
        await interpreter.step(entry.results)
        if interpreter.finish or interpreter.trace != entry.trace:
            raise LoopwrightError(
                "After a restart the script did not repeat its earlier calls, so it cannot go on. "
                "Their results are in the children that `loopwright status` lists."
            )
