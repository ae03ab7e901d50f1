"""Finds the faults of a script without running it, so that none is found after its calls are paid for."""

import ast
import re
from collections.abc import Collection, Iterator
from importlib.resources import files
from typing import get_args

import pydantic_monty as monty

from loopwright.domain.runs.options import Tier

_DIAGNOSTIC = re.compile(r"^main\.py:(\d+):\d+: \w+\[([\w-]+)\] (.*)$", re.MULTILINE)
_CERTAIN = (
    *("unknown-argument", "missing-argument", "too-many-positional-arguments", "parameter-already-assigned"),
    *(
        "unresolved-reference",
        "unresolved-attribute",
        "invalid-await",
        "call-non-callable",
        "unsupported-operator",
    ),
)
_GIVES_A_RESULT = re.compile(r"(def (?:goal|verify|run|approve|keep|distill)\([^)]*\)) -> _Any:")
_CONDITIONAL = (ast.IfExp, ast.BoolOp, ast.Lambda, ast.comprehension)
# The interpreter pauses at this call, so nothing of the script runs.
_PAUSE = "pause_before_the_script()"


def prelude() -> str:
    return (files("loopwright") / "scripts" / "_prelude.py").read_text(encoding="utf-8")


def faults(source: str, args: Collection[str], strict: bool = False) -> list[str]:
    """Describe each line that must fail if it is reached. This blocks.

    `strict` adds what is only doubtful, for a writer who can cheaply try again.
    """
    try:
        tree = ast.parse(source)
    except SyntaxError as error:
        return [f"line {error.lineno or 1}: SyntaxError: {error.msg}"]
    except (ValueError, RecursionError, MemoryError):
        return ["it cannot be read as Python"]
    found = [*_bad_tiers(tree), *_missing_arguments(tree, args)]
    with monty.Monty(max_processes=1, min_processes=0, request_timeout=60) as pool:
        for node in ast.walk(tree):
            if isinstance(node, ast.Import | ast.ImportFrom) and not _is_caught(tree, node.lineno):
                problem = _error_of(pool, ast.unparse(node))
                found += [(node.lineno, problem)] if problem else []
        for line, rule, message in _diagnostics(pool, source):
            is_of_one_type = " | " not in message and "union" not in message.lower()
            counts = not rule or (is_of_one_type and (strict or _is_certain(tree, line, rule, message)))
            if counts and rule != "unresolved-import" and not _exists(pool, message):
                found.append((line, message))
    return [f"line {line}: {message.rstrip('.')}" for line, message in sorted(set(found))]


def _diagnostics(pool: monty.Monty, source: str) -> list[tuple[int, str, str]]:
    """Return each line, rule and message. What the interpreter cannot compile has no rule."""
    typed = _GIVES_A_RESULT.sub(r"async \1 -> Result:", prelude())
    stubs = f"{typed}\nargs: dict[str, _Any]\ndef {_PAUSE} -> None: ...\n"
    try:
        for on in (False, True):
            with pool.checkout(type_check=on, type_check_stubs=stubs, type_check_format="concise") as session:
                _start(session, f"{_PAUSE}\n{source}")
    except monty.MontyTypingError as error:
        return [(int(line) - 1, rule, text) for line, rule, text in _DIAGNOSTIC.findall(error.display())]
    except (monty.MontySyntaxError, monty.MontyRuntimeError) as error:
        line = max([frame.line - 1 for frame in error.traceback()], default=1)
        return [(line, "", error.display("type-msg"))]
    except monty.MontyError:
        pass  # A checker that gives up says nothing about the script.
    return []


def _exists(pool: monty.Monty, message: str) -> bool:
    """The checker's stubs lack some names that the interpreter has, such as `map`, so ask it."""
    if match := re.match(r"Name `(\w+)` used when not defined", message):
        return not _error_of(pool, match[1])
    if match := re.match(r"Module `([\w.]+)` has no member `(\w+)`", message):
        return not _error_of(pool, f"from {match[1]} import {match[2]}")
    return False


def _error_of(pool: monty.Monty, code: str) -> str:
    try:
        with pool.checkout() as session:
            return "" if isinstance(_start(session, code), monty.MontyComplete) else "It is not defined"
    except (monty.MontySyntaxError, monty.MontyRuntimeError) as error:
        return error.display("type-msg")


def _start(session: monty.MontySession, code: str) -> object:
    """Run to the first pause. The host is asked for each module that is not built in, and has none."""
    paused = session.feed_start(code)
    while isinstance(paused, monty.FunctionSnapshot) and paused.is_os_function:
        paused = paused.resume_not_handled()
    return paused


def _is_caught(tree: ast.Module, line: int) -> bool:
    tried = (node.body for node in ast.walk(tree) if isinstance(node, ast.Try) and node.handlers)
    return any(body[0].lineno <= line <= (body[-1].end_lineno or 0) for body in tried)


def _is_certain(tree: ast.Module, line: int, rule: str, message: str) -> bool:
    """The checker does not follow a caught error, an attribute that is added later, or `global`."""
    nodes, named = list(ast.walk(tree)), set(re.findall(r"`(\w+)`", message))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    shared = {name for node in nodes if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names}
    added = {n.attr for n in nodes if isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Store)}
    if rule not in _CERTAIN or _is_caught(tree, line):
        return False
    if rule == "unresolved-reference":
        return not named & shared
    if rule == "unresolved-attribute" and (named & added or any(name.id == "setattr" for name in names)):
        return False
    return not any(name.lineno == line and name.id in shared for name in names)


def _bad_tiers(tree: ast.Module) -> Iterator[tuple[int, str]]:
    own = {node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)}
    for call in _unconditional(tree):
        if isinstance(call, ast.Call) and getattr(call.func, "id", "") in {"agent", "goal"} - own:
            for value in (keyword.value for keyword in call.keywords if keyword.arg == "tier"):
                if isinstance(value, ast.Constant) and value.value not in (None, *get_args(Tier)):
                    yield value.lineno, f"`tier` is one of {', '.join(get_args(Tier))}, not {value.value!r}"


def _missing_arguments(tree: ast.Module, args: Collection[str]) -> Iterator[tuple[int, str]]:
    """Only a script that does nothing to `args` but read it is sure to lack one."""
    nodes = list(ast.walk(tree))
    reads = [n.value for n in nodes if isinstance(n, ast.Subscript) and isinstance(n.ctx, ast.Load)]
    reads += [n.value for n in nodes if isinstance(n, ast.Attribute) and n.attr == "get"]
    if {n for n in nodes if isinstance(n, ast.Name) and n.id == "args"} <= set(reads):
        for node in _unconditional(tree):
            match node:
                case ast.Subscript(ast.Name("args"), ast.Constant(str(name))) if name not in args:
                    yield node.lineno, f"`args` has no {name!r}; give it, as with --arg {name}=VALUE"


def _unconditional(tree: ast.Module) -> Iterator[ast.AST]:
    """Yield the parts of the top-level statements that always run, unless the script fails first."""
    for statement in tree.body:
        parts = list(ast.walk(statement))
        if isinstance(statement, ast.Expr | ast.Assign | ast.AnnAssign):
            yield from () if any(isinstance(part, _CONDITIONAL) for part in parts) else parts
        is_definition = isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
        if not is_definition and any(isinstance(part, ast.Return) for part in parts):
            return
