"""Learns from GitHub what became of the pull requests of results."""

import asyncio
import contextlib
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from loopwright.adapters.host.fates import folder_of, refresh_fates
from loopwright.adapters.store.database import Store, Tx
from loopwright.adapters.store.fates import Fates, record_pull_request_state
from loopwright.adapters.store.results import Work
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.runs.fates import TAKEN, PullRequestState
from loopwright.features.publishing.io.github import GitHub
from loopwright.features.publishing.io.remote import fetch, has_github_token
from loopwright.features.publishing.logic import GitHubBusy

_AT_ONCE = 8
_MOST_ONE_BY_ONE = 300  # Beyond this, loading every result is quicker.
_COMMIT = re.compile(r"[0-9a-f]{40}(?:[0-9a-f]{24})?")


async def record_pull_request(store: Store, home: Path, key: str, pull: dict[str, Any], api: str) -> None:
    """Record GitHub's `pull` for the run's result. This is safe to repeat.

    A merged one is fetched, so that the owner's edits are found though their checkout was never pulled.
    """
    head = pull["head"]["sha"]
    state = PullRequestState(url=pull["html_url"], head=head if _COMMIT.fullmatch(head) else "")
    if pull["state"] != "open":
        state.state = "merged" if pull.get("merged_at") else "closed"
    if not (work := await store.read(lambda tx: Fates(tx).work(key))):
        return
    if state.state == "merged":
        refs = [f"refs/heads/{pull['base']['ref']}", f"refs/pull/{int(pull['number'])}/head"]
        with contextlib.suppress(LoopwrightError):  # A later pull of the owner's shows the same.
            state.upstream = (await asyncio.to_thread(fetch, folder_of(home, work.repo), refs, api))[0] or ""
    if state != await store.read(lambda tx: Fates(tx).pull(work)) or state.state == "merged":
        await store.write(record_pull_request_state, key, state)
        await refresh_fates(store, home, [key])


async def ask_about_pull_requests(store: Store, home: Path, api: str, keys: Collection[str]) -> None:
    """Ask about these results' pull requests, but for merged ones. With no token, nothing changes."""
    if not has_github_token():
        return
    github, waiting = GitHub(lambda: api), iter(await store.read(_undecided, keys))

    async def ask() -> None:
        for work, repository, number in waiting:
            try:
                pull = await github.pull_request(repository, number)
                await record_pull_request(store, home, work.key, pull, api)
            except GitHubBusy:
                return
            except (LoopwrightError, KeyError, TypeError):  # It is deleted, or hidden from this token.
                continue

    await asyncio.gather(*(ask() for _ in range(_AT_ONCE)))


def _undecided(tx: Tx, keys: Collection[str]) -> list[tuple[Work, str, int]]:
    fates, found = Fates(tx, whole=len(keys) > _MOST_ONE_BY_ONE), []
    for work in {each.key: each for each in map(fates.work, keys) if each}.values():
        pull = fates.pull(work)
        named = pull and pull.state != "merged" and re.search(r"/([^/]+/[^/]+)/pull/(\d+)$", pull.url)
        if named and fates.of(work).fate not in TAKEN:
            found.append((work, named[1], int(named[2])))
    return found
