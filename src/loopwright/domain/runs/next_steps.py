"""What the user is told to do next."""

import shlex
from collections.abc import Callable, Mapping, Sequence

from loopwright.domain.common.text import is_url
from loopwright.domain.runs.control import is_capped
from loopwright.domain.runs.fates import TAKEN, Fate, FateRecord
from loopwright.domain.runs.status import SUCCESS, RunStatus
from loopwright.domain.workspace.refs import HEADS, REMOTES, branch_name
from loopwright.features.memory.schema.entries import MEMORY_PATHS

_NOT_MEMORY = " ".join(f"':!{path}'" for path in MEMORY_PATHS)


def next_step(
    run: RunStatus, after_ending: Callable[[RunStatus], str], still_open: Sequence[str] = ()
) -> str:
    """Suggest what the user does next. `still_open` are the unmerged fixes that it made or builds on."""
    name = shlex.quote(run.id)
    if task := next((task for task in run.tasks if task.request), None):
        diff, which = f"loopwright diff {shlex.quote(task.id or run.id)}", f"{name} {task.request}"
        return f"{diff}, then loopwright approve {which} or loopwright reject {which}"
    if run.requests:
        return f"loopwright diff {name}, then loopwright approve {name} or loopwright reject {name}"
    if run.status == "running":
        return f"loopwright wait {name}"
    if run.status == "waiting" and is_capped(run.reason):
        return f"Wait for midnight, or loopwright extend {name} --daily-budget USD"
    if not run.ended:
        return f"loopwright resume {name}"
    if not run.has_begun:
        return (
            "Start it again."
            if run.status == "cancelled"
            else "Mend what the reason names, then start it again."
        )
    if run.unpublished and run.status in SUCCESS:
        if run.status == "verified" and run.branch and not run.pull_request:
            return f"Mend what the reason names; loopwright land {name} --pr then opens the pull request"
        if run.continues and run.pull_request and not any(post.branch for post in run.published):
            return f"Mend what the reason names; loopwright continue {name} then adds to the pull request"
        rest = next_step(run.model_copy(update={"unpublished": []}), after_ending, still_open)
        return f"Mend what the reason names, or post it yourself. Then: {rest}"
    if still_open:
        merge = f"Review and merge {', '.join(dict.fromkeys(still_open))}"
        return merge if run.succeeded else f"{merge}. {after_ending(run)}"
    return after_ending(run)


def merge_or_continue(run: RunStatus) -> str:
    """Suggest the next step for an ended run whose result is a branch."""
    name = shlex.quote(run.id)
    if run.status == "blocked" and run.kind == "goal":
        return f'loopwright continue {name} "YOUR ANSWER" goes on; loopwright logs {name} shows what happened'
    if not run.succeeded:
        return f"loopwright logs {name} shows what happened; loopwright continue {name} goes on from there"
    if run.branch and run.pull_request:
        return f"Review {run.pull_request}"
    if run.branch and is_url(run.repo):
        return f"git pull --no-rebase {shlex.quote(run.repo)} {run.branch}"
    if run.branch:
        git = f"git -C {shlex.quote(run.repo)}"
        if run.includes_uncommitted:
            why = "the branch holds the edits that it began from"
            kept = [_NOT_MEMORY, *(shlex.quote(f":(exclude,literal){path}") for path in run.withheld_edits)]
            return f"{git} stash -u -- {' '.join(kept)} && {git} merge {run.branch}  # {why}"
        return f"{git} merge {run.branch}"
    if run.kind == "goal" and run.commit not in (None, run.base):  # It is a part of a larger run.
        return f"loopwright land {name} puts this part alone on a branch"
    return "Nothing to merge."


def after_fate(run: RunStatus, record: FateRecord, newest: str) -> str:
    """Return the next step if the result is no longer where the run left it, and else an empty string."""
    if record.fate in TAKEN:
        is_named = record.branch.startswith((HEADS, REMOTES))
        taken = f"Nothing. It is in {branch_name(record.branch)}." if is_named else "Nothing. It has gone in."
        edits = f" loopwright diff {shlex.quote(run.id)} --edits shows what was changed on the way."
        return taken + edits if record.edits else taken
    if record.fate == "discarded":
        return "Nothing. It was discarded."
    if run.continued_by:
        return f"loopwright status {shlex.quote(newest)}, which revises it"
    holder = record.branch.removeprefix(HEADS).removeprefix(REMOTES)
    if holder not in ("", run.branch) and run.succeeded:
        return merge_or_continue(run.model_copy(update={"branch": shlex.quote(holder)}))
    return ""


def settle_findings(run: RunStatus, fates: Mapping[str, Fate]) -> None:
    """Take back a triage's advice to merge each fix that is no longer open. `fates` are by branch."""
    for finding in run.failures:
        if finding.branch and (fate := fates[finding.branch]) != "open":
            advice = "Nothing. The fix was " + ("taken." if fate in TAKEN else "discarded.")
            if run.answer:
                lines = run.answer.split("\n")
                stale = f"   Next: {finding.next_step}"
                run.answer = "\n".join(f"   Next: {advice}" if line == stale else line for line in lines)
            finding.next_step = advice
