"""Describe model calls and tool calls by OpenTelemetry's GenAI conventions."""

import json
import time
from contextlib import AbstractContextManager
from typing import Any

from loopwright.domain.agent.schema import Conversation, ToolCall
from loopwright.domain.common.secrets import mask
from loopwright.domain.common.text import clip, map_strings, printable
from loopwright.domain.llm.completions import ApiFault, Completion, ModelCall
from loopwright.domain.llm.models import Usage, to_dollars
from loopwright.domain.llm.transcripts import Block, leaves, text_of
from loopwright.telemetry import spans
from loopwright.telemetry.spans import Span

_PROVIDERS = {"bedrock": "aws.bedrock", "vertex": "gcp.vertex_ai", "foundry": "azure.ai.inference"}
_LONGEST_TEXT = 8000


def agent(conversation: Conversation, operation: str, api: str | None = None) -> dict[str, str]:
    """These attributes have few values, so metrics can carry them too."""
    provider = api or (spans.sink.provider if spans.sink else "")
    return {
        "gen_ai.operation.name": operation,
        "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
        "gen_ai.request.model": conversation.model,
        "gen_ai.agent.name": conversation.role,
    }


def chat(conversation: Conversation, call: ModelCall) -> AbstractContextManager[Span | None]:
    asked = {"gen_ai.conversation.id": conversation.key, "gen_ai.request.max_tokens": call.max_tokens}
    return spans.timed(f"chat {call.model}", agent(conversation, "chat", call.info.api) | asked, "CLIENT")


def answered(
    span: Span, conversation: Conversation, call: ModelCall, outcome: Completion | ApiFault, billed: Usage
) -> None:
    assert spans.sink
    labels, cost = agent(conversation, "chat", call.info.api), to_dollars(call.info.cost(billed))
    span.attributes["loopwright.cost_usd"] = cost
    if isinstance(outcome, ApiFault):
        span.error = str(outcome.status or "connection")
    else:
        _describe(span, call, outcome)
        for kind, count in (("input", outcome.usage.prompt), ("output", outcome.usage.output)):
            spans.sink.measure("gen_ai.client.token.usage", count, labels | {"gen_ai.token.type": kind})
    seconds = max(time.time_ns() - span.start, 0) / 1e9
    failure = {"error.type": span.error} if span.error else {}
    spans.sink.measure("gen_ai.client.operation.duration", seconds, labels | failure)
    spans.sink.measure("loopwright.cost", cost, labels)
    priced = billed.model_dump(include={"input", "output", "cache_read"})
    for kind, count in (priced | {"cache_write": billed.cache_write + billed.cache_write_1h}).items():
        spans.sink.measure("loopwright.tokens", count, labels | {"loopwright.token.type": kind})


def execute_tool(call: ToolCall, block: Block, offered: bool) -> AbstractContextManager[Span | None]:
    name = block["name"] if offered else "unknown"  # A model can write any name.
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": block["id"],
        "gen_ai.agent.name": call.role,
        "gen_ai.conversation.id": call.conversation,
    }
    return spans.timed(f"execute_tool {name}", attributes)


def returned(span: Span, block: Block, result: str, error: str) -> None:
    span.error = error
    if spans.sink and spans.sink.content:
        span.attributes["gen_ai.tool.call.arguments"] = json.dumps(map_strings(_shown, block["input"]))
        span.attributes["gen_ai.tool.call.result"] = _shown(result)


def _describe(span: Span, call: ModelCall, completion: Completion) -> None:
    usage = completion.usage
    span.attributes |= {
        "gen_ai.response.finish_reasons": [completion.stop_reason],
        "gen_ai.usage.input_tokens": usage.prompt,  # Unlike the API's count, this includes the cache.
        "gen_ai.usage.output_tokens": usage.output,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write + usage.cache_write_1h,
    }
    if not (spans.sink and spans.sink.content):
        return
    # Send only new messages, or the total would grow as the square of the turns.
    reply = _message("assistant", completion.content) | {"finish_reason": completion.stop_reason}
    span.attributes["gen_ai.input.messages"] = json.dumps([_message(**call.messages[-1])])
    span.attributes["gen_ai.output.messages"] = json.dumps([reply])
    if len(call.messages) == 1:
        system = {"type": "text", "content": _shown(call.preamble.system)}
        span.attributes["gen_ai.system_instructions"] = json.dumps([system])


def _message(role: str, content: list[Block]) -> dict[str, Any]:
    return {"role": role, "parts": [map_strings(_shown, _part(block)) for block in content]}


def _part(block: Block) -> dict[str, Any]:
    match block["type"]:
        case "text":
            return {"type": "text", "content": block["text"]}
        case "thinking":
            return {"type": "reasoning", "content": block["thinking"]}
        case "tool_use":
            arguments = block["input"]
            return {"type": "tool_call", "id": block["id"], "name": block["name"], "arguments": arguments}
        case "tool_result":
            response = text_of(leaves(block))
            return {"type": "tool_call_response", "id": block["tool_use_id"], "response": response}
    return {"type": block["type"]}


def _shown(text: str) -> str:
    """Make the valid UTF-8 that protobuf requires. Mask before the last cut, which could halve a secret."""
    return clip(mask(printable(clip(text, 4 * _LONGEST_TEXT))), _LONGEST_TEXT)
