"""Land and discard the results of ended runs."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from loopwright.adapters.git.landing import check_removable, held_only_by, removable_at, remove_branch
from loopwright.adapters.git.remotes import Remote
from loopwright.adapters.host.fates import refresh_fates
from loopwright.adapters.host.kinds import run_kind
from loopwright.adapters.store.commits import of_commits
from loopwright.adapters.store.database import Tx
from loopwright.adapters.store.fates import chain_keys, chain_of, edits_of, verified_goals
from loopwright.client.session import Session, make_request
from loopwright.domain.commits.messages import SNAPSHOT, subject_of
from loopwright.domain.commits.records import FinishedCommit
from loopwright.domain.commits.series import HARNESS
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import is_url, one_line, plural
from loopwright.domain.runs.fates import TAKEN
from loopwright.domain.runs.landing import check_landable
from loopwright.domain.runs.requests import VerifyRequest
from loopwright.domain.runs.status import RunStatus
from loopwright.features.backlog.schema.tasks import TaskStatus

_LONGEST_REASON = 1000


async def edits(session: Session, key: str) -> bytes:
    run = await session.status(key)
    if (patch := await session.store.read(edits_of, key)) or run.fate != "edited":
        return patch
    raise LoopwrightError(
        f"The edits to {run.id} have not been fetched. Pull its repository, then try again."
    )


async def landing_request(session: Session, ids: Sequence[str], onto: str, **options: Any) -> VerifyRequest:
    if not ids:
        raise LoopwrightError("Name the runs to land. `loopwright list --unmerged` shows them.")
    runs = [run for name in dict.fromkeys(ids) for run in await _results_of(session, name)]
    for run in runs:
        check_landable(run, runs[0].repo)
    names = list(dict.fromkeys(run.id for run in runs))
    goal = f"Land {', '.join(names)}"
    if options.get("checks") and (here := Path.cwd()).is_relative_to(runs[0].repo):
        options.setdefault("folder", str(here.relative_to(runs[0].repo)))
    return make_request(
        VerifyRequest, goal=goal, repo=runs[0].repo, ref=onto, base=onto, lands=names, **options
    )


async def _results_of(session: Session, name: str) -> list[RunStatus]:
    """Return the run; or, if it failed and left verified goals, those that are not merged.

    A backlog stands for its verified tasks that are not merged, and would bring back nothing discarded.
    """
    run = await session.status(key := await session.store.revision_to_land(await session.newest(name)))
    if run.tasks:
        for task in (task for task in run.tasks if task.holds_discarded):
            session.progress(f"{task.id} is left out. {task.trouble} Give its own id to land it anyway.")
        if not (tasks := [t.id for t in run.tasks if t.id and t.can_land and not t.holds_discarded]):
            raise LoopwrightError(f"{run.id} has no verified task left to land. See `loopwright status`.")
        # A live backlog's status does not look for the fates of its tasks.
        found = await session.statuses([await session.newest(task) for task in tasks])
        return [task for task in found if task.fate == "open"] or found
    if not run.ended or run.succeeded or not run_kind(run.kind).leaves_goals:
        return [run]
    goals = await session.store.read(verified_goals, key)
    return await session.statuses([goal.key for goal in goals]) or [run]


async def discard(session: Session, key: str, reason: str) -> RunStatus:
    """The lesson is written first: if memory refuses it, nothing has changed.

    A failure that left no result is only dismissed. Nobody has judged any work, so it teaches nothing.
    """
    asked, key = key, await session.store.newest_revision(key)
    await refresh_fates(session.store, session.settings.home, [key], may_fetch=lambda _: True)
    run, reason = await session.status(key), one_line(reason, _LONGEST_REASON)
    if not run.ended:
        raise LoopwrightError(f"{run.id} is still {run.status}. Wait for it, or cancel it first.")
    if run.discarded:
        raise LoopwrightError(f"{run.id} was discarded already.")
    if run.fate in TAKEN:
        raise LoopwrightError(f"{run.id} is merged, so it cannot be discarded. Undo it with `git revert`.")
    if not (run.commit and run.fate):
        if run.succeeded and run.tasks:
            raise LoopwrightError(f"Each task of {run.id} has its own branch, so give a task's id.")
        if run.succeeded:
            raise LoopwrightError(
                f"{run.id} has no branch. `loopwright list --unmerged` shows those that do."
            )
        await session.store.amend_run(key, discarded=reason or "Dismissed.", dismissed=True)
        return await session.status(asked)
    if not reason:
        raise LoopwrightError("Say why, with --reason, so that later runs can do better.")
    if not (is_url(run.repo) or await asyncio.to_thread(Path(run.repo, ".git").exists)):
        session.progress(f"{run.repo} is gone, so no branch is deleted and memory is not told.")
        await session.store.amend_run(key, discarded=reason, branch=None)
        return await session.status(asked)
    remote = Remote.at(session.settings.home, run.repo) if is_url(run.repo) else None
    folder = str(await asyncio.to_thread(remote.refresh)) if remote else run.repo
    if run.branch:
        await asyncio.to_thread(check_removable, folder, run.branch, run.commit)
    chain = await session.store.read(chain_of, key)
    names, commits = dict.fromkeys(each.branch for each in chain), [each.commit for each in chain]
    tips = {name: await asyncio.to_thread(removable_at, folder, name, commits) for name in names if name}
    await _check_nothing_is_lost(session, folder, [name for name, tip in tips.items() if tip])
    from loopwright.features.memory.service import note_discard

    await note_discard(session, key, run.id, reason)
    for name, tip in tips.items():
        if tip:
            await asyncio.to_thread(remove_branch, folder, name, tip)
            session.progress(f"Deleted {name}.")
        elif tip is None:
            session.progress(f"{name} stays, since it is checked out or has changed.")
    await session.store.amend_run(key, discarded=reason, branch=None)
    for task in await session.store.read(_tasks_beside, key):
        if run.id in task.holds_discarded:
            session.progress(f"{task.id} came after it, and still holds its commits.")
    return await session.status(asked)


def _tasks_beside(tx: Tx, key: str) -> list[TaskStatus]:
    return tx.records.status(tx.records.root(chain_keys(tx, key)[0])).tasks


async def _check_nothing_is_lost(session: Session, folder: str, branches: list[str]) -> None:
    """A revision or a landing builds on people's commits, and its branch may be the last to hold them."""
    commits = await asyncio.to_thread(held_only_by, folder, branches)
    finished = await session.store.read(of_commits, FinishedCommit, commits)
    others = (each for each in commits.values() if each.id not in finished and each.committer != HARNESS)
    if lost := [each for each in others if subject_of(each.message) != SNAPSHOT]:
        last = lost[-1].id[:12]
        raise LoopwrightError(
            f"Deleting {' and '.join(branches)} would lose {plural(len(lost), 'commit')} that loopwright "
            f'did not make, up to {last} "{one_line(subject_of(lost[-1].message))}". Keep that work with '
            f"`git branch NAME {last}`, or delete the branch yourself. Then discard the run."
        )
