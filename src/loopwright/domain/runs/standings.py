"""Decides what a run needs of its owner. The inbox, the digest and lists all go by this."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypeVar, get_args

from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.runs.fates import TAKEN, Fate
from loopwright.domain.runs.status import LIVE, SUCCESS, ApprovalRequest, Failure, RunStatus
from loopwright.features.backlog.schema.tasks import QUEUED, TaskStatus
from loopwright.features.following.schema.follower import Following

R = TypeVar("R", bound=RunStatus)

Need = Literal["waiting", "ready", "failed", "running"]
Settled = Literal["completed", "verified", "dismissed"]
"""A `verified` run has nothing left to merge, and a `dismissed` one is a failure that needs nobody."""
Standing = Need | Settled | Literal["revised", "hidden"]
"""A `revised` run gives way to its revision. A `hidden` one is a step of another, or was a refused start."""

NEEDS: tuple[Need, ...] = get_args(Need)
SHOWN: tuple[Standing, ...] = (*NEEDS, *get_args(Settled))
"""These are in order of need."""
_FAILURES: tuple[str, ...] = get_args(Failure)


@dataclass
class Circumstances:
    """What has happened around an ended run, which its own record does not say."""

    fate: Fate | None = None
    is_landed: bool = False
    """An open landing that passed holds its result."""
    is_followed_in_vain: bool = False
    """The follower of its pull request waits for a fault to be mended."""
    is_overtaken: bool = False
    """A later run has taken up the same task, or the owner has decided on the whole that it is part of."""
    is_told_by_its_tasks: bool = False


def live_standing(run: RunStatus, tasks: list[str]) -> Standing:
    """Decide for a live root with these live tasks. A question counts for the task that asks it."""
    theirs = [request for request in run.requests if any(is_asked_by(request, task) for task in tasks)]
    is_theirs = theirs == run.requests != [] and not _is_held(run)
    return "running" if run.status == "running" or is_theirs else "waiting"


def live_task_standing(task: RunStatus, root: RunStatus) -> Standing:
    if requests_of(task.id, root):
        return "waiting"
    return "hidden" if _is_held(root) else "running"


def ended_standing(run: RunStatus, around: Circumstances) -> Standing:
    if around.is_followed_in_vain:
        return "waiting"
    if around.fate in TAKEN:  # Only verified work reaches a pull request, however the last revision ended.
        return "verified" if run.status == "verified" or run.pull_request else "completed"
    if run.succeeded and run.status == "verified":
        return "ready" if around.fate == "open" and not around.is_landed else "verified"
    if run.succeeded:
        return "completed"
    is_decided = run.discarded or around.fate == "discarded" or around.is_landed
    if is_decided or around.is_overtaken or (around.is_told_by_its_tasks and not run.unpublished):
        return "dismissed"
    return "waiting" if run.status == "blocked" and run.kind == "goal" else "failed"


def following_problem(following: Iterable[Following]) -> str:
    return next((each.problem for each in following if each.is_live and each.problem), "")


def is_asked_by(request: ApprovalRequest, run_id: str) -> bool:
    return f"{request.asked_by}/".startswith(f"{run_id}/")


def requests_of(task_id: str, root: RunStatus) -> list[ApprovalRequest]:
    """The root holds the requests of its whole tree."""
    return [request for request in root.requests if is_asked_by(request, task_id)]


def as_task(run: R, root: RunStatus) -> R:
    """Show a live task with the questions that it asks. Their answers go to the root."""
    if run.ended or not (requests := requests_of(run.id, root)):
        return run
    name, which = shlex.quote(root.id), requests[0].id
    changed = {
        "status": "waiting",
        "requests": requests,
        "reason": " ".join(request.question for request in requests),
        "next_step": f"loopwright approve {name} {which} or loopwright reject {name} {which}",
    }
    return run.model_copy(update=changed)


def never_began(run: RunStatus) -> list[TaskStatus]:
    """List the tasks that are still to do and have no run."""
    return [task for task in run.tasks if not task.id and task.status not in SUCCESS]


def read_statuses(given: str | Iterable[str] | None) -> list[str]:
    """Check the statuses that a user filters by. `failed` stands for every failure."""
    words = [given] if isinstance(given, str) else given or ()
    names = [name.strip().lower().replace("-", "_") for word in words for name in word.split(",")]
    known = (*LIVE, QUEUED, *SUCCESS, "failed", *_FAILURES)
    if unknown := [name for name in names if name not in known]:
        raise LoopwrightError(f"There is no status {unknown[0]!r:.60}. Give one of: {', '.join(known)}.")
    return list(dict.fromkeys(each for name in names for each in (_FAILURES if name == "failed" else [name])))


def _is_held(root: RunStatus) -> bool:
    """Tell whether a pause, a key or the daily cap stops the whole tree. Its reason then says more."""
    questions = " ".join(dict.fromkeys(request.question for request in root.requests if request.question))
    is_for_answers = root.requests and root.reason == questions
    return root.status == "paused" or (root.status == "waiting" and not is_for_answers)
