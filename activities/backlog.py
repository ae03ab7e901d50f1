"""Briefs a backlog's tasks, merges what they come after, and records those that never began."""

from loopwright.activities.runtime.defining import implements
from loopwright.activities.runtime.dependencies import SharedAdapters
from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.host.finishing import Finisher
from loopwright.adapters.store.database import Store, Tx
from loopwright.domain.runs.options import Allowance
from loopwright.domain.runs.schema import ChildTask, MergeResult, child_key
from loopwright.features.backlog.logic import branch_for, goal_for, task_name
from loopwright.features.backlog.schema import workflow as schema


class BacklogActivities:
    def __init__(self, store: Store, mirrors: Mirrors) -> None:
        self._store, self._mirrors = store, mirrors

    @implements(schema.BRIEF_TASKS)
    async def brief_tasks(self, run: str) -> schema.TaskTickets:
        spec = await self._store.spec(run)
        request = spec.request
        assert isinstance(request, schema.BacklogRequest)
        allowance = Allowance(dollars=request.task_budget, share=1 / len(request.tasks))

        def ticket(tx: Tx, number: int, task: schema.Task) -> ChildTask:
            return ChildTask(
                name=task_name(number),
                kind="goal",
                request=tx.blobs.put(goal_for(task, spec)),
                phase="tasks",
                publish=True,
                branch=branch_for(task.title, number),
                allowance=allowance,
            )

        def brief(tx: Tx) -> schema.TaskTickets:
            return schema.TaskTickets(tickets=[ticket(tx, *each) for each in enumerate(request.tasks, 1)])

        return await self._store.write(brief)

    @implements(schema.JOIN_TASKS)
    async def join_tasks(self, needed: schema.Prerequisites) -> MergeResult:
        """A task's branch holds the commit that it starts from, so that must not be a draft."""
        spec, (backlog, _) = await self._store.spec(needed.run), await self._store.workflow_of(needed.run)
        commit, finisher = spec.base, Finisher(self._store, self._mirrors, needed.run, spec)
        for number in needed.tasks:
            task = await self._store.status(child_key(needed.run, task_name(number)))
            result, message = task.commit or task.base or spec.base, f"Merge {task.branch or task.id}\n"
            merged, conflicts = await self._mirrors.merge(spec.site.repo, commit, result, message)
            if conflicts:
                return MergeResult(commit=merged, conflicts=conflicts)
            commit = merged if merged in (commit, result) else await finisher.finish_merge(backlog, merged)
        return MergeResult(commit=commit, conflicts=[])

    @implements(schema.NOTE_UNSTARTED)
    async def note_unstarted(self, task: schema.UnstartedTask) -> None:
        await self._store.write(lambda tx: tx.results.put(task.run, task, str(task.number)))


def build_activities(shared: SharedAdapters) -> list[object]:
    return [BacklogActivities(shared.store, shared.mirrors)]
