"""Builds a run's `Spec` from the user's settings, repository and memory."""

import asyncio
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

from pydantic import TypeAdapter

from loopwright.activities.agent.instructions import pin_instructions
from loopwright.activities.runtime.dependencies import RunMemory, SharedAdapters
from loopwright.activities.runtime.run_dependencies import checks_of, choose_dependencies
from loopwright.activities.verify.screenshots import pin_visual_baselines
from loopwright.adapters.git.landing import is_merged, only_on_results
from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.host.kinds import run_kind
from loopwright.adapters.host.machine import Host
from loopwright.adapters.llm.connectors import Connectors
from loopwright.adapters.store.database import Store
from loopwright.domain.common.errors import LoopwrightError, Unavailable
from loopwright.domain.common.text import digest, is_url, one_line
from loopwright.domain.llm.routing import account_subject
from loopwright.domain.runs.landing import check_landable, conflict, take_rules
from loopwright.domain.runs.requests import AnyRequest, GoalRequest, VerifyRequest
from loopwright.domain.runs.schema import ChildInput
from loopwright.domain.runs.spec import InheritedState, IsolatedSetup, Spec
from loopwright.domain.runs.status import RunStatus
from loopwright.domain.workspace.environment import CommandOptions

_REQUESTS: TypeAdapter[AnyRequest] = TypeAdapter(AnyRequest)
_INHERITED = ("base", "snapshot", "withheld_edits", "criteria", "stages")


class SpecBuilder:
    def __init__(
        self,
        shared: SharedAdapters,
        memory: RunMemory,
        connectors: Connectors,
        check_can_publish: Callable[[CommandOptions], None],
    ) -> None:
        self._store, self._host, self._mirrors = shared.store, shared.host, shared.mirrors
        self._memory, self._connectors, self._check_can_publish = memory, connectors, check_can_publish

    async def pin(self, key: str, request: AnyRequest) -> Spec:
        if not (is_url(request.repo) or Path(request.repo).is_absolute()):
            raise LoopwrightError(f"`repo` must be an absolute path or a URL, not {request.repo!r}.")
        if request.fired and (text := request.fired.context):
            request.context = await self._store.text(text)
        spec = await asyncio.to_thread(self._host.prepare, request)
        if spec.publication:
            self._check_can_publish(spec.site)
        repo = spec.site.repo
        for commit in dict.fromkeys((spec.base, spec.start)):
            await self._mirrors.fetch(repo, commit)
        if request.include_uncommitted:
            edited = await self._mirrors.snapshot(repo, spec.start)
            spec.snapshot, spec.start = edited != spec.start, edited
            spec.base = spec.base if isinstance(request, VerifyRequest) else edited
        if isinstance(request, GoalRequest) and request.continues:
            await self._continue(spec, request.continues)
        if isinstance(request, VerifyRequest) and request.rerun:
            await self._inherit(spec, request.rerun)
        elif isinstance(request, VerifyRequest) and request.lands:
            await merge_results_into(spec, request.lands, self._store, self._mirrors, self._host)

        if await self._is_strangers(spec):
            spec.confine_to_public(key)
        spec.site.base = spec.base
        await choose_dependencies(key, spec, self._store, self._mirrors)
        spec.mcp_tools = await self._connectors.describe(spec.options.connectors)
        spec.untrusted |= bool(spec.options.connectors) or await self._builds_on_untrusted(spec)
        await self._memory.brief(key, spec, run_kind(request.kind).starter_skill)
        await pin_visual_baselines(spec, self._store, self._mirrors, self._memory)
        spec.subjects.append(f"goal:{digest(spec.site.origin, request.goal)}")
        spec.subjects += [f"routine:{request.fired.routine}"] if request.fired else []
        account = account_subject(datetime.now().astimezone().date())
        spec.lineup.avoid(await self._store.refusals([*spec.subjects, account]))
        await pin_instructions(spec, self._store, self._mirrors)
        return spec

    async def pin_child(self, child: ChildInput) -> Spec:
        """Build a child's spec from its parent's settings, powers and memory. The root's deadline holds."""
        parent, task = await self._store.spec(child.parent.key), child.ticket
        request = _REQUESTS.validate_json(await self._store.text(task.request))
        spec = await asyncio.to_thread(self._host.prepare_child, parent, request)
        spec.start = task.commit or parent.base
        spec.base = parent.base if task.kind == "verify" else spec.start
        spec.legacy, spec.publishes = InheritedState(submission=task.submission), task.publish
        spec.depth, spec.site.installs_of = parent.depth + 1, child.parent.root_key
        spec.site.checks = list(dict.fromkeys([*parent.site.checks, *checks_of(spec)]))
        if task.seat:
            await self._isolate(spec, await self._store.load(task.seat, IsolatedSetup))
        await pin_visual_baselines(spec, self._store, self._mirrors, self._memory)
        return spec

    async def _builds_on_untrusted(self, spec: Spec) -> bool:
        """Tell whether the run starts from an untrusted run's work, which the owner has yet to merge."""
        unmerged = await asyncio.to_thread(only_on_results, spec.site.repo, spec.start)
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

    async def _inherit(self, spec: Spec, run_id: str) -> RunStatus:
        """Keep an earlier run's base and criteria, so that the whole change is judged by the same rules."""
        key = await self._store.find_run(run_id) or ""
        earlier = await self._store.status(key) if key else None
        if not (earlier and earlier.ended and earlier.repo == spec.site.origin):
            problem = "is not an ended run of this repository. See `loopwright list`."
            raise LoopwrightError(f"{run_id!r} {problem}")
        # Work on a host that is gone cannot be waited for, so the run then starts from the last checkpoint.
        if earlier.unsaved and not await self._store.silent_host_of(key):
            raise Unavailable(f"The work of {run_id} is not on its branch yet. {earlier.unsaved}")
        pinned = await self._store.spec(key)
        if not pinned.criteria:
            raise LoopwrightError(
                f"{run_id} had no criteria to go on from. `loopwright status` lists its parts."
            )
        if why_not := run_kind(earlier.kind).why_not_continued:
            raise LoopwrightError(f"{run_id} {why_not}")
        spec.site.inherits, spec.site.folder = key, pinned.site.folder
        spec.untrusted |= pinned.untrusted
        for name in _INHERITED:
            setattr(spec, name, getattr(pinned, name))
        spec.start, spec.warnings = earlier.commit or pinned.start, []
        spec.protected = list(dict.fromkeys((*pinned.protected, *spec.protected)))
        spec.options.allow_failing += pinned.options.allow_failing
        spec.options.allow_test_changes |= pinned.options.allow_test_changes
        spec.legacy = await self._store.inherited(key)
        spec.legacy.accepted = earlier.status in ("verified", "already_satisfied")
        return earlier

    async def _continue(self, spec: Spec, run_id: str) -> None:
        """Start from the tip of an earlier run's branch, which the user may have added to."""
        earlier = await self._inherit(spec, run_id)
        if earlier.status == "rejected":  # A second verifier might pass what the user turned down.
            spec.legacy.steering.append(earlier.reason)
            spec.options.require_approval = True
        branch = earlier.branch
        if branch and (tip := await asyncio.to_thread(self._host.tip, spec.site.repo, branch)):
            await self._mirrors.fetch(spec.site.repo, tip)
            spec.start = tip


