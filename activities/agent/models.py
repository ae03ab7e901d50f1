"""Takes one turn with a model: reserves its cost, calls it, and records the charge and the reply."""

import asyncio
import base64
import contextlib
import logging
import random
import time
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime

from loopwright.activities.agent.admission import has_answered, obey, reserve
from loopwright.activities.agent.conversations import Conversations, pass_on_steering
from loopwright.activities.runtime.defining import implements
from loopwright.activities.runtime.effects import Effects, Recorder, recorder
from loopwright.activities.runtime.recovery import Recovery
from loopwright.adapters.llm.providers import ModelProvider
from loopwright.adapters.store.database import Store, Tx
from loopwright.domain.agent.connectors import SEARCHES_A_CALL, WEB_SEARCH_TOOL
from loopwright.domain.agent.roles import ROLES
from loopwright.domain.agent.schema import REPLY, Turn, TurnResult
from loopwright.domain.agent.task import MAX_DISCARDS
from loopwright.domain.common.text import one_line
from loopwright.domain.llm import transcripts
from loopwright.domain.llm.attachments import (
    Messages,
    attached,
    carried,
    crowded,
    image_tokens,
    images_in,
    opening_fits,
)
from loopwright.domain.llm.budget import CACHE_SECONDS, Quote
from loopwright.domain.llm.completions import ApiFault, Completion, ModelCall, read_completion, read_fault
from loopwright.domain.llm.models import Usage
from loopwright.domain.llm.output_schemas import normalised
from loopwright.domain.llm.routing import account_subject, cannot_see
from loopwright.domain.llm.transcripts import Preamble, TranscriptEntry, as_messages, text_block
from loopwright.domain.runs.spec import Spec
from loopwright.prompts import render
from loopwright.telemetry import genai

_TRANSCRIPTS_KEPT = 64
_WAITS_FOR_TEMPORAL = 10
_LOG_EVERY_SECONDS = 600.0

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Admitted:
    call: ModelCall
    quote: Quote
    steering: int
    entries: list[TranscriptEntry]
    holds_prompts: bool
    follows_a_fault: bool

    def priced(self, outcome: Completion | ApiFault) -> ModelCall:
        """Return the call with the prices of the region that served it."""
        return replace(self.call, info=self.call.info.in_region(outcome.region))

    def billed(self, outcome: Completion | ApiFault) -> Usage:
        return self.quote.billed(outcome, self.call.max_tokens)


