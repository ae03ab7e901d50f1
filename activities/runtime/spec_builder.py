"""Builds a run's `Spec` from the user's settings, repository and memory.

A run's first activity calls this once, and stores the spec under the run's key. Later steps read the spec, so
an edit of the settings or a new commit changes nothing in a live run. A workflow gets only the few values
that it decides by, as its `RunContext`. A child's spec is built from its parent's, and a revision's from the
ended run's.
"""

import asyncio
import os
from collections.abc import Awaitable, Callable
from datetime import datetime
from pathlib import Path

from pydantic import TypeAdapter

from loopwright.activities.agent.instructions import pin_instructions
from loopwright.activities.runtime.dependencies import RunMemory, SharedAdapters
from loopwright.activities.runtime.finishing import pin_commit_style
from loopwright.activities.runtime.merging import merge_results_into
from loopwright.activities.runtime.revisions import Revisions
from loopwright.activities.runtime.run_dependencies import checks_of, choose_dependencies, on_results_only
from loopwright.activities.verify.screenshots import pin_visual_baselines
from loopwright.adapters.git.ancestry import branch_named
from loopwright.adapters.host.kinds import run_kind
from loopwright.adapters.host.models import models_called
from loopwright.adapters.host.tasks import side_by_side
from loopwright.adapters.llm.connectors import Connectors
from loopwright.adapters.llm.credentials import require_library, require_variables
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import digest, is_url
from loopwright.domain.llm.routing import account_subject
from loopwright.domain.runs.requests import AnyRequest, GoalRequest, VerifyRequest
from loopwright.domain.runs.revisions import keep_feedback, unheeded
from loopwright.domain.runs.schema import ChildInput
from loopwright.domain.runs.spec import InheritedState, IsolatedSetup, Spec
from loopwright.domain.workspace.environment import CommandOptions
from loopwright.features.publishing.schema.issues import Issue, IssueName, issue_name

_REQUESTS: TypeAdapter[AnyRequest] = TypeAdapter(AnyRequest)


