"""Opens and concludes an evaluation."""

import asyncio

from loopwright.activities.evals.case_checks import CaseChecks
from loopwright.activities.runtime.defining import implements
from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.host.rivals import filled_in
from loopwright.adapters.store.database import Store, Tx
from loopwright.domain.agent.makers import BUILT_IN
from loopwright.domain.runs.context import Run
from loopwright.domain.runs.status import Ending
from loopwright.features.evals.io.measurable import cases_with_memory
from loopwright.features.evals.io.past import earlier_transcripts
from loopwright.features.evals.io.suites import MemoryCopies, load_suite
from loopwright.features.evals.logic.lessons import TranscriptHistory
from loopwright.features.evals.logic.needs import require_cases
from loopwright.features.evals.logic.results import headline, shown_arm, why_ungraded
from loopwright.features.evals.logic.suites import held_out
from loopwright.features.evals.schema import workflow as schema
from loopwright.features.evals.schema.results import CaseSummary, SuiteSummary, TrialResult
from loopwright.features.memory.io.repository import MemoryRepository


class EvaluationActivities:
    def __init__(
        self,
        store: Store,
        mirrors: Mirrors,
        repository: MemoryRepository,
        copies: MemoryCopies,
        checks: CaseChecks,
    ) -> None:
        self._store, self._mirrors, self._checks = store, mirrors, checks
        self._repository, self._copies = repository, copies

    @implements(schema.OPEN_SUITE)
    async def open_suite(self, run: Run) -> schema.OpenedSuite:
        """Pin the suite and memory as they are now, so that later edits change nothing. Try the checks."""
        spec = await self._store.spec(run.key)
        request, suite = spec.request, await asyncio.to_thread(load_suite, spec)
        assert isinstance(request, schema.EvaluateRequest)
        for commit in {case.commit for case in suite.cases if case.commit}:
            await self._mirrors.fetch(spec.site.repo, commit)
        memory = (await self._repository.copy(spec.place, suite.target)).without_suite(suite.cases)
        if request.job == "measure":
            suite.cases = await cases_with_memory(self._store, spec, memory, suite.cases)
        unseen = held_out(suite.cases)
        rivals = {rival.name: await asyncio.to_thread(filled_in, spec, rival) for rival in request.rivals}
        for rival in rivals.values() if suite.agent else ():
            rival.maker = BUILT_IN  # The setting `maker` does not apply to an agent file.

        def pin(tx: Tx) -> SuiteSummary:
            reads = "history" in request.arms
            history = earlier_transcripts(tx, run.key, suite) if reads else TranscriptHistory()
            outline = SuiteSummary(
                **suite.model_dump(include={"name", "path"}),
                cases=[CaseSummary(id=c.id, tags=c.tags, held_out=c.id in unseen) for c in suite.cases],
                arms=[] if request.job == "improve" else request.arm_names,
                rivals=rivals,
                shown_arm=shown_arm(request.arm_names),
                sequential=request.sequential,
                suite=tx.blobs.put(suite),
                memory=tx.blobs.put(memory),
                history=tx.blobs.put(history),
            )
            tx.results.put(run.key, outline)
            return outline

        outline = await self._store.write(pin)
        outline.broken = await self._checks.broken(run, spec, suite.cases)
        if outline.broken:
            await self._store.write(lambda tx: tx.results.put(run.key, outline))
        require_cases(request, suite.cases, outline.broken)
        broken = [place for place, case in enumerate(suite.cases) if case.id in outline.broken]
        return schema.OpenedSuite(
            marks=[schema.mark_of(case.id) for case in suite.cases],
            train=[
                place for place, case in enumerate(outline.cases) if not (case.held_out or place in broken)
            ],
            broken=broken,
            memory=outline.memory,
            history=outline.history,
        )

    @implements(schema.CONCLUDE)
    async def conclude(self, ended: tuple[str, Ending]) -> Ending:
        run, ending = ended

        def conclude(tx: Tx) -> Ending:
            if ending.status == "out_of_budget":
                _mark_unpaid(tx, run)
            status = tx.records.status(run)
            assert status.evaluation
            if ending.succeeded and (reason := why_ungraded(status.evaluation)):
                return Ending(status="error", reason=reason)
            ending.reason = f"{headline(status.cases, status.evaluation)} {ending.reason}".strip()
            return ending

        return await self._store.write(conclude)

    @implements(schema.REMOVE_COPIES)
    async def remove_copies(self, run: str) -> None:
        await asyncio.to_thread(self._copies.remove, run)


def _mark_unpaid(tx: Tx, run: str) -> None:
    outline = tx.results.one(run, SuiteSummary)
    tried = {(trial.arm, trial.case) for trial in tx.results.all(run, TrialResult)}
    for arm, case in ((arm, case) for arm in outline.arms for case in outline.ids):
        if (arm, case) not in tried and case not in outline.broken:
            reason = "The budget ran out before it began."
            unpaid = TrialResult(case=case, arm=arm, outcome="error", reason=reason, out_of_budget=True)
            tx.results.put(run, unpaid, f"unpaid-{arm}-{case}")
