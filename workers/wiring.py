"""Build the adapters, hand them to the activities, and serve the task queues."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from datetime import timedelta
from functools import partial
from importlib.metadata import version
from typing import Any

from temporalio.client import Client
from temporalio.worker import Interceptor, Worker

from loopwright.activities.agent.conversations import AnswerActivities, Conversations
from loopwright.activities.agent.metering import Meters
from loopwright.activities.agent.models import ModelActivities
from loopwright.activities.agent.outside import OutsideMakerActivities
from loopwright.activities.agent.tools import ToolActivities
from loopwright.activities.memory.access import MemoryAccess
from loopwright.activities.runtime.defining import activities_of
from loopwright.activities.runtime.dependencies import SharedAdapters
from loopwright.activities.runtime.effects import Effects
from loopwright.activities.runtime.finishing import FinishingActivities
from loopwright.activities.runtime.hosts import HostAssignment
from loopwright.activities.runtime.merging import ConflictActivities
from loopwright.activities.runtime.recovery import Recovery
from loopwright.activities.runtime.revisions import Revisions
from loopwright.activities.runtime.runs import NoticeActivities, RunActivities
from loopwright.activities.runtime.spec_builder import SpecBuilder
from loopwright.activities.runtime.workspaces import WorkspaceActivities
from loopwright.activities.verify.checks import CheckActivities
from loopwright.activities.verify.screenshots import ScreenshotActivities
from loopwright.activities.verify.verdicts import VerdictActivities
from loopwright.adapters.browser.screenshots import Screenshotter
from loopwright.adapters.git.encrypted import encrypted_values
from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.git.worktrees import Worktrees
from loopwright.adapters.host.machine import Host
from loopwright.adapters.host.notifier import Notifier
from loopwright.adapters.llm.connectors import Connectors
from loopwright.adapters.llm.credentials import model_secrets
from loopwright.adapters.llm.forwarding import Upstream
from loopwright.adapters.llm.providers import Providers
from loopwright.adapters.sandbox.backends import sandboxes
from loopwright.adapters.sandbox.grants import secrets_of
from loopwright.adapters.stack.cluster import stack_for
from loopwright.adapters.stack.launcher import Stack
from loopwright.adapters.store.database import Store
from loopwright.domain.common.base import Record, UserInput, build_models
from loopwright.domain.runs.requests import request_types
from loopwright.features import feature_modules
from loopwright.features.memory.io.corrections import Corrections
from loopwright.features.memory.io.repository import MemoryRepository
from loopwright.features.publishing.io.github import GitHub
from loopwright.features.publishing.io.issues import fetch_issue
from loopwright.features.publishing.io.remote import fetch, require_private_token
from loopwright.settings import Settings, load_settings
from loopwright.workers.fates import watch_fates
from loopwright.workers.interceptors import Fencing, NameOutages
from loopwright.workers.runner import workflow_runner
from loopwright.workers.upkeep import keep_up
from loopwright.workflows.agent import AgentWorkflow
from loopwright.workflows.goal import GoalWorkflow
from loopwright.workflows.runtime.starting import UnknownWorkflow
from loopwright.workflows.verify import VerifyWorkflow

WORKFLOWS = [
    AgentWorkflow,
    GoalWorkflow,
    VerifyWorkflow,
    *(each for module in feature_modules("loopwright.workflows.{}") for each in module.WORKFLOWS),
]

# Finding the request types imports modules, which a workflow must not do, so it is done here first.
request_types()
# Building a model at its first use would import modules too.
build_models(Record)
build_models(UserInput)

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
    def __init__(self, client: Client, settings: Settings, stack: Stack | None = None) -> None:
        self._stack = stack or stack_for(settings)
        self._client, self._settings, self._host = client, settings, Host(settings)
        settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.store = Store(settings.home, settings.database_url)
        self.store.host, self.store.labels = self._host.queue, settings.labels
        self.store.localise = self._host.localise
        self._effects, self._providers = Effects(self.store), Providers(settings)
        self._exits = contextlib.AsyncExitStack()

    def activities(self, task_queue: str) -> list[Callable[..., Any]]:
        """Build every activity. Each is served on the shared queue and the host's, and workflows choose."""
        settings, mirrors = self._settings, Mirrors(self._settings.home, self.store.fence)
        self._worktrees = Worktrees(
            settings.home, mirrors, sandboxes(settings, self._stack.ports), self.store
        )
        self.shared = shared = SharedAdapters(
            settings=settings,
            temporal=self._client,
            task_queue=task_queue,
            store=self.store,
            effects=self._effects,
            host=self._host,
            mirrors=mirrors,
            worktrees=self._worktrees,
            notifier=Notifier(lambda: load_settings(home=settings.home).notify),
            secrets=lambda site: [
                *secrets_of(site).values(),
                *encrypted_values(site.repo, mirrors.path(site.repo)),
                *model_secrets(settings, os.environ),
                *self._providers.endpoints.secrets,
            ],
            exits=self._exits,
        )
        self.recovery = Recovery(shared, owns_server=self._stack.is_embedded)
        holders = self._core_activities(shared)
        for feature in feature_modules("loopwright.activities.{}"):
            holders += feature.build_activities(shared)
        return [each for holder in holders for each in activities_of(holder)]

    def _core_activities(self, shared: SharedAdapters) -> list[object]:
        store, effects, worktrees = shared.store, shared.effects, shared.worktrees
        memory, screenshotter = MemoryAccess(shared, MemoryRepository(store)), Screenshotter(worktrees)
        connectors = Connectors(lambda: shared.current_settings().mcp)
        conversations = Conversations(store, shared.mirrors, memory)
        upstream = Upstream(self._providers.endpoints, self._settings.provider)
        self._exits.push_async_callback(upstream.close)
        meters = Meters(store, self.recovery, upstream)
        models = ModelActivities(store, effects, self._providers, conversations, self.recovery)
        issues = partial(fetch_issue, GitHub(lambda: shared.current_settings().github_api))
        corrections = Corrections(store, shared.settings.home, shared.secrets).before_run
        specs = SpecBuilder(
            shared, memory, connectors, Revisions(shared, fetch), require_private_token, issues, corrections
        )
        verdicts = VerdictActivities(shared)
        return [
            RunActivities(shared, specs),
            NoticeActivities(store, effects, shared.notifier),
            HostAssignment(store),
            WorkspaceActivities(shared, memory),
            FinishingActivities(shared),
            ConflictActivities(store),
            models,
            ToolActivities(store, effects, worktrees, memory, connectors, screenshotter, models),
            OutsideMakerActivities(shared, memory, conversations, meters),
            AnswerActivities(store),
            CheckActivities(shared, verdicts.tally),
            ScreenshotActivities(store, effects, screenshotter),
            verdicts,
        ]

    @contextlib.asynccontextmanager
    async def serving(
        self, interceptors: Sequence[Interceptor] = (), workflow_interceptors: Sequence[Interceptor] = ()
    ) -> AsyncIterator[str]:
        """Serve the store's shared queue and this host's own, and yield the shared queue's name."""
        store, queue = self.store, self._host.queue
        await store.migrate()
        shared = self._stack.task_queue(await store.store_id())
        common = {"client": self._client, "activities": self.activities(shared), **_TUNING}
        await store.abandon_charges()  # A host has one worker, so open charges are a dead one's.
        await store.beat()
        interceptors = [*interceptors, NameOutages(store)]
        fenced = [*interceptors, Fencing(store, queue, self._effects, self._worktrees)]
        try:
            async with (
                _only_while(store.pulse()),
                _only_while(self.recovery.watch()),
                _only_while(keep_up(self._settings, store)),
                _only_while(watch_fates(self.shared)),
                Worker(task_queue=queue, interceptors=fenced, **common),
                Worker(
                    task_queue=shared,
                    workflows=[*WORKFLOWS, UnknownWorkflow],
                    workflow_runner=workflow_runner(),
                    interceptors=[*interceptors, *workflow_interceptors],
                    **common,
                ),
            ):
                yield shared
        finally:
            await self._effects.stop()
            await self._exits.aclose()
            await self._providers.close()
            store.close()


@contextlib.asynccontextmanager
async def _only_while(background: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Run `background` beside the block. If it fails, stop the block and raise its error."""
    try:
        async with asyncio.TaskGroup() as group:
            task = group.create_task(background)
            yield
            task.cancel()
    except BaseExceptionGroup as failures:
        raise failures.exceptions[0] from failures.exceptions[0].__cause__
