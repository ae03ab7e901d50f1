"""Sums up recent runs, from their records alone."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from loopwright.domain.common.base import Record
from loopwright.domain.common.text import first_paragraph, one_line, plural
from loopwright.domain.runs.fates import TAKEN, Fate
from loopwright.domain.runs.standings import Circumstances, Standing, ended_standing, following_problem
from loopwright.domain.runs.status import RunStatus
from loopwright.features.backlog.schema.tasks import QUEUED, TaskStatus
from loopwright.features.routines.schema.definitions import AppliedRoutine
from loopwright.features.routines.schema.firings import Tally

T = TypeVar("T")

MOST_IN_JSON = 100
SECTIONS: dict[Standing, str] = {
    "waiting": "waiting",
    "ready": "verified",
    "failed": "failed",
    "running": "running",
    "completed": "completed",
    "verified": "verified",
    "dismissed": "failed",
}
LESSONS = {"applied": "learned", "pending": "to_approve", "candidate": "candidates", "dropped": "dropped"}
NOT_NOTIFIED, NOT_PUBLISHED = "Could not notify", "Could not publish"
AT_LEAST = 2
"""Each need gets room for this many, before a greater need takes the rest."""
_MOST_DETAILS = 15


class DigestItem(Record):
    id: str
    """This is empty for a task that never began."""
    status: str
    goal: str
    details: list[str]
    branch: str | None = None
    fate: Fate | None = None
    cost_usd: float = 0.0
    """This includes the digest's runs that it revises."""
    repo: str = ""
    repo_name: str = ""
    standing: Standing = "completed"
    tasks: list["DigestItem"] = []


class Digest(Record):
    verified: list[DigestItem] = []
    completed: list[DigestItem] = []
    """Runs that had nothing to prove, or nothing to do."""
    failed: list[DigestItem] = []
    waiting: list[DigestItem] = []
    """Runs that wait for a person, or have a task that does."""
    running: list[DigestItem] = []
    learned: list[str] = []
    to_approve: list[str] = []
    """Changes to memory that wait for a person."""
    candidates: list[str] = []
    """Edits to Skills that wait for the gate."""
    dropped: list[str] = []
    undelivered: list[str] = []
    firings: dict[str, Tally] = {}
    """These are by routine."""
    paused: dict[str, str] = {}
    """By routine, why it is paused and how to resume it."""
    problems: list[str] = []
    """Errors in sending this digest."""
    runs: int = 0
    cost_usd: float = 0.0
    left_out: dict[str, int] = {}
    """By list, how many more runs, tasks or lines there are."""
    statuses: list[str] = []
    """Only these were asked for. A run with another is here for the sake of its tasks."""
    rest: str = ""
    """The command that shows what is left out."""

    def leave_out(self, name: str, count: int) -> None:
        if count > 0:
            self.left_out[name] = self.left_out.get(name, 0) + count


@dataclass
class Tree:
    run: RunStatus
    standing: Standing
    tasks: list[tuple[RunStatus, Standing]]
    """Those of its tasks that the digest has room for."""

    @classmethod
    def without_a_record(cls, run: RunStatus) -> "Tree":
        return cls(run, ended_standing(run, Circumstances()) if run.ended else "running", [])


def in_order_of_need(groups: Sequence[Sequence[T]], needy: int) -> list[T]:
    """Put the first few of each of the first `needy` groups before all the rest."""
    first = [item for group in groups[:needy] for item in group[:AT_LEAST]]
    return first + [item for n, group in enumerate(groups) for item in group[AT_LEAST * (n < needy) :]]


def add_tree(digest: Digest, tree: Tree, names: Mapping[str, str]) -> None:
    item = _item(tree.run, tree.standing)
    item.tasks = [_item(*task) for task in tree.tasks]
    troubles = {task.id: task.trouble for task in tree.run.tasks if task.holds_discarded}
    for each in (each for each in item.tasks if each.id in troubles):
        each.details.insert(0, troubles[each.id])
    unstarted = (task for task in tree.run.tasks if not task.id and tree.standing != "dismissed")
    item.tasks += [_unstarted(task) for task in unstarted if is_wanted(digest, task.status)]
    for each in (item, *item.tasks):
        each.repo, each.repo_name = tree.run.repo, names.get(tree.run.repo, "")
    waits = any("waiting" in (each.standing, each.status) for each in (item, *item.tasks))
    getattr(digest, "waiting" if waits else SECTIONS[tree.standing]).append(item)


