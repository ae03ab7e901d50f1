"""Builds the body of a request to the Messages API."""

from typing import Any

import anthropic

from loopwright.domain.llm.completions import ModelCall
from loopwright.domain.llm.output_schemas import enforceable


def request_body(call: ModelCall) -> dict[str, Any]:
    schema = output_format(call)
    output = {"effort": effort_of(call), "format": schema and {"type": "json_schema", "schema": schema}}
    # What a recent model says between tool calls comes as thinking, which is empty unless it is asked for.
    thinking = {"type": "adaptive", "display": "summarized"}
    body = {
        "model": call.model,
        "max_tokens": call.max_tokens,
        "system": call.preamble.system,
        "tools": call.preamble.tools,
        "messages": call.messages,
        "thinking": thinking if call.info.adaptive_thinking else None,
        "output_config": {name: value for name, value in output.items() if value},
    }
    if call.info.has("prompt_caching"):
        body |= _with_breakpoints(call)
    return {name: value for name, value in body.items() if value}


def effort_of(call: ModelCall) -> str | None:
    """Return the effort that was asked for, or else the model's nearest to `high`."""
    efforts = call.info.efforts
    return next((each for each in (call.effort, "high", *efforts[::-1]) if each in efforts), None)


def output_format(call: ModelCall) -> dict[str, Any] | None:
    schema = call.preamble.output_schema and enforceable(call.preamble.output_schema)
    return anthropic.transform_schema(schema) if schema else None


def _with_breakpoints(call: ModelCall) -> dict[str, Any]:
    """Set two cache breakpoints: after the preamble, which runs share, and after the conversation."""
    cache = {"cache_control": {"type": "ephemeral"} | ({"ttl": "1h"} if call.preamble.long_cache else {})}
    *earlier, last = call.messages
    marked = [*last["content"][:-1], last["content"][-1] | cache]
    return {
        "system": [{"type": "text", "text": call.preamble.system, **cache}],
        "messages": [*earlier, last | {"content": marked}],
    }