class ModelActivities:
    def __init__(
        self,
        store: Store,
        effects: Effects,
        provider: ModelProvider,
        conversations: Conversations,
        recovery: Recovery,
    ) -> None:
        self._conversations, self._recovery = conversations, recovery
        self._store, self._effects, self._provider = store, effects, provider
        self._cache_gate = PromptCacheGate()
        self._logged: dict[Hashable, float] = {}
        # Transcripts only grow, so a turn loads only the new entries.
        self._transcripts: dict[str, list[TranscriptEntry]] = {}

    @implements(REPLY)
    async def reply(self, turn: Turn) -> TurnResult:
        if turn.message:
            await self._conversations.tell(turn.message)
        return await self.take(turn)

    async def take(self, turn: Turn) -> TurnResult:
        spec, key = await self._store.spec(turn.run), turn.conversation.key
        prefix = (turn.root, turn.conversation.role, turn.conversation.model)

        async def job(_interrupted: bool) -> Recorder[TurnResult]:
            if turn.run != turn.root and self._cache_gate.must_wait(prefix):
                return lambda _: _later(turn, TurnResult(kind="later"))
            # Only Temporal knows of a terminate or a reset, so give it time to say before spending.
            if not await self._recovery.notice_ending(turn.root) and turn.waits < _WAITS_FOR_TEMPORAL:
                return lambda _: _later(turn, TurnResult(kind="later"))
            try:
                with self._cache_gate.lead(prefix):
                    known = self._transcripts.pop(key, [])
                    admitted = await self._store.write_in(turn.root, _admit, spec, turn, known)
                    if isinstance(admitted, TurnResult):
                        return lambda _: _later(turn, admitted)
                    self._remember(key, admitted.entries)
                    messages = await self._with_images(admitted.call.messages)
                    call = replace(
                        admitted.call, messages=messages, on_start=lambda: self._cache_gate.warm(prefix)
                    )
                    with genai.chat(turn.conversation, call) as span:
                        outcome = await self._provider.complete(call)
                        if span:
                            priced = replace(admitted.priced(outcome), messages=messages)
                            genai.answered(span, turn.conversation, priced, outcome, admitted.billed(outcome))
            except BaseException:
                await self._store.abandon_charges(turn.key)
                raise
            if isinstance(outcome, ApiFault):
                self._log(call.model, outcome)
                return recorder(_record_fault, spec, turn, admitted, outcome)
            return recorder(_record_completion, spec, turn, admitted, outcome)

        return await self._effects.once(turn.key, turn.scope, TurnResult, job, repeatable=True)

    def _log(self, model: str, fault: ApiFault) -> None:
        """Log a kind of fault once in a while, since an outage repeats it for each agent and each retry."""
        kind, now = (model, fault.status, fault.reached, fault.foreign), time.monotonic()
        if kind not in self._logged or now - self._logged[kind] >= _LOG_EVERY_SECONDS:
            self._logged[kind] = now
            why, text = fault.status or "no answer", one_line(fault.message, 300)
            logger.warning("A call to %s failed (%s): %s", model, why, text)

    def _remember(self, key: str, entries: list[TranscriptEntry]) -> None:
        self._transcripts[key] = entries
        if len(self._transcripts) > _TRANSCRIPTS_KEPT:
            del self._transcripts[next(iter(self._transcripts))]

    async def _with_images(self, messages: Messages) -> Messages:
        if not (refs := {image["ref"] for image in carried(messages)}):
            return messages
        files = {ref: await self._store.data(ref) for ref in refs}
        encoded = await asyncio.to_thread(
            lambda: {ref: base64.b64encode(data).decode() for ref, data in files.items()}
        )
        return attached(messages, encoded)


def _later(turn: Turn, reply: TurnResult) -> TurnResult:
    """Back off with jitter, so that waiting agents do not all ask again at once."""
    if reply.kind == "later" and not reply.seconds:
        reply.seconds = min(0.5 * 1.5 ** min(turn.waits, 10), 10) * random.uniform(0.7, 1.3)
    return reply


