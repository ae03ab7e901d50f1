"""Carries out the tools of an editor's agent, through the same client as the commands."""

import asyncio
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from loopwright.adapters.git.checkout import find_root
from loopwright.client.api import Client
from loopwright.client.handle import RunHandle
from loopwright.client.session import Session
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import is_url, one_line
from loopwright.domain.runs.requests import within_limit
from loopwright.domain.runs.status import RunStatus
from loopwright.features.editor import schema
from loopwright.features.editor.logic.answers import Answer, diff_answer, list_answer, status_answer
from loopwright.features.editor.logic.limits import lowered_limits, revision_options
from loopwright.features.editor.service.owners import owners_settings, since_owner, spare_in_backlog
from loopwright.settings import Settings

_POLL_SECONDS = 0.5


class HandOff:
    """Reaches only `repos`, of which the first is the default. Every fault is a `LoopwrightError`."""

    def __init__(self, client: Client, session: Session, repos: Sequence[str]) -> None:
        self._client, self._session, self._repos = client, session, repos

    async def carry_out(self, asked: schema.Arguments) -> Answer:
        match asked:
            case schema.StartGoal():
                run = await self._start_goal(asked)
            case schema.StartBacklog():
                options, _ = await asyncio.to_thread(self._options, asked)
                tasks = [task.model_dump() for task in asked.tasks]
                run = await self._client.backlog(tasks, task_budget=asked.task_budget, **options)
            case schema.SendBack():
                run = await self._send_back(await self._find(asked.id), asked.feedback)
            case schema.GetStatus():
                run = await self._find(asked.id)
                return status_answer(await _after_waiting(run, asked.wait_seconds))
            case schema.GetDiff():
                run = await self._find(asked.id)
                return diff_answer(await run.status(), await run.diff(), asked.offset)
            case _:
                assert isinstance(asked, schema.ListRuns)
                origins = await asyncio.to_thread(self._origins)
                return list_answer((await self._client.runs(asked.limit, repos=origins))[: asked.limit])
        return status_answer(await run.status())

    async def _start_goal(self, asked: schema.StartGoal) -> RunHandle:
        options, owners = await asyncio.to_thread(self._options, asked)
        # The request's own `checks` would take the place of the owner's.
        checks = within_limit([*owners.checks, *asked.checks]) if asked.checks else []
        return await self._client.goal(asked.goal, checks=checks, **options)

    def _options(self, asked: schema.Start) -> tuple[dict[str, Any], Settings]:
        """Return the options of a start, and the owner's settings for its repository."""
        repo = self._chosen(asked.repo)
        owners = owners_settings(self._session.settings.home, repo)
        options = lowered_limits(asked, owners) | {"repo": repo, "delegated": True}
        if not is_url(repo):
            options |= {"include_uncommitted": True} if asked.include_uncommitted else {"base": "HEAD"}
        return options, owners

    async def _send_back(self, run: RunHandle, feedback: str) -> RunHandle:
        status, key = await run.status(), await self._session.newest(run.id)
        owners = await asyncio.to_thread(owners_settings, self._session.settings.home, status.repo)
        ran_with = (await self._session.store.spec(key)).options
        chain = await self._session.store.read(since_owner, key)
        spare = await self._session.store.read(spare_in_backlog, chain[0].id)
        options = revision_options(status, ran_with, owners, chain, spare)
        return await run.continue_(feedback, delegated=True, **options)

    async def _find(self, run_id: str) -> RunHandle:
        """Return the newest revision. A run of another repository is reported as one that does not exist."""
        origins, key = await asyncio.to_thread(self._origins), await self._session.find(run_id)
        if not key or (await self._session.store.spec(key)).site.origin not in origins:
            raise LoopwrightError(
                f"This repository has no run {one_line(run_id)!r}. list_runs shows its runs."
            )
        return await (await self._client.get(run_id)).newest()

    def _chosen(self, named: str | None) -> str:
        """The agent's words are only compared, so that no other folder or address is ever looked at."""
        origins = self._origins()
        if named is None:
            return origins[0]
        for given, origin in zip(self._repos, origins, strict=True):
            if named.rstrip("/") in (given.rstrip("/"), origin.rstrip("/")):
                return origin
        raise LoopwrightError(
            f"This server works only on {', '.join(origins)}. The user can add one with another --repo."
        )

    def _origins(self) -> list[str]:
        try:
            return [
                each if is_url(each) else str(find_root(Path(each).expanduser().absolute()))
                for each in self._repos
            ]
        except LoopwrightError as error:
            where = "That is a flag of `loopwright mcp`, which the user sets in the editor's MCP settings."
            raise LoopwrightError(f"{error} {where}") from None


async def _after_waiting(run: RunHandle, seconds: float) -> RunStatus:
    """Unlike `watch`, this starts no worker, since the owner may have stopped it."""
    deadline = time.monotonic() + seconds
    while (status := await run.status()).status == "running" and time.monotonic() < deadline:
        await asyncio.sleep(_POLL_SECONDS)
    return status
