"""The private additions to `Client` that the command line and the gateway need.

As there, a method imports its own feature.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from loopwright.adapters.store.listing import known_repos
from loopwright.client import listing
from loopwright.client.api import Client
from loopwright.client.handle import RunHandle
from loopwright.client.session import POLL
from loopwright.domain.common.base import as_seconds
from loopwright.domain.llm.transcripts import TranscriptEntry
from loopwright.domain.runs.repositories import short_names
from loopwright.domain.runs.requests import RunInput
from loopwright.domain.runs.standings import read_statuses
from loopwright.domain.runs.status import RunStatus

if TYPE_CHECKING:
    from loopwright.client.cleanup import Cleanup
    from loopwright.features.backlog.service import Backlogs
    from loopwright.features.editor.service.handoff import HandOff
    from loopwright.features.evals.service.evals import Evals
    from loopwright.features.evals.service.mining import Mining
    from loopwright.features.following.service import FollowedPullRequests
    from loopwright.features.memory.service import ProjectMemory
    from loopwright.features.reports.service import Reports
    from loopwright.features.routines.service import Routines, Tokens


class Home(Client):
    def backlogs(self) -> Backlogs:
        from loopwright.features.backlog.service import Backlogs

        return Backlogs(self._session)

    def evals(self) -> Evals:
        from loopwright.features.evals.service.evals import Evals

        return Evals(self._session)

    def followed(self) -> FollowedPullRequests:
        return self._session.followed

    def handoff(self, repos: Sequence[str]) -> HandOff:
        from loopwright.features.editor.service.handoff import HandOff

        return HandOff(self, self._session, repos)

    def memory(self, repo: str | Path = ".") -> ProjectMemory:
        from loopwright.features.memory.service import ProjectMemory

        return ProjectMemory(self._session, repo)

    def mining(self) -> Mining:
        from loopwright.features.evals.service.mining import Mining

        return Mining(self._session)

    def reports(self) -> Reports:
        return self._reports

    @cached_property
    def _reports(self) -> Reports:
        """This is kept, since it remembers what the inbox has read."""
        from loopwright.features.reports.service import Reports

        return Reports(self._session)

    def routines(self) -> Routines:
        from loopwright.features.routines.service import Routines

        return Routines(self._session)

    def tokens(self) -> Tokens:
        from loopwright.features.routines.service import Tokens

        return Tokens(self._session.store)

    async def start(
        self, request_type: type[RunInput], *, id: str | None = None, **options: Any
    ) -> RunHandle:
        return await self._start(request_type, id, **options)

    async def tend_memory(
        self, job: Literal["recheck", "dream"], *, repo: str | Path = ".", **options: Any
    ) -> RunHandle:
        from loopwright.features.memory.schema.distill import DistillRequest

        goal = f"{job.title()} memory"
        return await self.start(DistillRequest, goal=goal, job=job, repo=repo, **options)

    async def unmerged(
        self, limit: int = 20, *, repo: str | Path | None = None, status: Sequence[str] | None = None
    ) -> list[RunStatus]:
        """Return the ended runs whose work is neither merged, squashed nor deleted, newest first."""
        statuses = read_statuses(status)
        return await listing.unmerged(self._session, limit, await self._session.repos_meant(repo), statuses)

    async def repo_names(self) -> dict[str, str]:
        """Map each repository that has a run to a short name that tells it from the others."""
        store = self._session.store
        return short_names(await store.read(known_repos)) if await store.exists() else {}

    async def transcript(
        self, run_id: str, follow: bool, show: Callable[[RunStatus], None] = lambda _: None
    ) -> AsyncIterator[TranscriptEntry]:
        """`show` is given the run's status while nothing is said."""
        store, key = self._session.store, await self._session.newest(run_id)

        position, last_round = 0, not follow
        while (entries := await store.transcript_since(key, position)) or not last_round:
            for entry in entries:
                position = entry.position
                yield entry
            if not entries:
                await asyncio.sleep(POLL * 3)
                show(status := await self._session.status(key))
                last_round = status.ended

    async def root_of(self, run_id: str) -> RunHandle:
        """Return the run that this one is a part of, or else itself."""
        key = await self._session.newest(run_id)
        root = await self._session.store.read(lambda tx: tx.records.root(key))
        return RunHandle(self._session, (await self._session.store.workflow_of(root))[0], root)

    async def id_of(self, key: str) -> str:
        return (await self._session.store.status(key)).id

    async def gc(
        self, *, older_than: float | str | None = None, dry_run: bool = False, forget: str | None = None
    ) -> Cleanup:
        from loopwright.client.cleanup import clean_up

        seconds = self._session.settings.gc_older_than if older_than is None else as_seconds(older_than)
        return await clean_up(self._session, seconds, dry_run, forget)