async def merge_results_into(spec: Spec, ids: list[str], store: Store, mirrors: Mirrors, host: Host) -> None:
    """Make the spec start on the merge of these runs' branches, and judge it by all their rules."""
    repo, spec.base = spec.site.repo, spec.start
    results, answers, changed = [], [], dict[str, list[str]]()
    for run_id in dict.fromkeys(ids):
        key, run = await _result(store, run_id)
        check_landable(run, spec.site.origin)
        result = await store.spec(key)
        # The user may have added to the branch, or deleted it.
        commit = await asyncio.to_thread(host.tip, repo, run.branch or "") or run.commit or result.start
        await mirrors.fetch(repo, commit)
        if await asyncio.to_thread(is_merged, repo, result.base, commit, spec.base):
            raise LoopwrightError(f"{run_id} is merged already. Leave it out.")
        spec.start, files = await mirrors.merge(repo, spec.start, commit, f"Land {one_line(run_id, 200)}\n")
        if files:
            raise conflict(run_id, files, changed)
        changed[run_id] = await mirrors.changed(repo, result.base, commit)
        results.append(result)
        answers += [f"Of {run_id}:\n{run.answer}"] if run.answer else []
    take_rules(spec, results)
    if answers:
        spec.legacy.submission = await store.put("\n\n".join(answers))


async def _result(store: Store, run_id: str) -> tuple[str, RunStatus]:
    if not (key := await store.find_run(run_id)):
        raise LoopwrightError(f"There is no run {run_id!r} in this home. `loopwright list` shows them.")
    run = await store.status(key)
    submission = (await store.inherited(key)).submission
    run.answer = run_kind(run.kind).answer_to_judge(run, await store.text(submission) if submission else None)
    return key, run
