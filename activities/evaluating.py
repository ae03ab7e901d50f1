"""An evaluation's beginning and end."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from loopwright.activities.support import durable
from loopwright.domain.evals.copies import came_from, shown_in
from loopwright.domain.evals.history import History, transcript
from loopwright.domain.evals.outline import Heading, Outline, Suite, headline
from loopwright.domain.evals.results import TrialResult, shown_arm
from loopwright.domain.evals.steps import Opening, mark_of
from loopwright.domain.evals.suites import held_out
from loopwright.domain.requests import EvaluateRequest
from loopwright.domain.runs import Run
from loopwright.domain.status import Ending

if TYPE_CHECKING:
    from loopwright.adapters.git.mirror import Mirrors
    from loopwright.adapters.host import Host
    from loopwright.adapters.memory.copies import Copies
    from loopwright.adapters.memory.library import Library
    from loopwright.adapters.store.database import Store, Tx

_EARLIER_RUNS = 50


class Evaluating:
    def __init__(self, store: Store, host: Host, mirrors: Mirrors, library: Library, copies: Copies) -> None:
        self._store, self._host, self._mirrors = store, host, mirrors
        self._library, self._copies = library, copies

    @durable
    async def open_suite(self, run: Run) -> Opening:
        """Pin the suite and memory as they are now, so that later edits change nothing."""
        spec = await self._store.spec(run.key)
        request, suite = spec.request, await asyncio.to_thread(self._host.suite, spec)
        assert isinstance(request, EvaluateRequest)
        for commit in {case.commit for case in suite.cases if case.commit}:
            await self._mirrors.fetch(spec.site.repo, commit)
        memory = (await self._library.copy(spec.place, suite.target)).without_suite(suite.cases)
        unseen = held_out(suite.cases)

        def pin(tx: Tx) -> Outline:
            arms = [] if request.job == "improve" else request.arms
            outline = Outline(
                **suite.model_dump(include={"name", "path"}),
                cases=[Heading(id=c.id, tags=c.tags, held_out=c.id in unseen) for c in suite.cases],
                arms=list(arms),
                shown_arm=shown_arm(request.arms),
                sequential=request.sequential,
                suite=tx.blobs.put(suite),
                memory=tx.blobs.put(memory),
                history=tx.blobs.put(_history(tx, run.key, suite) if "history" in arms else History()),
            )
            tx.results.put(run.key, outline)
            return outline

        outline = await self._store.write(pin)
        return Opening(
            marks=[mark_of(case.id) for case in suite.cases],
            train=[place for place, case in enumerate(outline.cases) if not case.held_out],
            memory=outline.memory,
            history=outline.history,
        )

    @durable
    async def conclude(self, ended: tuple[str, Ending]) -> Ending:
        run, ending = ended

        def conclude(tx: Tx) -> Ending:
            if ending.status == "out_of_budget":
                _mark_unpaid(tx, run)
            status = tx.records.status(run)
            assert status.evaluation
            trials = status.evaluation.trials
            if ending.succeeded and trials and all(trial.outcome == "error" for trial in trials):
                return Ending(status="error", reason=f"No case could be graded. {trials[0].reason}")
            ending.reason = f"{headline(status.cases, status.evaluation)} {ending.reason}".strip()
            return ending

        return await self._store.write(conclude)

    @durable
    async def remove_copies(self, run: str) -> None:
        await asyncio.to_thread(self._copies.remove, run)


def _history(tx: Tx, run: str, suite: Suite) -> History:
    """Of earlier work in the repository, without the runs that met one of the cases."""
    history = History()
    for key in reversed(tx.records.ended_before(run, _EARLIER_RUNS)):
        entries = tx.transcripts.ends(key, 100) if not tx.results.get(key, Outline) else []
        if entries and not shown_in(suite.cases, [transcript(entries, 10**9)]):
            status = tx.records.status(key)
            if not any(came_from(case, status.id) for case in suite.cases):
                history = history.after(entries, f"{status.status}. {status.reason}")
    return history


def _mark_unpaid(tx: Tx, run: str) -> None:
    outline = tx.results.one(run, Outline)
    tried = {(trial.arm, trial.case) for trial in tx.results.all(run, TrialResult)}
    for arm, case in ((arm, case) for arm in outline.arms for case in outline.ids):
        if (arm, case) not in tried:
            reason = "The budget ran out before it began."
            unpaid = TrialResult(case=case, arm=arm, outcome="error", reason=reason, out_of_budget=True)
            tx.results.put(run, unpaid, f"unpaid-{arm}-{case}")
