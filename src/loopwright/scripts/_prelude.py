"""The names that every script has. This runs inside the interpreter, where `_start` is the host."""

import asyncio as _asyncio
from typing import Any as _Any

_current = {"phase": "", "failure": None}
_FALSE = []
_looked_at = {}
"""The failed calls whose result the script used, each with whether it decided something by it."""


class Result:
    def __init__(self, fields):
        self.call = fields["call"]
        self.status = fields["status"]
        self.reason = fields["reason"]
        self.answer = fields["answer"]
        self.id = fields["id"]
        self.commit = fields["commit"]
        self.branch = fields["branch"]
        self.gaps = fields["gaps"]
        self.exit_code = fields["exit_code"]
        self.output = fields["output"]

    def __str__(self):
        if not _failed(_read(self)) and self.answer:
            return str(self.answer)
        return self.output or f"[{self.status}: {self.reason}]"

    def __repr__(self):
        return repr(str(self))


def _failed(value):
    return isinstance(value, Result) and value.status not in ("verified", "already_satisfied", "completed")


def _read(value):
    if _failed(value):
        _looked_at.setdefault(value.call, False)
    return value


def _weigh(value):
    if _failed(value):
        _looked_at[value.call] = True
    return value


def _test(value):
    """See features/scripting/io/truth.py."""
    if _failed(_weigh(value)):
        _current["failure"] = value
        return _FALSE
    return value


def _untest(value):
    """`failure and more` gives the failure."""
    return _current["failure"] if value is _FALSE else value


def _bool(value=False):
    return bool(_test(value))


def any(values) -> bool:
    for value in values:
        if _test(value):
            return True
    return False


def all(values) -> bool:
    for value in values:
        if not _test(value):
            return False
    return True


def filter(function, values) -> _Any:
    return [value for value in values if _test(function(value) if function else value)]


async def _result(future, bare):
    result = Result(await future)
    return result.answer if bare and not _failed(result) else result


def _call(kind, on, phase, fields, bare=False):
    if isinstance(on, Result):
        on = on.commit or ""
    return _result(_start(kind, {"on": on, "phase": phase or _current["phase"], **fields}), bare)


def agent(
    prompt, *, role=None, agent=None, maker=None, tier=None, schema=None, isolated=False, on=None, phase=None
) -> _Any:
    fields = {"prompt": prompt, "role": role, "agent": agent, "tier": tier, "output_schema": schema}
    return _call("agent", on, phase, {**fields, "maker": maker, "isolated": isolated}, bare=not isolated)


def goal(
    text,
    *,
    checks=None,
    rubric=None,
    maker=None,
    tier=None,
    max_iterations=None,
    budget=None,
    branch=True,
    on=None,
    phase=None,
) -> _Any:
    fields = {"goal": text, "checks": checks, "rubric": rubric, "tier": tier, "branch": branch}
    limits = {"max_iterations": max_iterations, "budget": budget}
    return _call("goal", on, phase, {**fields, "maker": maker, **limits})


def verify(on=None, *, goal=None, checks=None, rubric=None, phase=None) -> _Any:
    return _call("verify", on, phase, {"goal": goal, "checks": checks, "rubric": rubric})


def run(command, *, on=None) -> _Any:
    return _call("run", on, None, {"command": command})


def approve(question, *, on=None) -> _Any:
    return _call("approve", on, None, {"question": question})


def keep(on) -> _Any:
    return _call("keep", on, None, {})


def distill() -> _Any:
    return _call("distill", None, None, {})


def phase(name) -> None:
    _current["phase"] = str(name)


async def parallel(calls) -> _Any:
    return list(await _asyncio.gather(*calls))


async def pipeline(items, *stages) -> _Any:
    async def flow(value):
        for stage in stages:
            value = stage(value)
            if type(value).__name__ == "coroutine":
                value = await value
            if _failed(value):
                break
        return value

    return await parallel([flow(item) for item in items])
