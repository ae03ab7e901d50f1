"""What a script's text makes certain.

A type checker guesses: it trusts annotations, and forgets that a function can change a dictionary. Here a
name has a kind only if every assignment to it, anywhere in the script, gives that kind.
"""

import ast
import builtins
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from loopwright.features.scripting.schema import CallResult


@dataclass(frozen=True)
class Kind:
    name: str
    attributes: frozenset[str] = frozenset()
    item: "Kind | None" = None
    awaited: "Kind | None" = None

    @property
    def holds_items(self) -> bool:
        return bool(self.item or (self.awaited and self.awaited.item))


def _attributes(*types: type) -> frozenset[str]:
    return frozenset(name for each in types for name in dir(each))


RESULT = Kind("a result", frozenset(CallResult.model_fields) - {"key"})
TEXT, NOTHING = Kind("a text", _attributes(str)), Kind("None")
_ANSWER = Kind("an agent's answer", RESULT.attributes | _attributes(str, list, dict, int, float))
_LIST, _DICT = Kind("a list", _attributes(list)), Kind("a dictionary", _attributes(dict))
_GIVE_A_RESULT = ("goal", "verify", "run", "approve", "keep", "distill")
_GIVEN = {*_GIVE_A_RESULT, "agent", "parallel", "pipeline", "phase", "args", "Result", *dir(builtins)}
_ASK_ABOUT_A_VALUE = {"hasattr", "getattr", "isinstance", "type", "callable", "dir", "vars"}
_CHANGE_NO_LIST = ("len", "any", "all", "zip", "enumerate", "sorted", "filter", "print", "str")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


