"""Builds the body of a request to the Messages API."""

from typing import Any

import anthropic

from loopwright.domain.llm.completions import ModelCall
from loopwright.domain.llm.output_schemas import enforceable


def request_body(call: ModelCall) -> dict[str, Any]:
    """Set two cache breakpoints: after the preamble, which runs share, and after the conversation."""
    cache = {"cache_control": {"type": "ephemeral"} | ({"ttl": "1h"} if call.preamble.long_cache else {})}
    *earlier, last = call.messages
    marked = [*last["content"][:-1], last["content"][-1] | cache]
    output: dict[str, Any] = {}
    if call.info.efforts:
        output["effort"] = call.effort if call.effort in call.info.efforts else "high"
    if call.preamble.output_schema and (schema := enforceable(call.preamble.output_schema)):
        output["format"] = {"type": "json_schema", "schema": anthropic.transform_schema(schema)}
    # What a recent model says between tool calls comes as thinking, which is empty unless it is asked for.
    thinking = {"type": "adaptive", "display": "summarized"}
    body = {
        "model": call.model,
        "max_tokens": call.max_tokens,
        "system": [{"type": "text", "text": call.preamble.system, **cache}],
        "tools": call.preamble.tools,
        "messages": [*earlier, last | {"content": marked}],
        "thinking": thinking if call.info.adaptive_thinking else None,
        "output_config": output,
    }
    return {name: value for name, value in body.items() if value}
