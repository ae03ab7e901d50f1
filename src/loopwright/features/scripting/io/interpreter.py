"""Runs a script in its own process. The same results in the same order give the same calls.

After a crash the script runs again over its recorded results, so its clock stands still and `random` is
seeded.
"""

import asyncio
import contextlib
import sys
from collections.abc import Awaitable

import pydantic_monty as monty

from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import clip, digest
from loopwright.features.scripting.io.checking import faults, prelude
from loopwright.features.scripting.io.truth import Rewritten, rewrite
from loopwright.features.scripting.io.values import call_of, plain
from loopwright.features.scripting.logic import (
    NO_ACCESS,
    AnyCall,
    Program,
    ScriptEnding,
    failed,
    finished,
    read_call,
    with_failures,
)
from loopwright.features.scripting.schema import CallResult

_MEMORY = 256_000_000
_MOST_REFUSALS = 1000
_MOST_PRINTED = 20_000
_SCRIPT = "<python-input-1>"  # The prelude is input 0.
_ADVICE: dict[type[BaseException], str] = {
    TimeoutError: ". Look for a loop that never ends; heavy work belongs in run().",
    MemoryError: f". A script has {_MEMORY // 10**6} MB; heavy work belongs in run().",
    ModuleNotFoundError: f". {NO_ACCESS}",
}


