"""Starting and finding runs."""

import asyncio
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

from loopwright.adapters.git.remotes import Remote
from loopwright.adapters.scripts.library import find_script, root_of
from loopwright.client import digests, landing, reports
from loopwright.client.cleanup import Cleanup, clean_up
from loopwright.client.evals import Evals
from loopwright.client.handle import RunHandle
from loopwright.client.memory import ProjectMemory
from loopwright.client.routines import Routines
from loopwright.client.session import Session, make_request
from loopwright.client.tokens import Tokens
from loopwright.domain.base import as_seconds
from loopwright.domain.digests import Digest
from loopwright.domain.locations import is_url
from loopwright.domain.reports.trends import Trend
from loopwright.domain.requests import (
    AgentRequest,
    DistillRequest,
    EvaluateRequest,
    FanOutRequest,
    GoalRequest,
    OptimizeRequest,
    ScriptRequest,
    TriageRequest,
    VerifyRequest,
)
from loopwright.domain.status import RunStatus
from loopwright.settings import load_settings


class Client:
    """Starts the stack when it needs one. `progress` hears about that."""

    def __init__(self, home: str | Path | None = None, progress: Callable[[str], None] | None = None) -> None:
        settings = load_settings(home=home) if home else load_settings()
        self._session = Session(settings, progress or (lambda _: None))

    async def goal(
        self,
        goal: str,
        *,
        repo: str | Path = ".",
        checks: Sequence[str] = (),
        id: str | None = None,
        **options: Any,
    ) -> RunHandle:
        """Start a goal. `options` are the other flags of `loopwright goal`, and any setting of a run."""
        request = make_request(GoalRequest, goal=goal, repo=str(repo), checks=checks, **options)
        return RunHandle(self._session, *await self._session.start(id, request))

    async def fanout(
        self, goal: str, *, repo: str | Path = ".", id: str | None = None, **options: Any
    ) -> RunHandle:
        """Meet a goal in pieces. `options` are as for a goal, and `plan`, `each` and `plan_only`."""
        request = make_request(FanOutRequest, goal=goal, repo=str(repo), **options)
        return RunHandle(self._session, *await self._session.start(id, request))

    async def triage(self, *, repo: str | Path = ".", id: str | None = None, **options: Any) -> RunHandle:
        """Classify what fails in `checks`, a `log` or a `junit` file, and draft the fixes."""
        request = make_request(TriageRequest, repo=str(repo), **options)
        return RunHandle(self._session, *await self._session.start(id, request))

    async def evaluate(
        self,
        suite: str | Path | None = None,
        *,
        repo: str | Path = ".",
        id: str | None = None,
        **options: Any,
    ) -> RunHandle:
        """Run a suite, by path or by its Skill's name. `job` may be `improve` or `ablate`, of a `target`."""
        is_a_path = suite and (Path(suite).is_file() or any(mark in str(suite) for mark in "/."))
        named = str(Path(suite).absolute()) if suite and is_a_path else suite and str(suite)
        verb = {"run": "Evaluate"}.get(job := options.get("job", "run"), str(job).title())
        goal = f"{verb} {options.get('target') or Path(suite or '').name}"
        request = make_request(EvaluateRequest, goal=goal, suite=named, repo=str(repo), **options)
        return RunHandle(self._session, *await self._session.start(id, request))

    def evals(self) -> Evals:
        """Ended evaluations, cases from runs, and the learning benchmark."""
        return Evals(self._session)

    async def optimize(
        self,
        goal: str,
        *,
        metric: str,
        direction: str,
        repo: str | Path = ".",
        id: str | None = None,
        **options: Any,
    ) -> RunHandle:
        """Run experiments to `minimize` or `maximize` the number that the command `metric` prints."""
        fields = {"goal": goal, "metric": metric, "direction": direction, "repo": str(repo)}
        return RunHandle(
            self._session, *await self._session.start(id, make_request(OptimizeRequest, **fields, **options))
        )

    async def verify(
        self, ref: str = "HEAD", *, repo: str | Path = ".", id: str | None = None, **options: Any
    ) -> RunHandle:
        """Judge work that anyone wrote, by `checks`, a `rubric` or a `goal`."""
        request = make_request(VerifyRequest, ref=ref, repo=str(repo), **options)
        return RunHandle(self._session, *await self._session.start(id, request))

    async def agent(
        self, task: str, *, repo: str | Path = ".", id: str | None = None, **options: Any
    ) -> RunHandle:
        """Give one agent a task in a throwaway worktree. Its reply is the `answer`; nothing verifies it."""
        request = make_request(AgentRequest, goal=task, repo=str(repo), **options)
        return RunHandle(self._session, *await self._session.start(id, request))

    def memory(self, repo: str | Path = ".") -> ProjectMemory:
        """The repository's memory and Skills."""
        return ProjectMemory(self._session, repo)

    async def tend_memory(
        self, job: Literal["recheck", "dream"], *, repo: str | Path = ".", **options: Any
    ) -> RunHandle:
        request = make_request(
            DistillRequest, goal=f"{job.title()} memory", job=job, repo=str(repo), **options
        )
        return RunHandle(self._session, *await self._session.start(None, request))

    async def run(
        self,
        script: str | Path | None = None,
        *,
        task: str | None = None,
        repo: str | Path = ".",
        id: str | None = None,
        **options: Any,
    ) -> RunHandle:
        """Run a script, by path or name, with `args`; or have one written for a `task`."""
        remote = Remote.at(self._session.settings.home, str(repo)) if is_url(str(repo)) else None
        root = await asyncio.to_thread(remote.refresh) if remote else root_of(Path(repo))
        source = None if script is None else find_script(script, root)
        goal = task or (script and f"Run {Path(script).name}")
        request = make_request(ScriptRequest, goal=goal, script=source, task=task, repo=str(repo), **options)
        return RunHandle(self._session, *await self._session.start(id, request))

    def tokens(self) -> Tokens:
        """What opens a routine at the gateway."""
        return Tokens(self._session.store)

    def routines(self) -> Routines:
        """Runs that start by themselves."""
        return Routines(self._session)

    async def land(
        self, ids: Sequence[str], *, onto: str = "HEAD", id: str | None = None, **options: Any
    ) -> RunHandle:
        """Merge verified results onto a tip, and verify them together. The run's branch holds them all."""
        request = await landing.landing(self._session, ids, onto, **options)
        return RunHandle(self._session, *await self._session.start(id, request))

    async def unmerged(self, limit: int = 20) -> list[RunStatus]:
        """Ended runs whose branch is still there, and is neither merged nor squashed. Newest first."""
        return await landing.unmerged(self._session, limit)

    async def digest(self, since: float | str = "24h", *, send: bool = False) -> Digest:
        """Of the runs that ended in this span, and all that are live."""
        return await digests.digest(self._session, as_seconds(since), send)

    async def trend(self, since: float | str = "30d", *, repo: str | Path | None = None) -> Trend:
        """The verified rate, iterations, cost and verification coverage over this span."""
        return await reports.trend(self._session, as_seconds(since), repo)

    async def gc(self, *, older_than: float | str = "30d", dry_run: bool = False) -> Cleanup:
        return await clean_up(self._session, as_seconds(older_than), dry_run)

    async def get(self, id: str) -> RunHandle:
        """The newest run with this id."""
        return RunHandle(self._session, id, await self._session.newest(id))

    async def runs(self, limit: int = 20) -> list[RunStatus]:
        """Those that wait for a person first, then the newest."""
        store = self._session.store
        keys = await store.read(lambda tx: tx.records.latest(limit)) if await store.exists() else []
        return [await self._session.status(key) for key in keys]
