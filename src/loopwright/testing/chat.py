"""OpenAI's Chat Completions API."""

import json
import time
from collections.abc import Iterator
from types import NoneType

from loopwright.domain.llm.models import Wire
from loopwright.testing import openai_forms as forms
from loopwright.testing.models import ModelLimits
from loopwright.testing.openai_forms import MAYBE_BOOL, MAYBE_INT, NUMBER
from loopwright.testing.shapes import (
    BOOL,
    CONTENT,
    DICT,
    LIST,
    MAYBE_DICT,
    MAYBE_STR,
    STR,
    TYPED,
    Shape,
    check_fields,
    check_tagged,
    one_of,
)
from loopwright.testing.wire import Json, Rejected, pieces

BODY = Shape(
    {"model": STR, "messages": LIST},
    forms.OPTIONS
    | {"max_tokens": MAYBE_INT, "max_completion_tokens": MAYBE_INT, "n": MAYBE_INT, "seed": MAYBE_INT}
    | {"response_format": DICT, "reasoning_effort": MAYBE_STR, "verbosity": MAYBE_STR}
    | {"frequency_penalty": NUMBER, "presence_penalty": NUMBER, "stop": (str, list, NoneType)}
    | {"logprobs": MAYBE_BOOL, "logit_bias": MAYBE_DICT},
)
STREAM_OPTIONS = Shape({}, {"include_usage": BOOL, "include_obfuscation": BOOL})
_TOLD = Shape({"role": STR, "content": CONTENT}, {"name": STR})
MESSAGES = {
    **dict.fromkeys(("system", "developer", "user"), _TOLD),
    "tool": Shape(_TOLD.required | {"tool_call_id": STR}, _TOLD.optional),
    "assistant": Shape(
        {"role": STR},
        {"content": (str, list, NoneType), "tool_calls": LIST, "refusal": MAYBE_STR, "name": STR}
        | {"annotations": LIST, "audio": MAYBE_DICT, "function_call": MAYBE_DICT},
    ),
}
TEXT_PARTS = {"text": Shape(TYPED | {"text": STR}, {})}
USER_PARTS = TEXT_PARTS | {"image_url": Shape(TYPED | {"image_url": DICT}, {})}
TOOLS = {"function": Shape(TYPED | {"function": DICT}, {})}
CALLS = {"function": Shape(TYPED | {"id": STR, "function": DICT}, {"index": MAYBE_INT})}
FORMATS = {
    **dict.fromkeys(("text", "json_object"), Shape(TYPED, {})),
    "json_schema": Shape(TYPED | {"json_schema": DICT}, {}),
}
FINISH_REASONS = {None: None, "tool_use": "tool_calls", "max_tokens": "length", "refusal": "content_filter"}
DONE = {"type": "[DONE]"}


class Chat(forms.OpenAi):
    wire: Wire = "chat"

    def read(self, body: Json, headers: dict[str, str], model: ModelLimits) -> tuple[Json, ModelLimits]:
        check_fields("", body, BODY)
        check_fields("stream_options", body.get("stream_options") or {}, STREAM_OPTIONS)
        one_of("n", body.get("n"), (None, 1))
        one_of("reasoning_effort", body.get("reasoning_effort"), forms.EFFORTS)
        tools = [_tool(f"tools.{index}", tool) for index, tool in enumerate(body.get("tools") or [])]
        forms.check_options(body, tools)
        said = [pair for at, each in enumerate(body["messages"]) for pair in _said(f"messages.{at}", each)]
        return forms.messages_form(body["model"], model, said, tools, _limit(body, model), _schema(body))

    def whole(self, message: Json, body: Json) -> Json:
        said: Json = {"role": "assistant", "content": _text(message) or None, "refusal": None}
        if calls := _calls(message):
            said["tool_calls"] = calls
        choice = {"index": 0, "message": said, "finish_reason": _finish_reason(message)}
        return _envelope(message, "chat.completion") | {"choices": [choice], "usage": _usage(message)}

    def halves(self, message: Json, body: Json) -> tuple[list[Json], list[Json]]:
        counted = (body.get("stream_options") or {}).get("include_usage")
        envelope = _envelope(message, "chat.completion.chunk") | ({"usage": None} if counted else {})

        def chunk(delta: Json, reason: str | None = None) -> Json:
            return envelope | {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}

        events = [chunk({"role": "assistant", "content": ""}), *map(chunk, _deltas(message))]
        midway = max(1, len(events) - 1)
        events.append(chunk({}, _finish_reason(message)))
        if counted:
            events.append(envelope | {"choices": [], "usage": _usage(message)})
        return events[:midway], [*events[midway:], DONE]

    def frame(self, event: Json) -> str:
        return f"data: {'[DONE]' if event == DONE else json.dumps(event)}\n\n"

    def error_event(self, kind: str, message: str) -> Json:
        return self.error(kind, message, None)


