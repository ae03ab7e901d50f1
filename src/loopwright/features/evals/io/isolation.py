"""Isolate an evaluation's child runs from the suite and from the real memory."""

import asyncio
from collections.abc import Callable
from functools import lru_cache

from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.store.database import Store
from loopwright.domain.common.base import Ref
from loopwright.domain.runs.spec import IsolatedSetup
from loopwright.features.evals.io.suites import MemoryCopies, graded_json, rewrite
from loopwright.features.evals.logic.copies import MemoryCopy, is_copy_of
from loopwright.features.evals.logic.suites import EvalCase, Suite
from loopwright.features.evals.schema.results import SuiteSummary
from loopwright.features.memory.schema.entries import MemoryLocation, is_memory

_parsed: Callable[[str], Suite] = lru_cache(maxsize=4)(Suite.model_validate_json)


class TrialIsolation:
    def __init__(self, store: Store, mirrors: Mirrors, copies: MemoryCopies) -> None:
        self._store, self._mirrors, self.copies = store, mirrors, copies

    async def suite(self, run: str) -> Suite:
        summary = await self._store.result(run, SuiteSummary)
        return _parsed(await self._store.text(summary.suite))

    async def memory(self, ref: Ref | None) -> MemoryCopy:
        return await self._store.load(ref, MemoryCopy) if ref else MemoryCopy()

    async def lay_out(self, run: str, copy: MemoryCopy) -> MemoryLocation:
        """Write the copy to a folder for reading only, as trials on the same version share it."""
        ref = await self._store.put(copy)
        return await asyncio.to_thread(self.copies.lay_out, run, ref, copy)

    async def start_of(self, run: str, case: EvalCase) -> str:
        """Make the trial's first commit: the case's tree and files, with no history, memory or suite."""
        suite, repo = await self.suite(run), await self._repo(run)
        mirror, commit = self._mirrors.path(repo), case.commit or ""

        def make() -> str:
            candidates = graded_json(mirror, commit)
            copies = [path for path, text in candidates.items() if is_copy_of(suite.cases, text)]
            hidden = {*suite.hidden, *copies, *case.hidden_files, suite.target}
            return rewrite(mirror, commit, case.files, lambda path: path in hidden or is_memory(path))

        return await asyncio.to_thread(make)

    async def with_files(
        self, run: str, commit: str, files: dict[str, str], parent: str | None = None
    ) -> str:
        mirror = self._mirrors.path(await self._repo(run))
        return await asyncio.to_thread(rewrite, mirror, commit, files, parent=parent)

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
