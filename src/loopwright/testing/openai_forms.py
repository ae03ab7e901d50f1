"""What OpenAI's two wires share, on their way to and from the Messages form."""

import json
import re
from dataclasses import replace
from itertools import groupby
from types import NoneType
from typing import Any

from loopwright.testing.images import check_images
from loopwright.testing.models import ModelLimits
from loopwright.testing.shapes import BOOL, DICT, MAYBE_DICT, MAYBE_STR, STR, Fields, one_of
from loopwright.testing.validation import check_tool_calls, turns_of
from loopwright.testing.wire import Json, Rejected, leaves

MIN_CACHED_TOKENS, CACHE_STEP = 1024, 128
TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
EFFORTS = (None, "none", "minimal", "low", "medium", "high", "xhigh", "max")

MAYBE_INT, MAYBE_BOOL, MAYBE_LIST = (int, NoneType), (bool, NoneType), (list, NoneType)
NUMBER = (float, int, NoneType)
OPTIONS: Fields = {
    "stream": MAYBE_BOOL,
    "stream_options": MAYBE_DICT,
    "store": MAYBE_BOOL,
    "metadata": MAYBE_DICT,
    "tools": MAYBE_LIST,
    "tool_choice": (str, dict),
    "parallel_tool_calls": BOOL,
    "temperature": NUMBER,
    "top_p": NUMBER,
    "top_logprobs": MAYBE_INT,
    "service_tier": MAYBE_STR,
    "prompt_cache_key": MAYBE_STR,
    "prompt_cache_retention": MAYBE_STR,
    "prompt_cache_options": DICT,
    "user": STR,
    "safety_identifier": MAYBE_STR,
}
FUNCTION: Fields = {"description": MAYBE_STR, "parameters": MAYBE_DICT, "strict": MAYBE_BOOL}
SCHEMA: Fields = {"description": STR, "strict": MAYBE_BOOL}


def messages_form(
    name: str, model: ModelLimits, said: list[tuple[str, Json]], tools: list[Json], limit: int, schema: Any
) -> tuple[Json, ModelLimits]:
    """Build the request from blocks and their roles, and check what both wires demand of it."""
    messages: list[Json] = [
        {"role": role, "content": [block for _, block in group]}
        for role, group in groupby(said, key=lambda pair: pair[0].replace("developer", "system"))
    ]
    system = messages.pop(0)["content"] if len(messages) > 1 and messages[0]["role"] == "system" else []
    check_tool_calls(list(turns_of(messages)))
    every_leaf = (leaf for _, block in said for leaf in leaves("input", block))
    check_images([(path, leaf) for path, leaf in every_leaf if leaf["type"] == "image"], model)
    form = {"model": name, "max_tokens": limit, "system": system, "messages": messages, "tools": tools}
    form["cache_control"] = {"type": "ephemeral"}  # OpenAI caches unasked.
    if schema is not None:
        form["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
    return form, replace(model, thinking=("disabled",), min_cached_tokens=MIN_CACHED_TOKENS, prefill=True)


def output_limit(body: Json, name: str, least: int, model: ModelLimits) -> int:
    limit: int = model.max_output if body.get(name) is None else body[name]
    if not least <= limit <= model.max_output:
        raise Rejected(name, f"must be from {least} to {model.max_output} on this model")
    return limit


def check_options(body: Json, tools: list[Json]) -> None:
    if body.get("stream_options") is not None and not body.get("stream"):
        raise Rejected("stream_options", "this is allowed only when stream is true")
    choice = body.get("tool_choice", "auto")
    if isinstance(choice, dict):
        named = choice.get("function", choice).get("name")
        one_of("tool_choice", named, tuple(tool["name"] for tool in tools))
    else:
        one_of("tool_choice", choice, ("auto", "none", "required") if tools else ("auto", "none"))


def function(path: str, fields: Json) -> Json:
    if not TOOL_NAME.fullmatch(fields["name"]):
        raise Rejected(f"{path}.name", f"must match {TOOL_NAME.pattern}")
    schema = fields.get("parameters") or {"type": "object"}
    one_of(f"{path}.parameters.type", schema.get("type"), ("object",))
    check_strict(f"{path}.parameters", schema if fields.get("strict") else {})
    return {"name": fields["name"], "description": fields.get("description") or "", "input_schema": schema}


def check_strict(path: str, node: Json) -> None:
    properties = node.get("properties", {})
    if node.get("type") == "object" and node.get("additionalProperties") is not False:
        raise Rejected(path, "a strict object needs additionalProperties: false")
    if optional := properties.keys() - set(node.get("required", [])):
        raise Rejected(path, f"a strict object must require every property, but not {sorted(optional)}")
    children = [*properties.values(), *node.get("$defs", {}).values(), *node.get("anyOf", [])]
    for child in [*children, *([node["items"]] if "items" in node else [])]:
        check_strict(path, child)


def text(words: str) -> Json:
    return {"type": "text", "text": words}


def image(url: str) -> Json:
    if inline := re.fullmatch(r"data:([^;]+);base64,(.*)", url, re.DOTALL):
        return {"type": "image", "source": {"type": "base64", "media_type": inline[1], "data": inline[2]}}
    return {"type": "image", "source": {"type": "url", "url": url}}


def tool_use(call_id: str, name: str, arguments: str) -> Json:
    try:
        given = json.loads(arguments)
    except ValueError:  # A model may write broken arguments, and the API takes them back.
        given = {"input": arguments}
    return {"type": "tool_use", "id": call_id, "name": name, "input": given}


def tool_result(call_id: str, content: list[Json]) -> Json:
    return {"type": "tool_result", "tool_use_id": call_id, "content": content}


def counts(message: Json) -> tuple[int, int, int]:
    """Return the input tokens with the cached ones among them, the cached ones, and the output tokens."""
    usage = message["usage"]
    read = usage["cache_read_input_tokens"]
    total = usage["input_tokens"] + usage["cache_creation_input_tokens"] + read
    return total, read - read % CACHE_STEP, usage["output_tokens"]


class OpenAi:
    def error(self, kind: str, message: str, code: str | None) -> Json:
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}
