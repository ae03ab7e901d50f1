"""OpenAI's Responses API. It stores nothing, so each request must hold its whole conversation."""

import json
import time
from collections.abc import Iterator

from loopwright.domain.llm.models import Wire
from loopwright.testing import openai_forms as forms
from loopwright.testing.composing import new_id
from loopwright.testing.models import ModelLimits
from loopwright.testing.openai_forms import MAYBE_INT, MAYBE_LIST
from loopwright.testing.shapes import (
    BOOL,
    CONTENT,
    DICT,
    LIST,
    MAYBE_DICT,
    MAYBE_STR,
    STR,
    TYPED,
    Fields,
    Shape,
    check_fields,
    check_tagged,
    one_of,
)
from loopwright.testing.wire import Json, pieces

MIN_OUTPUT_TOKENS = 16
BODY = Shape(
    {"model": STR, "input": CONTENT},
    forms.OPTIONS
    | {"instructions": MAYBE_STR, "max_output_tokens": MAYBE_INT, "max_tool_calls": MAYBE_INT}
    | {"reasoning": MAYBE_DICT, "text": DICT, "include": MAYBE_LIST, "truncation": MAYBE_STR}
    | {"client_metadata": DICT},
)
_ITEM: Fields = {"id": MAYBE_STR, "status": MAYBE_STR}
_CALL: Fields = TYPED | {"call_id": STR, "name": STR}
_OUTPUT = Shape(TYPED | {"call_id": STR, "output": CONTENT}, _ITEM | {"name": MAYBE_STR})
ITEMS = {
    "message": Shape({"role": STR, "content": CONTENT}, _ITEM | TYPED | {"phase": MAYBE_STR}),
    "function_call": Shape(_CALL | {"arguments": STR}, _ITEM | {"namespace": MAYBE_STR}),
    "custom_tool_call": Shape(_CALL | {"input": STR}, _ITEM | {"namespace": MAYBE_STR}),
    "function_call_output": _OUTPUT,
    "custom_tool_call_output": _OUTPUT,
    "reasoning": Shape(
        TYPED | {"summary": LIST}, _ITEM | {"content": MAYBE_LIST, "encrypted_content": MAYBE_STR}
    ),
    "additional_tools": Shape(TYPED | {"role": STR, "tools": LIST}, _ITEM),
}
INPUT_PARTS = {
    "input_text": Shape(TYPED | {"text": STR}, {}),
    "input_image": Shape(TYPED | {"image_url": STR}, {"detail": MAYBE_STR}),
}
OUTPUT_PARTS = {"output_text": Shape(TYPED | {"text": STR}, {"annotations": LIST, "logprobs": MAYBE_LIST})}
_NAMED: Fields = TYPED | {"name": STR}
TOOLS = {
    "function": Shape(_NAMED, forms.FUNCTION | {"defer_loading": BOOL, "output_schema": MAYBE_DICT}),
    "custom": Shape(_NAMED, {"description": STR, "format": DICT, "defer_loading": BOOL}),
    "namespace": Shape(_NAMED | {"tools": LIST}, {"description": STR}),
    "tool_search": Shape(TYPED, {"execution": STR, "description": STR, "parameters": DICT}),
    "web_search": Shape(TYPED, {"external_web_access": BOOL, "filters": DICT, "search_context_size": STR}),
}
FORMATS = {
    **dict.fromkeys(("text", "json_object"), Shape(TYPED, {})),
    "json_schema": Shape(_NAMED | {"schema": DICT}, forms.SCHEMA),
}
INCOMPLETE = {"max_tokens": "max_output_tokens", "refusal": "content_filter"}
STREAMED = {  # Each kind of call has the field that is streamed, and the stem of its events' names.
    "function_call": ("arguments", "response.function_call_arguments"),
    "custom_tool_call": ("input", "response.custom_tool_call_input"),
}


class Responses(forms.OpenAi):
    wire: Wire = "responses"

    def read(self, body: Json, headers: dict[str, str], model: ModelLimits) -> tuple[Json, ModelLimits]:
        check_fields("", body, BODY)
        one_of("reasoning.effort", (body.get("reasoning") or {}).get("effort"), forms.EFFORTS)
        said = [("system", forms.text(body["instructions"]))] if body.get("instructions") else []
        said += [pair for index, item in enumerate(_input(body)) for pair in _said(f"input.{index}", item)]
        tools = [forms.function(path, {"name": tool["type"]} | tool) for path, tool in _tools(body)]
        forms.check_options(body, tools)
        limit = forms.output_limit(body, "max_output_tokens", MIN_OUTPUT_TOKENS, model)
        return forms.messages_form(body["model"], model, said, tools, limit, _schema(body))

    def whole(self, message: Json, body: Json) -> Json:
        reason = INCOMPLETE.get(message["stop_reason"])
        read, cached, written = forms.counts(message)
        custom = {tool["name"] for _, tool in _tools(body) if tool["type"] == "custom"}
        return {
            "id": message["id"].replace("msg_", "resp_"),
            "object": "response",
            "created_at": int(time.time()),
            "model": message["model"],
            "status": "incomplete" if reason else "completed" if message["stop_reason"] else "in_progress",
            "incomplete_details": {"reason": reason} if reason else None,
            "error": None,
            "output": [_item(block, custom) for block in message["content"]],
            "parallel_tool_calls": body.get("parallel_tool_calls", True),
            "tool_choice": body.get("tool_choice", "auto"),
            "tools": body.get("tools") or [],
            "usage": {
                "input_tokens": read,
                "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": 0},
                "output_tokens": written,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": read + written,
            },
        }

    def halves(self, message: Json, body: Json) -> tuple[list[Json], list[Json]]:
        response = self.whole(message, body)
        unknown: Json = {"status": "in_progress", "incomplete_details": None, "output": [], "usage": None}
        events: list[Json] = [{"type": "response.created", "response": response | unknown}]
        midway = len(events)
        for index, item in enumerate(response["output"]):
            midway = len(events) + 1
            events += [event | {"output_index": index} for event in _item_events(item)]
        events.append({"type": f"response.{response['status']}", "response": response})
        events = [event | {"sequence_number": number} for number, event in enumerate(events)]
        return events[:midway], events[midway:]

    def frame(self, event: Json) -> str:
        return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n"

    def error_event(self, kind: str, message: str) -> Json:
        response = {"status": "failed", "error": {"code": kind, "message": message}, "usage": None}
        return {"type": "response.failed", "response": response}


