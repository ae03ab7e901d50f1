"""Runs an outside maker until it exits or must stop. The workflow then waits, and launches it again."""

import asyncio
import contextlib
import time
import uuid
from dataclasses import dataclass, field, replace
from typing import Any

from loopwright.activities.agent.admission import obey
from loopwright.activities.agent.conversations import Conversations, pass_on_steering
from loopwright.activities.agent.instructions import changed_paths
from loopwright.activities.agent.metering import Meter, Meters
from loopwright.activities.runtime.defining import implements
from loopwright.activities.runtime.dependencies import RunMemory, SharedAdapters
from loopwright.activities.runtime.effects import Recorder, recorder
from loopwright.adapters.host.makers import wire_for
from loopwright.adapters.sandbox import makers
from loopwright.adapters.store.database import Tx
from loopwright.domain.agent import outside
from loopwright.domain.agent.outside import Telling
from loopwright.domain.agent.roles import ROLES
from loopwright.domain.agent.schema import RUN_OUTSIDE_MAKER, OutsideTurn, Turn, TurnResult
from loopwright.domain.common.base import LONGEST
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import clip, digest
from loopwright.domain.llm.attachments import images_in
from loopwright.domain.llm.transcripts import (
    Block,
    Preamble,
    leaves,
    recent_activity,
    summarise_call,
    text_block,
)
from loopwright.domain.runs.spec import Spec
from loopwright.domain.workspace.environment import CommandResult
from loopwright.features.memory.schema.distill import ReadSkill
from loopwright.prompts import render

_SECONDS_TO_EXIT = 3.0
_LISTING_SECONDS = 60
_RECENT, _LAST_WORDS = 12_000, 4000


@dataclass
class _Outcome:
    reply: TurnResult
    printed: str = ""
    """This stands in for the closing words of an agent that called no model."""
    warning: str = ""
    failed: bool = False
    """Whether the agent exited with an error, or hung. What it printed may then be the only clue."""
    calls: list[Block] = field(default_factory=list)
    bad_calls: str = ""