def is_wanted(digest: Digest, status: str) -> bool:
    return not digest.statuses or status in digest.statuses


def add_routines(digest: Digest, routines: list[AppliedRoutine], tallies: dict[str, Tally]) -> None:
    """Count the firings, and name each pause that the owner did not choose or that holds firings back."""
    digest.firings = tallies
    for each in routines:
        queued = tallies.get(each.name, Tally()).queued
        if each.paused_itself or (each.paused and queued):
            why = (
                each.why_paused or f"A person paused it. Go on with `loopwright routine resume {each.name}`."
            )
            digest.paused[each.name] = f"{plural(queued, 'firing')} queued. {why}"


def is_made_up_for(run: RunStatus, revisions: Sequence[RunStatus]) -> bool:
    """Tell whether a later revision, or a merge, has delivered what the run could not publish."""
    is_pushed = any(post.branch for each in revisions for post in each.published)
    return is_pushed or any(each.continues and each.fate in TAKEN for each in (run, *revisions))


def _item(run: RunStatus, standing: Standing) -> DigestItem:
    if following_problem(run.following):  # Only a probe finds that the stack or the follower is gone.
        standing = "waiting"
    details = run.unpublished[:1] if run.status == "verified" else [run.reason]
    if run.fate in TAKEN and run.pull_request and not run.succeeded:
        details = ["It was merged without this last revision."]
    elif (run.status, standing) == ("waiting", "running"):
        details = ["One of its tasks waits for you."]
    elif standing != "waiting":
        details += [f"Not met: {each.text}" for each in run.criteria if each.met is False][:3]
    if run.tasks and run.kind == "script" and run.status != "verified":  # Other kinds' reasons count theirs.
        counts = Counter(task.status for task in run.tasks).items()
        details.append("Its goals: " + ", ".join(f"{count} {status}" for status, count in counts))
    for each in (each for each in run.following if each.state in ("following", "stopped")):
        details += [f"Following: {text}" for text in (each.problem, each.reason) if text]
        details += [] if each.is_live else [each.next_step(run.id)]
    details += [
        f"{each.kind}, {each.action.replace('_', ' ')}: {', '.join(each.tests[:3]) or each.cause}"
        + (f" ({each.branch})" if each.branch else "")
        for each in run.failures[:_MOST_DETAILS]
    ]
    if moved := run.evaluation and run.evaluation.shift:
        moves = {"Newly failing": moved.newly_failing, "Newly passing": moved.newly_passing}
        details += [f"{move}: {', '.join(cases)}" for move, cases in moves.items() if cases]
    theirs = {task.pull_request for task in run.tasks}
    details += [post.url for post in run.published if post.url not in theirs][:_MOST_DETAILS]
    last = f"Discarded: {run.discarded}" if run.discarded else f"Next: {run.next_step}"
    if standing == "dismissed" and not (run.discarded or run.fate == "discarded" or run.tasks):
        last = "Next: Nothing. It was tried again, or settled."
    if run.branch and run.fate == "open" and run.status == "verified" and run.branch not in last:
        details.append(f"Branch: {run.branch}")
    return DigestItem(
        id=run.id,
        status=run.status,
        goal=one_line(run.goal) if run.kind != "goal" else first_paragraph(run.goal, 100),
        details=[*(one_line(text, 300) for text in details if text), one_line(last, 600)],
        branch=run.branch,
        fate=run.fate,
        cost_usd=run.cost_usd,
        standing=standing,
    )


def _unstarted(task: TaskStatus) -> DigestItem:
    standing: Standing = "running" if task.status == QUEUED else "completed" if task.succeeded else "failed"
    details = [one_line(task.reason, 300)] if task.reason else []
    return DigestItem(
        id="", status=task.status, goal=one_line(task.title), details=details, standing=standing
    )
