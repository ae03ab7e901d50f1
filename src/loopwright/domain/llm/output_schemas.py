"""Which JSON Schemas the API can enforce as they are meant, and how to read an answer to one."""

import json
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import one_line

Schema = dict[str, Any]

_MOST_OPTIONAL, _MOST_UNIONS, _MOST_NODES = 24, 16, 2000
_UNIONS = ("anyOf", "oneOf")
_NOTES = {"title", "description", "default", "examples"}
_UNUSED = {"$schema", "$id", "$comment", "$defs", "definitions"}
# The API takes none of these bounds. The model reads them in a description, and the answer is checked.
_BOUNDS = {
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "pattern", "format", "minItems", "maxItems", "uniqueItems"),
}
_STRUCTURE = {"type", "enum", "const", "properties", "required", "additionalProperties", "items"}
_FENCED = re.compile(r"\s*```(?:json)?\s*\n(.*)\n\s*```\s*", re.DOTALL)


class _Inexpressible(Exception):
    pass


def enforceable(schema: Schema) -> Schema | None:
    """Return the schema with its references written out, or None if the API would change its meaning.

    The API knows no maps, tuples, recursion or values of any type, and limits a schema's size.
    """
    expansion = _Expansion(schema)
    try:
        expanded = expansion.expand(schema, ())
    except _Inexpressible:
        return None
    return expanded if expansion.optional <= _MOST_OPTIONAL and expansion.unions <= _MOST_UNIONS else None


class _Expansion:
    def __init__(self, root: Schema) -> None:
        self._root, self._nodes = root, 0
        self.optional = self.unions = 0

    def expand(self, node: Any, followed: tuple[str, ...]) -> Schema:
        self._nodes += 1
        _require(isinstance(node, dict) and self._nodes <= _MOST_NODES)
        notes = {key: value for key, value in node.items() if key in _NOTES}
        rules = {key: value for key, value in node.items() if key not in _NOTES | _UNUSED}
        match list(rules.items()):
            case [("$ref", reference)]:
                _require(reference not in followed)
                return self.expand(_resolve(reference, self._root), (*followed, reference)) | notes
            case [("allOf", [only])]:
                return self.expand(only, followed) | notes
            case [("anyOf" | "oneOf", branches)]:
                self.unions += 1
                return {"anyOf": [self.expand(branch, followed) for branch in branches]} | notes
        _require(rules.keys() <= _STRUCTURE | _BOUNDS and bool("type" in rules or _literals(rules)))
        _require(not any(isinstance(value, dict | list) for value in _literals(rules)))
        types = _types(rules)
        self.unions += len(types) > 1
        if "array" in types:
            rules["items"] = self.expand(rules.get("items"), followed)
        if "object" in types:
            named, required = rules.get("properties", {}), set(rules.get("required", []))
            # An object that names no keys is a map, unless it forbids all others too.
            _require(rules.get("additionalProperties", not named) is False and required <= named.keys())
            self.optional += len(named.keys() - required)
            rules["properties"] = {name: self.expand(each, followed) for name, each in named.items()}
        return rules | notes


def _require(condition: bool) -> None:
    if not condition:
        raise _Inexpressible


def check_references(node: Any, root: Schema) -> None:
    """Raise `LoopwrightError` for a `$ref` that points at nothing within the schema."""
    if isinstance(node, dict):
        reference = node.get("$ref")
        if isinstance(reference, str) and _resolve(reference, root) is None:
            raise LoopwrightError(
                f"its $ref {reference!r:.100} is not a path within it, such as #/$defs/name"
            )
        node = list(node.values())
    for child in node if isinstance(node, list) else ():
        check_references(child, root)


def _resolve(reference: str, root: Schema) -> Any:
    origin, *steps = unquote(reference).split("/")
    node: Any = root if origin == "#" else None
    for step in steps:
        children = {str(index): each for index, each in enumerate(node)} if isinstance(node, list) else node
        node = (
            children.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(children, dict) else None
        )
    return node


def normalised(answer: str, schema: Schema) -> str:
    """Give each enum value in the answer the schema's own case, which the API does not guarantee.

    A code fence around the answer is dropped. Anything else that is wrong is left for its reader to find.
    """
    text = fenced[1] if (fenced := _FENCED.fullmatch(answer)) else answer
    try:
        value = json.loads(text)
        mended = _with_case(value, [schema], schema)
    except (ValueError, RecursionError):
        return answer
    return text if mended == value else json.dumps(mended, ensure_ascii=False)


def _with_case(value: Any, schemas: list[Any], root: Schema) -> Any:
    nodes = [node for schema in schemas for node in _alternatives(schema, root, ())]
    if isinstance(value, dict):
        return {
            key: _with_case(each, [_of_key(node, key) for node in nodes], root) for key, each in value.items()
        }
    if isinstance(value, list):
        return [
            _with_case(each, [_of_item(node, index) for node in nodes], root)
            for index, each in enumerate(value)
        ]
    if not isinstance(value, str) or any(_takes_any_string(node) for node in nodes):
        return value
    words = {word for node in nodes for word in _literals(node) if isinstance(word, str)}
    matches = [word for word in words if word.casefold() == value.casefold()]
    return matches[0] if len(matches) == 1 else value


def _alternatives(node: Any, root: Schema, followed: tuple[str, ...]) -> Iterator[Schema]:
    """Yield the node, and each schema that it refers to or combines."""
    if not isinstance(node, dict):
        return
    yield node
    if (reference := node.get("$ref")) and reference not in followed:
        yield from _alternatives(_resolve(reference, root), root, (*followed, reference))
    for keyword in (*_UNIONS, "allOf"):
        for branch in node.get(keyword, []):
            yield from _alternatives(branch, root, followed)


def _of_key(node: Schema, key: str) -> Any:
    return node.get("properties", {}).get(key, node.get("additionalProperties"))


def _of_item(node: Schema, index: int) -> Any:
    first = node.get("prefixItems", [])
    return first[index] if index < len(first) else node.get("items")


def may_be_string(node: Any) -> bool:
    """Tell whether a string could fit. Only a `type`, or a union of such, rules that out."""
    if not isinstance(node, dict):
        return True
    if types := _types(node):
        return "string" in types
    return any(map(may_be_string, node.get("anyOf") or node.get("oneOf") or [None]))


def _takes_any_string(node: Schema) -> bool:
    narrowed = node.keys() & {"enum", "const", "$ref", "allOf", *_UNIONS}
    return "string" in _types(node) and not narrowed


def _literals(node: Schema) -> list[Any]:
    return [*node.get("enum", []), *([node["const"]] if "const" in node else [])]


def _types(node: Schema) -> list[str]:
    types = node.get("type", [])
    return [types] if isinstance(types, str) else list(types)


def against_schema(text: str, expected: Schema) -> str:
    """Return what is wrong with an answer, or an empty string."""
    import jsonschema  # It is slow to load, and seldom needed.
    import referencing

    try:
        # The empty registry keeps a `$ref` from being fetched from the network.
        jsonschema.validate(json.loads(text), expected, registry=referencing.Registry())
    except json.JSONDecodeError as error:
        return f"it is not JSON ({error})."
    except jsonschema.ValidationError as error:
        return f"at {error.json_path}, {error.message}."
    except (jsonschema.SchemaError, referencing.exceptions.Unresolvable) as error:
        raise LoopwrightError(f"The output schema is not valid: {one_line(str(error), 300)}") from None
    return ""
