"""The run kind seam: all that differs between kinds of run outside their workflows.

Every status is read through this, so what only prepares a run is imported on demand.
"""

from __future__ import annotations

import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from loopwright.domain.common.base import Ref
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import StyledLine, plural
from loopwright.domain.runs.next_steps import merge_or_continue
from loopwright.domain.runs.requests import NO_GOAL, AgentRequest, GoalRequest, RunInput, VerifyRequest
from loopwright.domain.runs.spec import Spec
from loopwright.domain.runs.status import RunStatus
from loopwright.domain.verify.criteria import Criterion, criteria_for, default_visual_text
from loopwright.domain.workspace.check_folders import criterion_in_folder
from loopwright.domain.workspace.environment import Checkout
from loopwright.features import feature_modules

if TYPE_CHECKING:
    from loopwright.adapters.store.database import Tx
    from loopwright.domain.verify.rubrics.reading import Rubric

Q = TypeVar("Q", bound=RunInput)


@dataclass
class StatusView:
    """The parts of a run's status in a terminal that depend on its kind."""

    progress: str
    """This says how far a live run is, such as "2 of 10 iterations"."""
    work_done: str
    """The heading shows this count, such as "2 iterations". It may be empty."""
    reason: str
    lines: list[StyledLine] = field(default_factory=list)
    """The kind's own results come before the criteria."""
    shows_children: bool = True
    shows_memory_edits: bool = True


class RunKind(Generic[Q]):
    """A feature subclasses this in its `kind.py`, overrides what differs, and names an instance `KIND`.

    Every method blocks. `commits`, `criteria` and `prepare` run before any spend, in the client and again in
    the worker, and raise `LoopwrightError` for whatever the user must put right.
    """

    request_type: type[Q]
    starter_skill = ""
    """These runs get this built-in Skill, unless the user has one of that name."""
    has_iterations = False
    """If true, a receipt numbers its verifications by iteration."""
    leaves_goals = False
    """If true, the goals that a failed run verified are results of their own, even with no branch."""
    merges_goals = False
    """If true, its goals are pieces of one result, so the owner decides on that alone."""
    why_not_continued = ""
    """If set, `continue` and `verify ID` refuse these runs with this reason."""

    def commits(self, request: Q, checkout: Checkout) -> tuple[str, str]:
        """Return the ids of the base commit and of the commit that the run starts on, both in `checkout`."""
        from loopwright.adapters.git.checkout import resolve

        base = resolve(checkout.root, request.base) if request.base else checkout.head
        return base, base

    def takes_evident_checks(self, request: Q, rubric: Rubric) -> bool:
        """Tell whether the project's evident test command is the check, if no flag or setting names one."""
        return not (request.visual or any(each.command or each.scene for each in rubric.criteria))

    def criteria(self, request: Q, checks: list[str], rubric: Rubric) -> list[Criterion]:
        """Return what the result must meet. `checks` are the commands from the flags or the settings."""
        return []

    def prepare(self, request: Q, spec: Spec) -> None:
        """Check the rest of a root run's request, and amend the otherwise finished `spec` in place."""

    def uncommitted_warning(self, files: str) -> str | None:
        """Return the warning that the run omits uncommitted `files` (a count and names), or None for none."""
        return f"Uncommitted changes to {files} are left out. --include-uncommitted takes them in."

    def fill_status(self, tx: Tx, key: str, status: RunStatus, submission: Ref | None) -> None:
        """Add this kind's results for run `key` to `status`. `submission` refers to its answer, if any."""

    def runs_shown(self, tx: Tx, key: str) -> list[str]:
        """List the keys of any runs, besides its children, whose fates the status of run `key` shows."""
        return []

    def run_shown_as(self, tx: Tx, key: str, name: str) -> str | None:
        """Return the key of the run that stands for the part `name` of run `key`, if another run did it."""
        return None

    def discarded_under(self, tx: Tx, part: str) -> list[str]:
        """List the ids of the discarded results that a part of such a run, or its revision, is built on."""
        return []

    def runs_showing(self, tx: Tx, key: str, child: str) -> list[str]:
        """List the keys of the runs whose status follows what becomes of this child of run `key`."""
        return []

    def asked_again(self, tx: Tx, key: str) -> dict[str, Any]:
        """Return the options that start run `key` anew, for a kind that `continue` repeats."""
        raise NotImplementedError

    def later_criteria(self, tx: Tx, key: str, spec: Spec) -> list[Criterion]:
        """Return what a run that continues, rechecks or lands the run `key` must meet."""
        return spec.criteria

    def answer_to_judge(self, status: RunStatus, submission: str | None) -> str | None:
        """Return the answer that a verifier sees when the result is landed, given the stored `submission`."""
        return status.answer

    def view(self, run: RunStatus, width: int) -> StatusView:
        """Return how the run looks in a terminal of `width` columns."""
        counted = run.iterations or self.has_iterations
        return StatusView(
            progress=f"{run.iterations} of {plural(run.limits.max_iterations, 'iteration')}",
            work_done=plural(run.iterations, "iteration") if counted else "",
            reason=run.reason,
        )

    def next_step(self, run: RunStatus) -> str:
        """Return the command or advice that the user is shown once the run has ended."""
        return merge_or_continue(run) if run.branch else f"loopwright logs {shlex.quote(run.id)}"


