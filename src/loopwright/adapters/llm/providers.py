"""Sends each call to the provider that serves its model. Only workers import this: the SDKs load slowly.

A call goes in, and a completion or a fault comes out. Anthropic's blocks are the stored format, and each
provider translates any other at the edge.
"""

import tomllib
from dataclasses import replace
from functools import cache
from importlib.resources import files
from typing import Any, Protocol

from loopwright.adapters.llm.answers import AnswerTool
from loopwright.adapters.llm.claude import Claude
from loopwright.adapters.llm.credentials import require_library
from loopwright.adapters.llm.endpoints import Endpoints
from loopwright.adapters.llm.messages_server import MessagesServer
from loopwright.domain.agent.connectors import WEB_SEARCH_TOOL
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.names import EDITOR
from loopwright.domain.llm.completions import ApiFault, Completion, ModelCall
from loopwright.domain.llm.models import ModelInfo
from loopwright.domain.llm.output_schemas import enforceable
from loopwright.domain.llm.portable import mended, messages_for
from loopwright.settings import Settings


class ModelProvider(Protocol):
    async def complete(self, call: ModelCall) -> Completion | ApiFault:
        """Make one attempt that may be billed. The agent decides whether to retry.

        The call and the completion are in Anthropic's blocks, whatever the server speaks. `call.on_start`
        is called once the reply begins. Every failure is an `ApiFault` that holds no secret, with the
        status 401 if credentials are missing, and `reached` if the model may have begun to work.
        """

    async def close(self) -> None: ...


class Providers:
    """This is a `ModelProvider` for every model. It asks of each only what its entry says that it can do."""

    def __init__(self, settings: Settings) -> None:
        self.endpoints = Endpoints(settings)
        self._claude, self._messages = Claude(settings, self.endpoints.key), MessagesServer(self.endpoints)
        self._chat: ModelProvider | None = None

    async def complete(self, call: ModelCall) -> Completion | ApiFault:
        info, schema = call.info, call.preamble.output_schema
        preamble = call.preamble.model_copy(update={"tools": _tools_for(info, call.preamble.tools)})
        # The prompt already asks for any schema that is not enforceable.
        expanded = enforceable(schema) if schema and not info.has("structured_output") else None
        answer = AnswerTool(expanded) if expanded else None
        preamble = answer.offered_in(preamble) if answer else preamble
        call = replace(call, preamble=preamble, messages=messages_for(call.messages, call.model, info))
        try:
            outcome = await self._provider(call).complete(call)
        except LoopwrightError as error:
            return ApiFault(str(error), status=401)
        if isinstance(outcome, ApiFault):
            return outcome
        completion = outcome if info.uses_claude_account else mended(outcome, call)
        return answer.read(completion, call.messages) if answer else completion

    def _provider(self, call: ModelCall) -> ModelProvider:
        if call.info.api != "openai":
            return self._claude if call.info.uses_claude_account else self._messages
        if not self._chat:
            require_library(call.model, call.info)
            from loopwright.adapters.llm.chat_server import ChatServer  # Its library is an extra.

            self._chat = ChatServer(self.endpoints)
        return self._chat

    async def close(self) -> None:
        await self._claude.close()
        await self._messages.close()
        if self._chat:
            await self._chat.close()


def _tools_for(info: ModelInfo, tools: list[dict[str, Any]]) -> list[dict[str, Any]]:
    kept = (tool for tool in tools if tool != WEB_SEARCH_TOOL or info.has("web_search"))
    return [_editor() if t["name"] == EDITOR and not info.has("native_editor") else t for t in kept]


@cache
def _editor() -> dict[str, Any]:
    text = files("loopwright.prompts").joinpath("editor.toml").read_text(encoding="utf-8")
    return {"name": EDITOR, **tomllib.loads(text)}