class Script:
    def __init__(self, tree: ast.Module) -> None:
        self._parent = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
        self.nodes = list(_evaluated(tree))
        self.always = set(_always_run(tree))
        """These run unless the script fails first."""
        self.bindings = defaultdict[str, list[ast.AST]](list)
        self._reads = defaultdict[str, list[ast.Name]](list)
        self._kinds: dict[str, Kind | None] = {}
        for node in self.nodes:
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
                self._reads[node.id].append(node)
            elif name := _bound_by(node):
                self.bindings[name].append(node)
        self.caught = self._caught()
        """An error in one of these may be handled or averted."""
        stored = (n for n in self.nodes if isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Store))
        self._added = {node.attr for node in stored}
        self._asks = bool(self._reads.keys() & _ASK_ABOUT_A_VALUE) or any(
            isinstance(node, ast.Match) for node in self.nodes
        )

    def around(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self._parent:
            yield (node := self._parent[node])

    def may_be_guarded(self, node: ast.AST) -> bool:
        """A script that asks what a value is may reach a line only with the values that suit it."""
        return self._asks and node not in self.always

    def may_add(self, attribute: str) -> bool:
        return attribute in self._added or attribute.startswith("__") or "setattr" in self._reads

    def given(self, node: ast.AST) -> str:
        """Return the name, if this is one that the script never binds, and so has its usual meaning."""
        return node.id if isinstance(node, ast.Name) and node.id not in self.bindings else ""

    def only_reads(self, name: str) -> bool:
        """Tell whether the list or dictionary of this name is sure to keep its items."""
        return all(map(self._changes_nothing, self._reads.get(name, [])))

    def kind(self, node: ast.AST) -> Kind | None:
        match node:
            case ast.Constant(str()) | ast.JoinedStr():
                return TEXT
            case ast.Name("args") if self.given(node):
                return _DICT
            case ast.Name(name) if name not in _GIVEN:
                return self._kind_of_name(name)
            case ast.Await(value):
                return (kind := self.kind(value)) and kind.awaited
            case ast.Subscript(value, index) if not isinstance(index, ast.Slice):
                return self._item(value)
            case ast.List(items):
                return _list_of(_shared([self.kind(item) for item in items]))
            case ast.ListComp(item):
                return _list_of(self.kind(item))
            case ast.Call():
                return self._kind_of_call(node)
        return None

    def _item(self, node: ast.AST) -> Kind | None:
        return (kind := self.kind(node)) and kind.item

    def _kind_of_call(self, call: ast.Call) -> Kind | None:
        match self.given(call.func):
            case "phase" | "print":
                return NOTHING
            case "agent":
                gives = _ANSWER
            case "parallel" if call.args:
                each = self._item(call.args[0])
                gives = _list_of(each and each.awaited)
            case name if name in _GIVE_A_RESULT:
                gives = RESULT
            case _:
                return None
        return Kind("a call that was not awaited", awaited=gives)

    def _kind_of_name(self, name: str) -> Kind | None:
        if name not in self._kinds:
            self._kinds[name] = None  # A name may be defined by way of itself.
            kind = _shared([self._assigned(target) for target in self.bindings.get(name, [])])
            if kind and kind.holds_items and not self.only_reads(name):
                kind = _LIST if kind.item else None
            self._kinds[name] = kind
        return self._kinds[name]

    def _assigned(self, target: ast.AST) -> Kind | None:
        match parent := self._parent[target]:
            case ast.Assign([_], value) | ast.AnnAssign(value=ast.expr() as value):
                return self.kind(value)
            case ast.For(iter=items) | ast.comprehension(iter=items) if target is parent.target:
                return self._item(items)
            case ast.Tuple() | ast.List():
                return (whole := self._assigned(parent)) and whole.item
        return None

    def _changes_nothing(self, read: ast.AST) -> bool:
        match self._parent[read]:
            case ast.Subscript(ctx=ast.Load()) | ast.Attribute(attr="get" | "items" | "keys" | "values"):
                return True
            case ast.Call(func):
                return self.given(func) in (*_CHANGE_NO_LIST, "parallel")
            case other:
                return isinstance(
                    other, ast.For | ast.comprehension | ast.FormattedValue | ast.Compare | ast.Expr
                )

    def _caught(self) -> set[ast.AST]:
        if self._reads.keys() & {"exec", "eval"}:  # Code in a text can bind any name.
            return set(self.nodes)
        blocks = [node.body for node in self.nodes if isinstance(node, ast.Try | ast.With | ast.AsyncWith)]
        caught = {part for block in blocks for statement in block for part in ast.walk(statement)}
        if any(isinstance(node, ast.Call | ast.Await) for node in caught):  # It may lead into any function.
            caught |= {part for node in self.nodes if isinstance(node, _FUNCTIONS) for part in ast.walk(node)}
        return caught


def _list_of(item: Kind | None) -> Kind:
    """An inner list could be changed through the outer one, so nothing is known of it."""
    return replace(_LIST, item=None if item and item.holds_items else item)


def _shared(kinds: list[Kind | None]) -> Kind | None:
    return kinds[0] if len(set(kinds)) == 1 else None


def _bound_by(node: ast.AST) -> str | None:
    match node:
        case ast.Name(name) | ast.arg(name) | ast.MatchMapping(rest=str(name)):
            return name
        case ast.alias():
            return node.asname or node.name.partition(".")[0]
    return getattr(node, "name", None)


def _evaluated(tree: ast.Module) -> Iterator[ast.AST]:
    """Yield every node but those of annotations, which the interpreter passes over."""
    notes = (getattr(node, field, None) for node in ast.walk(tree) for field in ("annotation", "returns"))
    skipped = {part for note in notes if note for part in ast.walk(note)}
    return (node for node in ast.walk(tree) if node not in skipped)


def _always_run(tree: ast.Module) -> Iterator[ast.AST]:
    for statement in tree.body:
        pending: list[ast.AST] = [statement]
        while pending:
            yield (node := pending.pop())
            pending += _first_parts(node)
        is_definition = isinstance(statement, (*_FUNCTIONS, ast.ClassDef))
        if not is_definition and any(isinstance(part, ast.Return) for part in ast.walk(statement)):
            return


def _first_parts(node: ast.AST) -> list[ast.AST]:
    """List the parts that are evaluated whenever the node is."""
    match node:
        case ast.If(first) | ast.While(first) | ast.IfExp(first) | ast.Assert(first) | ast.Match(first):
            return [first]
        case ast.For(iter=first) | ast.BoolOp(values=[first, *_]) | ast.AnnAssign(value=ast.expr() as first):
            return [first]
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            return [node.generators[0].iter]
        case ast.Compare(left, _, [right, *_]):
            return [left, right]
        case ast.Expr() | ast.Assign() | ast.AugAssign() | ast.Return() | ast.keyword() | ast.expr():
            return [] if isinstance(node, ast.Lambda) else list(ast.iter_child_nodes(node))
    return []
