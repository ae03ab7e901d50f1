"""Take a repository, with or without a suite, to an evaluation at an agreed price."""

import asyncio
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from loopwright.adapters.host.files import read_as_written, write_text
from loopwright.adapters.host.machine import Host
from loopwright.adapters.store.charges import makers_costs
from loopwright.client.handle import RunHandle
from loopwright.client.session import Session, make_request
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import digest, dollars, plural
from loopwright.domain.runs.requests import AgentRequest
from loopwright.domain.runs.spec import Spec
from loopwright.features.evals.io.measurable import cases_with_memory
from loopwright.features.evals.io.runs import merged_runs
from loopwright.features.evals.io.suites import (
    USUAL_SUITE,
    cases_to_add_to,
    drop_lost_cases,
    load_suite,
    mined_suite,
)
from loopwright.features.evals.logic import needs
from loopwright.features.evals.logic.copies import FROM_RUN, MemoryCopy
from loopwright.features.evals.logic.estimates import Estimate, call_price, trial_price
from loopwright.features.evals.logic.suites import MOST_BYTES, as_line, read_suite
from loopwright.features.evals.schema.results import FEWEST_CASES, LEAST_CASES
from loopwright.features.evals.schema.workflow import EvaluateRequest
from loopwright.features.evals.service.mining import USUAL_BUDGET, USUAL_LIMIT, Mined, Mining
from loopwright.features.memory.io.folders import locked
from loopwright.features.memory.io.repository import MemoryRepository

_PAST_RUNS = 50
_MINING_SHARE = 0.2

Agree = Callable[[Estimate], None]
"""Shows the estimate, and raises unless the user accepts it."""


