"""A run's clock, limits and open questions, as its root workflow keeps them."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from difflib import get_close_matches
from typing import Any, Literal, get_args

from pydantic import ValidationError

from loopwright.domain.common.base import Duration, Record, UserInput, explain, format_duration
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import dollars, one_line
from loopwright.domain.runs.options import Count, Dollars, Limits
from loopwright.domain.runs.status import ApprovalRequest, Ending, Event, EventKind, Live
from loopwright.domain.runs.waits import Cause, Waiter

MAX_STEERING = 20_000
LIFT_THE_CAP = "The run goes on at midnight, or on `extend --daily-budget`."

Answer = Literal["retry", "approved", "rejected", "expired"]
SignalName = Literal["pause", "resume", "steer", "extend", "approve", "reject"]


def is_capped(reason: str) -> bool:
    """Tell whether a live run with this reason waits at the daily cap, where resuming it changes nothing."""
    return LIFT_THE_CAP in reason


class Control(Record):
    """The row that every agent of a run reads before it spends."""

    paused: bool
    budget: float
    daily_budget: float
    more_iterations: int

    @classmethod
    def at_first(cls, limits: Limits) -> "Control":
        return cls(paused=False, budget=limits.budget, daily_budget=limits.daily_budget, more_iterations=0)


class WaitReason(Record):
    """Why an agent cannot go on until the root workflow wakes it."""

    kind: Cause
    reason: str = ""
    until: datetime | None = None
    commit: str | None = None
    steerable: bool = False
    """Whether steering withdraws the question, because the maker will change the work."""


class Wait(Record):
    id: str
    workflow: str
    hold: WaitReason
    withdrawn: bool = False


class WaitResult(Record):
    id: str
    answer: Answer
    note: str = ""


class Extension(UserInput):
    iterations: Count | None = None
    budget: Dollars | None = None
    timeout: Duration | None = None
    daily_budget: Dollars | None = None


class Decision(UserInput):
    request: str | None = None
    reason: str = ""


class ControlAnswer(Record):
    """What an update returns, once the run has acted on it and recorded that."""

    done: str
    status: Live


class Delivery(Record):
    """Where in its workflow's history a control arrived. Only the history says who sent it."""

    name: str
    """The name of the signal or the update, or "cancel"."""
    update: str = ""
    """The update's id."""
    before: int = 0
    """The length of the history when the signal was handled."""


class NewEvent(Event):
    delivery: Delivery | None = None


