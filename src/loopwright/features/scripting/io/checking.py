"""Finds the faults of a script without running it, so that none is found after its calls are paid for."""

import ast
import re
from collections.abc import Collection, Iterator
from importlib.resources import files

import pydantic_monty as monty

from loopwright.domain.common.errors import LoopwrightError
from loopwright.features.scripting.io.certainty import RESULT, TEXT, Script
from loopwright.features.scripting.io.values import plain
from loopwright.features.scripting.logic import NO_ACCESS, CheckMaker, read_call

_DIAGNOSTIC = re.compile(r"^main\.py:(\d+):\d+: \w+\[([\w-]+)\] (.*)$", re.MULTILINE)
_OF_A_SIGNATURE = (
    *("unknown-argument", "missing-argument"),
    *("too-many-positional-arguments", "parameter-already-assigned"),
)
_NO_NAME = re.compile(r"Name `(\w+)` used when not defined")
_NO_MEMBER = re.compile(r"Module `([\w.]+)` has no member `(\w+)`")
_FIRST_FIELD = {"agent": "prompt", "goal": "goal", "verify": "goal", "run": "command", "approve": "question"}
_FIELD_OF = {"text": "goal", "schema": "output_schema"}
_READ_AS_GIVEN = {
    *_FIRST_FIELD.values(),
    *("role", "agent", "tier", "output_schema", "isolated", "checks", "rubric", "max_iterations", "branch"),
    *("maker", "budget"),
}
_GIVES_A_RESULT = re.compile(r"(def (?:goal|verify|run|approve|keep|distill)\([^)]*\)) -> _Any:")
# The interpreter pauses at this call, so nothing of the script runs.
_PAUSE = "pause_before_the_script()"


def prelude() -> str:
    return (files("loopwright") / "scripts" / "_prelude.py").read_text(encoding="utf-8")


def faults(
    source: str, args: Collection[str], strict: bool = False, check_maker: CheckMaker | None = None
) -> list[str]:
    """Describe lines that must fail if they are reached, with nothing to handle the error. This blocks.

    `strict` adds what is only doubtful, for a writer who can cheaply try again.
    """
    try:
        script = Script(ast.parse(source))
        found = [
            (node.lineno, problem)
            for node in script.nodes
            if isinstance(node, ast.expr) and node not in script.caught
            for problem in _problems(script, node, args)
        ]
    except SyntaxError as error:
        return [f"line {error.lineno or 1}: SyntaxError: {error.msg}"]
    except (ValueError, RecursionError, MemoryError):
        return ["it cannot be read as Python"]
    found += _unusable_makers(script, check_maker) if check_maker else ()
    with monty.Monty(max_processes=1, min_processes=0, request_timeout=60) as pool:
        for node in _imports(script):
            problem = _error_of(pool, ast.unparse(node))
            found += [(node.lineno, problem)] if problem else []
        for line, rule, message in _diagnostics(pool, script, source):
            is_of_one_type = " | " not in message and "union" not in message.lower()
            counts = not rule or (is_of_one_type and (strict or _is_certain(script, line, rule, message)))
            if counts and rule != "unresolved-import" and not _exists(pool, message):
                found.append((line, message))
    return [f"line {line}: {message.rstrip('.')}" for line, message in sorted(set(found))]


def _unusable_makers(script: Script, check_maker: CheckMaker) -> Iterator[tuple[int, str]]:
    """Such a call fails without raising, so it counts even where errors are handled."""
    for call in script.nodes:
        if isinstance(call, ast.Call) and (function := script.given(call.func)) in ("agent", "goal"):
            for keyword in call.keywords:
                match keyword:
                    case ast.keyword("maker", ast.Constant(str(name))):
                        try:
                            check_maker(name)
                        except LoopwrightError as error:
                            yield keyword.lineno, f"{function}(): {error}"


def _diagnostics(pool: monty.Monty, script: Script, source: str) -> list[tuple[int, str, str]]:
    """Return each line, rule and message. What the interpreter cannot compile has no rule."""
    typed = _GIVES_A_RESULT.sub(r"async \1 -> Result:", prelude())
    stubs = f"{typed}\nargs: dict[str, _Any]\ndef {_PAUSE} -> None: ...\n"
    # The pause gets a line of its own, after the imports that must come first.
    futures = (
        node for node in script.nodes if isinstance(node, ast.ImportFrom) and node.module == "__future__"
    )
    above, lines = max((node.end_lineno or 0 for node in futures), default=0), source.split("\n")

    def as_written(line: int) -> int:
        return max(line - (line > above), 1)

    try:
        for on in (False, True):
            with pool.checkout(type_check=on, type_check_stubs=stubs, type_check_format="concise") as session:
                _start(session, "\n".join([*lines[:above], _PAUSE, *lines[above:]]))
    except monty.MontyTypingError as error:
        return [
            (as_written(int(line)), rule, text) for line, rule, text in _DIAGNOSTIC.findall(error.display())
        ]
    except (monty.MontySyntaxError, monty.MontyRuntimeError) as error:
        line = max([as_written(frame.line) for frame in error.traceback()], default=1)
        return [(line, "", error.display("type-msg"))]
    except monty.MontyError:
        pass  # A checker that gives up says nothing about the script.
    return []