class Measuring:
    def __init__(self, session: Session) -> None:
        self._session, self._mining, self._host = session, Mining(session), Host(session.settings)

    async def start(
        self, agree: Agree, repo: str | Path = ".", id: str | None = None, **options: Any
    ) -> RunHandle:
        """Compare several makers or models, or else memory with none. Nothing is spent before `agree`.

        `options` are those of `evaluate`.
        """
        options |= {"goal": "Compare makers and models", "repo": str(repo), "suite": USUAL_SUITE}
        if not (request := make_request(EvaluateRequest, **options)).rivals:
            request = make_request(EvaluateRequest, **options | {"goal": "Measure memory", "job": "measure"})
        # An evaluation has no spec until it has a suite, and a plain agent's has the same settings.
        plain = AgentRequest(goal=request.goal, repo=request.repo, settings=request.overrides())
        spec = await asyncio.to_thread(self._host.prepare, plain, self._session.progress)
        spec.request, memory = request, await MemoryRepository(self._session.store).copy(spec.place)
        if memory.is_empty and not request.rivals:
            raise LoopwrightError(needs.NO_MEMORY)
        estimate, arms = await self._estimate(spec, request), len(request.arm_names)
        if (own := Path(spec.site.repo, USUAL_SUITE)).exists():
            request.extra_suite = await self._merged_runs(spec, own)
            estimate = replace(estimate, cases=await self._count(spec, memory, USUAL_SUITE))
            estimate.require_budget(arms)
            agree(estimate)
        else:
            replace(estimate, cases=LEAST_CASES).require_budget(arms, 1 - _MINING_SHARE)
            mined = await self._mine(agree, spec, memory, estimate)
            request.suite, request.budget = str(mined.suite), estimate.budget - mined.cost_usd
        return RunHandle(self._session, *await self._session.start(id, request))

    async def estimate(self, request: EvaluateRequest) -> Estimate:
        """Price an evaluation of a named suite."""
        spec = await asyncio.to_thread(self._host.prepare, request, self._session.progress)
        cases = (await asyncio.to_thread(load_suite, spec)).cases
        return replace(await self._estimate(spec, request), cases=len(cases))

    async def _estimate(self, spec: Spec, request: EvaluateRequest) -> Estimate:
        if not request.rivals:
            return await self._of_one_maker(spec, len(request.arms) * request.repeats)
        specs = {
            each.name: await asyncio.to_thread(Host.prepare_rival, spec, each) for each in request.rivals
        }
        arms = {name: await self._of_one_maker(own, 1, by_model=True) for name, own in specs.items()}
        return Estimate.of_rivals(arms, request.repeats)

    async def _of_one_maker(self, spec: Spec, trials_per_case: int, by_model: bool = False) -> Estimate:
        store, lineup, name = self._session.store, spec.lineup, spec.lineup.first_maker
        asked = (spec.site.origin, spec.options.maker, name if by_model else lineup.pinned, _PAST_RUNS)
        past = await store.read(makers_costs, *asked) if await store.exists() else []
        price, basis = trial_price(past, name, lineup.models[name])
        call = call_price(lineup.models[name])
        return Estimate(
            0, trials_per_case, price, basis, spec.options.budget, is_guess=not past, call_usd=call
        )

    async def _mine(self, agree: Agree, spec: Spec, memory: MemoryCopy, estimate: Estimate) -> Mined:
        """Mine as many cases as the budget will probably pay for."""
        allowed = min(USUAL_BUDGET, estimate.budget * _MINING_SHARE)
        affordable = (estimate.budget - allowed) / max(estimate.trials_per_case * estimate.trial_usd, 1e-9)
        limit = int(max(LEAST_CASES, min(USUAL_LIMIT, affordable)))
        agree(agreed := replace(estimate, cases=limit, mining_usd=allowed, is_counted=False))
        await self._require_minable(spec, memory, limit)
        mined = await self._mining.mine(spec.request.repo, limit=limit, budget=allowed, top_up=True)
        self._session.progress(
            f"{plural(mined.cases, 'case')} in {mined.suite}, for {dollars(mined.cost_usd)}."
        )
        _require_mined(mined)
        if (cases := await self._count(spec, memory, str(mined.suite))) > limit:  # Merged runs have no limit.
            agree(replace(agreed, cases=cases, mining_usd=mined.cost_usd, is_counted=True))
        return mined

    async def _require_minable(self, spec: Spec, memory: MemoryCopy, limit: int) -> None:
        """Finding cases is free and writing their goals is not, so first see that there will be enough."""
        with tempfile.TemporaryDirectory() as folder:
            kept, copy = mined_suite(self._session.settings.home, spec.site), Path(folder, "mined.jsonl")
            if kept.exists():
                shutil.copyfile(kept, copy)
            await asyncio.to_thread(drop_lost_cases, copy, spec.site.repo)
            _require_mined(await self._preview(spec, copy, FEWEST_CASES))
            try:
                await self._count(spec, memory, str(copy))
            except LoopwrightError:
                await self._preview(spec, copy, limit)
                await self._count(spec, memory, str(copy))

    async def _merged_runs(self, spec: Spec, suite: Path) -> str | None:
        """Keep the merged runs that the suite lacks in a file in the home, and return its path."""
        own, store = read_suite(read_as_written(suite, MOST_BYTES), suite.name), self._session.store
        if not await store.exists():
            return None
        found = cases_to_add_to((await self._preview(spec, None, 0)).suite)
        tags, fixes = {tag for case in own for tag in case.tags}, {case.fix_commit for case in own}
        lacking = {
            f"{FROM_RUN}{run.ids[-1]}"
            for run in await store.read(merged_runs, spec.site.origin)
            if fixes.isdisjoint(run.commits) and tags.isdisjoint(f"{FROM_RUN}{each}" for each in run.ids)
        }
        ids, tasks = {case.id for case in own}, {(case.goal, case.commit) for case in own}
        added = [c for c in found if lacking & {*c.tags} and not (c.id in ids or (c.goal, c.commit) in tasks)]
        if not (text := "".join(f"{as_line(case)}\n" for case in added)):
            return None
        # Its name comes from its text, so that a later evaluation never changes an earlier one's cases.
        path = mined_suite(self._session.settings.home, spec.site).with_name(f"merged-{digest(text)}.jsonl")
        async with locked(spec.site.repo):
            if not path.exists():
                await asyncio.to_thread(write_text, path, text)
        self._session.progress(f"Counting {plural(len(added), 'merged run')} that {USUAL_SUITE} lacks.")
        return str(path)

    async def _preview(self, spec: Spec, copy: Path | None, limit: int) -> Mined:
        return await self._mining.mine(
            spec.request.repo, output=copy, limit=limit, use_model=False, top_up=True, preview=True
        )

    async def _count(self, spec: Spec, memory: MemoryCopy, suite: str) -> int:
        """Return how many of the suite's cases would be tried. Raise if they are too few."""
        request = spec.request.model_copy(update={"suite": suite})
        assert isinstance(request, EvaluateRequest)
        cases = (await asyncio.to_thread(load_suite, spec.model_copy(update={"request": request}))).cases
        needs.require_cases(request, cases)
        if request.rivals:
            return len(cases)
        return len(await cases_with_memory(self._session.store, spec, memory.without_suite(cases), cases))


def _require_mined(found: Mined) -> None:
    if found.cases < FEWEST_CASES:
        raise LoopwrightError(
            f"Too few cases, so no trial was paid for. An interval needs {FEWEST_CASES}, and the history and "
            f"the merged runs give {found.cases}. {found.stopped}".rstrip()
            + f" `loopwright eval mine` says why commits were passed over, and you can write {USUAL_SUITE}."
        )
