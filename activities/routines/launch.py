"""Builds the request of an admitted firing's run."""

import asyncio
import posixpath

from loopwright.activities.runtime.defining import implements
from loopwright.adapters.git.landing import is_merged
from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.git.reading import short_diff
from loopwright.adapters.host.files import decode
from loopwright.adapters.host.machine import Host
from loopwright.adapters.store.database import Store, Tx
from loopwright.domain.commits.messages import run_trailer, with_trailers
from loopwright.domain.common.errors import LoopwrightError, Unavailable
from loopwright.domain.common.text import clip, one_line
from loopwright.domain.runs.requests import MAX_TEXT
from loopwright.domain.runs.status import RunStatus
from loopwright.features.publishing.io.github import GitHub
from loopwright.features.routines.io.backlogs import tasks_now
from loopwright.features.routines.io.upstream import Upstream
from loopwright.features.routines.logic import launches
from loopwright.features.routines.logic.queue import REMOVED
from loopwright.features.routines.schema.definitions import AppliedRoutine, Trigger
from loopwright.features.routines.schema.firings import PREPARE_LAUNCH, Firing, Launch


class LaunchActivities:
    def __init__(self, store: Store, host: Host, mirrors: Mirrors, github: GitHub) -> None:
        self._store, self._host, self._mirrors, self._github = store, host, mirrors, github

    @implements(PREPARE_LAUNCH)
    async def prepare_launch(self, run_id: str) -> Launch:
        firing, applied = await self._store.firing_with_routine(run_id)
        if not (firing and applied):
            raise LoopwrightError(REMOVED)
        try:
            launch = await self._launch(applied, firing)
        except Unavailable as error:  # The firing has no run yet whose status could name the outage.
            await self._store.write_under(None, _set_retrying, run_id, f"Still trying to fetch. {error}")
            raise
        await self._store.write_under(None, _set_retrying, run_id, "")
        return launch

    async def _launch(self, applied: AppliedRoutine, firing: Firing) -> Launch:
        trigger, upstream = firing.trigger, Upstream(applied.repo, applied.branch)
        # Commits that the user has yet to push must reach neither a pull request nor a fork.
        unpushed = not (applied.routine.publish.pull_request or trigger.fork)
        base = tip = await asyncio.to_thread(upstream.tip, unpushed)
        await self._mirrors.fetch(applied.repo, tip)
        if launches.verifies_event_commit(applied, trigger):
            base, _ = await self._event_commits(applied, trigger, tip)
        text, has_logs = await self._context(applied, trigger, tip)
        context = await self._store.put(text) if text else None
        listed = await tasks_now(applied, tip, trigger.fork, self._mirrors, self._github)
        request = launches.request_for(
            applied, trigger, base, await self._files(applied, tip), context, listed
        )
        request.fired.has_logs = has_logs
        if trigger.report and request.kind not in ("triage", "backlog"):
            request.fired.issue = await self._store.put(trigger.report)
        if not firing.work:
            return Launch(request=request, note=one_line(" ".join(listed.surprises), 1000) if listed else "")
        branches: list[str] = []
        merged, stale = tip, list[str]()
        fixes = await self._open_fixes(applied, firing, tip)
        for fix, head in fixes:
            branch = str(fix.branch)
            await self._mirrors.fetch(applied.repo, head)
            result, conflicts = await self._mirrors.merge(applied.repo, merged, head, f"Merge {branch}\n")
            if not (conflicts or result in (merged, head)):  # Runs start on it, so none will finish it.
                message = with_trailers(f"Merge {branch}", run_trailer(f"routine {applied.name}"))
                result = await self._mirrors.adopt(
                    applied.repo, result, message, applied.toolchain.git_variables
                )
            merged = merged if conflicts else result
            (stale if conflicts else branches).append(branch)
        await asyncio.to_thread(upstream.fetch, merged, self._mirrors.path(applied.repo))
        launch = launches.launch_on_open_fixes(request, merged, branches, stale)
        if applied.routine.publish.pull_request:
            launch.unpublished = await self._unpublished([fix for fix, _ in fixes if fix.branch in branches])
            launch.queue = self._host.queue
        return launch

    async def _unpublished(self, fixes: list[RunStatus]) -> list[str]:
        """List the keys of the root runs that owe a pull request. A triage posts for its fixes."""
        keys = []
        for fix in fixes:
            key = await self._store.find_run(fix.id.partition("/")[0])
            if key and all(post.branch != fix.branch for post in (await self._store.status(key)).published):
                keys.append(key)
        return list(dict.fromkeys(keys))

    async def _files(self, applied: AppliedRoutine, tip: str) -> dict[str, str]:
        """Read the routine's files from its branch, whatever is checked out or judged."""
        files = dict(applied.files)
        for field, path in launches.named_files(applied).items():
            is_a_path = field != "script" or posixpath.splitext(path)[1]
            if is_a_path and (data := await self._mirrors.read(applied.repo, tip, path)):
                files[field] = decode(data).text
        return files

    async def _event_commits(self, applied: AppliedRoutine, trigger: Trigger, tip: str) -> tuple[str, str]:
        upstream = Upstream(applied.repo, applied.branch)
        commits = trigger.base or tip, trigger.commit or tip
        for commit in commits:
            await asyncio.to_thread(upstream.fetch, commit)
            await self._mirrors.fetch(applied.repo, commit)
        # With nothing in common the commit would be its own base, and so give its own instructions.
        if not await asyncio.to_thread(upstream.are_related, *commits):
            raise LoopwrightError(f"{commits[1][:12]} shares no history with {applied.branch}.")
        return commits

    async def _context(self, applied: AppliedRoutine, trigger: Trigger, tip: str) -> tuple[str, bool]:
        """Return the trigger's text with its logs or diff, and whether it has CI logs."""
        more, has_logs = "", False
        try:
            if trigger.repository and trigger.workflow_run:
                more = await self._github.job_logs(trigger.repository, trigger.workflow_run)
                has_logs = bool(more)
            elif trigger.report and applied.routine.kind == "triage":  # It looks for a log in the text.
                more = trigger.report.body
            elif trigger.commit and trigger.base and not launches.verifies_event_commit(applied, trigger):
                base, commit = await self._event_commits(applied, trigger, tip)
                more = await self._mirrors.compare(applied.repo, base, commit, short_diff)
        except Unavailable:
            raise
        except LoopwrightError as error:
            more = f"The logs or the diff could not be fetched: {error}"
        return f"{trigger.text}\n\n{clip(more, MAX_TEXT - len(trigger.text) - 100)}".strip(), has_logs

    async def _open_fixes(
        self, applied: AppliedRoutine, firing: Firing, tip: str
    ) -> list[tuple[RunStatus, str]]:
        """Return the fixes for the same work that are neither merged nor discarded, each with its tip."""

        def undiscarded(tx: Tx) -> list[RunStatus]:
            fixes = tx.routines.fixes(applied.name, firing.work)
            return [run for *keys, run in fixes if not any(tx.records.is_discarded(key) for key in keys)]

        found = []
        for run in await self._store.read(undiscarded):
            head = await asyncio.to_thread(self._host.tip, applied.repo, str(run.branch))
            if head and not await asyncio.to_thread(is_merged, applied.repo, str(run.base), head, tip):
                found.append((run, head))
        return found


def _set_retrying(tx: Tx, run_id: str, text: str) -> None:
    if (firing := tx.routines.firing_to_change(run_id)) and firing.retrying != text:
        tx.routines.save(firing.model_copy(update={"retrying": text}))