def _admit(tx: Tx, spec: Spec, turn: Turn, known: list[TranscriptEntry]) -> _Admitted | TurnResult:
    """Obey the control row and reserve the call's worst cost, or say why the call must wait."""
    conversation, root = turn.conversation, turn.root
    role, info = ROLES[conversation.role], spec.lineup.models[conversation.model]
    after = known[-1].position if known else 0
    tx.sql.prefetch(
        lambda: tx.controls.get(root),
        lambda: tx.records.has_ended(root),
        lambda: tx.memory.skill_subjects(turn.run),
        lambda: tx.transcripts.head(conversation.key),
        lambda: tx.transcripts.entries(conversation.key, after),
        lambda: tx.ledger.account(root),
    )
    control = tx.controls.get(root)
    if must_wait := obey(tx, control):
        return must_wait
    if avoided := _avoid_refusal(tx, spec, turn):
        return avoided
    if role.steered and control.steering and _can_be_steered(tx, conversation.key, control.steering):
        pass_on_steering(tx, conversation.key, control.steering)

    head = tx.transcripts.head(conversation.key)
    effort = spec.options.effort.get(conversation.role, role.effort)
    least, usual = min(role.least_tokens, info.max_output), min(role.tokens_at(effort), info.max_output)
    preamble = tx.blobs.load(head.preamble, Preamble)
    searches = SEARCHES_A_CALL if WEB_SEARCH_TOOL in preamble.tools and info.has("web_search") else 0
    quote = Quote(info, head.known_tokens, head.new_bytes, usual, least, searches, preamble.long_cache)
    if info.is_elsewhere:  # Some servers refuse a call whose prompt and longest reply exceed the context.
        room = info.context - quote.known_tokens - quote.new_tokens
        quote = replace(quote, usual=max(min(usual, room), least))
    entries = known + tx.transcripts.entries(conversation.key, after)
    messages, held_prompts = as_messages(entries)
    if role.output and not opening_fits(messages):  # A verdict must not rest on missing images.
        reason = "There are more images than one request can hold. Use fewer or smaller ones."
        return TurnResult(kind="rejected", reason=reason)
    if role.output and images_in(messages[:1]) and not info.has("vision"):
        return TurnResult(kind="rejected", reason=cannot_see(conversation.model))
    max_tokens = reserve(tx, spec, turn, control, quote)
    if isinstance(max_tokens, TurnResult):
        if turn.cuts and max_tokens.kind == "out_of_budget":
            max_tokens.reason += " The last reply was cut off at `max_tokens`, and discarded."
        return max_tokens
    if turn.cuts == MAX_DISCARDS - 1:  # This is the last try, and thinking may be what uses up the tokens.
        effort = "low"
    if turn.text_only:  # A handover note is prose, whatever form the role's answer has.
        preamble.output_schema = None
    call = ModelCall(conversation.model, info, effort, max_tokens, preamble, messages)
    return _Admitted(call, quote, head.steering, entries, bool(held_prompts), bool(control.throttled_by))


def _avoid_refusal(tx: Tx, spec: Spec, turn: Turn) -> TurnResult | None:
    """Go to the fallback with no call, if the model has refused work under a Skill that this run has read."""
    model, fallback = turn.conversation.model, spec.lineup.models[turn.conversation.model].fallback
    if not fallback or turn.conversation.fell_back or model == spec.lineup.pinned:
        return None
    subjects = tx.memory.skill_subjects(turn.run)
    refusals = tx.records.refusals(subjects) if subjects else {}
    if model not in refusals or fallback in refusals:
        return None
    reason = f"{model} refused this before ({refusals[model]})"
    tx.records.note(turn.run, "routing", f"{turn.conversation.role}: {fallback}, since {reason}")
    return TurnResult(kind="refusal", reason=reason, fallback=fallback)


def _can_be_steered(tx: Tx, conversation: str, steering: list[str]) -> bool:
    """A paused turn has no new input, and steering must not break into it or into a pending search."""
    head = tx.transcripts.head(conversation)
    is_due = head.steering < len(steering) and bool(head.new_bytes)
    return is_due and not transcripts.awaits_search(tx.transcripts.entries(conversation))


