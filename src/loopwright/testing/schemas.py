"""The part of JSON Schema that structured output and strict tools accept."""

import re
from collections.abc import Iterator
from typing import Any

from loopwright.testing.models import ModelLimits
from loopwright.testing.wire import Json, Rejected

MAX_STRICT_TOOLS, MAX_OPTIONAL, MAX_UNIONS = 20, 24, 16
UNSUPPORTED = {
    *("oneOf", "not", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "maxItems", "uniqueItems", "contains", "minContains", "maxContains"),
    *("minProperties", "maxProperties"),
}
STANDARD = {
    *("type", "properties", "required", "additionalProperties", "items", "minItems", "enum", "const"),
    *("anyOf", "allOf", "$ref", "$defs", "definitions", "$schema", "$id", "$comment", "pattern", "format"),
    *("title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly"),
}
LOOKAROUND_OR_BACKREFERENCE = re.compile(r"(?<!\\)(?:\\\\)*(?:\(\?<?[=!]|\(\?P=|\\[1-9]|\\k<)")


def check_schemas(body: Json, model: ModelLimits) -> None:
    roots = {
        f"tools.{index}.input_schema": tool["input_schema"]
        for index, tool in enumerate(body.get("tools", []))
        if tool.get("strict") and "input_schema" in tool
    }
    if len(roots) > MAX_STRICT_TOOLS:
        raise Rejected("tools", f"at most {MAX_STRICT_TOOLS} tools may be strict")
    if output_format := body.get("output_config", {}).get("format"):
        roots["output_config.format.schema"] = output_format["schema"]
    optional = unions = 0
    for root_path, root in roots.items():
        for path, node in _walk(root_path, root, root, ()):
            if problem := _problem(node, model):
                raise Rejected(path, problem)
            for name, parameter in node.get("properties", {}).items():
                optional += name not in node.get("required", [])
                unions += isinstance(parameter, dict) and _is_union(parameter)
        if optional > MAX_OPTIONAL:
            raise Rejected(root_path, f"a request may hold at most {MAX_OPTIONAL} optional parameters")
        if unions > MAX_UNIONS:
            raise Rejected(root_path, f"a request may hold at most {MAX_UNIONS} union-typed parameters")


def _is_union(node: Json) -> bool:
    return "anyOf" in node or isinstance(node.get("type"), list)


def _walk(path: str, node: Any, root: Json, followed: tuple[str, ...]) -> Iterator[tuple[str, Json]]:
    if not isinstance(node, dict) or not isinstance(node.get("properties", {}), dict):
        raise Rejected(path, "expected a schema object")
    yield path, node
    if "$ref" in node:
        reference = str(node["$ref"])
        if reference in followed:
            raise Rejected(path, "recursive schemas are not supported")
        yield from _walk(path, _resolve(path, reference, root), root, (*followed, reference))
    for name, child in node.get("properties", {}).items():
        yield from _walk(f"{path}.properties.{name}", child, root, followed)
    if "items" in node:
        yield from _walk(f"{path}.items", node["items"], root, followed)
    for keyword in ("anyOf", "allOf"):
        for index, child in enumerate(node.get(keyword, [])):
            yield from _walk(f"{path}.{keyword}.{index}", child, root, followed)


def _resolve(path: str, reference: str, root: Json) -> Any:
    origin, *names = reference.split("/")
    if origin != "#":
        raise Rejected(path, "an external $ref is not supported")
    node: Any = root
    for name in names:
        if not isinstance(node, dict) or name not in node:
            raise Rejected(path, f"$ref {reference!r} points at nothing")
        node = node[name]
    return node


def _problem(node: Json, model: ModelLimits) -> str | None:
    for keyword in node:
        if keyword in UNSUPPORTED or not (keyword in STANDARD or model.unknown_schema_keywords):
            return f"the keyword {keyword!r} is not supported"
    if "anyOf" in node and ("type" in node or "properties" in node):
        return "anyOf cannot stand beside type or properties"
    kinds = node["type"] if isinstance(node.get("type"), list) else [node.get("type")]
    if ("object" in kinds or "properties" in node) and node.get("additionalProperties") is not False:
        return "an object needs additionalProperties: false"
    if any(isinstance(value, dict | list) for value in node.get("enum", [])):
        return "enum values must be scalars"
    if node.get("minItems", 0) not in (0, 1):
        return "minItems must be 0 or 1"
    if LOOKAROUND_OR_BACKREFERENCE.search(str(node.get("pattern", ""))):
        return "a pattern cannot use lookaround or backreferences"
    return None
