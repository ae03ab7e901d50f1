"""Isolate an evaluation's child runs from the suite and from the real memory.

A trial's copy has no git history, suite, rubric files or memory files. What lies in `mounts`, `.venv` or
`node_modules` is not hidden, such as a cache or a newer release of the project itself.
"""

import asyncio
from collections.abc import Callable
from functools import lru_cache

from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.store.database import Store
from loopwright.domain.common.base import Ref
from loopwright.domain.runs.spec import IsolatedSetup
from loopwright.features.evals.io.past import earlier_transcripts, memory_before
from loopwright.features.evals.io.suites import MemoryCopies
from loopwright.features.evals.io.trial_commits import starting_commit, with_hidden_files
from loopwright.features.evals.logic.copies import MemoryCopy
from loopwright.features.evals.logic.lessons import TranscriptHistory
from loopwright.features.evals.logic.past import with_lessons
from loopwright.features.evals.logic.suites import EvalCase, Suite
from loopwright.features.evals.schema.results import SuiteSummary
from loopwright.features.evals.schema.workflow import EvaluateRequest
from loopwright.features.memory.schema.entries import MemoryLocation

_parsed: Callable[[str], Suite] = lru_cache(maxsize=4)(Suite.model_validate_json)


class TrialIsolation:
    def __init__(self, store: Store, mirrors: Mirrors, copies: MemoryCopies) -> None:
        self._store, self._mirrors, self.copies = store, mirrors, copies

    async def suite(self, run: str) -> Suite:
        summary = await self._store.result(run, SuiteSummary)
        return _parsed(await self._store.text(summary.suite))

    async def memory(self, ref: Ref | None) -> MemoryCopy:
        return await self._store.load(ref, MemoryCopy) if ref else MemoryCopy()

    async def memory_for(self, run: str, case: EvalCase, ref: Ref | None) -> MemoryCopy:
        """Return this version of memory, less what it has learned from the case or since its commit."""
        memory = await self.memory(ref)
        if case.memory_before and memory.files:
            spec, suite = await self._store.spec(run), await self.suite(run)
            pinned = await self.memory((await self._store.result(run, SuiteSummary)).memory)
            past = await memory_before(self._store, spec.place, pinned, case)
            past = await asyncio.to_thread(with_lessons, past.without_suite(suite.cases), pinned, memory)
            # The gate and an ablation compare versions of one file, and need it whole.
            compares = isinstance(spec.request, EvaluateRequest) and spec.request.job != "run"
            if compares and suite.target in memory.files:
                past.files[suite.target] = memory.files[suite.target]
            memory = past
        return await asyncio.to_thread(memory.for_case, case)

    async def history_for(self, run: str, case: EvalCase, ref: Ref | None) -> str:
        """Return these transcripts, with those from before the case's commit in place of the pinned ones."""
        history = await self._store.load(ref, TranscriptHistory) if ref else TranscriptHistory()
        if ref and case.memory_before:
            summary, suite = await self._store.result(run, SuiteSummary), await self.suite(run)
            pinned = await self._store.load(summary.history, TranscriptHistory)
            past = await self._store.read(earlier_transcripts, run, suite, case.memory_before)
            history = past.plus([each for each in history.runs if each not in pinned.runs])
        return history.text

    async def lay_out(self, run: str, copy: MemoryCopy) -> MemoryLocation:
        """Write the copy to a folder for reading only, as trials on the same version share it."""
        ref = await self._store.put(copy)
        return await asyncio.to_thread(self.copies.lay_out, run, ref, copy)

    async def start_of(self, run: str, case: EvalCase) -> str:
        """Make the trial's first commit: the case's tree and files, with no history, memory or suite."""
        suite, repo = await self.suite(run), await self._repo(run)
        return await asyncio.to_thread(starting_commit, self._mirrors.path(repo), suite, case)

    async def to_grade(self, run: str, case: EvalCase, start: str, work: str) -> tuple[str, str]:
        """Return the base and the commit that are graded: the start and the work, with the hidden files."""
        repo = await self._repo(run)
        if case.hidden_paths and case.fix_commit:
            await self._mirrors.fetch(repo, case.fix_commit)
        return await asyncio.to_thread(with_hidden_files, self._mirrors.path(repo), case, start, work)

    async def isolate(self, run: str, name: str, base: str, commit: str, memory: MemoryCopy) -> IsolatedSetup:
        await self.seal(run, name, commit)
        reads = await self.lay_out(run, memory)
        return IsolatedSetup(
            mirror=_sealed(run, name), base=base, reads=reads, writes=self.copies.place(run, name)
        )

    async def seal(self, run: str, name: str, commit: str) -> None:
        await asyncio.to_thread(self._mirrors.seal, await self._repo(run), _sealed(run, name), commit)

    async def unseal(self, run: str, name: str) -> None:
        await asyncio.to_thread(self._mirrors.unseal, await self._repo(run), _sealed(run, name))

    async def _repo(self, run: str) -> str:
        return (await self._store.spec(run)).site.repo


def _sealed(run: str, name: str) -> str:
    return f"sealed:{run}/{name}"
