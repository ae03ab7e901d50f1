"""Checks requests and answers against an excerpt of GitHub's published API description.

After adding a route to the fake, cut the excerpt again from the npm package @octokit/openapi:

    python tests/support/github_description.py package/generated/api.github.com.json
"""

import functools
import json
import re
import sys
from pathlib import Path

from jsonschema import Draft4Validator

EXCERPT = Path(__file__).with_suffix(".json")

_KEYWORDS = {"type", "nullable", "enum", "format", "required", "minimum", "maximum", "maxLength", "$ref"}
_BRANCHES = ("allOf", "anyOf", "oneOf")
_BLANKS = {"string": "", "integer": 0, "number": 0, "boolean": False, "array": []}


@functools.cache
def _excerpt():
    return json.loads(EXCERPT.read_text())


class Operation:
    """One method on one path. An object may hold no field that the description does not name."""

    def __init__(self, name):
        self.name, self._described = name, _excerpt()["operations"][name]
        self.method = self._described["method"]
        self.pattern = re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", self._described["path"])

    def request_faults(self, in_path, query, body):
        faults = []
        for place, given in (("in_path", in_path), ("query", query)):
            schema = _json_schema(self._described[place])
            typed = {name: _typed(text, schema["properties"].get(name, {})) for name, text in given.items()}
            faults += self._faults(place, schema, typed)
        if body is not None or self._described["needs_body"]:
            faults += self._faults("body", _json_schema(self._described["body"] or {"enum": [None]}), body)
        return faults

    def answer_faults(self, status, body):
        if status < 400 and str(status) not in self._described["answers"]:
            return [f"{self.name} never answers {status}"]
        return self._faults(f"answer {status}", self._answer(status), body)

    def completed(self, status, body):
        """Give a blank value to each required field that the fake has no use for."""
        return _completed(self._answer(status), body)

    def _answer(self, status):
        # The description leaves out errors that any operation can give, such as 401.
        unlisted = {"$ref": "basic-error"} if status >= 400 else {}
        return _json_schema(self._described["answers"].get(str(status)) or unlisted)

    def _faults(self, part, schema, value):
        errors = Draft4Validator(schema).iter_errors(value)
        return [f"{self.name}, {part}, {error.json_path}: {error.message[-200:]}" for error in errors]


def _typed(text, schema):
    wanted = {"integer": r"\d+", "boolean": "true|false"}.get(schema.get("type"))
    return json.loads(text) if wanted and re.fullmatch(wanted, text) else text


@functools.cache
def _named(name):
    return _json_schema(_excerpt()["schemas"][name])


def _json_schema(schema):
    """Turn OpenAPI 3.0's dialect into JSON Schema, with references followed and objects closed."""
    if "$ref" in schema:
        return _named(schema["$ref"])
    schema = _with_children(schema, _json_schema)
    if schema.get("properties") is not None:
        schema.setdefault("additionalProperties", False)
    if schema.get("nullable"):
        schema |= {"type": [schema["type"], "null"]} if "type" in schema else {}
        schema |= {"enum": [*schema["enum"], None]} if "enum" in schema else {}
    return schema


def _with_children(schema, change):
    changed = {key: [change(each) for each in schema[key]] for key in _BRANCHES if key in schema}
    for key in ("items", "additionalProperties"):
        if key in schema:
            changed[key] = change(schema[key]) if isinstance(schema[key], dict) else schema[key]
    if "properties" in schema:
        changed["properties"] = {name: change(each) for name, each in schema["properties"].items()}
    return {key: value for key, value in schema.items() if key in _KEYWORDS} | changed


def _completed(schema, value):
    if "oneOf" in schema and isinstance(value, dict):
        schema = schema["oneOf"][-1]
    if isinstance(value, list):
        return [_completed(schema.get("items", {}), each) for each in value]
    if not isinstance(value, dict):
        return value
    fields = schema.get("properties", {})
    blanks = {name: _blank(fields.get(name, {})) for name in schema.get("required", []) if name not in value}
    return blanks | {name: _completed(fields.get(name, {}), each) for name, each in value.items()}


def _blank(schema):
    if schema.get("nullable"):
        return None
    if "enum" in schema:
        return schema["enum"][0]
    if schema.get("format") == "date-time":
        return "2020-01-01T00:00:00Z"
    return _BLANKS.get(schema.get("type"), _completed(schema, {}))


def cut(whole, names):
    """Return the named operations and the schemas that they use, without prose or examples."""
    schemas, operations = {}, {}

    def follow(part):
        return functools.reduce(dict.get, part["$ref"].split("/")[1:], whole) if "$ref" in part else part

    def bare(schema):
        if "$ref" not in schema:
            return _with_children(schema, bare)
        name = schema["$ref"].rpartition("/")[2]
        schemas[name] = schemas.get(name) or bare(follow(schema))
        return {"$ref": name}

    def content(part):
        return bare(follow(part).get("content", {}).get("application/json", {}).get("schema", {}))

    def parameters(operation, place):
        found = [each for each in map(follow, operation.get("parameters", [])) if each["in"] == place]
        return {"properties": {each["name"]: bare(each["schema"]) for each in found}}

    for path, methods in whole["paths"].items():
        for method, operation in methods.items():
            if operation.get("operationId") in names:
                operations[operation["operationId"]] = {
                    "method": method.upper(),
                    "path": path,
                    "in_path": parameters(operation, "path"),
                    "query": parameters(operation, "query"),
                    "body": content(operation.get("requestBody", {})),
                    "needs_body": operation.get("requestBody", {}).get("required", False),
                    "answers": {status: content(each) for status, each in operation["responses"].items()},
                }
    bare({"$ref": "#/components/schemas/basic-error"})
    return {"operations": operations, "schemas": schemas}


if __name__ == "__main__":
    from github_api import ROUTES

    source = Path(sys.argv[1])
    whole = json.loads(source.read_text())
    credit = {
        "source": "https://github.com/github/rest-api-description, as packaged in @octokit/openapi",
        "version": whole["info"]["version"],
        "license": source.parent.with_name("LICENSE").read_text(),
    }
    parts = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in credit.items()]
    for key, entries in cut(whole, ROUTES).items():
        lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(entries[name])}" for name in sorted(entries))
        parts.append(f'"{key}": {{\n{lines}\n}}')
    EXCERPT.write_text("{\n" + ",\n".join(parts) + "\n}\n")
