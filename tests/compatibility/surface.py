"""The public surface as lines of text. Each line is one promise, so an addition never alters another."""

import ast
import inspect
import json
import re
from importlib.resources import files

from harness import CHECKOUT
from pydantic import BaseModel
from temporalio import workflow
from typer.main import get_command

import loopwright
import loopwright.testing
from loopwright.adapters.stack.doctor import Diagnosis
from loopwright.adapters.stack.launcher import StackInfo
from loopwright.cli.app import app_for
from loopwright.client.cleanup import Cleanup
from loopwright.domain.runs.control import Decision, Extension
from loopwright.domain.runs.requests import AgentRequest, GoalRequest, request_types
from loopwright.domain.verify.rubrics.reading import Rubric
from loopwright.features.evals.logic.suites import EvalCase
from loopwright.features.routines.gateway.app import make_app
from loopwright.features.routines.schema.definitions import Routine
from loopwright.settings import Settings
from loopwright.workers.wiring import WORKFLOWS

PRINTED = {"gc": Cleanup, "doctor": Diagnosis, "up": StackInfo, "rubric check": Rubric}
_OUR_WORDS = {
    *("every", "input", "requires", "takes", "awaited", "is", "a", "workflow", "type", "signal", "query"),
    "update",
    *("data", "or", "key", "Settings", "Routine", "Case"),
}
"""These are in the lines, but are not names that a program uses."""
FILES = {"Settings": Settings, "Routine": Routine, "Case": EvalCase}


def surface():
    """All that a program could use, whether or not the docs show it."""
    parts = {
        "cli": command_line(get_command(app_for()), "loopwright"),
        "python": (line for module in (loopwright, loopwright.testing) for line in exports(module)),
        "temporal": workflows(),
        "http": routes(),
        # What reads a store is compared in test_releases.py.
        "json": (line for name, model in PRINTED.items() for line in fields(model, name, "serialization")),
        "script": script_functions(),
        "file": (line for name, model in FILES.items() for line in fields(model, name)),
    }
    return {f"{part} {line}" for part, lines in parts.items() for line in lines}


def documented(lines):
    """The lines that `--help` or the gateway's /docs show, or whose every name the user docs have as code."""
    pages = [CHECKOUT / "README.md", *(CHECKOUT / "docs").glob("*.md")]
    text = "\n".join(page.read_text() for page in pages if page.stem not in ("architecture", "benchmarks"))
    shown = set(re.findall(r"\w+", " ".join(re.findall(r"(?s)```.*?```|`[^`]+`", text)))) | _OUR_WORDS
    # The docs say that input fields are named like the flags, and promise every field of a status.
    shown |= {flag.replace("-", "_") for flag in re.findall(r"--([\w-]+)", " ".join(lines))}
    shown |= loopwright.RunStatus.model_fields.keys()

    def is_shown(line):
        names = re.findall(r"[A-Za-z_]\w*", re.sub(r": \w+$| at \d+$", "", line.partition(" ")[2]))
        return line.startswith(("cli ", "http ")) or shown.issuperset(names)

    return set(filter(is_shown, lines))


def command_line(command, path):
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    options = [each for each in command.params if each.param_type_name == "option"]
    needed = [each.opts[0] for each in options if each.required]
    yield f"{path} requires {sum(each.required for each in arguments)} arguments {' '.join(needed)}".strip()
    for position, each in enumerate(arguments, 1):
        yield f"{path} <{position}>{'...' if each.nargs < 0 else ''}"
    for each in options:
        takes = "" if each.is_flag else " <value>..." if each.multiple else " <value>"
        yield from (f"{path} {flag}{takes}" for flag in (*each.opts, *each.secondary_opts))
    for name, child in getattr(command, "commands", {}).items():
        yield from command_line(child, f"{path} {name}")


def exports(module):
    for name in module.__all__:
        thing, path = getattr(module, name), f"{module.__name__}.{name}"
        yield path
        if inspect.isfunction(thing):
            yield from signature(thing, path)
        elif inspect.isclass(thing):
            yield from members(thing, path)


