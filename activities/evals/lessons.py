"""Learns from a trial: into a scratch copy between cases, or into the real memory."""

import asyncio

from loopwright.activities.evals.trials import comparable_cost
from loopwright.activities.runtime.defining import implements
from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.store.database import Store, Tx
from loopwright.domain.runs.context import Run
from loopwright.features.evals.io.isolation import TrialIsolation
from loopwright.features.evals.logic.lessons import TranscriptHistory, feedback, lesson_of, regression_edits
from loopwright.features.evals.logic.results import shift, with_costs
from loopwright.features.evals.schema import workflow as schema
from loopwright.features.evals.schema.results import CaseChanges, SuiteSummary, TrialResult
from loopwright.features.memory.io.repository import MemoryRepository
from loopwright.features.memory.io.writer import MemoryWriter, today
from loopwright.features.memory.schema.distill import DistillTask

_EARLIER_RUNS = 1000


class LessonActivities:
    def __init__(
        self,
        store: Store,
        mirrors: Mirrors,
        repository: MemoryRepository,
        writer: MemoryWriter,
        isolation: TrialIsolation,
    ) -> None:
        self._store, self._mirrors, self._repository = store, mirrors, repository
        self._writer, self._isolation = writer, isolation

    @implements(schema.CHOOSE_LESSONS)
    async def choose_lessons(self, state: schema.EvaluationState) -> list[schema.Lesson]:
        """Return the cases whose outcome changed since the suite last ran, and note them in STATE.md."""
        run, spec = state.run, await self._store.spec(state.run.key)
        moved = await self._store.write(_shift, run)
        if not (moved and spec.options.learn):
            return []
        suite = await self._isolation.suite(run.key)
        edits = regression_edits(suite.name, moved, await self._repository.read(spec.place), today())
        await self._writer.write(run.key, "regressions", edits)
        trials = await self._store.results(run.key, TrialResult)
        repeats = {(trial.case, trial.outcome): trial.repeat for trial in trials}
        lessons = []
        for place, case in enumerate(suite.cases):
            if (passes := case.id in moved.newly_passing) or case.id in moved.newly_failing:
                repeat = repeats[case.id, "passed" if passes else "failed"]
                trial = schema.TrialTask(
                    run=run, case=place, mark=schema.mark_of(case.id), repeat=repeat, variant=state.variant
                )
                lessons.append(schema.Lesson(trial=trial, was="failed" if passes else "passed"))
        return lessons[: schema.MOST_LESSONS]

    @implements(schema.OPEN_LESSON)
    async def open_lesson(self, lesson: schema.Lesson) -> DistillTask | None:
        """Prepare to distill a trial. Return None if its arm keeps transcripts instead."""
        trial, root = lesson.trial, lesson.trial.run
        if not trial.variant.memory:
            return None
        spec, result = await self._store.spec(trial.key), await self._result(trial)
        commit = (await self._store.status(trial.key)).commit or spec.base
        await self._isolation.seal(root.key, trial.name, commit)
        if not lesson.was:
            memory = await self._isolation.memory(trial.variant.memory)
            await asyncio.to_thread(self._isolation.copies.lay_out, root.key, trial.name, memory)
        run = root.model_copy(update={"key": trial.key, "id": result.run, "base": spec.base})
        opened = spec.opened(run, {spec.base: await self._mirrors.tree(spec.site.mirror, spec.base)})
        return DistillTask(opened=opened, name="lesson", commit=commit, ending=feedback(result, lesson.was))

    @implements(schema.UNSEAL_LESSON)
    async def unseal_lesson(self, lesson: schema.Lesson) -> None:
        await self._isolation.unseal(lesson.trial.run.key, lesson.trial.name)

    @implements(schema.CLOSE_LESSON)
    async def close_lesson(self, lesson: schema.Lesson) -> schema.Variant:
        """Record the lesson, and return the variant that the next case gets."""
        trial, variant = lesson.trial, lesson.trial.variant.model_copy()
        place, result = (await self._store.spec(trial.key)).place, await self._result(trial)
        suite = await self._isolation.suite(trial.run.key)
        in_scratch = variant.memory and not lesson.was
        learned = await self._repository.copy(place, suite.target) if in_scratch else None

        def close(tx: Tx) -> schema.Variant:
            if variant.history:
                earlier = tx.blobs.load(variant.history, TranscriptHistory)
                entries = tx.transcripts.ends(trial.key, 100)
                variant.history = tx.blobs.put(earlier.after(entries, feedback(result, None).reason))
            elif not result.lesson:
                result.lesson = lesson_of([c for c in tx.memory.changes(place.origin) if c.run == result.run])
                costs = tx.ledger.costs(trial.run.root_key, trial.key)
                result.cost_usd += sum(c.cost_usd for c in costs if c.role in ("distiller", "confirmer"))
                if not lesson.was:  # In a sequence, learning is part of what the arm costs.
                    result.comparable_cost_usd = comparable_cost(tx, trial)
                tx.results.put(trial.run.key, result, trial.name)
            if learned:
                variant.memory = tx.blobs.put(learned.without_suite(suite.cases))
            return variant

        return await self._store.write(close)

    async def _result(self, trial: schema.TrialTask) -> TrialResult:
        return await self._store.result(trial.run.key, TrialResult, trial.name)


def _shift(tx: Tx, run: Run) -> CaseChanges | None:
    outline = tx.results.one(run.key, SuiteSummary)
    for key in tx.records.ended_before(run.key, _EARLIER_RUNS):
        other = tx.results.get(key, SuiteSummary)
        if other and other.path == outline.path and "memory" in other.arms and not other.sequential:
            before = tx.records.status(key)
            if any(case.outcome != "error" for case in before.cases):
                now = tx.records.status(run.key)
                assert before.evaluation and now.evaluation
                moved = shift(before.id, before.cases, run.id, now.cases)
                moved = with_costs(moved, before.evaluation, now.evaluation)
                tx.results.put(run.key, moved)
                return moved
    return None
