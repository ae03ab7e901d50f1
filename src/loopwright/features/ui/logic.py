"""What the page offers for a run, and how it words what the owner typed."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from loopwright.domain.common.text import one_line, plural
from loopwright.domain.runs.control import is_capped
from loopwright.domain.runs.fates import TAKEN
from loopwright.domain.runs.status import RunStatus
from loopwright.features.memory.schema.entries import MemoryChange
from loopwright.features.reports.logic.agents import Passage
from loopwright.features.reports.logic.inbox import Inbox
from loopwright.features.reports.logic.runs import Report
from loopwright.features.ui.schema import Feedback, LineComment, Start

_LATEST = 4
_AGES = (("day", 86400), ("hour", 3600), ("minute", 60))


def actions_for(run: Report, is_part: bool) -> list[str]:
    """Name what the owner can do now, the likeliest first. The client still refuses what cannot be done."""
    if not run.ended:
        return ["cancel"] if is_part else _controls(run)
    if run.continued_by or run.discarded or run.fate in TAKEN:
        return []
    if run.kind == "backlog" and run.has_begun:
        lands = ["land"] * any(task.can_land and not task.holds_discarded for task in run.tasks)
        again = ["again"] * any(task.starts_again or task.unpublished for task in run.tasks)
        return [*lands, *again, *["discard"] * (not run.succeeded)]
    if run.holds_discarded:
        return ["discard", "send_back", "land_anyway"]
    if run.status == "verified" and run.fate == "open":
        lands = ["land"] * (run.kind != "verify")
        return [*lands, *["pull_request"] * (not pull_request_of(run)), "send_back", "discard"]
    if run.succeeded:
        return ["send_back"] * (run.kind == "goal") + ["discard"] * (run.fate == "open")
    left = run.kind != "verify" and any(
        (goal.status, goal.fate) == ("verified", "open") for goal in run.goals
    )
    can_go_on = run.has_begun and (run.kind == "goal" or run.fate == "open")
    return [*["land"] * left, *["send_back"] * can_go_on, "discard"]


def _controls(run: RunStatus) -> list[str]:
    is_held = run.status == "paused" or (run.status == "waiting" and not run.requests)
    adds = ["add_task"] * (run.kind == "backlog")
    if is_capped(run.reason):
        return ["lift_cap", "steer", *adds, "cancel"]
    return ["resume" if is_held else "pause", "steer", *adds, "extend", "cancel"]


def pull_request_of(run: RunStatus) -> str | None:
    """Return its own pull request, or that of the landing that holds it, which only its next step names."""
    held = re.fullmatch(r"Review (https://\S+)", run.next_step)
    return run.pull_request or (held[1] if held else None)


def latest_passages(run: Report) -> list[Passage]:
    """Return the end of the conversation that was last at work, if the run is."""
    spoken = [lane for lane in run.timeline.lanes if lane.transcript and lane.spans]
    if run.status != "running" or not spoken:
        return []
    newest = max(spoken, key=lambda lane: lane.spans[-1][1])
    return [each for each in newest.transcript if each.kind not in ("told", "gap")][-_LATEST:]


def feedback_text(feedback: Feedback) -> str:
    """Feedback is kept as the owner's own words, so it points at a model's lines and never quotes them."""
    comments = [_comment(each) for each in feedback.comments if each.text.strip()]
    return "\n\n".join(filter(None, (feedback.text, *comments)))


def _comment(comment: LineComment) -> str:
    line = f"line {comment.line}" if comment.side == "new" else f"removed line {comment.line} of the base"
    return f"In {one_line(comment.path, 300)}, at {line}: {comment.text.strip()}"


def run_options(form: Start) -> dict[str, Any]:
    return form.model_dump(include={"budget", "maker", "require_approval"}) | {
        "checks": [line.strip() for line in form.checks.split("\n") if line.strip()],
        "publish": {"pull_request": True} if form.pr else None,
    }


def headline(inbox: Inbox) -> str:
    """Say the most pressing thing."""
    if count := inbox.waiting.total:
        return f"{plural(count, 'run')} {'waits' if count == 1 else 'wait'} for you"
    if count := len(inbox.stuck_routines):
        return f"{plural(count, 'routine')} {'is' if count == 1 else 'are'} stuck"
    if count := inbox.ready.total:
        return f"{plural(count, 'result')} to review"
    if count := inbox.failed.total:
        return f"{plural(count, 'run')} failed"
    if count := sum(inbox.to_approve.values()):
        return f"{plural(count, 'change')} to memory {'waits' if count == 1 else 'wait'} for you"
    return "Nothing needs you"


def age(at: datetime, now: datetime) -> str:
    seconds = (now - at).total_seconds()
    ages = (f"{plural(int(seconds // length), unit)} ago" for unit, length in _AGES if seconds >= length)
    return next(ages, "just now")


def by_entry(changes: Sequence[MemoryChange]) -> dict[str, list[MemoryChange]]:
    """Group the changes that were made by the id of the entry that each left."""
    grouped: dict[str, list[MemoryChange]] = {}
    for change in changes:
        if change.after and change.state == "applied":
            grouped.setdefault(change.after.id, []).append(change)
    return grouped