class Interpreter:
    def __init__(self, program: Program) -> None:
        self.calls: list[AnyCall] = []
        """A call's number is its index here."""
        self.finish: ScriptEnding | None = None
        self.steps = 0
        self.trace = ""
        """A digest of the calls, by which a replay is checked."""
        self._program, self._code = program, Rewritten("", {})
        self._exits = contextlib.AsyncExitStack()
        self._waiting: monty.AsyncFutureSnapshot | None = None
        self._futures: dict[int, int] = {}
        self._results: dict[int, CallResult] = {}
        self._commits: set[str] = set()
        self._refusals = 0
        self._printed, self._room = "", _MOST_PRINTED

    @property
    def unsettled(self) -> int:
        return len(self._futures)

    async def step(self, results: list[CallResult]) -> str:
        """Run until the script waits or ends, and return what it printed. Step one takes no results."""
        self.steps += 1
        if self.steps == 1:
            await self._drive(self._begin())
        elif results and self._waiting and not self.finish:
            await self._drive(self._waiting.resume({self._settle(each): _value(each) for each in results}))
        printed, self._printed = self._printed, ""
        return printed

    async def check(self) -> str:
        """Return any error in the script's names, types or start. No call is carried out."""
        program = self._program
        if found := await asyncio.to_thread(faults, program.source, program.args, True, program.check_maker):
            return "\n".join(found)
        try:
            await self._drive(self._begin())
        finally:
            await self.close()
        return self.finish.ending.reason if self.finish and not self.finish.ending.succeeded else ""

    async def close(self) -> None:
        await self._exits.aclose()

    async def _begin(self) -> monty.AsyncSnapshot:
        program = self._program
        self._code = rewrite(program.source)
        pool = monty.AsyncMonty(
            max_processes=1,
            min_processes=0,
            request_timeout=60 + program.seconds,
            # By the wall clock, a busy machine or a sleeping laptop would look like an endless loop.
            execution_clock="cpu" if sys.platform == "linux" else "wall",
        )
        checkout = (await self._exits.enter_async_context(pool)).checkout(
            limits={
                "max_turn_duration_secs": program.seconds,
                "max_feed_duration_secs": 12 * program.seconds,
                "max_memory": _MEMORY,
                "max_suspensions": 10 * (program.most_calls + _MOST_REFUSALS),
            },
            os_policy={"datetime": program.now, "random_start": {"seed": program.seed}, "sleep": "call_host"},
        )
        session = self._session = await self._exits.enter_async_context(checkout)
        await session.feed_run(prelude(), inputs={"args": program.args}, skip_type_check=True)
        return await session.feed_start(self._code.source, print_callback=self._print)

    async def _drive(self, pending: Awaitable[monty.AsyncSnapshot]) -> None:
        try:
            paused = await pending
            while not isinstance(paused, monty.AsyncFutureSnapshot | monty.MontyComplete):
                paused = await self._answer(paused)
            if isinstance(paused, monty.MontyComplete):
                self.finish = await self._conclude(paused.output)
            else:
                self._waiting = paused
        except monty.MontyCrashedError as error:
            if not error.timed_out and error.exit_status is None:  # An outside kill is retried.
                raise RuntimeError(f"The script's interpreter died: {error}") from None
            self.finish = failed(f"The script was stopped, with no line to blame: {error}")
        except monty.MontyError as error:
            self.finish = failed(_explain(error, self._code))
        except LoopwrightError as error:
            self.finish = failed(str(error))

    async def _answer(
        self, paused: monty.AsyncFunctionSnapshot | monty.AsyncNameLookupSnapshot
    ) -> monty.AsyncSnapshot:
        if len(self.calls) >= self._program.most_calls or self._refusals >= _MOST_REFUSALS:
            raise LoopwrightError(
                f"The script was stopped after {len(self.calls) + self._refusals:,} calls. "
                "Look for a loop that never ends, or raise max_agents."
            )
        if isinstance(paused, monty.AsyncNameLookupSnapshot):
            self._refusals += 1
            return await paused.resume()
        if paused.function_name == "_start" and not paused.is_os_function:
            return await paused.resume(self._accept_call(paused))
        self._refusals += 1
        if not paused.is_os_function:
            unknown = NameError(f"name {paused.function_name!r} is not defined")
            return await paused.resume({"exception": unknown})
        if paused.function_name == "import":
            return await paused.resume_not_handled()
        return await paused.resume({"exception": PermissionError(NO_ACCESS)})

    def _accept_call(self, paused: monty.AsyncFunctionSnapshot) -> monty.ExternalResult:
        kind = "a call"
        try:
            kind, fields = plain(paused.args[0]), paused.args[1]
            self.calls.append(read_call(kind, plain(fields), self._commits))
        except (LoopwrightError, LookupError, TypeError, AttributeError) as error:
            self._refusals += 1
            return {"exception": ValueError(f"{kind}(): {error}")}
        self.trace = digest(self.trace, self.calls[-1].model_dump_json())
        self._futures[len(self.calls) - 1] = paused.call_id
        return {"future": ...}

    def _settle(self, result: CallResult) -> int:
        self._results[result.call] = result.model_copy(update={"answer": None, "output": "", "gaps": []})
        if result.commit:
            self._commits.add(result.commit)
        return self._futures.pop(result.call)

    async def _conclude(self, value: object) -> ScriptEnding:
        try:
            output = plain(value)
        except LoopwrightError as error:
            return failed(f"The script's last expression cannot be its output. {error}")
        number = call_of(value)
        finish = finished(output, None if number is None else self._results.get(number))
        if finish.ending.status == "completed":
            looked_at = await self._session.feed_run("_looked_at", skip_type_check=True)
            looked_at = looked_at if isinstance(looked_at, dict) else {}
            finish.ending = with_failures(finish.ending, self.calls, self._results, looked_at)
        return finish

    def _print(self, _stream: str, text: str) -> None:
        self._printed += text[: self._room]
        self._room = max(self._room - len(text), 0)


def _value(result: CallResult) -> monty.ExternalSettledResult:
    return {"return_value": result.model_dump(exclude={"key"})}


def _explain(error: monty.MontyError, code: Rewritten) -> str:
    if not isinstance(error, monty.MontyRuntimeError | monty.MontySyntaxError):
        return f"The script failed: {error}"
    lines = [frame.line for frame in error.traceback() if frame.filename == _SCRIPT]
    where = f" at line {code.lines.get(lines[-1], lines[-1])}" if lines else ""
    advice = _ADVICE.get(type(error.exception()), "")
    return f"The script failed{where}: {clip(error.display('type-msg'), 1500)}{advice}"
