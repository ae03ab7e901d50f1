"""Lists a backlog's tasks, and briefs each once what it comes after is done."""

import asyncio
import contextlib

from loopwright.activities.runtime.defining import implements
from loopwright.activities.runtime.dependencies import SharedAdapters
from loopwright.adapters.git.ancestry import is_ancestor
from loopwright.adapters.git.command import GitError
from loopwright.adapters.git.landing import is_merged
from loopwright.adapters.host.finishing import Finisher
from loopwright.adapters.store.database import Tx
from loopwright.domain.commits.branches import numbered
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.runs.fates import TAKEN
from loopwright.domain.runs.schema import ChildTask
from loopwright.domain.runs.spec import Spec
from loopwright.domain.runs.status import Ending
from loopwright.features.backlog.io import listing, reading
from loopwright.features.backlog.kind import check_task
from loopwright.features.backlog.logic import branch_for, endings, goal_for, task_name
from loopwright.features.backlog.schema import workflow as schema
from loopwright.features.backlog.schema.stored import ListedTask, Tally
from loopwright.features.backlog.schema.tasks import TASKS
from loopwright.features.publishing.io.github import GitHub
from loopwright.features.publishing.io.remote import fetch

_MOST_NAMESAKES = 50


class BacklogActivities:
    def __init__(self, shared: SharedAdapters) -> None:
        self._store, self._mirrors, self._host = shared.store, shared.mirrors, shared.host
        self._home, self._github = shared.settings.home, GitHub(lambda: shared.current_settings().github_api)

    @implements(schema.LIST_TASKS)
    async def list_tasks(self, run: str) -> schema.Listing:
        spec, tasks = await self._store.spec(run), await self._store.read(reading.tasks_given, run)
        await listing.refresh_earlier(self._store, self._home, spec, tasks)
        return await self._store.write_in(run, listing.list_tasks, run, spec)

    @implements(schema.ADD_TASK)
    async def add_task(self, addition: schema.Addition) -> schema.Listing:
        spec = await self._store.spec(addition.run)
        await asyncio.to_thread(check_task, addition.task, spec)
        await listing.refresh_earlier(self._store, self._home, spec, [addition.task])
        return await self._store.write_in(addition.run, listing.add_task, addition, spec)

    @implements(schema.NEXT_TASKS)
    async def next_tasks(self, progress: schema.Progress) -> schema.NextTasks:
        ready, found = await self._store.read(reading.ready_tasks, progress.run, progress.started)
        for task in ready:
            if len(found.tickets) == progress.room:
                break
            try:
                ticket = await self._ticket(progress.run, task)
            except GitError as error:
                ticket = Ending(status="error", reason=f"What it comes after could not be merged. {error}")
            if isinstance(ticket, Ending):
                await self.note_setback(schema.Setback(run=progress.run, number=task.number, ending=ticket))
            else:
                found.tickets[task.number] = ticket
        return found

    @implements(schema.NOTE_SETBACK)
    async def note_setback(self, setback: schema.Setback) -> None:
        changes: dict[str, object] = {"ending": setback.ending, "unpublished": setback.unpublished}
        await self._store.write_in(setback.run, _amend, setback.run, setback.number, changes)

    @implements(schema.TALLY_TASKS)
    async def tally_tasks(self, run: str) -> Ending:
        ending = endings.backlog_ending(await self._store.read(reading.statuses, run, endings.NOT_BEGUN))
        await self._store.put_result(run, Tally(ending=ending))
        return ending

    async def _ticket(self, run: str, task: ListedTask) -> ChildTask | Ending:
        spec = await self._store.spec(run)
        publication = spec.publication and spec.publication.for_a_part
        results = await self._store.read(reading.results_before, run, task)
        needed = [each for each in results if not await asyncio.to_thread(_is_in_base, spec, each)]
        if publication and any([(await self._store.spec(each.key)).snapshot for each in needed]):
            return endings.ON_UNCOMMITTED
        if isinstance(commit := await self._join(run, spec, needed), Ending):
            return commit
        unmerged = (each.shown for each in needed if each.shown.fate not in TAKEN)
        return ChildTask(
            name=task_name(task.number),
            kind="goal",
            request=await self._store.put(goal_for(task.task, spec)),
            phase=TASKS,
            commit=commit,
            publish=True,
            branch=await self._free_branch(run, spec, task) if publication else _branch(task),
            allowance=task.allowance,
            retries=task.retries,
            publication=publication,
            builds_on=[each.pull_request or each.branch or each.id or "" for each in unmerged],
        )

    async def _join(self, run: str, spec: Spec, needed: list[reading.Found]) -> str | Ending:
        """A task's branch holds the commit that it starts from, so that must not be a draft."""
        commit, finisher = spec.base, Finisher(self._store, self._mirrors, run, spec)
        for task in (each.chain[-1] for each in needed):
            result, message = task.commit or spec.base, f"Merge {task.branch or task.id}\n"
            merged, conflicts = await self._mirrors.merge(spec.site.repo, commit, result, message)
            if conflicts:
                return endings.held_up_by_conflicts(conflicts)
            backlog, _ = await self._store.workflow_of(run)
            commit = merged if merged in (commit, result) else await finisher.finish_merge(backlog, merged)
        return commit

    async def _free_branch(self, run: str, spec: Spec, task: ListedTask) -> str:
        """Pass over the names that the remote or a pull request has, which the repository may not know of."""
        ours = {each.branch for each in await self._store.read(reading.listed_tasks, run)}
        names = (numbered(_branch(task), number) for number in range(1, _MOST_NAMESAKES + len(ours)))
        for name in () if task.branch else (each for each in names if each not in ours):
            if not await self._is_taken(spec, spec.options.branch_prefix + name):
                await self._store.write_in(run, _amend, run, task.number, {"branch": name})
                return name
        return task.branch or _branch(task)

    async def _is_taken(self, spec: Spec, branch: str) -> bool:
        repo, repository = spec.site.repo, (spec.publication and spec.publication.repository) or ""
        if await asyncio.to_thread(self._host.tip, repo, branch):
            return True
        with contextlib.suppress(LoopwrightError):  # The work can go on, and publishing will name the fault.
            if await self._github.find_pull_request(repository, branch):
                return True
            return any(await asyncio.to_thread(fetch, repo, [f"refs/heads/{branch}"], self._github.api()))
        return False


def _branch(task: ListedTask) -> str:
    return branch_for(task.task.subject, task.number)


def _is_in_base(spec: Spec, result: reading.Found) -> bool:
    """A result may be merged on GitHub, while the base has not been pulled since."""
    repo, run = spec.site.repo, result.chain[-1]
    if result.shown.fate in TAKEN and result.arrival and is_ancestor(repo, result.arrival, spec.base):
        return True
    is_old = result.shown.earlier or result.shown.fate in TAKEN
    return is_old and is_merged(repo, run.base or spec.base, run.commit or spec.base, spec.base)


def _amend(tx: Tx, run: str, number: int, changes: dict[str, object]) -> None:
    listed = tx.results.one(run, ListedTask, str(number))
    tx.results.put(run, listed.model_copy(update=changes), str(number))


def build_activities(shared: SharedAdapters) -> list[object]:
    return [BacklogActivities(shared)]
