"""What needs the owner, across repositories, in order of need."""

from datetime import datetime

from loopwright.domain.common.base import Record
from loopwright.domain.common.text import clip, first_paragraph, one_line, plural
from loopwright.domain.runs.progress import RunningCommand
from loopwright.domain.runs.standings import Standing, as_task, following_problem, never_began
from loopwright.domain.runs.status import ApprovalRequest, RunStatus
from loopwright.features.routines.schema.definitions import AppliedRoutine
from loopwright.features.routines.schema.firings import Firing

FAILURES_STAY = 7 * 86400


class InboxItem(Record):
    """One run, or one task of a backlog. Of a chain, it is the newest revision."""

    id: str
    kind: str
    status: str
    title: str
    repo: str
    root: str | None = None
    """The id of the run that it is part of, which takes its controls."""
    detail: str = ""
    """Its question, its proof in a sentence, why it failed, or what it is doing."""
    commands: list[RunningCommand] = []
    requests: list[ApprovalRequest] = []
    next_step: str = ""
    branch: str | None = None
    pull_request: str | None = None
    files: int = 0
    added: int = 0
    removed: int = 0
    cost_usd: float = 0.0
    at: datetime
    """When it ended, or else began."""
    can_land: bool = False
    can_continue: bool = False
    can_discard: bool = False
    has_result: bool = False
    """Without one, `discard` only dismisses it, and needs no reason."""


class Section(Record):
    items: list[InboxItem] = []
    total: int = 0


class Inbox(Record):
    waiting: Section = Section()
    ready: Section = Section()
    failed: Section = Section()
    running: Section = Section()
    repos: list[str] = []
    """All that have a run, the most recent first, whatever the filter."""
    repo_names: dict[str, str] = {}
    """For each of them, a short name that tells it from the others."""
    to_approve: dict[str, int] = {}
    """By repository, how many changes to memory wait for a person."""
    stuck_routines: dict[str, str] = {}
    """By routine, why it starts no run. A night in which nothing began must not look like a good one."""
    spent_today_usd: float = 0.0
    daily_budget_usd: float | None = None


def why_stuck(routine: AppliedRoutine, without_a_run: Firing | None) -> str:
    """`without_a_run` is the routine's last firing, unless that has a run."""
    if routine.paused:
        return routine.why_paused
    if without_a_run and without_a_run.ending and not without_a_run.ending.succeeded:
        return f"Its last firing started no run. {without_a_run.ending.reason}"
    return without_a_run.retrying if without_a_run and without_a_run.is_live else ""


def item_of(run: RunStatus, root: RunStatus | None, standing: Standing, has_goals_to_land: bool) -> InboxItem:
    """`root` is given for a task."""
    run = as_task(run, root) if root else run
    detail, has_result = _detail(run, standing), bool(run.fate and run.commit)
    can_land = (run.status == "verified" and run.fate == "open") or any(task.can_land for task in run.tasks)
    theirs = {task.request for task in run.tasks}  # A task has an item of its own.
    return InboxItem(
        title=first_paragraph(run.goal, 200),
        root=root.id if root else None,
        detail=clip(detail, 2000) if standing == "waiting" else one_line(detail, 2000),
        requests=[each for each in run.requests if each.id not in theirs] if standing == "waiting" else [],
        files=len(run.changes),
        added=sum(change.added for change in run.changes),
        removed=sum(change.removed for change in run.changes),
        at=run.ended_at or run.started_at,
        can_land=run.ended and (can_land or has_goals_to_land),
        can_continue=run.ended and run.has_begun and (run.kind == "goal" or has_result or bool(run.tasks)),
        can_discard=run.ended,
        has_result=has_result,
        **run.model_dump(
            include={"id", "kind", "status", "repo", "next_step", "branch", "pull_request", "cost_usd"}
        ),
    )


def _detail(run: RunStatus, standing: Standing) -> str:
    if standing == "running" or (run.status == "paused" and run.tasks):
        hindrance = run.reason if run.status == "running" else ""
        ended = sum(not task.is_unfinished for task in run.tasks)
        tasks = f"{ended} of {plural(len(run.tasks), 'task')} ended" if run.tasks else ""
        return hindrance or tasks or ": ".join(filter(None, (run.step, run.activity)))
    if standing == "ready":
        return run.proof.summary if run.proof else run.reason
    if problem := following_problem(run.following):
        return f"Following its pull request: {problem}"
    if run.ended and (left := never_began(run)):
        titles = "; ".join(one_line(task.title, 80) for task in left)
        return f"{plural(len(left), 'task')} never began: {one_line(titles, 400)}. {left[0].reason}"
    return run.unpublished[0] if run.unpublished and run.status == "verified" else run.reason