def members(kind, path):
    if issubclass(kind, BaseModel):
        yield from fields(kind, path, "serialization")
    elif "__init__" in vars(kind) and kind is not loopwright.RunHandle:  # which only a client makes
        yield from signature(kind, path)
    for name, member in vars(kind).items():
        if name.startswith("_") or hasattr(kind.__base__, name):  # an override is its base's promise
            continue
        if inspect.isfunction(member):
            yield from signature(member, f"{path}.{name}")
        elif isinstance(member, property):
            yield f"{path}.{name}"


def signature(function, path):
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    needed = [each.name for each in parameters if each.default is each.empty and "VAR" not in each.kind.name]
    yield f"{path}({', '.join(needed)}){' awaited' if inspect.iscoroutinefunction(function) else ''}"
    for position, each in enumerate(parameters, 1):
        if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD):
            yield f"{path} takes {each.name} at {position}"
        else:
            stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind)
            yield f"{path} takes {stars or each.name}"


def workflows():
    shared = set(fields(GoalRequest, "")) & set(fields(AgentRequest, ""))
    yield from (f"every input{line}" for line in shared)
    for kind in request_types().values():
        yield from (f"{kind.workflow} input{line}" for line in set(fields(kind, "")) - shared)
    for each in map(workflow._Definition.must_from_class, WORKFLOWS):
        yield f"{each.name} is a workflow type"
        yield from (f"{each.name} signal {name}" for name in each.signals if name)
        yield from (f"{each.name} update {name}" for name in each.updates)
        yield from (f"{each.name} query {name}" for name in each.queries)
    yield from fields(Extension, "extend data")
    yield from fields(Decision, "approve or reject data")


def routes():
    described = make_app(Settings()).openapi()
    for path, methods in described["paths"].items():
        for method, operation in methods.items():
            route = f"{method.upper()} {path}"
            yield from (f"{route} {each['in']} {each['name']}" for each in operation.get("parameters", []))
            for name, body in {"body": operation.get("requestBody", {}), **operation["responses"]}.items():
                yield from [f"{route} {name}"] if body else []
                schema = body.get("content", {}).get("application/json", {}).get("schema", {})
                if name != "422" and not schema.get("$ref", "").endswith("/RunStatus"):
                    yield from shape(schema, f"{route} {name}", described["components"]["schemas"], True)


def script_functions():
    prelude = ast.parse(files("loopwright").joinpath("scripts/_prelude.py").read_text())
    for node in prelude.body:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and not node.name.startswith("_"):
            yield from signature(eval(f"lambda {ast.unparse(node.args)}: None"), node.name)


def fields(model, path, mode="validation"):
    schema = model.model_json_schema(mode=mode)
    return shape(schema, path, schema.get("$defs", {}), mode == "validation")


def shape(schema, path, named, is_input):
    """By path and not by class, since nobody's program knows the names of the classes inside."""
    if name := schema.get("$ref", "").rpartition("/")[2]:
        inner = {other: each for other, each in named.items() if other != name}
        yield from shape(named.get(name, {}), path, inner, is_input)
    for choice in schema.get("anyOf", []) + schema.get("oneOf", []):
        yield from shape(choice, path, named, is_input)
    if values := schema.get("enum", [schema["const"]] if "const" in schema else []):
        yield from (f"{path}: {json.dumps(value)}" for value in values)
    elif "properties" in schema:
        yield from [f"{path} requires [{', '.join(schema.get('required', []))}]"] if is_input else []
        for name, each in schema["properties"].items():
            yield from list(shape(each, f"{path}.{name}", named, is_input)) or [f"{path}.{name}"]
    elif schema.get("items"):
        yield from shape(schema["items"], f"{path}[]", named, is_input)
    elif patterns := schema.get("patternProperties"):
        yield from (line for each in patterns.values() for line in shape(each, f"{path}.*", named, is_input))
    elif isinstance(values := schema.get("additionalProperties"), dict) and values:
        yield from shape(schema.get("propertyNames", {}), f"{path}.<key>", named, is_input)
        yield from shape(values, f"{path}.*", named, is_input)
    elif schema.get("type", "null") != "null":
        yield f"{path}: {schema['type']}"