class OutsideMakerActivities:
    def __init__(
        self, shared: SharedAdapters, memory: RunMemory, conversations: Conversations, meters: Meters
    ) -> None:
        self._store, self._effects, self._worktrees = shared.store, shared.effects, shared.worktrees
        self._home = shared.settings.home
        self._memory, self._conversations, self._meters = memory, conversations, meters

    @implements(RUN_OUTSIDE_MAKER)
    async def run_outside_maker(self, asked: OutsideTurn) -> TurnResult:
        turn, spec = asked.turn, await self._store.spec(asked.turn.run)
        if turn.message:
            await self._conversations.tell(turn.message)

        async def job(interrupted: bool) -> Recorder[TurnResult]:
            if must_wait := await self._store.write_in(turn.root, _admit, turn, interrupted):
                return recorder(_record, turn, _Outcome(must_wait))
            skills = await self._skills(spec, turn)
            outcome = await self._work(spec, asked, skills)
            replies = await self._store.read(
                lambda tx: tx.transcripts.replies(turn.conversation.key, turn.key)
            )
            for name in outside.skills_opened(replies, list(skills)):
                with contextlib.suppress(LoopwrightError):  # Reading it is what earns a Skill its credit.
                    await self._memory.answer(spec, turn.run, turn.key, ReadSkill(name=name), "maker")
            return recorder(_record, turn, outcome)

        return await self._effects.once(turn.key, turn.scope, TurnResult, job)

    async def _work(self, spec: Spec, asked: OutsideTurn, skills: dict[str, str]) -> _Outcome:
        """Resume the agent's conversation if that works, and otherwise begin one that takes over."""
        assert spec.maker
        turn, key = asked.turn, asked.turn.conversation.key
        system, telling, used = await self._store.read(_read_conversation, turn)
        if used >= asked.turns_left:
            return _Outcome(TurnResult(kind="unfinished"))
        files = {f"skills/{outside.skill_file(name)}": text.encode() for name, text in skills.items()}
        for resumes in (True, False) if spec.maker.resumes and telling.work else (False,):
            blocks = _prompt(system, telling, resumes)
            async with self._meters.open(spec, turn, asked.turns_left - used) as meter:
                ran = await self._launch(spec, asked, meter, resumes, files | await self._files_of(blocks))
            if not ran or meter.stop.done():
                return _Outcome(meter.stop.result())
            if not ran.exit_code or ran.timed_out or meter.calls or meter.failure:
                break
        assert ran
        replied = bool(await self._store.read(lambda tx: tx.transcripts.replies(key, turn.key)))
        return await self._after_exit(spec, asked, ran, meter.failure, replied)

    async def _launch(
        self, spec: Spec, asked: OutsideTurn, meter: Meter, resumes: bool, files: dict[str, bytes]
    ) -> CommandResult | None:
        """Return None if the meter stopped the agent. One that is silent for too long times out."""
        assert spec.maker
        site, conversation = makers.site_for_a_maker(spec.site), asked.turn.conversation
        mounts = await asyncio.to_thread(makers.named_mounts, spec.maker, site, [self._home])
        await self._worktrees.enter(site, asked.workspace)  # Installs may take long, and are not its silence.
        async with makers.model_socket(site, meter.serve) as (port, served):
            variables = _variables(spec, conversation.model, f"http://127.0.0.1:{port}", meter.key, resumes)
            script = makers.launch_script(
                spec.maker, site.toolchain, digest(conversation.key), variables, files
            )
            expiry = asyncio.Future[None]()
            agent = asyncio.create_task(
                self._worktrees.run(site, asked.workspace, script, LONGEST, mounts, served, expiry)
            )
            try:
                await _watch(agent, meter, _most_silence(spec))
                if meter.stop.done():
                    return None
                expiry.set_result(None)
                return await agent
            finally:
                agent.cancel()
                await asyncio.gather(agent, return_exceptions=True)

    async def _after_exit(
        self, spec: Spec, asked: OutsideTurn, ran: CommandResult, failure: TurnResult | None, replied: bool
    ) -> _Outcome:
        name, key = spec.options.maker, digest(asked.turn.key)
        site = spec.site.model_copy(update={"services": {}})
        taken = await self._worktrees.run(
            site, asked.workspace, makers.take_calls_script(key), _LISTING_SECONDS
        )
        complaint = outside.complaint(name, ran, failure, _most_silence(spec))
        outcome = _Outcome(TurnResult(kind="done"), ran.output, complaint, bool(ran.exit_code))
        if complaint and not taken.output.strip():
            changed = bool(await changed_paths(self._worktrees, spec, asked.workspace))
            if setback := outside.setback(complaint, ran, failure, replied, changed):
                return replace(outcome, reply=setback, warning="")
        if ran.timed_out:
            outcome.reply.reason = complaint
            outcome.warning += " If its commands need longer, raise `command_timeout`."
        try:
            outcome.calls = outside.read_calls(taken.output, spec.tools("maker", ""), key)
        except LoopwrightError as error:
            outcome.bad_calls = str(error)
        return outcome

    async def _skills(self, spec: Spec, turn: Turn) -> dict[str, str]:
        briefing, skills = await self._memory.checked(spec, turn.run), {}
        for name, _ in briefing.skill_list if briefing else ():
            with contextlib.suppress(LoopwrightError, OSError):  # It may have been removed since.
                skills[name] = await self._memory.skill(spec, turn.run, name)
        return skills

    async def _files_of(self, blocks: list[Block]) -> dict[str, bytes]:
        """Return the prompt, and each picture in it as a file that it names."""
        pictures = {
            _picture_path(each): await self._store.data(each["ref"])
            for each in images_in([{"content": blocks}])
        }
        parts = (
            f"[The picture is $HOME/{outside.FOLDER}/{_picture_path(leaf)}]"
            if leaf["type"] == "image"
            else leaf["text"]
            for block in blocks
            for leaf in leaves(block)
        )
        return pictures | {"prompt.md": "\n\n".join(parts).encode(errors="replace") + b"\n"}


def _picture_path(image: Block) -> str:
    return f"pictures/{digest(image['ref'])}.{image['media_type'].removeprefix('image/')}"


def _most_silence(spec: Spec) -> float:
    """One reply may ask for more than one command."""
    return 2 * spec.options.command_timeout


