"""Steps a script: gives it results, and returns the calls that it makes next."""

from datetime import UTC, datetime
from functools import partial

from loopwright.activities.runtime.defining import implements
from loopwright.activities.runtime.dependencies import SharedAdapters
from loopwright.adapters.host.rivals import check_named_maker
from loopwright.adapters.store.database import Store, Tx
from loopwright.adapters.store.journal import Journal
from loopwright.domain.common.text import clip, one_line, plural
from loopwright.domain.runs.options import Allowance
from loopwright.domain.runs.requests import AgentRequest, VerifyRequest, within_limit
from loopwright.domain.runs.schema import VerificationRefs
from loopwright.domain.runs.spec import Spec
from loopwright.domain.runs.status import EventKind
from loopwright.domain.workspace.environment import CommandResult
from loopwright.features.scripting import logic, schema
from loopwright.features.scripting.io.engine import Engine
from loopwright.features.scripting.logic import AnyCall, ApproveCall, GoalCall, Program, RunCall
from loopwright.prompts import render

_LINES_A_STEP = 50


class ScriptActivities:
    def __init__(self, store: Store, engine: Engine) -> None:
        self._store, self._engine = store, engine

    @implements(schema.DRAFT_SCRIPT)
    async def draft_script(self, writing: schema.DraftInput) -> schema.ScriptDraft:
        """Return the given script, or the scripter's if it passes the check, or else a request for one."""
        spec = await self._store.spec(writing.run)
        request, source, problem = _request(spec), _request(spec).script, ""
        if writer := writing.writer:
            answer = (await self._store.status(writer)).answer
            source = schema.WrittenScript.model_validate_json(answer or "").script
            problem = await self._engine.check(_program(spec, source, writing.run, datetime.now(UTC)))
        if source is not None and not problem:
            return schema.ScriptDraft(script=await self._store.put(schema.ScriptOutput(script=source)))
        task = render(
            "script_task",
            task=request.task,
            args=clip(repr(request.args), 4000),
            checks=spec.options.checks,
            script=clip(source or "", 20_000),
            problem=clip(problem, 4000),
        )
        asked = await self._store.put(AgentRequest(goal=task, repo=spec.site.repo, role="scripter"))
        return schema.ScriptDraft(request=asked, problem=one_line(problem, 300))

    @implements(schema.ADVANCE_SCRIPT)
    async def advance_script(self, advance: schema.AdvanceInput) -> schema.AdvanceResult:
        cursor, spec = advance.cursor, await self._store.spec(advance.cursor.run)

        def recall(tx: Tx) -> tuple[Program, list[schema.JournalEntry]]:
            source = tx.blobs.load(cursor.script, schema.ScriptOutput).script
            journal = [Journal(tx).entry(cursor.run, step) for step in range(cursor.step)]
            return _program(spec, source, cursor.run, cursor.started), journal

        async with self._engine.before(cursor.run, cursor.step, lambda: self._store.read(recall)) as script:
            results = [
                await self._store.read(_result, spec, script.calls[done.call], done) for done in cursor.done
            ]
            printed = await script.step(results)

            def record(tx: Tx) -> schema.AdvanceResult:
                entry = schema.JournalEntry(results=results, trace=script.trace)
                if Journal(tx).add(cursor.run, cursor.step, entry):
                    for line in printed.splitlines()[:_LINES_A_STEP]:
                        _note(tx, cursor, "verdict", one_line(line, 500))
                    if script.finish and script.finish.ending.succeeded and script.unsettled:
                        left = plural(script.unsettled, "call")
                        _note(tx, cursor, "warning", f"The script ended without awaiting {left}.")
                if script.finish:
                    return _ended(tx, cursor, script.finish)
                numbers = range(cursor.taken, min(cursor.taken + advance.room, len(script.calls)))
                orders = [_order(tx, spec, number, script.calls[number]) for number in numbers]
                return schema.AdvanceResult(orders=orders)

            return await self._store.write_in(cursor.run, record)

    @implements(schema.ASK_TO_CONFIRM)
    async def ask_to_confirm(self, confirming: schema.ConfirmResultInput) -> VerificationRefs | None:
        """Ask to verify a child's goal again, if it began on other work or lacked some of the checks."""
        spec, child = await self._store.spec(confirming.run), await self._store.spec(confirming.child)
        checks = list(dict.fromkeys([*spec.options.checks, *child.options.checks]))
        if child.request.kind != "goal" or (child.base == spec.base and {*checks} == {*child.options.checks}):
            return None
        request = VerifyRequest(**child.restated() | {"checks": within_limit(checks)})
        submission = (await self._store.inherited(confirming.child)).submission
        return VerificationRefs(request=await self._store.put(request), submission=submission)

    @implements(schema.DROP_SCRIPT)
    async def drop_script(self, run: str) -> None:
        await self._engine.release(run)


def _request(spec: Spec) -> schema.ScriptRequest:
    assert isinstance(spec.request, schema.ScriptRequest)
    return spec.request


def _program(spec: Spec, source: str, run: str, now: datetime) -> Program:
    calls = logic.most_calls(spec.options.max_agents)
    args, check_maker = _request(spec).args, partial(check_named_maker, spec)
    return Program(source=source, args=args, seed=run, now=now, most_calls=calls, check_maker=check_maker)


def _order(tx: Tx, spec: Spec, number: int, call: AnyCall) -> schema.PendingCall:
    order = schema.PendingCall(call=number, kind=call.kind, phase=call.phase, commit=call.on or spec.base)
    if isinstance(call, RunCall):
        order.request = tx.blobs.put(call.command)
    elif isinstance(call, ApproveCall):
        order.question = clip(call.question, 2000)
    elif request := logic.child_request(call, spec):
        order.request, order.publish = tx.blobs.put(request), isinstance(call, GoalCall) and call.branch
    if isinstance(call, GoalCall) and call.budget:
        order.allowance = Allowance(dollars=call.budget)
    return order


def _result(tx: Tx, spec: Spec, call: AnyCall, done: schema.FinishedCall) -> schema.CallResult:
    ending = done.child or done.ending
    assert ending
    result = schema.CallResult(**{"call": done.call, "branch": done.branch} | ending.model_dump())
    if done.command:
        return logic.command_result(result, tx.blobs.load(done.command, CommandResult))
    if done.child and tx.records.exists(done.child.key):
        return logic.child_result(call, result, tx.records.status(done.child.key), spec.base)
    return result


def _ended(tx: Tx, cursor: schema.ScriptCursor, finish: logic.ScriptEnding) -> schema.AdvanceResult:
    source = tx.blobs.load(cursor.script, schema.ScriptOutput).script
    product = tx.blobs.put(schema.ScriptOutput(script=source, output=finish.output))
    return schema.AdvanceResult(ending=finish.ending, product=product, child=finish.child)


def _note(tx: Tx, cursor: schema.ScriptCursor, kind: EventKind, text: str) -> None:
    if text:
        tx.records.note(cursor.run, kind, text)


def build_activities(shared: SharedAdapters) -> list[object]:
    engine = Engine()
    shared.exits.push_async_callback(engine.close)
    return [ScriptActivities(shared.store, engine)]
