"""The base class of a run's workflow. It opens the run, keeps its clock, and writes its record.

A run goes through `open`, `supervise` and `close`. `supervise` runs the work as a task, and meanwhile obeys
controls, writes the record and watches the time limit. A cancel, a limit or a failure becomes an `Ending`,
which is a value, so every run can still save its work and say why it ended.

Only the root run obeys controls. It writes them to one row, which each agent reads before a model call. An
agent that must stop tells the root why, and sleeps until the root wakes it. So nothing polls, and the root's
clock can tell work from waiting.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from datetime import datetime, timedelta
from typing import Any, TypeVar

from temporalio import workflow
from temporalio.common import SearchAttributeKey
from temporalio.exceptions import FailureError

from loopwright.domain.common.base import Ref
from loopwright.domain.common.errors import LoopwrightError, TimedOut
from loopwright.domain.common.markdown import literal
from loopwright.domain.runs import schema
from loopwright.domain.runs.context import LAST_SNAPSHOT, STATUS, RunContext, RunState
from loopwright.domain.runs.control import ControlAnswer, Delivery, SignalName, Supervision, Wait, WaitReason
from loopwright.domain.runs.details import run_details
from loopwright.domain.runs.options import Limits
from loopwright.domain.runs.outages import with_outage
from loopwright.domain.runs.payloads import check_size
from loopwright.domain.runs.requests import AnyRequest
from loopwright.domain.runs.status import Ending, EventKind, RunStatus, Stage, UiSummary, how_to_continue
from loopwright.domain.verify.endings import ACCEPT, refusal, with_edits_left_out
from loopwright.domain.verify.verdicts import Verdict
from loopwright.features.publishing.schema.posts import Post
from loopwright.workflows.runtime.calls import call, cause_of, failure_type, history_is_full, is_cancelled
from loopwright.workflows.runtime.controls import Control, ControlledWorkflow
from loopwright.workflows.runtime.finishing import finish
from loopwright.workflows.runtime.last_steps import post_results
from loopwright.workflows.runtime.starting import refuse_start
from loopwright.workflows.runtime.timers import wait_until

R = TypeVar("R")

_CANCELLED = "A person cancelled the run."


class RunWorkflow(ControlledWorkflow):
    """The base of every run's workflow. Other code may read `state`, but changes it only through methods."""

    state: RunState
    iteration_noun = ""
    """What Temporal's UI calls one iteration, for a workflow that has a limit on them."""

    def __init__(self) -> None:
        super().__init__()
        self._changed = self._has_ending = self._is_supervising = False
        self._notices: list[asyncio.Task[None]] = []
        self._opens_by: datetime | None = None

    @workflow.query
    def status(self) -> RunStatus:
        return self.state.status if hasattr(self, "state") else RunStatus(id=workflow.info().workflow_id)

    @property
    def context(self) -> RunContext:
        return self.state.opened

    @property
    def limits(self) -> Limits:
        """The current limits, which the `extend` signal raises."""
        return self.state.supervision.limits

    def deadline(self) -> datetime | None:
        return self.state.supervision.deadline() if hasattr(self, "state") else self._opens_by

    def supervision_to_try(self, control: SignalName) -> Supervision:
        if self.is_a_part:
            raise LoopwrightError("This is part of a larger run. Tell that one; it reaches every part.")
        if is_cancelled() or (self._has_ending and (control == "steer" or not self._is_supervising)):
            raise LoopwrightError(f"The run is ending. {how_to_continue(workflow.info().workflow_id)}")
        if hasattr(self, "state"):
            return self.state.supervision.model_copy(deep=True)
        return Supervision(limits=Limits(), defaults=Limits(), counted_to=workflow.now())

    async def shielded(self, body: Coroutine[Any, Any, R]) -> R:
        """Shield the body from cancellation. `supervise` sees the request and returns `cancelled`."""
        task = asyncio.create_task(body)
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            return await task

    async def run_once(
        self,
        request: AnyRequest | schema.ChildInput,
        work: Callable[[], Coroutine[Any, Any, Ending]],
        last_step: Callable[["RunWorkflow", Ending], Awaitable[None]] | None = None,
    ) -> RunStatus:
        """Open, supervise and close a run that never continues as new."""

        async def body() -> RunStatus:
            if refused := await self.open(request):
                return refused
            ending = await self.supervise(work())
            assert ending
            await finish(self, ending)
            if last_step:
                await last_step(self, ending)
            return await self.close(ending)

        return await self.shielded(body())

    async def open(self, request: AnyRequest | schema.ChildInput) -> RunStatus | None:
        """Build the run's spec and state. Return a final status only if the run cannot start."""
        info, now = workflow.info(), workflow.now()
        if isinstance(context := await self._pin(request), Ending):
            if not isinstance(request, schema.ChildInput):
                return await refuse_start(request, context)
            workflow.set_current_details(f"**{context.status}** · {literal(context.reason, 700)}")
            return RunStatus(id=info.workflow_id, ended_at=now, **context.model_dump())
        limits = context.limits
        supervision = Supervision(limits=limits.model_copy(), defaults=limits, counted_to=now)
        supervision.steered = context.steered
        status = RunStatus(id=info.workflow_id, kind=context.kind, base=context.run.base, started_at=now)
        if (start := context.start).branch:  # A revision holds the result even if it ends before any work.
            status.base, status.commit, status.branch = (
                context.start_base or status.base,
                start.commit,
                start.branch,
            )
        self.state = RunState(opened=context, supervision=supervision, status=status)
        for kind, text in context.notes:
            self.note(kind, text)
        return None

    async def _pin(self, request: AnyRequest | schema.ChildInput) -> RunContext | Ending:
        info, queue = workflow.info(), None
        if isinstance(request, schema.ChildInput):
            queue = request.parent.queue
        else:
            self._opens_by = workflow.now() + timedelta(seconds=request.time_limit)
        given = schema.OpenRunInput(
            id=info.workflow_id, execution=info.first_execution_run_id, request=request
        )
        try:
            check_size(request)
            pinning = asyncio.create_task(
                call(schema.OPEN_RUN, given, "pin the settings and the base", queue)
            )
            await workflow.wait_condition(lambda: pinning.done() or is_cancelled())
            if not (pinning.done() or queue) and workflow.patched("cancel-while-opening"):
                pinning.cancel()
            return await pinning
        except (FailureError, LoopwrightError, asyncio.CancelledError) as error:
            if is_cancelled():
                return Ending(status="cancelled", reason=with_outage(_CANCELLED, self.gave_up_on))
            if self.gave_up_on or failure_type(error) == TimedOut.failure_type:
                reason = with_outage("It could not start within its time limit.", cause_of(error))
                return Ending(status="timed_out", reason=reason)
            return Ending(status="error", reason=cause_of(error))

    def restore(self, state: RunState) -> None:
        """Take the place of `open` in a workflow that has continued as new."""
        self.state, self.is_a_part = state, not state.opened.run.is_root

    async def supervise(self, work: Coroutine[Any, Any, Ending | None]) -> Ending | None:
        """Handle signals and the clock until the work ends. Return None if it is time to continue as new."""
        self._is_supervising = True
        ending = await self._supervise(work)
        self._is_supervising, self._has_ending = False, ending is not None
        return ending

    async def _supervise(self, work: Coroutine[Any, Any, Ending | None]) -> Ending | None:
        with contextlib.ExitStack() as unstarted:
            unstarted.callback(work.close)  # A worker that evicts the workflow also leaves this block early.
            if self.context.limits_are_stored and not (self.state.revision or self._inbox):
                self._changed = True
            elif self.context.run.is_root and (ending := await self._failure_to_record()):
                return ending  # Agents cannot work without the control row.
            unstarted.pop_all()
        task = asyncio.create_task(self._with_notices(work))
        while not (ending := self._interruption()):
            if task.done() and (task.exception() or task.result() or not self._has_news()):
                error = task.exception()
                return (
                    Ending(status="error", reason=cause_of(error))
                    if error
                    else self._in_view_of_edits(task.result())
                )
            await self._until_news(task)
            if (self._has_news() or not task.done()) and (ending := await self._failure_to_record()):
                break
        task.cancel()
        outcome = (await asyncio.gather(task, return_exceptions=True))[0]
        work.close()  # The task may have been cancelled before it began.
        return outcome if isinstance(outcome, Ending) else ending

    async def supervise_for(self, seconds: float, work: Coroutine[Any, Any, Ending]) -> Ending | None:
        """Supervise a last step, which gets this much time however much the run had left."""
        self.state.supervision.allow(seconds)
        return await self.supervise(work)

    async def close(self, ending: Ending) -> RunStatus:
        if self.context.posts and ending.status != "cancelled":
            ending = await post_results(self, ending)
        status = self.state.status
        status.status, status.reason, status.unpublished = ending.status, ending.reason, ending.unpublished
        status.step, status.ended_at = "ended", workflow.now()
        status.reason = with_outage(status.reason, self.gave_up_on)
        if is_cancelled() and self.context.run.is_root:
            self.state.supervision.note("control", "Cancelled", workflow.now(), Delivery(name="cancel"))
        self.state.unsaved |= bool(self.gave_up_on)
        snapshot = self.state.snapshot()
        try:
            self.state.status = await call(schema.CLOSE_RUN, snapshot, f"end as {ending.status}")
        except FailureError as error:  # A worker stores the ending from the memo, once the store is back.
            snapshot.status.reason = status.reason = with_outage(status.reason, cause_of(error))
            workflow.upsert_memo({LAST_SNAPSHOT: snapshot})
        if self.context.run.is_root:
            self.state.glance = UiSummary.of(self.state.status, self.state.evidence, is_root=True)
        self._show()
        if self.context.run.is_root:
            await asyncio.gather(*self._notices, self._notify())
        return self.state.status

    async def accepted(self, ending: Ending) -> Ending:
        """Return the ending, after asking for approval if the run requires it."""
        if not (ending.succeeded and self.context.require_approval):
            return ending
        hold = WaitReason(kind="approval", reason=ACCEPT, commit=self.state.status.commit)
        return refusal(await self.hold(self.context.run, hold)) or ending

    def note(self, kind: EventKind, text: str, delivery: Delivery | None = None) -> None:
        """Add a line to the run's progress, and have the state written."""
        self.state.supervision.note(kind, text, workflow.now(), delivery)
        if kind == "step":
            self.state.status.step = text
        self._changed = True

    def take_baseline(self, verdict: Verdict) -> None:
        self.state.baseline = verdict.evidence
        for text in verdict.notes:
            self.note("verdict", text)

    def take_adopted(self, commit: str | None, adopted: schema.AdoptResult, with_evidence: bool) -> None:
        if adopted.branch or adopted.commit:
            self.set_result(commit, adopted.branch)
            self._changed |= workflow.patched("record-adopted-work")  # A terminate leaves only the record.
        if with_evidence:
            self.state.baseline, self.state.evidence = adopted.baseline, adopted.evidence
            self.state.submission = adopted.submission

    def set_result(self, commit: str | None, branch: str | None) -> None:
        status = self.state.status
        status.base, status.commit, status.branch = self.context.run.base, commit, branch

    @contextlib.contextmanager
    def saving(self, commit: str | None = None) -> Iterator[None]:
        """If the block fails, have the run's host save its worktree or this commit, after the run ends."""
        try:
            yield
        except (FailureError, asyncio.CancelledError):
            self.state.unsaved = True
            if commit and commit != self.context.run.base:
                self.set_result(commit, branch=None)
            raise

    def set_answer(self, answer: Ref | None) -> None:
        self.state.submission = answer

    def set_evidence(self, evidence: Ref | None) -> None:
        self.state.evidence = evidence

    def set_stage(self, number: int, stage: Stage) -> None:
        """Keep a verified stage, and forget those after it."""
        self.state.status.stages[number - 1 :] = [stage]

    def add_iterations(self, count: int) -> None:
        self.state.status.iterations += count

    def add_posts(self, posts: list[Post]) -> None:
        status = self.state.status
        status.published += [post for post in posts if post not in status.published]
        pull_requests = (post.url for post in status.published if post.kind == "pull_request")
        status.pull_request = next(pull_requests, None)

    def admit_child(self) -> bool:
        """Count one more child run, and return whether `max_agents` allows it."""
        self.state.children += 1
        return self.state.children <= self.context.max_agents

    async def unpaused(self) -> None:
        await workflow.wait_condition(lambda: not self._inbox and not self.state.supervision.paused)

    def _in_view_of_edits(self, ending: Ending | None) -> Ending | None:
        has_result = bool(self.state.status.commit or self.state.submission)
        return ending and with_edits_left_out(ending, self.context.uncommitted, has_result)

    async def _with_notices(self, work: Coroutine[Any, Any, Ending | None]) -> Ending | None:
        if not (ending := await work):
            await asyncio.gather(*self._notices)  # Continuing as new would cut them off.
        return ending

    async def _notify(self) -> None:
        with contextlib.suppress(FailureError):
            notice = schema.NotifyInput(run=self.context.run.key, revision=self.state.revision)
            await call(schema.NOTIFY, notice, "notify, if a target is set")

    def _show(self) -> None:
        """Bring Temporal's UI up to date. Only a change of status adds to the history."""
        state = self.state
        workflow.set_current_details(run_details(state, self.iteration_noun))
        if state.opened.labels and state.indexed != state.status.status:
            changes = ({} if state.indexed else state.opened.labels) | {STATUS: state.status.status}
            workflow.upsert_search_attributes(
                [SearchAttributeKey.for_keyword(name).value_set(value) for name, value in changes.items()]
            )
            state.indexed = state.status.status

    def _has_news(self) -> bool:
        return bool(self._inbox or self._changed or is_cancelled())

    def _interruption(self) -> Ending | None:
        ending = self.state.supervision.overdue()
        if is_cancelled():
            reason = _CANCELLED if self.context.run.is_root else "It was stopped, as part of a larger run."
            ending = Ending(status="cancelled", reason=reason)
        elif history_is_full():
            reason = "Its history is almost as long as Temporal allows. Split the work over several runs."
            ending = Ending(status="error", reason=reason)
        if ending:
            ending.reason = with_outage(ending.reason, self.gave_up_on or self.state.supervision.retrying)
        return ending

    async def _failure_to_record(self) -> Ending | None:
        """Write the record. A failure becomes an ending, so that the work is still stopped and saved."""
        try:
            await self.record()
        except FailureError as error:
            self.state.supervision.advance(workflow.now())
            failed = Ending(status="error", reason=f"Its record could not be written: {cause_of(error)}")
            return (self.gave_up_on and self._interruption()) or failed
        return None

    async def _until_news(self, task: asyncio.Task[Any]) -> None:
        left = (self.state.supervision.next_alarm() - workflow.now()).total_seconds()
        why = "time limit" if self.state.supervision.status == "running" else "wait for a person"
        await wait_until(lambda: self._has_news() or task.done() or history_is_full(), max(left, 0.001), why)

    async def record(self) -> None:
        """Handle the signals and store the state. Wake waiters last, so they read the new control row."""
        supervision, run = self.state.supervision, self.context.run
        supervision.advance(workflow.now())
        inbox, self._inbox, self._changed = self._inbox, [], False
        known = {wait.hold.reason for wait in supervision.waits.values()} | {""}
        obeyed: list[tuple[Control, str]] = []
        for item in inbox:
            if isinstance(item, Wait):
                supervision.add_wait(item)
            elif not run.is_root:  # Only the root acts on signals, so a child forwards them.
                await self._send(run.root_id, item.delivery.name, item.payload)
            elif not item.answer:
                supervision.obey(item.delivery.name, item.payload, item.delivery)
            else:
                try:
                    obeyed.append((item, supervision.apply(item.delivery.name, item.payload, item.delivery)))
                except LoopwrightError as error:  # It was valid when it came, but a request can expire.
                    item.refuse(str(error))
        snapshot = self.state.snapshot()
        if snapshot.control and is_cancelled():
            # A cancel takes seconds to reach a busy agent, which reads this row before each model call.
            snapshot.control.paused = True
        try:
            recorded = await call(schema.RECORD, snapshot, snapshot.news)
        except FailureError:
            self.state.take_back(snapshot)
            raise
        for item, done in obeyed:
            item.confirm(ControlAnswer(done=done, status=supervision.status))
        supervision.retrying = recorded.retrying
        self.state.status.cost_usd = recorded.cost_usd
        supervision.worked -= recorded.asleep
        if not run.is_root:
            supervision.follow_root(recorded.budget, recorded.more_iterations)
        self.state.glance = recorded.glance or self.state.glance
        self._show()
        if any(wait.hold.reason not in known for wait in supervision.waits.values()):
            self._notices.append(asyncio.create_task(self._notify()))  # A slow target must not delay signals.
        wakes, supervision.wakes = supervision.wakes, []
        for waiter, wake in wakes:
            if waiter == workflow.info().workflow_id:
                self.on_wake(wake)
            else:
                await self._send(waiter, "_wake", wake)

    async def _send(self, workflow_id: str, signal: str, payload: Any) -> None:
        with contextlib.suppress(FailureError):  # The workflow may have ended.
            await workflow.get_external_workflow_handle(workflow_id).signal(signal, payload)
