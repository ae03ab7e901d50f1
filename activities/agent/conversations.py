"""Adds prompts to an agent's conversation, and checks its structured answers."""

import asyncio
import json
from typing import Any

from pydantic import ValidationError

from loopwright.activities.agent.instructions import give, given_in
from loopwright.activities.runtime.defining import implements
from loopwright.activities.runtime.dependencies import RunMemory
from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.host.rivals import check_plan
from loopwright.adapters.store.database import Store, Tx
from loopwright.domain.agent import schema
from loopwright.domain.agent.connectors import WEB_SEARCH, WEB_SEARCH_TOOL
from loopwright.domain.agent.pictures import pictures_for
from loopwright.domain.agent.roles import ROLES
from loopwright.domain.agent.schema import Conversation, Message, Prompt
from loopwright.domain.common.base import Ref, explain
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import clip, one_line
from loopwright.domain.llm.budget import needs_long_cache
from loopwright.domain.llm.images import Picture, picture_blocks
from loopwright.domain.llm.output_schemas import against_schema, check_references, enforceable
from loopwright.domain.llm.routing import Route, read_route
from loopwright.domain.llm.transcripts import Block, Preamble, recent_activity, text_block
from loopwright.domain.runs.requests import AgentRequest
from loopwright.domain.runs.spec import Spec
from loopwright.domain.verify.verdicts import Verification, VisualJudgement
from loopwright.features.fanout.schema import Plan
from loopwright.features.memory.schema.entries import LOADED_CAP, Briefing
from loopwright.prompts import render, tool_definitions

_LONGEST_TEXT = 80_000
_RECENT = 12_000


class AnswerActivities:
    def __init__(self, store: Store) -> None:
        self._store = store

    @implements(schema.CHECK_ANSWER)
    async def check_answer(self, answered: schema.AnswerInput) -> str:
        """Return what is wrong with the answer, or an empty string."""
        spec = await self._store.spec(answered.run)
        request, ref = spec.request, answered.answer
        assert isinstance(request, AgentRequest)
        text = await self._store.text(ref) if ref else ""
        if request.output_schema:
            return one_line(against_schema(text, request.output_schema), 500)
        if not (form := ROLES[request.role].output):
            return ""
        try:
            if isinstance(answer := form.model_validate_json(text), Plan):
                answer.ordered()
                await asyncio.to_thread(check_plan, spec, answer)
        except ValidationError as error:
            return explain(error, form)
        except LoopwrightError as error:
            return str(error)
        return ""

    @implements(schema.READ_ROUTE)
    async def read_route(self, answer: Ref | None) -> Route:
        return read_route(await self._store.text(answer) if answer else "")


def _check_schema(expected: dict[str, Any]) -> None:
    """Refuse a schema that no answer could be checked against, before any is paid for."""
    import jsonschema  # It is slow to load, and seldom needed.

    try:
        jsonschema.validators.validator_for(expected).check_schema(expected)
        check_references(expected, expected)
    except (jsonschema.SchemaError, LoopwrightError) as error:
        why = one_line(getattr(error, "message", str(error)), 300)
        raise LoopwrightError(f"The output schema is not valid: {why}. Correct it.") from None