def _record_completion(
    tx: Tx, spec: Spec, turn: Turn, admitted: _Admitted, completion: Completion
) -> TurnResult:
    key, call, usage = turn.conversation.key, admitted.priced(completion), completion.usage
    tx.ledger.settle(turn.key, completion.billed, call.info.cost(completion.billed), completion.estimated)
    if admitted.follows_a_fault:
        tx.controls.end_throttle(turn.root, time.time())
    reply = read_completion(completion, call)
    if reply.kind == "refusal":
        subjects = [*spec.subjects, *tx.memory.skill_subjects(turn.run)]
        _record_refusal(tx, turn, reply, subjects, completion.category or "no category")
    if reply.kind not in ("tools", "done", "unfinished"):
        _record_discard(tx, turn, admitted, reply)
        return reply

    if turn.text_only:
        reply.calls = []
    if content := transcripts.sendable(
        completion.content, keep_calls=bool(reply.calls or completion.sent_back)
    ):
        reply.position = tx.transcripts.append(key, turn.key, "assistant", content)
    if reply.kind == "done" and content and admitted.holds_prompts:
        reply.kind = "unfinished"  # The model has yet to read them.
    if reply.kind == "done" and (text := transcripts.text_of(content)):
        schema = call.preamble.output_schema
        reply.text = tx.blobs.put(normalised(text, schema) if schema else text)
    tx.records.set_activity(turn.run, reply.calls[0] if reply.calls else "")
    size, unsent = usage.prompt + usage.output, admitted.quote.new_bytes if admitted.holds_prompts else 0
    tx.transcripts.amend(key, known_tokens=size, new_bytes=unsent)
    if completion.sent_back:
        tx.transcripts.append(key, f"{turn.key}/refused", "user", completion.sent_back)
    lasting = image_tokens(call.messages[0]["content"])  # The next conversation opens with these too.
    too_long = size >= min(spec.options.compact_at + lasting, call.info.context * 3 // 4)
    can_be_asked = reply.kind != "unfinished" and not transcripts.search_is_pending(content)
    reply.full = can_be_asked and (too_long or crowded(call.messages))
    reply.steering = admitted.steering
    return reply


def _record_discard(tx: Tx, turn: Turn, admitted: _Admitted, reply: TurnResult) -> None:
    """Keep none of the reply. Tell the user why, and the model too if it can do better."""
    key = turn.conversation.key
    tx.transcripts.append(key, turn.key, "note", [text_block(f"Discarded a reply: {reply.reason}")])
    if reply.remedy:
        text = f"{turn.conversation.role}: {reply.reason}, and was discarded"
        tx.records.note(turn.run, "warning", text)
        tx.records.set_activity(turn.run, text)
    if reply.kind == "cut" and not transcripts.awaits_search(admitted.entries):
        advice = render("cut", limit=f"{admitted.call.max_tokens:,}")
        tx.transcripts.append(key, f"{turn.key}/cut", "user", [text_block(advice)])


def _record_refusal(tx: Tx, turn: Turn, reply: TurnResult, subjects: list[str], category: str) -> None:
    conversation = turn.conversation
    then = f" Trying {reply.fallback}." if reply.fallback and not conversation.fell_back else ""
    tx.records.note(turn.run, "refusal", f"{conversation.role}: {reply.reason}{then}")
    tx.records.add_refusal(subjects, conversation.model, category)


def _record_fault(tx: Tx, spec: Spec, turn: Turn, admitted: _Admitted, fault: ApiFault) -> TurnResult:
    call, usage = admitted.priced(fault), admitted.billed(fault)
    tx.ledger.settle(turn.key, usage, call.info.cost(usage), estimated=fault.reached)
    answered_before = has_answered(tx, spec, turn.root, call)
    reply = read_fault(fault, call, spec.options.backoff, turn.faults, answered_before)
    if reply.kind == "fault":
        tx.controls.throttle(turn.root, time.time() + reply.seconds, f"{reply.reason} {reply.remedy}".strip())
    if reply.kind == "refusal":
        today = account_subject(datetime.now().astimezone().date())
        _record_refusal(tx, turn, reply, [today], "the account has no data retention; see `retention`")
    reason = reply.hold.reason if reply.hold else reply.reason
    tx.transcripts.append(turn.conversation.key, turn.key, "note", [text_block(reason)])
    return reply


class PromptCacheGate:
    """Holds back siblings that share a prefix, since it is cached only once a response has begun."""

    def __init__(self) -> None:
        self._leading: set[Hashable] = set()
        self._warm_until: dict[Hashable, float] = {}

    def must_wait(self, prefix: Hashable) -> bool:
        return prefix in self._leading and self._warm_until.get(prefix, 0) < time.monotonic()

    @contextlib.contextmanager
    def lead(self, prefix: Hashable) -> Iterator[None]:
        self._leading.add(prefix)
        try:
            yield
        finally:
            self._leading.discard(prefix)

    def warm(self, prefix: Hashable) -> None:
        now = time.monotonic()
        self._warm_until = {each: until for each, until in self._warm_until.items() if until > now}
        self._warm_until[prefix] = now + CACHE_SECONDS