class Supervision(Record):
    limits: Limits
    defaults: Limits
    counted_to: datetime
    worked: float = 0
    just_worked: float = 0
    waited: float = 0
    paused: bool = False
    steered: int = 0
    waits: dict[str, Wait] = {}
    retrying: str = ""
    """What the run was retrying when it was last recorded."""
    # These are not yet stored or sent.
    steering: list[str] = []
    events: list[NewEvent] = []
    wakes: list[tuple[str, WaitResult]] = []

    @property
    def control(self) -> Control:
        return Control(
            paused=self.paused,
            budget=self.limits.budget,
            daily_budget=self.limits.daily_budget,
            more_iterations=self.limits.max_iterations - self.defaults.max_iterations,
        )

    @property
    def status(self) -> Live:
        return "paused" if self.paused else "waiting" if self.waits else "running"

    @property
    def reason(self) -> str:
        reasons = dict.fromkeys(wait.hold.reason for wait in self.waits.values() if wait.hold.reason)
        return " ".join(reasons) or ("Paused by a person." if self.paused else "")

    @property
    def requests(self) -> list[ApprovalRequest]:
        return [
            ApprovalRequest(
                id=wait.id,
                question=wait.hold.reason,
                commit=wait.hold.commit,
                expires_at=wait.hold.until,
                asked_by=wait.workflow,
            )
            for wait in self.waits.values()
            if wait.hold.kind == "approval" and wait.hold.until
        ]

    @property
    def waiters(self) -> list[Waiter]:
        own = [wait for wait in self.waits.values() if wait.hold.kind != "paused"]
        found = [Waiter(cause=wait.hold.kind, workflow=wait.workflow, request=wait.id) for wait in own]
        return [*found, Waiter(cause="paused")] if self.paused else found

    def advance(self, now: datetime) -> None:
        """Count the time since the last change as work or as waiting, and end the waits that are due."""
        elapsed, self.counted_to = (now - self.counted_to).total_seconds(), now
        self.just_worked = elapsed if self.status == "running" else 0
        if self.status == "running":
            self.worked += elapsed
        else:
            self.waited += elapsed
        for wait in list(self.waits.values()):
            if wait.hold.until and wait.hold.until <= now:
                self._wake(wait, "expired" if wait.hold.kind == "approval" else "retry")

    def overdue(self) -> Ending | None:
        if self.worked >= self.limits.timeout:
            limit = format_duration(self.limits.timeout)
            return Ending(status="timed_out", reason=f"It used its {limit} of working time.")
        if self.waited >= self.limits.max_wait:
            limit = format_duration(self.limits.max_wait)
            return Ending(status="blocked", reason=f"It waited for {limit}. {self.reason}".strip())
        return None

    def follow_root(self, budget: float, more_iterations: int) -> None:
        self.limits.budget = budget
        self.limits.max_iterations = self.defaults.max_iterations + more_iterations

    def allow(self, seconds: float) -> None:
        """Leave this much time on both clocks, for a last step after the ending is known."""
        self.worked, self.waited = self.limits.timeout - seconds, self.limits.max_wait - seconds

    def deadline(self) -> datetime:
        """Return when the run is overdue, if it goes on working or waiting as it does now."""
        working = self.status == "running"
        left = self.limits.timeout - self.worked if working else self.limits.max_wait - self.waited
        return self.counted_to + timedelta(seconds=left)

    def next_alarm(self) -> datetime:
        return min([self.deadline(), *(wait.hold.until for wait in self.waits.values() if wait.hold.until)])

    def add_wait(self, wait: Wait) -> None:
        if wait.withdrawn:
            self.waits.pop(wait.id, None)
            return
        if wait.hold.kind == "approval":
            wait.hold.until = self.counted_to + timedelta(seconds=self.limits.approval_timeout)
        self.waits[wait.id] = wait
        if wait.hold.kind == "paused" and not self.paused:
            self._wake(wait, "retry")  # The resume arrived first.
        elif wait.hold.reason:
            self.note("waiting", f"Waiting: {wait.hold.reason}")

    def obey(self, signal: str, payload: Any, delivery: Delivery | None = None) -> None:
        """Act on a user's signal. An invalid one is recorded and changes nothing."""
        try:
            self.apply(signal, payload, delivery)
        except LoopwrightError as error:
            self.note("ignored", f"Ignored the signal `{one_line(signal, 60)}`: {error}", delivery=delivery)

    def apply(self, control: str, payload: Any, delivery: Delivery | None = None) -> str:
        """Act on a control, and say what it did. An invalid one raises `LoopwrightError` instead."""
        try:
            match control:
                case "pause":
                    self.paused, done = True, "Paused"
                case "resume":
                    self.paused, done = False, "Resumed"
                    self._retry("paused", "account", "daily_cap")
                case "steer":
                    done = self._steer(payload)
                case "extend":
                    done = self._extend(Extension.model_validate({} if payload is None else payload))
                case "approve" | "reject":
                    fields = {"request": payload} if payload is None or isinstance(payload, str) else payload
                    done = self._decide(Decision.model_validate(fields), approved=control == "approve")
                case _:
                    raise LoopwrightError(name_the_known(control, get_args(SignalName)))
        except ValidationError as error:
            raise LoopwrightError(explain(error, Extension if control == "extend" else Decision)) from None
        self.note("control", done, delivery=delivery)
        return self.events[-1].text

    def note(
        self, kind: EventKind, text: str, at: datetime | None = None, delivery: Delivery | None = None
    ) -> None:
        event = NewEvent(kind=kind, text=one_line(text, 700), at=at or self.counted_to, delivery=delivery)
        self.events.append(event)

    def _steer(self, message: Any) -> str:
        self.steering.append(check_steering(message))
        self.steered += 1
        for wait in list(self.waits.values()):
            if wait.hold.steerable:
                self._wake(wait, "retry")
        return f"Steered: {message}"

    def _extend(self, more: Extension) -> str:
        if more == Extension():
            usual = self.defaults
            more = Extension(iterations=usual.max_iterations, budget=usual.budget, timeout=usual.timeout)
        was = self.limits
        raised = {
            "max_iterations": was.max_iterations + (more.iterations or 0),
            "budget": was.budget + (more.budget or 0),
            "timeout": was.timeout + (more.timeout or 0),
            "daily_budget": was.daily_budget + (more.daily_budget or 0),
        }
        now = self.limits = Limits.model_validate(was.model_dump() | raised)
        self._retry("daily_cap")
        time = format_duration(now.timeout)
        return f"Extended to {now.max_iterations} iterations, {dollars(now.budget)} and {time}"

    def _decide(self, decision: Decision, approved: bool) -> str:
        request = pick_request(self.requests, decision.request)
        self._wake(self.waits[request.id], "approved" if approved else "rejected", decision.reason)
        return f"{'Approved' if approved else 'Rejected'} request {request.id}. {decision.reason}"

    def _retry(self, *kinds: str) -> None:
        for wait in list(self.waits.values()):
            if wait.hold.kind in kinds:
                self._wake(wait, "retry")

    def _wake(self, wait: Wait, answer: Answer, note: str = "") -> None:
        del self.waits[wait.id]
        self.wakes.append((wait.workflow, WaitResult(id=wait.id, answer=answer, note=one_line(note, 1000))))


def name_the_known(name: str, known: Sequence[str]) -> str:
    """Say that a name is unknown, with the nearest of the `known` or else all of them."""
    by_lower_case = {each.lower(): each for each in known}
    if near := get_close_matches(name.lower(), by_lower_case, 1):
        return f"That name is not known. Did you mean `{by_lower_case[near[0]]}`?"
    return f"That name is not known. Use one of {', '.join(known)}."


def check_steering(message: Any) -> str:
    if not isinstance(message, str) or not message.strip() or len(message) > MAX_STEERING:
        raise LoopwrightError(f"A steering message is a string of 1 to {MAX_STEERING:,} characters.")
    return message.encode(errors="replace").decode()


def pick_request(pending: list[ApprovalRequest], wanted: str | None) -> ApprovalRequest:
    matches = [request for request in pending if not wanted or request.id == wanted]
    if len(matches) == 1:
        return matches[0]
    if not pending:
        raise LoopwrightError("No request is pending. `loopwright status` shows what the run is doing.")
    ids = ", ".join(request.id for request in pending)
    raise LoopwrightError(f"Name one of the pending requests: {ids}.")