class Conversations:
    def __init__(self, store: Store, mirrors: Mirrors, memory: RunMemory) -> None:
        self._store, self._mirrors, self._memory = store, mirrors, memory

    async def tell(self, message: Message) -> None:
        spec, conversation = await self._store.spec(message.run.key), message.conversation
        role = ROLES[conversation.role]
        files = spec.agent_files(conversation.role, conversation.persona)
        tools = spec.tools(conversation.role, conversation.persona)
        if conversation.depth + spec.depth >= spec.options.max_depth:
            tools = tuple(name for name in tools if name != "delegate")
        if not spec.scenes:
            tools = tuple(name for name in tools if name != "screenshot")
        sees = conversation.role == "verifier" and spec.sees(conversation.persona)
        output = VisualJudgement if sees else role.output
        checked = await self._memory.checked(spec, message.run.key)
        memory = checked and await self._store.read(_briefing, spec, checked, message)
        spec = await self._with_screened_instructions(spec, message.run.key)
        request, depth = spec.request, conversation.depth
        asked = request.output_schema if isinstance(request, AgentRequest) and not depth else None
        defined = tool_definitions(tools)
        preamble = Preamble(
            system=render(
                conversation.role, spec=spec, agent_files=files, memory=memory, sees=sees, tools=defined
            ),
            tools=defined,
            output_schema=asked or (output.model_json_schema() if output else None),
        )
        if asked:
            _check_schema(asked)
            if not enforceable(asked):  # The prompt asks for it instead, and `check_answer` holds it to that.
                preamble.system += "\n\n" + render("output_schema", schema=json.dumps(asked))
        if role.connected:
            preamble.tools += [tool.definition for tool in spec.mcp_tools]
            # A search's citations cannot be combined with a structured answer.
            if WEB_SEARCH in spec.options.connectors and not preamble.output_schema:
                preamble.tools.append(WEB_SEARCH_TOOL)
        judged = await self._judged_paths(spec, message)

        def append(tx: Tx) -> None:
            is_new = tx.transcripts.begin(conversation.key, message.run, conversation.role, preamble)
            counts, most = is_new and not conversation.follows and role.patient, spec.options.max_agents
            if counts and tx.controls.count_agent(message.run.root_key) > most:
                raise LoopwrightError(f"It needs more than {most} agents. Raise `max_agents`.")
            content = [block for each in message.prompts for block in _blocks(tx, spec, each, conversation)]
            if is_new:
                inherited = given_in(tx, conversation.follows) if conversation.follows else {}
                content += give(tx, spec, conversation.key, judged, inherited)
            tx.transcripts.append(conversation.key, message.source, "user", content)
            if conversation.role == "maker":
                _choose_cache(tx, conversation.key, message.prompts)

        await self._store.write_in(message.run.root_key, append)

    async def _with_screened_instructions(self, spec: Spec, run: str) -> Spec:
        """A project's instructions may import STATE.md."""
        texts = {name: await self._memory.screen(spec, run, name, t) for name, t in spec.instructions.items()}
        return spec.model_copy(update={"instructions": texts})

    async def _judged_paths(self, spec: Spec, message: Message) -> list[str]:
        """List the changed files that a verifier is asked about, if any could have instructions."""
        evidence = next((prompt.evidence for prompt in message.prompts if prompt.evidence), None)
        if not (evidence and spec.scoped_instructions and message.conversation.role == "verifier"):
            return []
        commit = (await self._store.load(evidence, Verification)).commit
        return await self._mirrors.changed(spec.site.mirror, spec.base, commit)


def pass_on_steering(tx: Tx, conversation: str, steering: list[str]) -> None:
    """Add the steering that the conversation has not seen. A new conversation gets all of it."""
    if unseen := steering[tx.transcripts.head(conversation).steering :]:
        content = [text_block(render("steering", text=text)) for text in unseen]
        tx.transcripts.append(conversation, f"steering/{len(steering)}", "user", content)
        tx.transcripts.amend(conversation, steering=len(steering))


def _briefing(tx: Tx, spec: Spec, briefing: Briefing, message: Message) -> Briefing:
    """An agent that judges or takes over a maker's work also gets the Skills that the maker chose."""
    conversation = message.conversation
    if conversation.follows or conversation.role in ("verifier", "distiller"):
        made_in = message.run.root_key if spec.request.kind == "verify" else message.run.key
        for skill in tx.memory.skills_read(made_in):
            if sum(map(len, [skill.body, *briefing.loaded.values()])) <= LOADED_CAP:
                briefing.loaded.setdefault(skill.name, skill.body)
    return briefing


def _choose_cache(tx: Tx, conversation: str, prompts: list[Prompt]) -> None:
    """Keep the maker's prompt cached for an hour once the checks are seen to outlast the usual cache."""
    rounds = (tx.blobs.load(prompt.evidence, Verification) for prompt in prompts if prompt.evidence)
    seconds = (sum(each.check.seconds for each in checked.criteria if each.check) for checked in rounds)
    if any(map(needs_long_cache, seconds)):
        preamble = tx.blobs.load(tx.transcripts.head(conversation).preamble, Preamble)
        preamble.long_cache = True
        tx.transcripts.amend(conversation, preamble=tx.blobs.put(preamble))


def _blocks(tx: Tx, spec: Spec, prompt: Prompt, listener: Conversation) -> list[Block]:
    blocks = [text_block(_render(tx, spec, prompt))]
    if spec.scenes and prompt.evidence and listener.role in ("maker", "verifier"):
        evidence = tx.blobs.load(prompt.evidence, Verification)
        for caption, ref in pictures_for(prompt.template, evidence, spec.standards, listener.persona):
            blocks += picture_blocks(tx.blobs.load(ref, Picture), caption)
    return blocks


def _render(tx: Tx, spec: Spec, prompt: Prompt) -> str:
    values: dict[str, Any] = dict(prompt.values)
    for name, ref in prompt.texts.items():
        values[name] = clip(tx.blobs.text(ref), _LONGEST_TEXT, ref) if ref else ""
    if prompt.evidence:
        values["evidence"] = tx.blobs.load(prompt.evidence, Verification)
    if prompt.follows:
        values["recent"] = recent_activity(tx.transcripts.entries(prompt.follows)[1:], _RECENT)
    return render(prompt.template, spec=spec, **values)
