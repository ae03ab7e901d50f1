"""Read evaluations, add runs to suites, and start the learning benchmark."""

import asyncio
import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from loopwright.adapters.git.checkout import resolve
from loopwright.adapters.host.files import decode, delete
from loopwright.client.handle import RunHandle
from loopwright.client.session import Session, make_request
from loopwright.domain.common.base import parse
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import refuse_url
from loopwright.domain.runs.requests import MAX_TEXT
from loopwright.domain.runs.spec import Spec
from loopwright.domain.runs.status import RunStatus
from loopwright.domain.verify.verdicts import Verification
from loopwright.features.evals.io.suites import find_suite
from loopwright.features.evals.logic import cases_from_runs as cases
from loopwright.features.evals.logic.results import as_junit, compare, with_costs
from loopwright.features.evals.logic.suites import EvalCase, held_out, named_suite
from loopwright.features.evals.measuring_service import Agree, Measuring
from loopwright.features.evals.schema.results import CaseChanges, Evaluation
from loopwright.features.evals.schema.workflow import USUAL_SUITE, EvaluateRequest
from loopwright.features.memory.io.folders import Disk, locked, make_home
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
        case, remarks = cases.case_from(await self._work(key, spec), expected, tests)
        case_id = " ".join((id or case.id).split())
        case = parse(EvalCase, **case.model_dump() | {"id": case_id, "split": split})
        path = Path(suite).absolute() if suite else Path(spec.site.repo, USUAL_SUITE)
        async with locked(spec.site.repo):
            if skill:
                path = await asyncio.to_thread(_add_for, spec.place, skill, case)
            else:
                await asyncio.to_thread(_append, path, case)
        if skill and spec.place.on == "branch":
            remarks.append("Memory is kept on a branch here, so runs see a new suite once you commit it.")
        return Added(path, case, bool(held_out([case])), remarks)

    async def measure(self, agree: Agree, **options: Any) -> RunHandle:
        """Compare memory with none, on the repository's suite or else on mined cases."""
        return await Measuring(self._session).start(agree, **options)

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

    async def _work(self, key: str, spec: Spec) -> cases.RunWork:
        store, mirrors, run = self._session.store, self._session.mirrors, await self._session.status(key)
        cases.check_replayable(run, spec)
        await asyncio.to_thread(resolve, run.repo, spec.base)
        inherited = await store.inherited(key)
        ref = inherited.baseline
        at_base = (await store.load(ref, Verification)).criteria if ref else []
        changes = {}
        for path in await mirrors.changed(run.repo, spec.base, run.commit) if run.commit else ():
            before = _text(await mirrors.read(run.repo, spec.base, path))
            changes[path] = (before or "", _text(await mirrors.read(run.repo, run.commit or "", path)))
        return cases.RunWork(
            status=run.model_copy(update={"base": spec.base}),
            checks=spec.options.checks if run.kind != "agent" else [],
            rubric=spec.request.rubric_text,
            steering=inherited.steering,
            failed_at_base=any(each.check and not each.check.passed for each in at_base),
            changes=changes,
        )


def _text(data: bytes | None) -> str | None:
    try:
        return data.decode() if data is not None and len(data) <= MAX_TEXT and b"\0" not in data else None
    except UnicodeDecodeError:
        return None


def _add_for(place: MemoryLocation, name: str, case: EvalCase) -> Path:
    """Add the case to a Skill's or an agent file's suite in the checkout, for the user to commit."""
    place = place.model_copy(update={"on": "checkout"})
    owner = find_suite(place, "evals.jsonl", name)
    root = place.user_home if owner.target.startswith(USER_PREFIX) else place.repo
    beside = Path(root, owner.target.removeprefix(USER_PREFIX))
    folder, file = MemoryReader(place).locate(owner.target)
    old = folder.read(file) or b""
    written = decode(old)
    if named_suite(written.text):
        _append(path := Path(find_suite(place, None, name).path), case)
        return path
    path = beside.with_name(f"{owner.agent}.evals.jsonl" if owner.agent else "evals.jsonl")
    _append(path, case)
    if not folder.swap(file, old, written.encode(cases.naming_suite(written.text, path.name)), ""):
        raise LoopwrightError(f"{beside} changed meanwhile. Name {path.name} in it, under `## Eval suite`.")
    return path


def _append(path: Path, case: EvalCase) -> None:
    disk = Disk(path.parent, confined=False)
    try:
        written = decode((old := disk.read(path.name)) or b"")
    except LoopwrightError as error:
        raise LoopwrightError(f"{path}: {error}") from None
    start = "[]\n" if old is None and path.suffix.lower() == ".json" else written.text
    new = written.encode(cases.appended(start, case, path.name))
    try:
        swapped = disk.swap(path.name, old, new, "")
    except LoopwrightError as error:
        raise LoopwrightError(f"{path}: {error}") from None
    if not swapped:
        raise LoopwrightError(f"{path} changed meanwhile. Try again.")
