"""Rewrites a script so that each truth test goes through the prelude's `_test`.

A failed result must be false, but Monty takes every instance as true, whatever its `__bool__` says.
Reading a result's fields goes through `_read`, or `_weigh` in a condition, which tells a failure that
was handled from one that was ignored.
"""

import ast
from dataclasses import dataclass

from loopwright.domain.common.errors import LoopwrightError

_TELLING_FIELDS = ("status", "reason", "gaps", "exit_code", "output")


@dataclass(frozen=True)
class Rewritten:
    source: str
    lines: dict[int, int]
    """The original line number of each statement."""


def rewrite(source: str) -> Rewritten:
    try:
        tree = _Tests().visit(ast.parse(source))
        text = ast.unparse(tree)
        pairs = zip(_statements(ast.parse(text)), _statements(tree), strict=True)
        return Rewritten(text, {new.lineno: old.lineno for new, old in pairs})
    except SyntaxError as error:
        raise LoopwrightError(
            f"The script failed at line {error.lineno or 1}: SyntaxError: {error.msg}"
        ) from None
    except (ValueError, RecursionError, MemoryError):
        raise LoopwrightError("The script is too deeply nested to be read. Simplify it.") from None


def _statements(tree: ast.AST) -> list[ast.stmt]:
    return [node for node in ast.walk(tree) if isinstance(node, ast.stmt)]


def _through(function: str, value: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(function), [value], [])


def _condition(test: ast.expr) -> ast.expr:
    _weigh_fields(test)
    return _through("_test", test)


def _weigh_fields(condition: ast.expr) -> None:
    for node in ast.walk(condition):
        if isinstance(node, ast.Name) and node.id == "_read":
            node.id = "_weigh"


class _Tests(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> ast.AST:
        self.generic_visit(node)
        match node:
            case ast.Attribute(ctx=ast.Load()) if node.attr in _TELLING_FIELDS:
                node.value = _through("_read", node.value)
            case ast.Compare():
                _weigh_fields(node)
            case ast.Match():
                _weigh_fields(node.subject)
            case ast.If() | ast.While() | ast.IfExp() | ast.Assert():
                node.test = _condition(node.test)
            case ast.UnaryOp(op=ast.Not()):
                node.operand = _condition(node.operand)
            case ast.comprehension():
                node.ifs = [_condition(test) for test in node.ifs]
            case ast.match_case() if node.guard:
                node.guard = _condition(node.guard)
            case ast.BoolOp():
                node.values[:-1] = [_condition(value) for value in node.values[:-1]]
                return _through("_untest", node)
            case ast.keyword(arg="key", value=ast.Name(id="bool")):
                node.value = ast.Name("_bool")
            case ast.Call(func=ast.Name(id="bool")):
                node.func = ast.Name("_bool")
            case ast.Call(func=ast.Name(id="map" | "filter"), args=[ast.Name(id="bool"), *_]):
                node.args[0] = ast.Name("_bool")
        return node
