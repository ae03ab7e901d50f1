"""Serves an outside agent's model calls: admits each, passes it on with the real key, and charges it.

A refusal is a 403 that comes before any other answer, since only that stops every agent.
"""

import asyncio
import contextlib
import contextvars
import itertools
import secrets
import time
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field
from typing import Self

from loopwright.activities.agent.metered_calls import CallRecords
from loopwright.activities.runtime.recovery import Recovery
from loopwright.adapters.llm.answering import Relay
from loopwright.adapters.llm.forwarding import Upstream
from loopwright.adapters.llm.serving import JSON, AgentConnection, GoneError
from loopwright.adapters.sandbox.dialling import Connection
from loopwright.adapters.sandbox.grants import secrets_of
from loopwright.adapters.store.database import Store
from loopwright.domain.agent.schema import Turn, TurnResult
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import one_line
from loopwright.domain.llm.access import as_called, wires_of
from loopwright.domain.llm.budget import Quote
from loopwright.domain.llm.completions import ApiFault, Completion, ModelCall, read_fault
from loopwright.domain.llm.models import ModelInfo
from loopwright.domain.llm.transcripts import Block, Preamble
from loopwright.domain.llm.wires.masking import with_escaped_forms
from loopwright.domain.llm.wires.outcomes import reason_to_stop, told_to_agent
from loopwright.domain.llm.wires.replies import error_body
from loopwright.domain.llm.wires.requests import WIRES, AgentCall, Counted
from loopwright.domain.runs.spec import Spec
from loopwright.settings import model_info
from loopwright.telemetry import genai

_WAITS_FOR_TEMPORAL = 30
_KNOWN_OPEN_FOR = 2.0  # Recovery asks Temporal about once a second, so a call seldom has to.
_GRACE_SECONDS = 20.0
_MOST_AT_ONCE = 16  # Each call's body is held in the worker's memory.


@dataclass
class Meters:
    """A worker has one of these."""

    store: Store
    recovery: Recovery
    upstream: Upstream
    unsettled: set[str] = field(default_factory=set)
    """The calls whose charges an outage of the store has left open. They would block the budget."""

    def open(self, spec: Spec, turn: Turn, most_calls: int) -> "Meter":
        return Meter(self, spec, turn, most_calls)


class _RefusedError(Exception):
    """Its text is for the agent."""


