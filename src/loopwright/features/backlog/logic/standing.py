"""Which tasks a backlog buys, given what earlier ones made of them."""

import graphlib
import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass

from loopwright.domain.common.text import digest
from loopwright.domain.runs.fates import TAKEN
from loopwright.domain.runs.spec import Spec
from loopwright.features.backlog.schema.tasks import STARTS, Standing, TaskStatus
from loopwright.features.backlog.schema.workflow import BacklogRequest, Task, plain

_BULLET = re.compile(r"^\s*(?:[-*+]|\d+[.)])\s+(?:\[[ xX]\])?", re.MULTILINE)

REASONS: dict[Standing, str] = {
    "new": "",
    "changed": "Its text has changed.",
    "failed": "It failed last time.",
    "open": "Its result is waiting for you.",
    "merged": "It is merged.",
    "satisfied": "It needed no change.",
    "running": "It is being worked on.",
    "asked": "Its question has no answer yet.",
    "dismissed": "You turned its result down. Change its text to have it done again.",
    "held": "It comes after a task that is waiting for you, or that you turned down.",
}


@dataclass(frozen=True)
class Past:
    """What became of a task with this name."""

    shown: TaskStatus | None = None
    """The last goal for the same wording, if there was one."""
    has_passed: bool = False
    """Whether any run of that goal's chain was verified."""
    was_reworded: bool = False
    was_dismissed: bool = False
    """Whether its owner discarded or rejected it. Clearing away a failed draft's branch is neither."""
    can_be_proposed: bool = False


def name_of(task: Task, backlog: Spec) -> str:
    """A stranger's backlog neither sees the owner's tasks nor takes them.

    Two folders may each have a task with one title, but an issue is the same from all of them.
    """
    site = backlog.site
    folder = _folder_of_the_list(backlog) if task.issue is None else ""
    return f"task/{digest(site.origin, folder, site.stranger_run or '', plain(task.subject))}"


def _folder_of_the_list(backlog: Spec) -> str:
    """A file's tasks belong to its folder, so that starting it from another does not buy them again."""
    request, root = backlog.request, f"{backlog.site.repo}/"
    if isinstance(request, BacklogRequest) and request.source:
        path = posixpath.normpath(posixpath.join(root, request.source))
        if path.startswith(root):
            return posixpath.dirname(path.removeprefix(root))
    return backlog.site.folder


def wording_of(task: Task) -> str:
    """`after` is left out, since it changes when other tasks are moved or ticked."""
    checks = sorted({" ".join(check.split()) for check in task.checks})
    return digest(_BULLET.sub("", task.details).split(), checks)


def standing_of(past: Past) -> Standing:
    if not (task := past.shown):
        return "changed" if past.was_reworded else "new"
    if task.is_unfinished:
        return "running"
    if task.fate in TAKEN:
        return "merged"
    if past.was_dismissed or (past.has_passed and task.fate == "discarded"):
        return "dismissed"
    if task.is_done:
        return "open" if task.fate else "satisfied"
    if task.asks:
        return "asked"
    if past.has_passed and task.fate:
        return "open"
    return "failed" if task.id else "new"


def standings(pasts: Mapping[int, Past], after: Mapping[int, list[int]]) -> dict[int, Standing]:
    """A task that would start is held if it comes after one that neither starts nor can be built on."""
    found: dict[int, Standing] = {}
    stuck: set[int] = set()
    for number in graphlib.TopologicalSorter(after).static_order():
        past = pasts[number]
        found[number] = standing_of(past)
        if found[number] not in STARTS:
            stuck |= {number} if past.shown and past.shown.holds_up else set()
        elif stuck.intersection(after[number]):
            found[number] = "held"
            stuck.add(number)
    return dict(sorted(found.items()))