def _input(body: Json) -> list[Json]:
    given = body["input"]
    return [{"role": "user", "content": given}] if isinstance(given, str) else list(given)


def _said(path: str, item: Json) -> Iterator[tuple[str, Json]]:
    check_tagged(path, item, ITEMS, default="message")
    match item.get("type", "message"):
        case "message":
            one_of(f"{path}.role", role := item["role"], ("system", "developer", "user", "assistant"))
            shapes = OUTPUT_PARTS if role == "assistant" else INPUT_PARTS
            yield from ((role, block) for block in _parts(f"{path}.content", item["content"], shapes))
        case "function_call" | "custom_tool_call" as kind:
            yield "assistant", forms.tool_use(item["call_id"], item["name"], item[STREAMED[kind][0]])
        case "function_call_output" | "custom_tool_call_output":
            content = list(_parts(f"{path}.output", item["output"], INPUT_PARTS))
            yield "user", forms.tool_result(item["call_id"], content)


def _parts(path: str, content: str | list[Json], shapes: dict[str, Shape]) -> Iterator[Json]:
    if isinstance(content, str):
        yield forms.text(content)
        return
    for index, part in enumerate(content):
        check_tagged(f"{path}.{index}", part, shapes)
        yield forms.text(part["text"]) if "text" in part else forms.image(part["image_url"])


def _tools(body: Json) -> Iterator[tuple[str, Json]]:
    yield from _tools_in("tools", body.get("tools") or [])
    for index, item in enumerate(_input(body)):
        yield from _tools_in(f"input.{index}.tools", item.get("tools", []))


def _tools_in(path: str, tools: list[Json]) -> Iterator[tuple[str, Json]]:
    for index, tool in enumerate(tools):
        check_tagged(here := f"{path}.{index}", tool, TOOLS)
        yield from _tools_in(f"{here}.tools", tool["tools"]) if "tools" in tool else [(here, tool)]


def _schema(body: Json) -> Json | None:
    check_fields("text", text := body.get("text", {}), Shape({}, {"format": DICT, "verbosity": MAYBE_STR}))
    check_tagged("text.format", wanted := text.get("format", {"type": "text"}), FORMATS)
    forms.check_strict("text.format.schema", wanted["schema"] if wanted.get("strict") else {})
    return dict(wanted["schema"]) if "schema" in wanted else None


def _item(block: Json, custom: set[str]) -> Json:
    if block["type"] == "thinking":
        return {"type": "reasoning", "id": new_id("rs"), "summary": []}
    if block["type"] == "text":
        part = {"type": "output_text", "text": block["text"], "annotations": []}
        said = {"type": "message", "id": new_id("msg"), "role": "assistant", "content": [part]}
        return said | {"status": "completed"}
    call = {"id": new_id("fc"), "call_id": block["id"], "name": block["name"], "status": "completed"}
    if block["name"] in custom:
        return call | {"type": "custom_tool_call", "input": block["input"].get("input", "")}
    return call | {"type": "function_call", "arguments": json.dumps(block["input"])}


def _item_events(item: Json) -> Iterator[Json]:
    blank: Json = {}
    inner: list[Json] = []
    if item["type"] == "message":
        blank = {"content": [], "status": "in_progress"}
        (part,) = item["content"]
        inner = [
            {"type": "response.content_part.added", "part": part | {"text": ""}},
            *(event | {"logprobs": []} for event in _deltas("text", "response.output_text", part)),
            {"type": "response.content_part.done", "part": part},
        ]
        inner = [event | {"content_index": 0} for event in inner]
    elif item["type"] in STREAMED:
        field, stem = STREAMED[item["type"]]
        blank, inner = {field: "", "status": "in_progress"}, _deltas(field, stem, item)
    yield {"type": "response.output_item.added", "item": item | blank}
    yield from (event | {"item_id": item["id"]} for event in inner)
    yield {"type": "response.output_item.done", "item": item}


def _deltas(field: str, stem: str, holder: Json) -> list[Json]:
    deltas = [{"type": f"{stem}.delta", "delta": piece} for piece in pieces(holder[field])]
    return [*deltas, {"type": f"{stem}.done", field: holder[field]}]
