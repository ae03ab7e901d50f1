"""Build a suite from a repository's merged runs and its history."""

import asyncio
import json
import os
from collections.abc import Sequence
from pathlib import Path

from pydantic import TypeAdapter

from loopwright.adapters.host.files import write_atomically
from loopwright.adapters.host.machine import Host
from loopwright.adapters.llm.credentials import has_credentials
from loopwright.client.session import Session, make_request
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import plural
from loopwright.domain.runs.requests import AgentRequest
from loopwright.features.evals.io.past import memory_before
from loopwright.features.evals.io.suites import USUAL_SUITE, drop_lost_cases, load_suite, mined_suite
from loopwright.features.evals.logic.mining.commits import Reason
from loopwright.features.evals.schema.workflow import EvaluateRequest
from loopwright.features.evals.service.goal_writer import GoalWriter
from loopwright.features.evals.service.miner import Mined, Miner, Tested
from loopwright.features.memory.io.folders import locked, make_home
from loopwright.features.memory.io.repository import MemoryRepository

__all__ = ["USUAL_BUDGET", "USUAL_LIMIT", "Mined", "Mining"]

USUAL_LIMIT, USUAL_BUDGET = 30, 2.0
_IN_VAIN = TypeAdapter(dict[str, Reason])


class Mining:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._tested: Tested = {}

    async def mine(
        self,
        repo: str | Path = ".",
        *,
        output: str | Path | None = None,
        limit: int = USUAL_LIMIT,
        checks: Sequence[str] = (),
        use_model: bool = True,
        budget: float = USUAL_BUDGET,
        top_up: bool = False,
        preview: bool = False,
    ) -> Mined:
        """Add merged runs, and then commits, to `output`: at most `limit` new cases.

        With `top_up`, as for an evaluation that was given no suite, the checkout is left alone: the default
        output lies in the home, every merged run is added, and commits only until there are `limit` cases.
        Without `use_model`, nothing is spent. Progress goes to the session. Raise `LoopwrightError` if the
        tests cannot run and the suite is empty. A `preview` does not say that it adds cases, since they may
        not be used. No top-up tests a commit that an earlier one on this object did.
        """
        session, settings = self._session, self._session.settings
        request = make_request(AgentRequest, goal="Mine cases", repo=str(repo), budget=budget)
        make_home(settings.home)
        spec = await asyncio.to_thread(Host(settings).prepare, request, session.progress)
        running = session.stack.find()
        if use_model and not (has_credentials(settings, os.environ) or (running and running.has_key)):
            raise LoopwrightError(
                "There is no API key to write goals with. Set ANTHROPIC_API_KEY, or give --no-model."
            )
        usual = Path(spec.site.repo, USUAL_SUITE)
        if top_up or spec.site.url:
            usual = mined_suite(settings.home, spec.site)
            async with locked(spec.site.repo):
                await asyncio.to_thread(drop_lost_cases, usual, spec.site.repo)
        writer = GoalWriter(session, spec.site.origin, budget) if use_model else None
        miner = Miner(session, spec, Path(output or usual).absolute(), list(checks), writer)
        miner.is_preview, miner.tested = preview, self._tested if top_up else {}
        # Someone who asks for mining may have mended their environment, so only a top-up trusts this list.
        tried = usual.with_name("tried_in_vain.json")
        in_vain = _IN_VAIN.validate_json(tried.read_bytes()) if top_up and tried.exists() else {}
        try:
            await miner.add_merged_runs(None if top_up else limit, in_vain)
            await miner.add_commits(
                limit - (miner.mined.cases if top_up else len(miner.mined.added)), in_vain
            )
            await miner.leave_out_flaky_tests()
        except asyncio.CancelledError:
            if not preview:
                session.progress(f"Stopped. {miner.mined.suite} keeps {plural(miner.mined.cases, 'case')}.")
            raise
        finally:
            if top_up and in_vain:
                tried.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(tried, json.dumps(in_vain))
        miner.mined.cost_usd = writer.spent if writer else 0
        return miner.mined

    async def memory_notice(self, suite: str | Path, repo: str | Path = ".") -> str:
        """Say so if most cases are older than all of memory, so that its arm gets nothing. Else return ""."""
        named = str(Path(suite).absolute() if Path(suite).is_file() else suite)
        request = make_request(EvaluateRequest, suite=named, repo=str(repo))
        spec = await asyncio.to_thread(Host(self._session.settings).prepare, request)
        store, found = self._session.store, await asyncio.to_thread(load_suite, spec)
        memory = await MemoryRepository(store).copy(spec.place, found.target)
        dated = [case for case in found.cases if case.memory_before]
        bare = sum([(await memory_before(store, spec.place, memory, c)).for_case(c).is_empty for c in dated])
        if 2 * bare <= len(found.cases):
            return ""
        return (
            f"There is no memory for {bare} of {plural(len(found.cases), 'case')}, since nothing was learned "
            "before their commits. There the memory arm is the same as none, so any difference is noise. "
            "Cases from later work will have memory."
        )
