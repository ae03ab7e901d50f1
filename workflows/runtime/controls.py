"""How a run's workflow takes controls: as signals, which get no answer, and as updates, which do."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

from pydantic import ValidationError
from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError, FailureError

from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.runs.context import Run
from loopwright.domain.runs.control import (
    ControlAnswer,
    Delivery,
    SignalName,
    Supervision,
    Wait,
    WaitReason,
    WaitResult,
)
from loopwright.workflows.runtime.calls import BoundedWorkflow

_DESCRIPTIONS: dict[SignalName, str] = {
    "pause": "Stop before the next model call. No data.",
    "resume": "End a pause, or try the account again. No data.",
    "steer": "Tell the maker something. Data: a JSON string.",
    "extend": "Add to the limits. Data: none, or iterations, budget and timeout.",
    "approve": "Grant a request. Data: its id, if several are pending.",
    "reject": "Refuse a request. Data: its id, if several are pending.",
}


@dataclass(frozen=True)
class Control:
    """A signal or an update that the workflow has yet to act on."""

    payload: Any
    delivery: Delivery
    answer: asyncio.Future[ControlAnswer] | None = None
    """An update's caller waits for this."""

    def confirm(self, answer: ControlAnswer) -> None:
        if self.answer and not self.answer.done():
            self.answer.set_result(answer)

    def refuse(self, reason: str) -> None:
        if self.answer and not self.answer.done():
            self.answer.set_exception(ApplicationError(reason, type=LoopwrightError.failure_type))


def _handlers(name: SignalName) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Define a control's signal and update. They take anything, so that no payload fails a workflow task."""

    @workflow.signal(name=name, description=_DESCRIPTIONS[name])
    def signal(self: Any, payload: Any = None, *_: Any) -> None:
        self.queue_signal(name, payload)

    @workflow.update(name=name, description=_DESCRIPTIONS[name])
    async def update(self: Any, payload: Any = None, *_: Any) -> ControlAnswer:
        return cast(ControlAnswer, await self.queue_update(name, payload))

    @update.validator
    def validate(self: Any, payload: Any = None, *_: Any) -> None:
        try:
            self.check_control(name, payload)
        except LoopwrightError as error:
            raise ApplicationError(str(error), type=error.failure_type) from None

    return signal, update


class ControlledWorkflow(BoundedWorkflow):
    """Handlers only queue what arrives. The run acts on it in order, when it next writes its record."""

    def __init__(self) -> None:
        self._inbox: list[Control | Wait] = []
        self._unanswered: list[Control] = []
        self._wakes: dict[str, WaitResult] = {}
        self.is_a_part = self.was_reset = False
        # Temporal gives a workflow a new random seed when it is reset to any step but its first.
        workflow.register_random_seed_callback(lambda _: setattr(self, "was_reset", True))

    pause_signal, pause_update = _handlers("pause")
    resume_signal, resume_update = _handlers("resume")
    steer_signal, steer_update = _handlers("steer")
    extend_signal, extend_update = _handlers("extend")
    approve_signal, approve_update = _handlers("approve")
    reject_signal, reject_update = _handlers("reject")

    @workflow.signal(dynamic=True)
    def on_unknown_signal(self, name: str, _: Sequence[RawValue]) -> None:
        if workflow.patched("name-unknown-signals"):
            self.queue_signal(name, None)

    @workflow.signal(name="_wait", description="Only for the run's own workflows.")
    def on_wait(self, wait: Any = None, *_: Any) -> None:
        with contextlib.suppress(ValidationError):
            self._inbox.append(Wait.model_validate(wait))

    @workflow.signal(name="_wake", description="Only for the run's own workflows.")
    def on_wake(self, payload: Any = None, *_: Any) -> None:
        with contextlib.suppress(ValidationError):
            wake = WaitResult.model_validate(payload)
            self._wakes[wake.id] = wake

    def queue_signal(self, name: str, payload: Any, inbox: list[Any] | None = None) -> None:
        """A workflow that acts on a control of its own gives its own `inbox`."""
        before = workflow.info().get_current_history_length()
        control = Control(payload, Delivery(name=name[:200], before=before))
        (self._inbox if inbox is None else inbox).append(control)

    async def queue_update(self, name: str, payload: Any, inbox: list[Any] | None = None) -> ControlAnswer:
        update, answer = workflow.current_update_info(), asyncio.Future[ControlAnswer]()
        control = Control(payload, Delivery(name=name, update=update.id if update else ""), answer)
        (self._inbox if inbox is None else inbox).append(control)
        self._unanswered.append(control)
        try:
            return await answer
        finally:
            self._unanswered.remove(control)

    def check_control(self, name: SignalName, payload: Any) -> None:
        """Try the control on a copy of the state, after those that came before it. Raise if it fails."""
        trial = self.supervision_to_try(name)
        for earlier in self._inbox:
            if isinstance(earlier, Control):
                trial.obey(earlier.delivery.name, earlier.payload)
        trial.apply(name, payload)

    def supervision_to_try(self, control: SignalName) -> Supervision:
        """Return a copy of the run's state. Raise `LoopwrightError` if it cannot take the control now."""
        raise NotImplementedError

    async def refuse_unanswered(self, reason: str) -> None:
        """Answer the updates that still wait, since they would be lost when the workflow ends."""
        if self._unanswered:
            for control in self._unanswered:
                control.refuse(reason)
            await workflow.wait_condition(workflow.all_handlers_finished)

    async def hold(self, run: Run, hold: WaitReason) -> WaitResult:
        """Wait until the root wakes this workflow. The root shows the reason and stops its clock."""
        wait = Wait(id=workflow.uuid4().hex[:6], workflow=workflow.info().workflow_id, hold=hold)
        try:
            await self._tell_root(run, wait)
            await workflow.wait_condition(lambda: wait.id in self._wakes)
        except asyncio.CancelledError:
            with contextlib.suppress(FailureError):  # The root may be gone.
                await self._tell_root(run, wait.model_copy(update={"withdrawn": True}))
            raise
        return self._wakes.pop(wait.id)

    async def _tell_root(self, run: Run, wait: Wait) -> None:
        if run.root_id == workflow.info().workflow_id:
            self._inbox.append(wait)
        else:
            await workflow.get_external_workflow_handle(run.root_id).signal("_wait", wait)
