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

from loopwright.activities.agent.conversations import AnswerActivities, Conversations
from loopwright.activities.agent.models import ModelActivities
from loopwright.activities.agent.tools import ToolActivities
from loopwright.activities.evals.evaluation import EvaluationActivities
from loopwright.activities.evals.improvement import ImprovementActivities
from loopwright.activities.evals.lessons import LessonActivities
from loopwright.activities.evals.trials import TrialActivities
from loopwright.activities.experiments import ExperimentActivities
from loopwright.activities.fanout import FanOutActivities
from loopwright.activities.memory.access import MemoryAccess
from loopwright.activities.memory.distill import DistillActivities
from loopwright.activities.memory.upkeep import UpkeepActivities
from loopwright.activities.publishing import PublishActivities
from loopwright.activities.reports import DigestActivities
from loopwright.activities.routines.firings import FiringActivities
from loopwright.activities.routines.launch import LaunchActivities
from loopwright.activities.runtime.defining import is_durable
from loopwright.activities.runtime.effects import Effects
from loopwright.activities.runtime.hosts import HostAssignment
from loopwright.activities.runtime.runs import NoticeActivities, RunActivities
from loopwright.activities.runtime.spec_builder import SpecBuilder
from loopwright.activities.runtime.workspaces import WorkspaceActivities
from loopwright.activities.scripting import ScriptActivities
from loopwright.activities.triage import TriageActivities
from loopwright.activities.verify.checks import CheckActivities, VerdictActivities
from loopwright.activities.verify.screenshots import ScreenshotActivities
from loopwright.adapters.browser.camera import Screenshotter
from loopwright.adapters.git.landing import is_merged
from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.git.worktrees import Worktrees
from loopwright.adapters.host.machine import Host
from loopwright.adapters.host.notifier import Notifier
from loopwright.adapters.llm.claude import Claude
from loopwright.adapters.llm.connectors import Connectors
from loopwright.adapters.llm.credentials import KEY_VARIABLE
from loopwright.adapters.sandbox.grants import secrets_of
from loopwright.adapters.sandbox.runner import Sandbox
from loopwright.adapters.stack.cluster import stack_for
from loopwright.adapters.stack.launcher import Stack
from loopwright.adapters.stack.tools import find_bwrap
from loopwright.adapters.store.database import Store
from loopwright.adapters.store.migrate import migrate
from loopwright.adapters.temporal.connecting import SearchAttributes
from loopwright.features.evals.io.isolation import TrialIsolation
from loopwright.features.evals.io.suites import MemoryCopies
from loopwright.features.memory.io.repository import MemoryRepository
from loopwright.features.memory.io.writer import MemoryWriter
from loopwright.features.publishing.io.github import GitHub
from loopwright.features.routines.io.schedules import Schedules
from loopwright.features.routines.io.upstream import Upstream
from loopwright.features.scripting.io.engine import Engine
from loopwright.features.triage.io.reruns import Reruns
from loopwright.settings import Settings, load_settings
from loopwright.workers.interceptors import Fencing
from loopwright.workflows.agent import AgentWorkflow
from loopwright.workflows.evals import EvaluateWorkflow, TrialWorkflow
from loopwright.workflows.experiments import OptimizeWorkflow
from loopwright.workflows.fanout import FanOutWorkflow
from loopwright.workflows.goal import GoalWorkflow
from loopwright.workflows.memory import DistillWorkflow
from loopwright.workflows.routines import RoutineWorkflow
from loopwright.workflows.scripting import ScriptWorkflow
from loopwright.workflows.triage import TriageWorkflow
from loopwright.workflows.verify import VerifyWorkflow

WORKFLOWS = [
    AgentWorkflow,
    DistillWorkflow,
    EvaluateWorkflow,
    FanOutWorkflow,
    GoalWorkflow,
    OptimizeWorkflow,
    RoutineWorkflow,
    ScriptWorkflow,
    TriageWorkflow,
    TrialWorkflow,
    VerifyWorkflow,
]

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
        library, camera = MemoryRepository(store), Screenshotter(worktrees)
        connectors = Connectors(lambda: load_settings(home=settings.home).mcp)
        scribe = MemoryWriter(
            store, library, lambda site: [*secrets_of(site).values(), os.environ.get(KEY_VARIABLE, "")]
        )

        engine, copies = self._engine, MemoryCopies(settings.home)
        seating = TrialIsolation(store, mirrors, copies)
        notifier = Notifier(lambda: load_settings(home=settings.home).notify)
        github = GitHub(lambda: load_settings(home=settings.home).github_api)
        models = ModelActivities(store, effects, claude, Conversations(store))
        holders = [
            RunActivities(
                store,
                host,
                mirrors,
                SpecBuilder(store, host, mirrors, library, connectors),
                SearchAttributes(client),
            ),
            HostAssignment(store),
            VerdictActivities(store),
            AnswerActivities(store),
            FanOutActivities(store, mirrors),
            NoticeActivities(store, effects, notifier),
            DigestActivities(store, effects, notifier),
            FiringActivities(store, effects, notifier, Schedules(client, task_queue)),
            LaunchActivities(store, host, mirrors, Upstream, is_merged, github.job_logs),
            models,
            ScriptActivities(store, engine),
            ToolActivities(
                store, effects, worktrees, MemoryAccess(store, library), connectors, camera, models
            ),
            ScreenshotActivities(store, effects, camera, library, scribe),
            DistillActivities(store, effects, worktrees, library, scribe),
            UpkeepActivities(store, library, scribe, host),
            WorkspaceActivities(store, effects, mirrors, worktrees),
            CheckActivities(store, effects, mirrors, worktrees),
            PublishActivities(store, mirrors, github, scribe.secrets),
            EvaluationActivities(store, host, mirrors, library, copies),
            TrialActivities(store, library, seating),
            LessonActivities(store, mirrors, library, scribe, seating),
            ImprovementActivities(store, library, scribe, seating),
            ExperimentActivities(store, effects, worktrees),
            TriageActivities(store, effects, mirrors, Reruns(worktrees), library, scribe),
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
