"""Tries each configured model for `doctor --live`, with the requests that a verifier makes."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import replace

from pydantic import ValidationError

from loopwright.adapters.llm.providers import ModelProvider, Providers
from loopwright.domain.agent.roles import ROLES
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.names import EDITOR
from loopwright.domain.common.text import dollars
from loopwright.domain.llm.accounts import Account
from loopwright.domain.llm.budget import Quote
from loopwright.domain.llm.completions import (
    ApiFault,
    Completion,
    ModelCall,
    account_problem,
    check_the_way,
    read_completion,
    read_fault,
)
from loopwright.domain.llm.models import Nanos, to_dollars, to_nanos
from loopwright.domain.llm.output_schemas import normalised
from loopwright.domain.llm.transcripts import Preamble, sendable, text_block, text_of, tool_calls
from loopwright.domain.verify.verdicts import Judgement
from loopwright.prompts import render, tool_definitions
from loopwright.settings import Settings

MOST_SPEND = to_nanos(0.25)
CALL_SECONDS = 90.0
_MAX_TOKENS = 1000
_PROMPT_TOKENS = 3000  # The API adds its own words on the tools and the schema.
_OTHER_MODEL = "Try again, and if it stays so choose another model in `tiers`."


class _NoAccess(LoopwrightError):
    """A fault that every other model of the same server and key would meet too."""


async def probe_models(settings: Settings) -> AsyncIterator[tuple[bool, str]]:
    """Yield whether each model works and what happened, and last what was spent."""
    lineup, probe = settings.lineup, _Probe(Providers(settings))
    preamble = Preamble(
        system=render("prober"),
        tools=tool_definitions(("bash", EDITOR)),
        output_schema=Judgement.model_json_schema(),
    )
    opening = [{"role": "user", "content": [text_block(render("probe"))]}]
    closed = set()
    try:
        for name in lineup.in_use():
            info = lineup.models[name]
            if (way := (info.server, info.own_key)) in closed:
                continue
            try:
                await probe.try_model(ModelCall(name, info, "low", _MAX_TOKENS, preamble, opening))
            except _NoAccess as error:
                closed.add(way)
                yield False, f"{name}: {error} No further model was tried there."
            except LoopwrightError as error:
                yield False, str(error) if str(error).startswith(name) else f"{name}: {error}"
            else:
                yield True, f"{name} called a tool and gave a verdict"
    finally:
        await probe.provider.close()
    spent, most = dollars(to_dollars(probe.spent)), dollars(to_dollars(MOST_SPEND))
    yield True, f"spent {spent} of at most {most}"


class _Probe:
    def __init__(self, provider: ModelProvider) -> None:
        self.provider = provider
        self.spent: Nanos = 0

    async def try_model(self, call: ModelCall) -> None:
        """Raise `LoopwrightError`, with a remedy, unless the model works. Its command is never run."""
        asked = await self._ask(call)
        if not (calls := tool_calls(asked.content)):
            raise LoopwrightError(f"It called no tool. {_OTHER_MODEL}")
        results = [{"type": "tool_result", "tool_use_id": each["id"], "content": "ready"} for each in calls]
        said = {"role": "assistant", "content": sendable(asked.content, keep_calls=True)}
        messages = [*call.messages, said, {"role": "user", "content": results}]
        answer = text_of((await self._ask(replace(call, messages=messages))).content)
        try:
            Judgement.model_validate_json(normalised(answer, Judgement.model_json_schema()), strict=True)
        except ValidationError:
            cause = "Its answer was not a verdict. The provider and any proxy must offer structured output."
            raise LoopwrightError(f"{cause} {_OTHER_MODEL}") from None

    async def _ask(self, call: ModelCall) -> Completion:
        # Another vendor's server may refuse the longest reply that a run allows, so the probe allows it too.
        usual = ROLES["maker"].usual_tokens if call.info.is_elsewhere else call.max_tokens
        usual, least = (min(tokens, call.info.max_output) for tokens in (usual, call.max_tokens))
        quote = Quote(call.info, _PROMPT_TOKENS, 0, usual, least)
        call = replace(call, max_tokens=quote.tokens_within(Account(MOST_SPEND, self.spent, 0)))
        if call.max_tokens < least:
            raise LoopwrightError("Not tried in full, since it could cost too much. Try it in a small goal.")
        try:
            outcome = await asyncio.wait_for(self.provider.complete(call), CALL_SECONDS)
        except TimeoutError:
            outcome = ApiFault(f"no reply within {CALL_SECONDS:g} seconds", reached=True)
        self.spent += call.info.in_region(outcome.region).cost(quote.billed(outcome, call.max_tokens))
        if isinstance(outcome, ApiFault):
            raise _explain(outcome, call)
        if outcome.sent_back:
            raise LoopwrightError(f"It gave neither a command nor a valid verdict. {_OTHER_MODEL}")
        reply = read_completion(outcome, call)
        if reply.kind not in ("tools", "done"):
            remedy = reply.remedy if reply.kind == "malformed" else _OTHER_MODEL
            raise LoopwrightError(f"{(reply.reason or 'It paused').rstrip('.')}. {remedy}")
        return outcome


def _explain(fault: ApiFault, call: ModelCall) -> LoopwrightError:
    reply = read_fault(fault, call, 1, 0)
    if reply.kind == "held" and (problem := account_problem(fault, call)):
        return _NoAccess(f"{problem.cause} {problem.remedy}")
    if fault.foreign or fault.status is None:
        return _NoAccess(f"{reply.reason} {check_the_way(call)}")
    return LoopwrightError(reply.reason + (" Try again later." if reply.kind == "fault" else ""))