class Meter:
    """Serves one launch of an agent, which may make at most `most_calls` calls."""

    def __init__(self, meters: Meters, spec: Spec, turn: Turn, most_calls: int) -> None:
        self.key = "dummy" if spec.site.is_proxied else f"dummy-{secrets.token_hex(16)}"
        """The agent's API key. Where others can reach the port, it is good for this launch alone."""
        self.stop: asyncio.Future[TurnResult] = asyncio.get_running_loop().create_future()
        """Its result says why the agent must be stopped, and every later call is refused.

        It raises an error of ours, such as the store's being away, which the activity should raise in turn.
        """
        self.failure: TurnResult | None = None
        """Why the latest call was refused or failed, if it did."""
        self.silent_since: float | None = time.monotonic()
        """When the latest call ended, or the launch began, by the monotonic clock. None during a call."""
        self._meters, self._spec, self._turn = meters, spec, turn
        self._records = CallRecords(meters.store, spec, most_calls)
        self._secrets = with_escaped_forms(secrets_of(spec.site))
        self._context = contextvars.copy_context()  # It holds the activity's placement and span.
        launch = secrets.token_hex(4)  # A retry of the activity has the same turn.
        self._keys = (f"{turn.key}/{launch}/{number}" for number in itertools.count(1))
        self._connections: dict[asyncio.Task[None], AgentConnection] = {}
        self._models = dict(spec.lineup.models) if spec.options.retention != "zero" else {}
        self._counted: dict[str, Counted] = {}
        self._requests = self._failures = 0
        self._room = asyncio.Semaphore(_MOST_AT_ONCE)
        self._in_flight: set[str] = set()
        self._stopping: TurnResult | None = None
        self._is_closed = False

    @property
    def calls(self) -> int:
        """How many calls were passed on to a model. One that failed before the model began is left out."""
        return self._records.calls

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def serve(self, client: Connection) -> None:
        """Answer a connection's requests. A call is still charged if this is cancelled."""
        agent = AgentConnection(client)
        with contextlib.closing(agent):
            if not self._is_closed:
                task = asyncio.create_task(self._answer_all(agent), context=self._context.copy())
                self._connections[task] = agent
                task.add_done_callback(self._connections.pop)
                await asyncio.shield(task)

    async def close(self) -> None:
        """Drop the calls in flight, and return once they are charged."""
        self._is_closed = True
        for agent in self._connections.values():
            agent.close()
        if self._connections:
            await asyncio.wait(self._connections)
        with contextlib.suppress(LoopwrightError):
            await self._settle_lost()

    async def _answer_all(self, agent: AgentConnection) -> None:
        try:
            while True:
                await agent.next_request()
                try:
                    await self._check_caller(agent)
                    async with self._during_a_call():
                        await self._answer(agent, self._turn.model_copy(update={"key": next(self._keys)}))
                except _RefusedError as refusal:
                    agent.answer(403, JSON, error_body("permission_error", str(refusal)))
        except GoneError:
            pass
        except Exception as error:
            self._stopping = TurnResult(kind="rejected", reason="loopwright cannot meter calls just now.")
            if not self.stop.done():
                self.stop.set_exception(error)

    async def _check_caller(self, agent: AgentConnection) -> None:
        """Neither refusal counts against the agent: others may reach the port, and agents probe for paths."""
        given = (agent.headers.get("x-api-key", ""), agent.headers.get("authorization", "").partition(" ")[2])
        if not any(secrets.compare_digest(each.encode(), self.key.encode()) for each in given):
            reason = "The agent must send the key that is in ANTHROPIC_API_KEY and OPENAI_API_KEY."
        elif agent.method != "POST" or agent.path not in WIRES:
            asked = one_line(f"{agent.method} {agent.path}", 80)
            reason = f"The agent asked for {asked}. It may only POST to {', '.join(WIRES)}."
        else:
            return
        if not (self.calls or self._failures):
            self.failure = TurnResult(kind="rejected", reason=reason)
        await agent.skip_body()
        raise _RefusedError(reason)

    @contextlib.asynccontextmanager
    async def _during_a_call(self) -> AsyncIterator[None]:
        self._requests, self.silent_since = self._requests + 1, None
        try:
            async with self._room:
                yield
        finally:
            self._requests -= 1
            self.silent_since = None if self._requests else time.monotonic()

    async def _answer(self, agent: AgentConnection, turn: Turn) -> None:
        results: list[Block] = []
        try:
            call = AgentCall(WIRES[agent.path], await agent.body(), self._secrets)
            results = call.results
            call.vet(self._spec.options)
            info = self._models.get(call.model) or model_info(self._spec.options, call.model)
        except LoopwrightError as error:
            raise await self._refusal(agent, turn, results, _rejected(str(error))) from None
        self._models[call.model] = info
        info = as_called(call.model, info, call.wire)
        turn.conversation = turn.conversation.model_copy(update={"model": call.model})
        try:
            route = await self._meters.upstream.route(call.model, info, call.wire)
        except LoopwrightError as error:
            raise await self._refusal(agent, turn, results, _without_route(call, info, str(error))) from None
        quote = call.quote(info, self._counted.get(call.model, Counted()))
        relay = Relay(agent, route, quote.lost_usage(0))
        with self._holding_money(turn.key):
            sent = await self._admit(agent, turn, quote, results)
            failure = await self._pass_on(relay, turn, call, quote, sent)
        if failure and failure.hold and not relay.is_streaming:
            raise await self._stopped(agent)
        relay.finish()

    @contextlib.contextmanager
    def _holding_money(self, key: str) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if not isinstance(error, GoneError | _RefusedError):
                self._meters.unsettled.add(key)
            raise
        finally:
            self._in_flight.discard(key)
            self._stop_when_quiet()

    async def _admit(
        self, agent: AgentConnection, turn: Turn, quote: Quote, results: list[Block]
    ) -> ModelCall:
        """Wait in silence, so that a 403 can still follow."""
        recorded: list[Block] = []
        waits = 0
        while not self._stopping:
            # Only Temporal knows of a terminate or a reset, so give it time to say before spending.
            is_known = await self._meters.recovery.notice_ending(turn.root, _KNOWN_OPEN_FOR)
            if is_known or waits >= _WAITS_FOR_TEMPORAL:
                await self._settle_lost()
                admitted, new = await self._records.admit(turn, quote, results)
                recorded += new
                if isinstance(admitted, int):
                    self._in_flight.add(turn.key)
                    return _as_model_call(turn.conversation.model, quote.model, admitted, recorded)
                if admitted.kind != "later":
                    self._begin_to_stop(admitted)
                    raise await self._stopped(agent)
            await agent.unless_gone(asyncio.sleep(min(0.05 * 1.5 ** min(waits, 10), 1)))
            waits += 1
        await self._records.refuse(turn, results, "")
        raise await self._stopped(agent)

    async def _pass_on(
        self, relay: Relay, turn: Turn, call: AgentCall, quote: Quote, sent: ModelCall
    ) -> TurnResult | None:
        with genai.chat(turn.conversation, sent) as span:
            attempt = (await relay.run(call.body(quote.model, sent.max_tokens))).without(self._secrets)
            billed = attempt.billed(quote, sent.max_tokens)
            if span:
                genai.answered(span, turn.conversation, attempt.priced(sent), attempt.outcome, billed)
        if isinstance(attempt.outcome, Completion):  # The agent's next call is admitted after this charge.
            relay.finish()
        failure = await self._records.charge(turn, sent, attempt, billed, self._failures)
        if attempt.is_counted and not billed.searches:
            self._counted[call.model] = Counted(call.size, billed.prompt)
        if failure or isinstance(attempt.outcome, Completion):
            self._note(failure)
        return failure

    async def _refusal(
        self, agent: AgentConnection, turn: Turn, results: list[Block], failure: TurnResult
    ) -> _RefusedError:
        reason = failure.hold.reason if failure.hold else failure.reason
        await self._records.refuse(turn, results, "" if self._stopping else reason)
        self._note(failure)
        return await self._stopped(agent) if self._stopping else _RefusedError(reason)

    def _note(self, failure: TurnResult | None) -> None:
        self.failure, self._failures = failure, self._failures + 1 if failure else 0
        if failure and (stop := reason_to_stop(failure, self._failures)):
            self._begin_to_stop(stop)

    def _begin_to_stop(self, stop: TurnResult) -> None:
        """Calls in flight are paid for either way, so they get a little time to finish."""
        if not self._stopping:
            self._stopping = stop
            asyncio.get_running_loop().call_later(_GRACE_SECONDS, self._stop_now)
            self._stop_when_quiet()

    def _stop_when_quiet(self) -> None:
        if not self._in_flight:
            self._stop_now()

    def _stop_now(self) -> None:
        if self._stopping and not self.stop.done():
            self.stop.set_result(self._stopping)

    async def _stopped(self, agent: AgentConnection) -> _RefusedError:
        """An agent may exit at the refusal, so that waits until `stop` can say why."""
        assert self._stopping
        await agent.unless_gone(asyncio.wait([self.stop]))
        return _RefusedError(told_to_agent(self._stopping))

    async def _settle_lost(self) -> None:
        for key in list(self._meters.unsettled):
            await self._meters.store.abandon_charges(key)
            self._meters.unsettled.discard(key)


def _rejected(reason: str) -> TurnResult:
    return TurnResult(kind="rejected", reason=one_line(reason, 600))


def _without_route(call: AgentCall, info: ModelInfo, clause: str) -> TurnResult:
    """A missing key holds the run, as it does for the built-in maker."""
    if call.wire not in wires_of(call.model, info):
        return _rejected(f"{clause}. Give this maker a model that it can call, with `--model`.")
    return read_fault(ApiFault(clause, status=401), _as_model_call(call.model, info, 0, []), 0, 0)


def _as_model_call(model: str, info: ModelInfo, max_tokens: int, results: list[Block]) -> ModelCall:
    """Describe the call as one of ours, for the readers of faults and for telemetry."""
    messages = [{"role": "user", "content": results}]
    return ModelCall(model, info, "", max_tokens, Preamble(system="", tools=[]), messages)
