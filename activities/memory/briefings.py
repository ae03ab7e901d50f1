"""A run's briefing. It is drafted as the run opens, and checked just before the first agent gets it.

By then the run is on its host, `setup` has usually run, and a cancel or a restart is handled as at any turn.
"""

import asyncio

from loopwright.activities.memory.checking import FactChecker
from loopwright.activities.runtime.effects import Effects, Recorder
from loopwright.adapters.store.database import Store, Tx
from loopwright.domain.runs.spec import Spec
from loopwright.features.memory.io.credit import read_credits
from loopwright.features.memory.logic.briefing import consult
from loopwright.features.memory.logic.checked import as_checked
from loopwright.features.memory.logic.credit import NO_CREDIT, Credits
from loopwright.features.memory.logic.evidence import evidence_of
from loopwright.features.memory.logic.rechecks import Runs
from loopwright.features.memory.schema.entries import Briefing
from loopwright.features.memory.schema.evidence import BriefingSource, CheckedBriefing


async def draft_briefing(store: Store, source: BriefingSource, credits: Credits = NO_CREDIT) -> Briefing:
    """A draft calls no fact verified. If there is no evidence to run, it is final."""
    draft = await asyncio.to_thread(_consult, source, {}, credits)
    if any(map(evidence_of, source.memory.all_entries)):
        draft.source = await store.put(source)
    return draft


def started_from(briefing: Briefing) -> str:
    count = sum(not given.startswith("skill:") for given in briefing.given)
    entries = f"{count:,} {'entry' if count == 1 else 'entries'}"
    return ", and the Skill ".join([f"Started from {entries} in memory", *briefing.loaded])


class Briefings:
    def __init__(self, store: Store, effects: Effects, checker: FactChecker) -> None:
        self._store, self._effects, self._checker = store, effects, checker

    async def checked(self, spec: Spec, run: str, draft: Briefing) -> Briefing:
        """Every agent of a run gets the same briefing. A child checks it again, on its own tree."""
        if not (ref := draft.source):
            return draft

        async def job(_interrupted: bool) -> Recorder[CheckedBriefing]:
            source, repo = await self._store.load(ref, BriefingSource), spec.place.origin
            credits = NO_CREDIT if spec.site.sealed else await read_credits(self._store, repo)
            ran = await self._checker.check(
                spec, run, source.memory, lambda runs: _consult(source, runs, credits).given
            )
            chosen = await asyncio.to_thread(_consult, source, ran, credits)
            final = draft.model_copy(update={name: getattr(chosen, name) for name in chosen.model_fields_set})

            def keep(tx: Tx) -> CheckedBriefing:
                if not spec.site.sealed:
                    tx.memory.record_given(repo, tx.records.root(run), final.given)
                if final.given and not spec.depth:
                    tx.records.note(run, "memory", started_from(final))
                return CheckedBriefing(briefing=tx.blobs.put(final))

            return keep

        done = await self._effects.once(f"{run}/briefing", run, CheckedBriefing, job, repeatable=True)
        return await self._store.load(done.briefing, Briefing)


def _consult(source: BriefingSource, runs: Runs, credits: Credits) -> Briefing:
    return consult(as_checked(source.memory, runs), source.goal, source.skill, credits, source.size)
