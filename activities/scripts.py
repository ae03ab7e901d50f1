"""Stepping a script: results go in, and the calls that it makes next come out."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import TYPE_CHECKING

from loopwright.activities.support import durable
from loopwright.domain.requests import AgentRequest, ScriptRequest
from loopwright.domain.sandbox import CommandResult
from loopwright.domain.scripts import (
    AnyCall,
    ApproveCall,
    Entry,
    Finish,
    GoalCall,
    Product,
    Program,
    Result,
    RunCall,
    child_request,
    child_result,
    command_result,
    most_calls,
)
from loopwright.domain.scripts_steps import Advance, Advanced, Cursor, Done, Draft, Order, Writing
from loopwright.domain.scripts_written import Written
from loopwright.domain.specs import Spec
from loopwright.domain.status import Event, EventKind
from loopwright.domain.text import clip, one_line, plural
from loopwright.prompts import render

if TYPE_CHECKING:
    from loopwright.adapters.scripts.engine import Engine
    from loopwright.adapters.store.database import Store, Tx

_LINES_A_STEP = 50


class Scripts:
    def __init__(self, store: Store, engine: Engine) -> None:
        self._store, self._engine = store, engine

    @durable
    async def draft_script(self, writing: Writing) -> Draft:
        """The script that was given; or the scripter's, once it passes the check."""
        spec = await self._store.spec(writing.run)
        request, source, problem = _request(spec), _request(spec).script, ""
        if writer := writing.writer:
            answer = await self._store.read(lambda tx: tx.records.status(writer).answer)
            source = Written.model_validate_json(answer or "").script
            problem = await self._engine.check(_program(spec, source, writing.run, datetime.now(UTC)))
        if source is not None and not problem:
            product = Product(script=source)
            return Draft(script=await self._store.write(lambda tx: tx.blobs.put(product)))
        task = render(
            "script_task",
            task=request.task,
            args=clip(repr(request.args), 4000),
            checks=spec.options.checks,
            script=clip(source or "", 20_000),
            problem=clip(problem, 4000),
        )
        asking = AgentRequest(goal=task, repo=spec.site.repo, role="scripter")
        asked = await self._store.write(lambda tx: tx.blobs.put(asking))
        return Draft(request=asked, problem=one_line(problem, 300))

    @durable
    async def advance_script(self, advance: Advance) -> Advanced:
        cursor, spec = advance.cursor, await self._store.spec(advance.cursor.run)

        def recall(tx: Tx) -> tuple[Program, list[Entry]]:
            source = tx.blobs.load(cursor.script, Product).script
            journal = [tx.journal.entry(cursor.run, step) for step in range(cursor.step)]
            return _program(spec, source, cursor.run, cursor.started), journal

        async with self._engine.before(cursor.run, cursor.step, lambda: self._store.read(recall)) as script:
            results = await self._store.read(
                lambda tx: [_result(tx, spec, script.calls[done.call], done) for done in cursor.done]
            )
            printed = await script.step(results)

            def record(tx: Tx) -> Advanced:
                if tx.journal.add(cursor.run, cursor.step, Entry(results=results, trace=script.trace)):
                    for line in printed.splitlines()[:_LINES_A_STEP]:
                        _tell(tx, cursor, "verdict", one_line(line, 500))
                    if script.finish and script.finish.ending.succeeded and script.unsettled:
                        left = plural(script.unsettled, "call")
                        _tell(tx, cursor, "warning", f"The script ended without awaiting {left}.")
                if script.finish:
                    return _ended(tx, cursor, script.finish)
                numbers = range(cursor.taken, min(cursor.taken + advance.room, len(script.calls)))
                return Advanced(orders=[_order(tx, spec, number, script.calls[number]) for number in numbers])

            return await self._store.write(record)

    @durable
    async def drop_script(self, run: str) -> None:
        await self._engine.release(run)


def _request(spec: Spec) -> ScriptRequest:
    assert isinstance(spec.request, ScriptRequest)
    return spec.request


def _program(spec: Spec, source: str, run: str, now: datetime) -> Program:
    calls = most_calls(spec.options.max_agents)
    return Program(source=source, args=_request(spec).args, seed=run, now=now, most_calls=calls)


def _order(tx: Tx, spec: Spec, number: int, call: AnyCall) -> Order:
    order = Order(call=number, kind=call.kind, phase=call.phase, commit=call.on or spec.base)
    if isinstance(call, RunCall):
        order.request = tx.blobs.put(call.command)
    elif isinstance(call, ApproveCall):
        order.question = clip(call.question, 2000)
    elif request := child_request(call, spec):
        order.request, order.publish = tx.blobs.put(request), isinstance(call, GoalCall) and call.branch
    return order


def _result(tx: Tx, spec: Spec, call: AnyCall, done: Done) -> Result:
    ending = done.child or done.ending
    assert ending
    result = Result(**{"call": done.call, "branch": done.branch} | ending.model_dump())
    if done.command:
        return command_result(result, tx.blobs.load(done.command, CommandResult))
    if done.child and tx.records.exists(done.child.key):
        return child_result(call, result, tx.records.status(done.child.key), spec.base)
    return result


def _ended(tx: Tx, cursor: Cursor, finish: Finish) -> Advanced:
    source = tx.blobs.load(cursor.script, Product).script
    product = tx.blobs.put(Product(script=source, output=finish.output))
    return Advanced(ending=finish.ending, product=product, child=finish.child)


def _tell(tx: Tx, cursor: Cursor, kind: EventKind, text: str) -> None:
    if text:
        tx.records.add_event(cursor.run, Event(kind=kind, text=text, at=datetime.now(UTC)))
