"""Decides, as a run opens, whose manifests say what is installed for it, and which installs it takes over."""

import asyncio
from pathlib import Path

from loopwright.adapters.git.command import Git
from loopwright.adapters.git.commits import read_commits
from loopwright.adapters.git.landing import only_on_results
from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.git.setups import grant, granted
from loopwright.adapters.store.commits import of_commits, result_branches
from loopwright.adapters.store.database import Store, Tx
from loopwright.adapters.store.results import work_left
from loopwright.domain.commits.records import FinishedCommit
from loopwright.domain.commits.series import HARNESS, Commit
from loopwright.domain.runs.requests import VerifyRequest
from loopwright.domain.runs.spec import Spec


async def choose_dependencies(
    key: str, spec: Spec, unmerged: set[str], store: Store, mirrors: Mirrors
) -> None:
    """A person's manifests are followed. A maker's never are, but the installs that it was granted are.

    `unmerged` is the answer of `on_results_only`.
    """
    site, request = spec.site, spec.request
    site.checks = checks_of(spec) or spec.options.checks
    if site.stranger_run:
        return
    if site.inherits:
        before = (await store.spec(site.inherits)).site
        site.branch_tip, earlier = before.branch_tip, [site.inherits]
        if before.base == site.base:  # A child's own base may be a maker's. A newer base is a person's.
            site.before_makers = before.before_makers or before.base
    elif isinstance(request, VerifyRequest) and request.lands:
        earlier = [await store.find_run(run_id) or "" for run_id in request.lands]
    elif made := await _made_by_makers(spec, unmerged, store):
        earlier = await store.read(_runs_that_made, made)
        site.before_makers = await asyncio.to_thread(_before, site.repo, spec.base, made)
        await mirrors.fetch(site.repo, site.before_makers)
    else:
        site.branch_tip = spec.start if isinstance(request, VerifyRequest) else ""
        return
    sharers = [(await store.spec(run)).site.installs_of or run for run in earlier]
    await store.write_in(key, _take_over, key, sharers)


def checks_of(spec: Spec) -> list[str]:
    return [each.command for each in spec.criteria if each.command]


async def on_results_only(spec: Spec, store: Store) -> set[str]:
    """Return the commits in the start's history that no person's branch holds."""
    results = await store.read(result_branches, spec.site.origin)
    return await asyncio.to_thread(only_on_results, spec.site.repo, spec.start, results)


async def _made_by_makers(spec: Spec, unmerged: set[str], store: Store) -> set[str]:
    """Return the makers' commits in this history that no person's branch holds."""
    if not unmerged:
        return set()
    git, listed = Git.as_user(Path(spec.site.repo)), "\n".join(unmerged).encode()
    commits = await asyncio.to_thread(read_commits, git, "--no-walk", "--stdin", stdin=listed)
    return await store.read(_not_a_persons, commits)


def _not_a_persons(tx: Tx, commits: dict[str, Commit]) -> set[str]:
    """A commit that names a run of this home, but that no run made, is one that a person has amended."""
    finished = of_commits(tx, FinishedCommit, [each.id for each in commits.values() if each.run])
    return {
        each.id
        for each in commits.values()
        if each.committer == HARNESS or each.id in finished or (each.run and not tx.records.find(each.run))
    }


def _before(repo: str, commit: str, made: set[str]) -> str:
    """Return the commit on which the first of the makers began."""
    line = Git.as_user(Path(repo))("rev-list", "--first-parent", commit).split()
    oldest = max((number for number, each in enumerate(line) if each in made), default=-1)
    return line[min(oldest + 1, len(line) - 1)]


def _runs_that_made(tx: Tx, commits: set[str]) -> list[str]:
    return [each.key for each in reversed(work_left(tx)) if each.run.commit in commits]


def _take_over(tx: Tx, key: str, runs: list[str]) -> None:
    for installs in (granted(tx, run) for run in runs):
        if installs.commands:
            grant(tx, key, installs)
