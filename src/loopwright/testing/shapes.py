"""Check a request's fields and their types. The other checks rely on this one."""

from types import NoneType
from typing import Any, NamedTuple

from loopwright.testing.wire import Json, Rejected

Fields = dict[str, tuple[type, ...]]


class Shape(NamedTuple):
    required: Fields
    optional: Fields


STR, INT, BOOL, LIST, DICT = (str,), (int,), (bool,), (list,), (dict,)
CONTENT, MAYBE_STR, MAYBE_DICT = (str, list), (str, NoneType), (dict, NoneType)
TYPED: Fields = {"type": STR}
MARKER: Fields = {"cache_control": MAYBE_DICT}
DISPLAY: Fields = {"display": MAYBE_STR}
PARALLEL: Fields = {"disable_parallel_tool_use": BOOL}

BODY = Shape(
    {"model": STR, "max_tokens": INT, "messages": LIST},
    MARKER
    | {"system": CONTENT, "tools": LIST, "tool_choice": DICT, "thinking": DICT, "output_config": DICT}
    | {"stream": BOOL, "stop_sequences": LIST, "metadata": DICT}
    | {"service_tier": STR, "inference_geo": MAYBE_STR},
)
MESSAGE = Shape({"role": STR, "content": CONTENT}, {})
OUTPUT_CONFIG = Shape({}, {"effort": MAYBE_STR, "format": MAYBE_DICT})
FORMATS = {"json_schema": Shape(TYPED | {"schema": DICT}, {})}
MARKERS = {"ephemeral": Shape(TYPED, {"ttl": STR})}
THINKING = {
    "adaptive": Shape(TYPED, DISPLAY),
    "between_tools": Shape(TYPED, DISPLAY),
    "enabled": Shape(TYPED | {"budget_tokens": INT}, DISPLAY),
    "disabled": Shape(TYPED, {}),
}
TOOL_CHOICES = {
    "auto": Shape(TYPED, PARALLEL),
    "any": Shape(TYPED, PARALLEL),
    "tool": Shape(TYPED | {"name": STR}, PARALLEL),
    "none": Shape(TYPED, {}),
}
TOOL_OPTIONS = MARKER | {"strict": BOOL, "input_examples": LIST}
TOOLS = {
    "custom": Shape(
        {"name": STR, "input_schema": DICT},
        TOOL_OPTIONS | {"type": MAYBE_STR, "description": STR, "eager_input_streaming": (bool, NoneType)},
    ),
    "text_editor_20250728": Shape(TYPED | {"name": STR}, TOOL_OPTIONS | {"max_characters": (int, NoneType)}),
    "web_search_20250305": Shape(TYPED | {"name": STR}, MARKER | {"max_uses": INT}),
}
IMAGE_SOURCES = {
    "base64": Shape(TYPED | {"media_type": STR, "data": STR}, {}),
    "url": Shape(TYPED | {"url": STR}, {}),
}
SYSTEM_BLOCKS = {"text": Shape(TYPED | {"text": STR}, MARKER)}
RESULT_BLOCKS = SYSTEM_BLOCKS | {
    "image": Shape(TYPED | {"source": DICT}, MARKER),
    "document": Shape(
        TYPED | {"source": DICT}, MARKER | {"title": MAYBE_STR, "context": MAYBE_STR, "citations": MAYBE_DICT}
    ),
}
TOOL_USE = Shape(TYPED | {"id": STR, "name": STR, "input": DICT}, MARKER | {"caller": DICT})
TOOL_RESULT = Shape(
    TYPED | {"tool_use_id": STR}, MARKER | {"content": CONTENT, "is_error": BOOL, "status": STR}
)
BLOCKS_BY_ROLE = {
    "system": SYSTEM_BLOCKS,
    "user": RESULT_BLOCKS | {"tool_result": TOOL_RESULT},
    "assistant": {
        "text": Shape(TYPED | {"text": STR}, MARKER | {"citations": (list, NoneType)}),
        "thinking": Shape(TYPED | {"thinking": STR, "signature": STR}, {}),
        "tool_use": TOOL_USE,
        "server_tool_use": TOOL_USE,
        "web_search_tool_result": Shape(TYPED | {"tool_use_id": STR, "content": (list, dict)}, MARKER),
    },
}


def check_shapes(body: Json) -> None:
    check_fields("", body, BODY)
    _content("system", body.get("system", []), SYSTEM_BLOCKS)
    for name, shapes in (("thinking", THINKING), ("tool_choice", TOOL_CHOICES)):
        if name in body:
            check_tagged(name, body[name], shapes)
    one_of("thinking.display", body.get("thinking", {}).get("display"), (None, "summarized", "omitted"))
    check_fields("output_config", config := body.get("output_config", {}), OUTPUT_CONFIG)
    if config.get("format") is not None:
        check_tagged("output_config.format", config["format"], FORMATS)
    for index, tool in enumerate(body.get("tools", [])):
        check_tagged(f"tools.{index}", tool, TOOLS, default="custom")
    for index, message in enumerate(body["messages"]):
        check_fields(f"messages.{index}", message, MESSAGE)
        one_of(f"messages.{index}.role", message["role"], tuple(BLOCKS_BY_ROLE))
        _content(f"messages.{index}.content", message["content"], BLOCKS_BY_ROLE[message["role"]])


def one_of(path: str, value: object, allowed: tuple[object, ...]) -> None:
    if value not in allowed:
        raise Rejected(path, f"{value!r} is not accepted here; expected one of {list(allowed)}")


def _content(path: str, content: str | list[Json], shapes: dict[str, Shape]) -> None:
    if isinstance(content, str):
        if content.isspace():
            raise Rejected(path, "text must hold more than whitespace")
        return
    for index, block in enumerate(content):
        here = f"{path}.{index}"
        check_tagged(here, block, shapes)
        if block["type"] == "text" and not block["text"].strip():
            raise Rejected(here, "text must hold more than whitespace")
        if block["type"] == "image":
            check_tagged(f"{here}.source", block["source"], IMAGE_SOURCES)
        if block["type"] == "tool_result":
            one_of(f"{here}.status", block.get("status"), (None, "running", "completed", "failed"))
            if isinstance(block.get("content"), list):
                _content(f"{here}.content", block["content"], RESULT_BLOCKS)


def check_tagged(path: str, value: Any, shapes: dict[str, Shape], default: str = "") -> None:
    if not isinstance(value, dict):
        raise Rejected(path, "expected an object")
    kind = value.get("type") or default
    one_of(f"{path}.type", kind, tuple(shapes))
    check_fields(path, value, shapes[kind])


def check_fields(path: str, value: Any, shape: Shape) -> None:
    if not isinstance(value, dict):
        raise Rejected(path, "expected an object")
    lead = f"{path}." if path else ""
    for name in shape.required:
        if name not in value:
            raise Rejected(lead + name, "Field required")
    for name, item in value.items():
        types = shape.required.get(name) or shape.optional.get(name)
        if types is None:
            raise Rejected(lead + name, "Extra inputs are not permitted")
        if type(item) not in types:
            raise Rejected(lead + name, f"expected {types[0].__name__}, not {type(item).__name__}")
    if (marker := value.get("cache_control")) is not None:
        check_tagged(f"{lead}cache_control", marker, MARKERS)
        one_of(f"{lead}cache_control.ttl", marker.get("ttl", "5m"), ("5m", "1h"))