def _exists(pool: monty.Monty, message: str) -> bool:
    """The checker's stubs lack some names that the interpreter has, such as `map`, so ask it."""
    if match := _NO_NAME.match(message):
        return not _error_of(pool, match[1])
    if match := _NO_MEMBER.match(message):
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


def _imports(script: Script) -> Iterator[ast.Import | ast.ImportFrom]:
    """An import under a condition, such as `TYPE_CHECKING`, may be there for another interpreter."""
    for node in script.nodes:
        if isinstance(node, ast.Import | ast.ImportFrom) and node not in script.caught:
            yield from () if any(isinstance(outer, ast.If) for outer in script.around(node)) else (node,)


def _is_certain(script: Script, line: int, rule: str, message: str) -> bool:
    """Believe the type checker only about names and signatures, since it guesses the types of values."""
    shared = {name for n in script.nodes if isinstance(n, ast.Global | ast.Nonlocal) for name in n.names}
    no_name, no_member = _NO_NAME.match(message), _NO_MEMBER.match(message)
    for node in script.nodes:
        is_there = isinstance(node, ast.expr) and node.lineno <= line <= (node.end_lineno or 0)
        match node if is_there and node not in script.caught else None:
            case ast.Name(name) if no_name and name == no_name[1]:
                return name not in shared
            case ast.Attribute(attr=name) if no_member and name == no_member[2]:
                return not (script.may_add(name) or script.may_be_guarded(node))
            case ast.Call(ast.Name(name)) if rule in _OF_A_SIGNATURE and f"function `{name}`" in message:
                own = script.bindings.get(name, [])
                return len(own) < 2 and all(getattr(each, "decorator_list", None) == [] for each in own)
    return False


def _problems(script: Script, node: ast.expr, args: Collection[str]) -> Iterator[str]:
    if not script.may_be_guarded(node) and (misuse := _misuse(script, node)):
        yield misuse
    match node:
        case ast.Subscript(ast.Name("args") as whole, ast.Constant(str(name))) if name not in args:
            if node in script.always and script.given(whole) and script.only_reads("args"):
                yield f"`args` has no {name!r}; give it, as with --arg {name}=VALUE"
        case ast.Call(function) if script.given(function) in _FIRST_FIELD:
            yield from _bad_literals(script.given(function), node)
        case ast.Call(function) if script.given(function) == "open":
            yield NO_ACCESS
        case ast.Call(ast.Attribute(ast.Name("time" | "asyncio" as module), "sleep"), [ast.Constant()]):
            if all(isinstance(each, ast.alias) for each in script.bindings.get(module, [])):
                yield NO_ACCESS


def _misuse(script: Script, node: ast.expr) -> str | None:
    """Say what is done with this value that its kind does not allow."""
    if not (kind := script.kind(node)):
        return None
    match next(script.around(node)):
        case ast.Attribute(attr=name) if name not in kind.attributes and not script.may_add(name):
            return f"{kind.name} has no attribute `{name}`"
        case ast.Await() if not kind.awaited:
            return f"{kind.name} is not awaitable"
        case ast.Subscript(value) if value is node and kind == RESULT:
            return "a result cannot be indexed; use an attribute, such as `.commit` or `.answer`"
        case ast.For(iter=items) | ast.comprehension(iter=items) if items is node and kind == RESULT:
            return "a result cannot be looped over"
        case ast.BinOp(left, ast.Add(), right) if kind == RESULT and TEXT in map(script.kind, (left, right)):
            return "a result cannot be added to a text; use an f-string"
    return None


def _bad_literals(function: str, call: ast.Call) -> Iterator[str]:
    """Try each literal alone on the code that will read the call, and then the good ones together."""
    first = _FIRST_FIELD[function]
    fields = {_FIELD_OF.get(each.arg, each.arg): each.value for each in call.keywords if each.arg}
    if call.args and function != "verify":
        fields[first] = call.args[0]
    literals = {}
    for name, node in fields.items():
        try:
            value = (
                "…" if name == "checks" and isinstance(node, ast.JoinedStr) else plain(ast.literal_eval(node))
            )
        except (ValueError, TypeError, LoopwrightError):
            continue
        if name in _READ_AS_GIVEN:
            try:
                read_call(function, {first: "…", name: value}, set())
                literals[name] = value
            except LoopwrightError as error:
                yield f"{function}(): {error}"
    try:
        read_call(function, {first: "…"} | literals, set())
    except LoopwrightError as error:
        yield f"{function}(): {error}"
