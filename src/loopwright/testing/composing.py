"""Turn a scripted reply into the message that the API would send."""

import uuid

from loopwright.testing.models import ModelLimits
from loopwright.testing.prompt import BYTES_A_TOKEN, Prefix, TokenizedPrompt, block_tokens, extend, sign
from loopwright.testing.script import Reply
from loopwright.testing.wire import Json, utf8


def new_id(kind: str) -> str:
    return f"{kind}_{uuid.uuid4().hex[:24]}"


def compose(reply: Reply, body: Json, prompt: TokenizedPrompt, input_usage: Json) -> tuple[Json, Prefix]:
    """Return the message, and the prefix that ends with it."""
    model, prefix = prompt.model, prompt.whole
    display = body.get("thinking", {}).get("display") or model.thinking_display
    stop_reason, stop_details = reply.stop_reason, reply.stop_details
    content: list[Json] = []
    spent = earlier = 0
    for scripted in _with_thinking(reply, body, prompt):
        block, room = dict(scripted), body["max_tokens"] - (spent - earlier)
        cost = max(1, block_tokens(block, model))
        if cost > room:
            stop_reason, stop_details = "max_tokens", None
            if not room:
                break
            block = _cut(block, room)
        if block["type"] == "thinking":
            block["thinking"] = block["thinking"] if display == "summarized" else ""
            block["signature"] = sign(block["thinking"], prefix)
        if block["type"] == "tool_use":
            block.setdefault("id", new_id("toolu"))
        content.append(block)
        spent += min(cost, room)
        if block["type"] == "web_search_tool_result":  # The model is called again, with `max_tokens` anew.
            earlier = spent
        prefix = extend(prefix, "assistant", block, model)
    message = {
        "id": new_id("msg"),
        "type": "message",
        "role": "assistant",
        "model": body["model"],
        "content": content,
        "stop_reason": stop_reason,
        "stop_sequence": None,
        "stop_details": stop_details,
        "usage": _override({**input_usage, "output_tokens": spent}, reply.usage),
    }
    return message, prefix


def _with_thinking(reply: Reply, body: Json, prompt: TokenizedPrompt) -> list[Json]:
    scripted = any(block["type"] == "thinking" for block in reply.content)
    refused_at_once = reply.stop_reason == "refusal" and not reply.content
    if scripted or refused_at_once or not _thinks(body, prompt.model, prompt.whole):
        return reply.content
    return [{"type": "thinking", "thinking": ""}, *reply.content]


def _thinks(body: Json, model: ModelLimits, prefix: Prefix) -> bool:
    mode = model.thinking_mode(body)
    return prefix.kind == "tool_result" if mode == "between_tools" else mode != "disabled"


def _cut(block: Json, tokens: int) -> Json:
    kind = block["type"]
    if kind in ("text", "thinking"):
        return {**block, kind: utf8(block[kind])[: tokens * BYTES_A_TOKEN].decode(errors="ignore")}
    return {**block, "input": {}}


def _override(usage: Json, overrides: Json) -> Json:
    if (written := overrides.get("cache_creation_input_tokens")) is not None:
        usage["cache_creation"] = {"ephemeral_5m_input_tokens": written, "ephemeral_1h_input_tokens": 0}
    return usage | overrides