class JudgedKind(RunKind[Q]):
    """A kind whose result must pass the checks, the rubric and the goal."""

    def criteria(self, request: Q, checks: list[str], rubric: Rubric) -> list[Criterion]:
        written = written_criteria(request, rubric)
        if not (criteria := criteria_for(checks, written, len(rubric.stages), request.goal != NO_GOAL)):
            raise LoopwrightError("There is nothing to judge by. Give --check, --rubric or --goal.")
        return criteria

    def next_step(self, run: RunStatus) -> str:
        if run.status in ("error", "blocked") and not (run.iterations or run.branch or run.children):
            return "Mend what the reason names, then start the goal again."
        return merge_or_continue(run)


class GoalKind(JudgedKind[GoalRequest]):
    request_type = GoalRequest
    has_iterations = True

    def takes_evident_checks(self, request: GoalRequest, rubric: Rubric) -> bool:
        return not request.continues and super().takes_evident_checks(request, rubric)


class VerifyKind(JudgedKind[VerifyRequest]):
    request_type = VerifyRequest

    def commits(self, request: VerifyRequest, checkout: Checkout) -> tuple[str, str]:
        from loopwright.adapters.git.checkout import MAIN_LINES, resolve
        from loopwright.adapters.git.command import Git

        lines = [resolve(checkout.root, request.base)] if request.base else MAIN_LINES
        start, git = resolve(checkout.root, request.ref), Git.as_user(Path(checkout.root))
        forks = (git.attempt("merge-base", line, start) for line in lines)
        base = next((fork for fork in forks if fork and fork != start), start)
        if base == start and not (request.base or request.rerun or request.include_uncommitted):
            raise LoopwrightError(
                f"Cannot tell where {request.ref} branched off, so the guard would have nothing to compare. "
                f"Give --base; `--base {request.ref}` judges it as it stands."
            )
        return base, start

    def takes_evident_checks(self, request: VerifyRequest, rubric: Rubric) -> bool:
        return not (request.rerun or request.lands) and super().takes_evident_checks(request, rubric)

    def next_step(self, run: RunStatus) -> str:
        return super().next_step(run) if run.branch else f"loopwright receipt {shlex.quote(run.id)}"


class AgentKind(RunKind[AgentRequest]):
    request_type = AgentRequest

    def takes_evident_checks(self, request: AgentRequest, rubric: Rubric) -> bool:
        return False


def written_criteria(request: RunInput, rubric: Rubric) -> list[Criterion]:
    from loopwright.domain.verify.rubrics.reading import criteria_in_goal

    criteria = [*rubric.criteria, *criteria_in_goal(request.goal)]
    if scene := request.visual:
        criteria.append(Criterion(id="looks", text=default_visual_text(scene), scene=scene))
    return [criterion_in_folder(each, request.folder or "") for each in criteria]


@cache
def run_kind(name: str) -> RunKind[Any]:
    """Return the kind that a request's or a status's `kind` names. Raise KeyError for an unknown one."""
    features = (module.KIND for module in feature_modules("loopwright.features.{}.kind"))
    core: list[RunKind[Any]] = [GoalKind(), VerifyKind(), AgentKind()]
    kinds: Iterable[RunKind[Any]] = chain(core, features)
    for kind in kinds:  # A goal imports no feature.
        if kind.request_type.model_fields["kind"].default == name:
            return kind
    raise KeyError(name)
