"""Keeps values within Temporal's payload limit. A task that exceeds it is retried for ever."""

from pydantic import BaseModel

from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import clip
from loopwright.domain.runs.status import RunStatus
from loopwright.domain.verify.guard.report import GuardReport

_MOST_BYTES = 1_500_000  # The limit is 2 MiB, and a codec may write base64.


def check_size(request: BaseModel) -> None:
    if not _fits(request):
        raise LoopwrightError(
            f"The request is too large for Temporal: over {_MOST_BYTES / 1e6} MB. "
            "Put long texts and checks in files of the repository."
        )


def as_result(status: RunStatus) -> RunStatus:
    """Shrink a status until a root workflow can return it. The store keeps all of it."""
    if _fits(brief := brief_status(status)):
        return brief
    brief.goal, brief.answer = clip(brief.goal, 10_000), brief.answer and clip(brief.answer, 100_000)
    if not _fits(brief):
        brief.script, brief.output, brief.criteria, brief.cases = None, None, [], []
    return brief


def brief_status(run: RunStatus) -> RunStatus:
    """Make a status small enough for a history: drop the checks' output, and clip long evidence."""
    dropped: dict[str, object] = {"check": None, "sight": None, "differences": []}
    criteria = [c.model_copy(update=dropped | {"evidence": clip(c.evidence, 500)}) for c in run.criteria]
    children = [child.model_copy(update={"goal": "", "activity": ""}) for child in run.children[:200]]
    guard = GuardReport(concerns=run.guard.concerns[:50], notes=run.guard.notes[:50])
    return run.model_copy(
        update={
            "criteria": criteria,
            "guard": guard,
            "changes": run.changes[:500],
            "events": [],
            "commands": [],
            "failures": [],
            "experiments": [],
            "cases": [case.model_copy(update={"reason": "", "tags": []}) for case in run.cases],
            "evaluation": run.evaluation and run.evaluation.model_copy(update={"trials": []}),
            "children": children,
            "attempts": [each.model_copy(update={"reason": clip(each.reason, 500)}) for each in run.attempts],
        }
    )


def _fits(value: BaseModel) -> bool:
    return len(value.model_dump_json().encode()) <= _MOST_BYTES