async def _watch(agent: asyncio.Task[CommandResult], meter: Meter, most_silence: float) -> None:
    """Return when the agent has exited, or is to be killed."""
    began, ends = time.monotonic(), list[asyncio.Future[Any]]([agent, meter.stop])
    while not (agent.done() or meter.stop.done()):
        now = time.monotonic()
        if (left := max(meter.silent_since or now, began) + most_silence - now) <= 0:
            return
        await asyncio.wait(ends, timeout=left, return_when=asyncio.FIRST_COMPLETED)
    await asyncio.wait([agent], timeout=_SECONDS_TO_EXIT)  # A refused agent saves its state, and exits.


def _variables(spec: Spec, model: str, url: str, key: str, resumes: bool) -> dict[str, str]:
    assert spec.maker
    info = spec.lineup.models[model]
    return {
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": key,
        "OPENAI_BASE_URL": f"{url}/v1",
        "OPENAI_API_KEY": key,
        "MAKER_MODEL": model,
        "MAKER_WIRE": wire_for(spec.options.maker, spec.maker, spec.lineup, model),
        "MAKER_CONTEXT": str(info.context),
        "MAKER_MAX_TOKENS": str(min(ROLES["maker"].usual_tokens, info.max_output)),
        "MAKER_TIMEOUT": str(max(1, round(spec.options.command_timeout))),
        "MAKER_SESSION": str(uuid.uuid4()),
        "MAKER_RESUMES": "1" if resumes else "",
    }


def _prompt(system: str, telling: Telling, resumes: bool) -> list[Block]:
    due = telling.due or [text_block(render("resumed"))]
    if resumes:
        return due
    recent = recent_activity(telling.work, _RECENT)
    recap = [text_block(render("handover", summary="", recent=recent))] if telling.work else []
    return [text_block(system), *telling.standing, *recap, *due]


def _admit(tx: Tx, turn: Turn, interrupted: bool) -> TurnResult | None:
    control, key = tx.controls.get(turn.root), turn.conversation.key
    if must_wait := obey(tx, control):
        return must_wait
    if interrupted:
        tx.transcripts.append(key, f"{turn.key}/crash", "note", [text_block("Launched again after a crash.")])
    pass_on_steering(tx, key, control.steering)
    return None


def _read_conversation(tx: Tx, turn: Turn) -> tuple[str, Telling, int]:
    """The count is of the replies to this turn, which there are only if a worker died during it."""
    key = turn.conversation.key
    system = tx.blobs.load(tx.transcripts.head(key).preamble, Preamble).system
    return system, Telling.of(tx.transcripts.entries(key)), len(tx.transcripts.replies(key, turn.key))


def _record(tx: Tx, turn: Turn, outcome: _Outcome) -> TurnResult:
    key, reply = turn.conversation.key, outcome.reply.model_copy()
    replies = tx.transcripts.replies(key, turn.key)
    reply.turns, reply.steering = len(replies), tx.transcripts.head(key).steering
    tx.records.set_activity(turn.run, "")
    if outcome.warning:
        tx.records.note(turn.run, "warning", outcome.warning)
    printed = clip(outcome.printed.strip(), _LAST_WORDS)
    if outcome.failed and printed and (replies or reply.kind != "done"):
        tx.transcripts.append(key, f"{turn.key}/output", "note", [text_block(f"It printed:\n{printed}")])
    if reply.kind != "done":
        return reply

    words = outside.closing_words(replies) if replies else printed
    if own := [*([] if replies else [text_block(words or "It printed nothing.")]), *outcome.calls]:
        reply.position = tx.transcripts.append(key, f"{turn.key}/exit", "assistant", own)
    if outcome.bad_calls:
        advice = render("bad_calls", file=outside.CALLS_FILE, problem=outcome.bad_calls)
        tx.transcripts.append(key, f"{turn.key}/calls", "user", [text_block(advice)])
        reply.kind, reply.reason = "malformed", f"its calls to the harness were invalid. {outcome.bad_calls}"
        reply.remedy = "Try another maker or model."
        return reply
    if outcome.calls:
        reply.kind, reply.calls = (
            "tools",
            [summarise_call(each["name"], each["input"]) for each in outcome.calls],
        )
    if not outside.awaits_results(outcome.calls):
        reply.text = tx.blobs.put(words)
    return reply
