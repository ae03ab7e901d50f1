"""List, land and discard the results of ended runs."""

import asyncio
import functools
from collections.abc import Sequence
from typing import Any

from loopwright.adapters.git.landing import check_removable, remove_branch, unmerged_tip
from loopwright.adapters.git.remotes import Remote
from loopwright.client.session import Session, make_request
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.secrets import mask
from loopwright.domain.common.text import is_url, one_line
from loopwright.domain.runs.landing import check_landable
from loopwright.domain.runs.requests import VerifyRequest
from loopwright.domain.runs.status import RunStatus
from loopwright.features.memory.service import ProjectMemory

_MAIN_BRANCHES = ("HEAD", "origin/HEAD", "refs/heads/main", "refs/heads/master")
_LONGEST_REASON = 1000


async def unmerged(session: Session, limit: int) -> list[RunStatus]:
    store, found, seen = session.store, list[RunStatus](), set()
    checkout = functools.cache(functools.partial(_checkout, session))
    for key, repo, branch in await store.runs_with_branches() if await store.exists() else []:
        if len(found) < limit and (repo, branch) not in seen:  # A newer run may reuse a name.
            seen.add((repo, branch))
            folder = await asyncio.to_thread(checkout, repo)
            if folder and await asyncio.to_thread(unmerged_tip, folder, branch, _MAIN_BRANCHES):
                found.append(await session.status(key))
    return found


def _checkout(session: Session, repo: str) -> str | None:
    """For a remote that is out of reach, return its last clone, if any."""
    if not is_url(repo):
        return repo
    remote = Remote.at(session.settings.home, repo)
    try:
        return str(remote.refresh())
    except LoopwrightError:
        return str(remote.clone) if remote.clone.exists() else None


async def landing_request(session: Session, ids: Sequence[str], onto: str, **options: Any) -> VerifyRequest:
    if not ids:
        raise LoopwrightError("Name the runs to land. `loopwright list --unmerged` shows them.")
    runs = [await session.status(await session.newest(name)) for name in dict.fromkeys(ids)]
    for run in runs:
        check_landable(run, runs[0].repo)
    names = [run.id for run in runs]
    goal = f"Land {', '.join(names)}"
    return make_request(
        VerifyRequest, goal=goal, repo=runs[0].repo, ref=onto, base=onto, lands=names, **options
    )


async def discard(session: Session, key: str, reason: str) -> RunStatus:
    """The lesson is written first: if memory refuses it, nothing has changed."""
    run, reason = await session.status(key), one_line(reason, _LONGEST_REASON)
    if not reason:
        raise LoopwrightError("Say why, with --reason, so that later runs can do better.")
    if not run.ended:
        raise LoopwrightError(f"{run.id} is still {run.status}. Wait for it, or cancel it first.")
    if run.discarded:
        raise LoopwrightError(f"{run.id} was discarded already.")
    if not (run.branch and run.commit):
        raise LoopwrightError(f"{run.id} has no branch. `loopwright list --unmerged` shows those that do.")
    remote = Remote.at(session.settings.home, run.repo) if is_url(run.repo) else None
    folder = str(await asyncio.to_thread(remote.refresh)) if remote else run.repo
    await asyncio.to_thread(check_removable, folder, run.branch, run.commit)
    may_quote = (await session.store.spec(key)).goal_is_trusted
    task = f'"{one_line(mask(run.goal))}"' if may_quote else f"a task in {run.id.partition('/')[0]}"
    lesson = f"The result of {task} was discarded: {reason}"
    await ProjectMemory(session, run.repo).add(lesson, section="lessons")
    await asyncio.to_thread(remove_branch, folder, run.branch, run.commit)
    await session.store.amend_run(key, discarded=reason, branch=None)
    return await session.status(key)