class SpecBuilder:
    def __init__(
        self,
        shared: SharedAdapters,
        memory: RunMemory,
        connectors: Connectors,
        revisions: Revisions,
        check_can_publish: Callable[[CommandOptions], None],
        fetch_issue: Callable[[Spec, IssueName], Awaitable[Issue]],
        note_corrections: Callable[[Spec], Awaitable[None]],
    ) -> None:
        self._store, self._host, self._mirrors = shared.store, shared.host, shared.mirrors
        self._memory, self._connectors, self._check_can_publish = memory, connectors, check_can_publish
        self._revisions, self._fetch_issue, self._note_corrections = revisions, fetch_issue, note_corrections

    async def pin(self, key: str, request: AnyRequest) -> Spec:
        if isinstance(request, GoalRequest) and request.stored:
            request = await self._store.load(request.stored, GoalRequest)
        if request.fired and (text := request.fired.context):
            request.context = await self._store.text(text)
        earlier, warnings = None, list[str]()
        if isinstance(request, GoalRequest) and request.continues:
            earlier = await self._revisions.ended(request.continues, newest=True)
            warnings = unheeded(request, earlier.spec)
            request = await self._revisions.completed(request, earlier)
        if not (is_url(request.repo) or Path(request.repo).is_absolute()):
            raise LoopwrightError(f"`repo` must be an absolute path or a URL, not {request.repo!r}.")
        spec = await asyncio.to_thread(self._host.prepare, request)
        if request.needs_a_model:
            require_variables(models_called(spec), os.environ, "then run `loopwright up --restart`")
            for name in spec.lineup.models.keys() - spec.only_proxied:
                require_library(name, spec.lineup.models[name])
        if spec.publication:
            self._check_can_publish(spec.site)
        spec.issues = await self._issues(spec)
        spec.untrusted |= bool(spec.issues)
        await side_by_side(self._fetch(spec), *([self._note_corrections(spec)] if spec.options.learn else []))
        if isinstance(request, GoalRequest) and earlier:
            await self._revisions.revise(spec, request, earlier)
            spec.warnings += warnings
        if isinstance(request, VerifyRequest) and request.rerun:
            await self._revisions.inherit(spec, await self._revisions.ended(request.rerun))
        elif isinstance(request, VerifyRequest) and request.lands:
            await merge_results_into(spec, request.lands, self._store, self._mirrors, self._host)

        if await self._is_strangers(spec):
            spec.confine_to_public(key)
        spec.site.base = spec.base
        await side_by_side(self._equip(key, spec), pin_commit_style(spec, self._mirrors))
        return spec

    async def _fetch(self, spec: Spec) -> None:
        repo, request = spec.site.repo, spec.request
        for commit in dict.fromkeys((spec.base, spec.start)):
            await self._mirrors.fetch(repo, commit)
        if request.include_uncommitted:
            edited = await self._mirrors.snapshot(repo, spec.start, spec.site.toolchain.git_variables)
            spec.snapshot, spec.start = edited != spec.start, edited
            spec.base = spec.base if isinstance(request, VerifyRequest) else edited
        spec.target = await asyncio.to_thread(branch_named, repo, request.base or "HEAD")

    async def _equip(self, key: str, spec: Spec) -> None:
        """Fix what the run's agents get: dependencies, tools, memory, models and instructions."""
        request, unmerged = spec.request, await on_results_only(spec, self._store)
        await choose_dependencies(key, spec, unmerged, self._store, self._mirrors)
        spec.mcp_tools = await self._connectors.describe(spec.options.connectors)
        spec.untrusted |= bool(spec.options.connectors) or await self._builds_on_untrusted(spec, unmerged)
        await self._memory.brief(key, spec, run_kind(request.kind).starter_skill)
        await pin_visual_baselines(spec, self._store, self._mirrors, self._memory)
        spec.subjects.append(f"goal:{digest(spec.site.origin, request.goal)}")
        spec.subjects += [f"routine:{request.fired.routine}"] if request.fired else []
        account = account_subject(datetime.now().astimezone().date())
        spec.lineup.avoid(await self._store.refusals([*spec.subjects, account]))
        await pin_instructions(spec, self._store, self._mirrors)

    async def pin_child(self, child: ChildInput) -> Spec:
        """Build a child's spec from its parent's settings, powers and memory. The root's deadline holds."""
        parent, task = await self._store.spec(child.parent.key), child.ticket
        request = _REQUESTS.validate_json(await self._store.text(task.request))
        spec = await asyncio.to_thread(self._host.prepare_child, parent, request)
        spec.start = task.commit or parent.base
        spec.base = parent.base if task.kind == "verify" else spec.start
        spec.legacy, spec.publishes = InheritedState(submission=task.submission), task.publish
        spec.branch_name, spec.allowance = task.branch, task.allowance
        if task.allowance:
            spec.options.budget = task.allowance.of(parent.options.budget)
        spec.revises, spec.adds_to, spec.merges, spec.start_base = "", None, [], ""
        spec.issues = [issue.model_copy(update={"in_part": True}) for issue in parent.issues]
        if issues := await self._issues(spec):
            spec.issues, spec.untrusted = issues, True
        spec.untrusted |= await self._store.read(lambda tx: tx.records.is_untrusted(child.parent.key))
        spec.publication, spec.posts_itself = task.publication or parent.publication, bool(task.publication)
        spec.builds_on = task.builds_on
        if task.retries:
            keep_feedback(spec, await self._store.spec(task.retries))
        spec.depth, spec.site.installs_of = parent.depth + 1, child.parent.root_key
        spec.site.checks = list(dict.fromkeys([*parent.site.checks, *checks_of(spec)]))
        if task.seat:
            await self._isolate(spec, await self._store.load(task.seat, IsolatedSetup))
        await pin_visual_baselines(spec, self._store, self._mirrors, self._memory)
        return spec

    async def _issues(self, spec: Spec) -> list[Issue]:
        """A routine's issue is read as its event had it, since its author may edit it once it is labelled."""
        request = spec.request
        if request.fired and request.fired.issue:
            return [await self._store.load(request.fired.issue, Issue)]
        name = issue_name(request.issue) if isinstance(request, GoalRequest) else None
        return [await self._fetch_issue(spec, name)] if name else []

    async def _builds_on_untrusted(self, spec: Spec, unmerged: set[str]) -> bool:
        """Tell whether the run starts from an untrusted run's work, which the owner has yet to merge."""
        return bool(unmerged and unmerged & await self._store.untrusted_commits(spec.site.origin))

    async def _is_strangers(self, spec: Spec) -> bool:
        """Tell whether a fork fired the run, or fired one whose work it continues, rechecks or lands."""
        request = spec.request
        landed = request.lands if isinstance(request, VerifyRequest) else []
        earlier = [spec.site.inherits, *[await self._store.find_run(run_id) for run_id in landed]]
        inherited = [await self._store.is_strangers(key) for key in earlier if key]
        return any(inherited) or bool(request.fired and request.fired.fork)

    async def _isolate(self, spec: Spec, setup: IsolatedSetup) -> None:
        spec.site.sealed, spec.site.installs_of = setup.mirror, None
        spec.base, spec.site = setup.base, spec.site.at(setup.base, setup.inherits)
        spec.reads, spec.place, spec.briefing = setup.reads, setup.writes, setup.briefing
        spec.agents |= setup.agents
        await pin_instructions(spec, self._store, self._mirrors)
