"""Builds the adapters, hands them to the activities, and serves the task queues."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from datetime import timedelta
from importlib.metadata import version
from typing import Any

from temporalio.client import Client
from temporalio.worker import Interceptor, Worker
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

from loopwright.activities.answers import Answers
from loopwright.activities.checks import Checks
from loopwright.activities.consulting import Consulting
from loopwright.activities.conversations import Conversations
from loopwright.activities.digests import Digests
from loopwright.activities.distilling import Distilling
from loopwright.activities.effects import Effects
from loopwright.activities.evaluating import Evaluating
from loopwright.activities.evidence import Evidence
from loopwright.activities.experimenting import Experimenting
from loopwright.activities.improving import Improving
from loopwright.activities.launching import Launching
from loopwright.activities.lessons import Lessons
from loopwright.activities.models import Models
from loopwright.activities.notices import Notices
from loopwright.activities.pinning import Pinning
from loopwright.activities.placing import Placing
from loopwright.activities.planning import Planning
from loopwright.activities.publishing import Publishing
from loopwright.activities.routines import Firings
from loopwright.activities.runs import Runs
from loopwright.activities.screenshots import Screenshots
from loopwright.activities.scripts import Scripts
from loopwright.activities.seating import Seating
from loopwright.activities.support import is_durable
from loopwright.activities.tools import Tools
from loopwright.activities.triage import Triaging
from loopwright.activities.trials import Trying
from loopwright.activities.upkeep import Scribe, Upkeep
from loopwright.activities.workspaces import Workspaces
from loopwright.adapters.browser.camera import Camera
from loopwright.adapters.claude import Claude
from loopwright.adapters.connectors import Connectors
from loopwright.adapters.credentials import KEY_VARIABLE
from loopwright.adapters.git.landing import is_merged
from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.git.upstream import Upstream
from loopwright.adapters.git.worktrees import Worktrees
from loopwright.adapters.github.api import GitHub
from loopwright.adapters.host import Host
from loopwright.adapters.memory.copies import Copies
from loopwright.adapters.memory.library import Library
from loopwright.adapters.notifier import Notifier
from loopwright.adapters.reruns import Reruns
from loopwright.adapters.sandbox.grants import secrets_of
from loopwright.adapters.sandbox.runner import Sandbox
from loopwright.adapters.schedules import Schedules
from loopwright.adapters.scripts.engine import Engine
from loopwright.adapters.search_attributes import SearchAttributes
from loopwright.adapters.stack.cluster import stack_for
from loopwright.adapters.stack.launcher import Stack
from loopwright.adapters.stack.tools import find_bwrap
from loopwright.adapters.store.database import Store
from loopwright.adapters.store.migrate import migrate
from loopwright.settings import Settings, load_settings
from loopwright.workers.fencing import Fencing
from loopwright.workflows.agent import Agent
from loopwright.workflows.distill import Distill
from loopwright.workflows.evaluate import Evaluate
from loopwright.workflows.fanout import FanOut
from loopwright.workflows.goal import Goal
from loopwright.workflows.optimize import Optimize
from loopwright.workflows.routine import Routine
from loopwright.workflows.script import Script
from loopwright.workflows.triage import Triage
from loopwright.workflows.trial import Trial
from loopwright.workflows.verify import Verify

WORKFLOWS = [Agent, Distill, Evaluate, FanOut, Goal, Optimize, Routine, Script, Triage, Trial, Verify]

# Importing our models anew for each workflow would cost a tenth of a second.
RUNNER = SandboxedWorkflowRunner(SandboxRestrictions.default.with_passthrough_modules("loopwright"))

_TUNING: dict[str, Any] = {
    # The default is a hash of every loaded module, which takes half a second.
    "build_id": version("loopwright"),
    # Activities mostly wait, and a short one must never queue behind them.
    "max_concurrent_activities": 2000,
    # Cancels arrive with heartbeats.
    "max_heartbeat_throttle_interval": timedelta(seconds=1),
    # A dead worker's sticky queue would hold each of its workflows up for this long.
    "sticky_queue_schedule_to_start_timeout": timedelta(seconds=1),
}


class Wiring:
    """One host's adapters, and their life."""

    def __init__(self, client: Client, settings: Settings, stack: Stack | None = None) -> None:
        self._stack = stack or stack_for(settings)
        self._client, self._settings, self._host = client, settings, Host(settings)
        settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.store = Store(settings.home, settings.database_url)
        self.store.host, self.store.labels = self._host.queue, settings.labels
        self.store.localise = self._host.localise
        self._effects, self._claude, self._engine = Effects(self.store), Claude(settings), Engine()

    def activities(self, task_queue: str) -> list[Callable[..., Any]]:
        """All of them are served on the shared queue and on the host's. The workflow chooses."""
        client, settings, host, store = self._client, self._settings, self._host, self.store
        effects, claude, mirrors = self._effects, self._claude, Mirrors(settings.home, store.fence)
        sandbox = Sandbox(lambda: find_bwrap(settings), self._stack.ports)
        worktrees = self._worktrees = Worktrees(settings.home, mirrors, sandbox, store)
        library, camera = Library(store), Camera(worktrees)
        connectors = Connectors(lambda: load_settings(home=settings.home).mcp)
        scribe = Scribe(
            store, library, lambda site: [*secrets_of(site).values(), os.environ.get(KEY_VARIABLE, "")]
        )

        engine, copies = self._engine, Copies(settings.home)
        seating = Seating(store, mirrors, copies)
        notifier = Notifier(lambda: load_settings(home=settings.home).notify)
        github = GitHub(lambda: load_settings(home=settings.home).github_api)
        models = Models(store, effects, claude, Conversations(store))
        holders = [
            Runs(
                store,
                host,
                mirrors,
                Pinning(store, host, mirrors, library, connectors),
                SearchAttributes(client),
            ),
            Placing(store),
            Evidence(store),
            Answers(store),
            Planning(store, mirrors),
            Notices(store, effects, notifier),
            Digests(store, effects, notifier),
            Firings(store, effects, notifier, Schedules(client, task_queue)),
            Launching(store, host, mirrors, Upstream, is_merged, github.job_logs),
            models,
            Scripts(store, engine),
            Tools(store, effects, worktrees, Consulting(store, library), connectors, camera, models),
            Screenshots(store, effects, camera, library, scribe),
            Distilling(store, effects, worktrees, library, scribe),
            Upkeep(store, library, scribe, host),
            Workspaces(store, effects, mirrors, worktrees),
            Checks(store, effects, mirrors, worktrees),
            Publishing(store, mirrors, github, scribe.secrets),
            Evaluating(store, host, mirrors, library, copies),
            Trying(store, library, seating),
            Lessons(store, mirrors, library, scribe, seating),
            Improving(store, library, scribe, seating),
            Experimenting(store, effects, worktrees),
            Triaging(store, effects, mirrors, Reruns(worktrees), library, scribe),
        ]
        methods = (
            getattr(holder, name) for holder in holders for name in vars(type(holder)) if name[0] != "_"
        )
        return [method for method in methods if is_durable(method)]

    @contextlib.asynccontextmanager
    async def serving(
        self, interceptors: Sequence[Interceptor] = (), of_workflows: Sequence[Interceptor] = ()
    ) -> AsyncIterator[str]:
        """Serve the store's queue, whose name this yields, and this host's own."""
        store, queue = self.store, self._host.queue
        await migrate(store)
        shared = self._stack.task_queue(await store.read(lambda tx: tx.hosts.store_id()))
        common = {"client": self._client, "activities": self.activities(shared), **_TUNING}
        await store.write(lambda tx: tx.ledger.abandon())  # a host has one worker, so their owner is dead
        await store.beat()
        fenced = [*interceptors, Fencing(store, queue, self._effects, self._worktrees)]
        try:
            async with (
                _only_while(store.pulse()),
                Worker(task_queue=queue, interceptors=fenced, **common),
                Worker(
                    task_queue=shared,
                    workflows=WORKFLOWS,
                    workflow_runner=RUNNER,
                    interceptors=[*interceptors, *of_workflows],
                    **common,
                ),
            ):
                yield shared
        finally:
            await self._effects.stop()
            await self._engine.close()
            await self._claude.close()
            store.close()


@contextlib.asynccontextmanager
async def _only_while(vital: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """If it fails, the block is stopped and fails with its error."""
    try:
        async with asyncio.TaskGroup() as group:
            task = group.create_task(vital)
            yield
            task.cancel()
    except BaseExceptionGroup as failures:
        raise failures.exceptions[0] from failures.exceptions[0].__cause__
