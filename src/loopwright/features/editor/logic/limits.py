"""What an editor's agent may ask for. It can lower the owner's limits, and never raise or get round them."""

import math
import shlex
from collections.abc import Sequence
from typing import Any

from loopwright.domain.common.base import format_duration
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import dollars
from loopwright.domain.runs.options import Options
from loopwright.domain.runs.status import RunStatus
from loopwright.features.editor.schema import Start

_GRANTS = ("allow_test_changes", "allow_deps", "run_anyway", "allow_failing", "connectors")
_LEAST_BUDGET = 0.01
_CEILINGS = ("max_iterations", "max_turns", "max_stalls", "timeout", "agents_at_once", "max_agents")


def loosened(committed: Options, saved: Options) -> str | None:
    """Name a setting that differs, unless it is plainly stricter, or is the `setup` that `init` adds."""
    for name in Options.model_fields:
        was, now = getattr(committed, name), getattr(saved, name)
        if name in ("checks", "protect"):
            is_safe = set(was) <= set(now)
        elif name in ("require_approval", "flaky_reruns"):
            is_safe = was <= now
        else:
            is_safe = now <= was if name in _CEILINGS else now == was or (name, was) == ("setup", None)
        if not is_safe:
            return name
    return None


def lowered_limits(asked: Start, owners: Options) -> dict[str, Any]:
    """Return the limits that were asked for, or raise if one is above the owner's."""
    shown = {
        "budget": dollars(owners.budget),
        "max_iterations": str(owners.max_iterations),
        "timeout": format_duration(owners.timeout),
    }
    limits = asked.model_dump(include=set(shown), exclude_none=True)
    for name, value in limits.items():
        if value > getattr(owners, name):
            raise LoopwrightError(
                f"`{name}` is above the user's limit of {shown[name]}. Leave it out or lower it. "
                "Only the user can raise the limit, in loopwright's settings."
            )
    return limits


def revision_options(
    run: RunStatus,
    ran_with: Options,
    owners: Options,
    since_owner: Sequence[RunStatus],
    spare: float = math.inf,
) -> dict[str, Any]:
    """Return the options with which `run` is sent back, or raise if only its owner may do that.

    `since_owner` is its chain, from the last run that the owner started, or else from the first.
    `spare` is what its backlog has left, if it is a task of one.
    """
    left = min(since_owner[0].limits.budget, owners.budget) - sum(each.cost_usd for each in since_owner)
    if not run.ended:
        waits = "Only the user can let it go on" if run.status != "running" else "Wait until it has ended"
        raise LoopwrightError(f"{run.id} is still {run.status}, so it cannot be sent back. {waits}.")
    if run.tasks:
        raise LoopwrightError(f"{run.id} is a backlog. Give the id of one of its tasks, from get_status.")
    if why := _owners_alone(run, ran_with, owners, left, spare):
        command = f'loopwright continue {shlex.quote(run.id)} "FEEDBACK"'
        raise LoopwrightError(f"{run.id} {why}, so only the user can send it back. Tell them: {command}")
    return {
        "budget": min(left, spare),
        "max_iterations": min(run.limits.max_iterations, owners.max_iterations),
        "timeout": min(run.limits.timeout, owners.timeout),
        "require_approval": owners.require_approval or None,
        "publish": {},
    }


def _owners_alone(run: RunStatus, ran_with: Options, owners: Options, left: float, spare: float) -> str:
    if run.status in ("rejected", "cancelled") or run.fate == "discarded":
        return "was discarded" if run.fate == "discarded" else f"was {run.status} by the user"
    if run.pull_request:
        return "has a pull request"
    if run.status == "out_of_budget" or left < _LEAST_BUDGET:
        return "has used its budget"
    if spare < _LEAST_BUDGET:
        return "is part of a backlog whose budget is spent, or held for tasks that are still at work"
    for name in _GRANTS:
        had, has = getattr(ran_with, name), getattr(owners, name)
        if set(had) - set(has) if isinstance(had, list) else had > has:
            return f"was given `{name}` beyond the user's settings"
    return ""
