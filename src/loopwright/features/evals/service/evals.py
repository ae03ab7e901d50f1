"""Read evaluations, add runs to suites, and start the learning benchmark."""

import asyncio
import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from loopwright.adapters.host.files import decode, delete
from loopwright.client.handle import RunHandle
from loopwright.client.session import Session, make_request
from loopwright.domain.common.base import parse
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import refuse_url
from loopwright.domain.runs.status import RunStatus
from loopwright.features.evals.io.runs import read_work
from loopwright.features.evals.io.suites import USUAL_SUITE, append_case, find_suite
from loopwright.features.evals.logic import cases_from_runs as cases
from loopwright.features.evals.logic.estimates import Estimate
from loopwright.features.evals.logic.results import as_junit, compare, with_costs
from loopwright.features.evals.logic.suites import EvalCase, held_out, named_suite
from loopwright.features.evals.schema.results import CaseChanges, Evaluation
from loopwright.features.evals.schema.workflow import EvaluateRequest
from loopwright.features.evals.service.measuring import Agree, Measuring
from loopwright.features.memory.io.folders import locked, make_home
from loopwright.features.memory.io.reading import MemoryReader
from loopwright.features.memory.schema.entries import USER_PREFIX, MemoryLocation


@dataclass(frozen=True)
class Added:
    suite: Path
    case: EvalCase
    held_out: bool
    remarks: list[str]


@dataclass(frozen=True)
class Compared:
    shift: CaseChanges
    before: Evaluation
    after: Evaluation


class Evals:
    """Get one from a `Client`, whose `evaluate` starts an evaluation."""

    def __init__(self, session: Session) -> None:
        self._session = session

    async def ended(self, run_id: str) -> tuple[RunStatus, Evaluation]:
        run = await self._session.status(await self._session.newest(run_id))
        if run.kind != "evaluate":
            raise LoopwrightError(f"{run.id} is not an evaluation. `loopwright eval run SUITE` starts one.")
        if not run.ended:
            raise LoopwrightError(f"{run.id} is still {run.status}. Wait for it, or cancel it first.")
        if not run.evaluation:
            raise LoopwrightError(f"{run.id} ended as {run.status} with no results. Run the suite again.")
        return run, run.evaluation

    async def junit(self, run_id: str) -> bytes:
        run, found = await self.ended(run_id)
        return as_junit(run.id, run.cases, found)

    async def compare(self, before: str, after: str) -> Compared:
        (first, was), (second, now) = await self.ended(before), await self.ended(after)
        moved = compare(first.id, first.cases, second.id, second.cases)
        return Compared(with_costs(moved, was, now), was, now)

    async def add(
        self,
        run_id: str,
        *,
        suite: str | Path | None = None,
        skill: str | None = None,
        id: str | None = None,
        expected: str | None = None,
        split: str | None = None,
        tests: bool | None = None,
    ) -> Added:
        """Append the run to a suite, as a case at its base commit."""
        if suite and skill:
            raise LoopwrightError("Give --suite or --skill, and not both.")
        key = await self._session.newest(run_id)
        spec = await self._session.store.spec(key)
        refuse_url(spec.site.origin)
        work = await read_work(
            self._session.store, self._session.mirrors, key, await self._session.status(key)
        )
        case, remarks = cases.case_from(work, expected, tests)
        case_id = " ".join((id or case.id).split())
        case = parse(EvalCase, **case.model_dump() | {"id": case_id, "split": split})
        path = Path(suite).absolute() if suite else Path(spec.site.repo, USUAL_SUITE)
        async with locked(spec.site.repo):
            if skill:
                path = await asyncio.to_thread(_add_for, spec.place, skill, case)
            else:
                await asyncio.to_thread(append_case, path, case)
        if skill and spec.place.on == "branch":
            remarks.append("Memory is kept on a branch here, so runs see a new suite once you commit it.")
        return Added(path, case, bool(held_out([case])), remarks)

    async def measure(self, agree: Agree, **options: Any) -> RunHandle:
        """Compare makers, models or memory, on the repository's suite or else on mined cases."""
        return await Measuring(self._session).start(agree, **options)

    async def estimate(self, request: EvaluateRequest) -> Estimate:
        return await Measuring(self._session).estimate(request)

    @staticmethod
    def benchmark_request(seed: int, **options: Any) -> EvaluateRequest:
        """Validate the options and build nothing. The user's Skills, knowledge and connectors stay out."""
        fixed = {"sequential": True, "user_skills": False, "knowledge": [], "connectors": [], "learn": True}
        goal = f"The learning benchmark, seed {seed}"
        return make_request(EvaluateRequest, **options | fixed, goal=goal, repo=".", suite="suite.jsonl")

    async def benchmark(self, seed: int, **options: Any) -> RunHandle:
        """Build the learning benchmark in the home, and start it. `options` are those of `evaluate`."""
        from loopwright.features.evals.io.learning_benchmark import build

        request, home = self.benchmark_request(seed, **options), self._session.settings.home
        name = f"benchmark-{seed}-{secrets.token_hex(3)}"
        folder = home / "benchmarks" / name
        make_home(home)
        built = await asyncio.to_thread(build, folder, seed)
        request.repo, request.suite = str(built.repo), str(built.suite)
        try:
            return RunHandle(self._session, *await self._session.start(name, request))
        except LoopwrightError:
            delete(folder)
            raise

    @property
    def daily_budget(self) -> float:
        return self._session.settings.daily_budget


def _add_for(place: MemoryLocation, name: str, case: EvalCase) -> Path:
    """Add the case to a Skill's or an agent file's suite in the checkout, for the user to commit."""
    place = place.model_copy(update={"on": "checkout"})
    owner = find_suite(place, "evals.jsonl", name)
    root = place.user_home if owner.target.startswith(USER_PREFIX) else place.repo
    beside = Path(root, owner.target.removeprefix(USER_PREFIX))
    folder, file = MemoryReader(place).locate(owner.target)
    old = folder.read(file)
    # A Skill may so far lie only in notes.
    written = decode(old or (MemoryReader(place).text(owner.target) or "").encode())
    if named_suite(written.text):
        append_case(path := Path(find_suite(place, None, name).path), case)
        return path
    path = beside.with_name(f"{owner.agent}.evals.jsonl" if owner.agent else "evals.jsonl")
    append_case(path, case)
    if not folder.swap(file, old, written.encode(cases.naming_suite(written.text, path.name)), ""):
        raise LoopwrightError(f"{beside} changed meanwhile. Name {path.name} in it, under `## Eval suite`.")
    return path
