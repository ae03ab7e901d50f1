"""A message as server-sent events."""

import json
from collections.abc import Iterator

from loopwright.testing.wire import Json, pieces


def halves(message: Json) -> tuple[list[Json], list[Json]]:
    """Return the events, split partway through the last block, where a scripted fault strikes."""
    usage = message["usage"]
    opening: Json = {**message, "content": [], "stop_reason": None, "stop_details": None}
    opening["usage"] = {**usage, "output_tokens": min(1, usage["output_tokens"])}
    events: list[Json] = [{"type": "message_start", "message": opening}, {"type": "ping"}]
    midway = len(events)
    for index, block in enumerate(message["content"]):
        midway = len(events) + 2
        events += _block_events(index, block)
    ending = {name: message[name] for name in ("stop_reason", "stop_sequence", "stop_details")}
    output = {"output_tokens": usage["output_tokens"]}
    events += [{"type": "message_delta", "delta": ending, "usage": output}, {"type": "message_stop"}]
    return events[:midway], events[midway:]


def _block_events(index: int, block: Json) -> Iterator[Json]:
    blank: Json = {}
    deltas: list[Json] = []
    match block["type"]:
        case "text":
            blank, deltas = {"text": ""}, _deltas("text_delta", "text", block["text"])
        case "thinking":
            blank = {"thinking": "", "signature": ""}
            deltas = _deltas("thinking_delta", "thinking", block["thinking"])
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        case "tool_use" | "server_tool_use":
            blank = {"input": {}}
            deltas = _deltas("input_json_delta", "partial_json", json.dumps(block["input"]))
    yield {"type": "content_block_start", "index": index, "content_block": block | blank}
    for delta in deltas:
        yield {"type": "content_block_delta", "index": index, "delta": delta}
    yield {"type": "content_block_stop", "index": index}


def _deltas(kind: str, field: str, text: str) -> list[Json]:
    return [{"type": kind, field: piece} for piece in pieces(text)]