def _limit(body: Json, model: ModelLimits) -> int:
    if body.get("max_tokens") is None:
        return forms.output_limit(body, "max_completion_tokens", 1, model)
    if not model.chat_max_tokens:
        raise Rejected("max_tokens", "this model takes only max_completion_tokens", "unsupported_parameter")
    if body.get("max_completion_tokens") is not None:
        raise Rejected("max_tokens", "this cannot be set together with max_completion_tokens")
    return forms.output_limit(body, "max_tokens", 1, model)


def _schema(body: Json) -> Json | None:
    check_tagged("response_format", wanted := body.get("response_format", {"type": "text"}), FORMATS)
    if (named := wanted.get("json_schema")) is None:
        return None
    check_fields("response_format.json_schema", named, Shape({"name": STR, "schema": DICT}, forms.SCHEMA))
    forms.check_strict("response_format.json_schema.schema", named["schema"] if named.get("strict") else {})
    return dict(named["schema"])


def _tool(path: str, tool: Json) -> Json:
    check_tagged(path, tool, TOOLS)
    check_fields(f"{path}.function", tool["function"], Shape({"name": STR}, forms.FUNCTION))
    return forms.function(f"{path}.function", tool["function"])


def _said(path: str, message: Json) -> Iterator[tuple[str, Json]]:
    one_of(f"{path}.role", role := message.get("role", ""), tuple(MESSAGES))
    check_fields(path, message, MESSAGES[role])
    if message.get("content") is None and not message.get("tool_calls") and not message.get("refusal"):
        raise Rejected(f"{path}.content", "this is required unless there are tool_calls")
    content = list(_parts(f"{path}.content", message.get("content") or "", role))
    if role == "tool":
        yield "user", forms.tool_result(message["tool_call_id"], content)
        return
    yield from ((role, block) for block in content)
    for index, call in enumerate(message.get("tool_calls", [])):
        check_tagged(here := f"{path}.tool_calls.{index}", call, CALLS)
        check_fields(f"{here}.function", call["function"], Shape({"name": STR, "arguments": STR}, {}))
        yield role, forms.tool_use(call["id"], **call["function"])


def _parts(path: str, content: str | list[Json], role: str) -> Iterator[Json]:
    for index, part in enumerate([forms.text(content)] if isinstance(content, str) else content):
        check_tagged(f"{path}.{index}", part, USER_PARTS if role == "user" else TEXT_PARTS)
        yield part if part["type"] == "text" else forms.image(part["image_url"]["url"])


def _envelope(message: Json, kind: str) -> Json:
    name = message["id"].replace("msg_", "chatcmpl-")
    return {"id": name, "object": kind, "created": int(time.time()), "model": message["model"]}


def _text(message: Json) -> str:
    return "".join(block["text"] for block in message["content"] if block["type"] == "text")


def _calls(message: Json) -> list[Json]:
    return [
        {
            "id": block["id"],
            "type": "function",
            "function": {"name": block["name"], "arguments": json.dumps(block["input"])},
        }
        for block in message["content"]
        if block["type"] == "tool_use"
    ]


def _deltas(message: Json) -> Iterator[Json]:
    yield from ({"content": piece} for piece in pieces(_text(message)))
    for index, call in enumerate(_calls(message)):
        yield {"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": ""}}]}
        for piece in pieces(call["function"]["arguments"]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}


def _finish_reason(message: Json) -> str | None:
    return FINISH_REASONS.get(message["stop_reason"], "stop")


def _usage(message: Json) -> Json:
    read, cached, written = forms.counts(message)
    return {
        "prompt_tokens": read,
        "completion_tokens": written,
        "total_tokens": read + written,
        "prompt_tokens_details": {"cached_tokens": cached},
        "completion_tokens_details": {"reasoning_tokens": 0},
    }
