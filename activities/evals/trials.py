"""The steps of one trial."""

from loopwright.activities.evals.case_checks import CaseChecks
from loopwright.activities.memory.briefings import draft_briefing
from loopwright.activities.runtime.defining import implements
from loopwright.adapters.store.charges import calls_by_agent
from loopwright.adapters.store.database import Store, Tx
from loopwright.domain.agent.agent_files import read_agent_file
from loopwright.domain.common.text import one_line
from loopwright.domain.llm.models import to_dollars
from loopwright.domain.llm.routing import AUTO
from loopwright.domain.runs.requests import NO_GOAL, AgentRequest, VerifyRequest
from loopwright.domain.runs.schema import ChildResult, ChildTask
from loopwright.domain.verify.verdicts import Verification
from loopwright.features.evals.io.isolation import TrialIsolation
from loopwright.features.evals.logic.copies import MemoryCopy
from loopwright.features.evals.logic.costs import cost_alone
from loopwright.features.evals.logic.grading import grade_answer, grade_work
from loopwright.features.evals.logic.suites import EvalCase
from loopwright.features.evals.schema import workflow as schema
from loopwright.features.evals.schema.results import Grade, TrialResult, version_of
from loopwright.features.memory.io.repository import MemoryRepository
from loopwright.features.memory.schema.evidence import BriefingSource


class TrialActivities:
    def __init__(
        self, store: Store, repository: MemoryRepository, isolation: TrialIsolation, checks: CaseChecks
    ) -> None:
        self._store, self._repository, self._isolation = store, repository, isolation
        self._checks = checks

    @implements(schema.SEAL_CASE)
    async def seal_case(self, trial: schema.TrialTask) -> ChildTask:
        run, variant = trial.run.key, trial.variant
        spec, suite = await self._store.spec(run), await self._isolation.suite(run)
        case = suite.cases[trial.case]
        start = await self._isolation.start_of(run, case)
        memory = await self._isolation.memory_for(run, case, variant.memory)
        setup = await self._isolation.isolate(run, trial.name, start, start, memory)
        if isinstance(spec.request, schema.EvaluateRequest) and spec.request.job == "compound":
            setup.writes = spec.place
        if suite.agent and suite.target in memory.files:
            setup.agents[suite.agent] = read_agent_file(memory.files[suite.target], suite.agent)
        readable, size = await self._repository.read(setup.reads), spec.options.briefing_size
        source = BriefingSource(memory=readable, goal=case.goal, skill=suite.skill, size=size)
        briefing = await draft_briefing(self._store, source)
        briefing.history = await self._isolation.history_for(run, case, variant.history)
        chosen = {"model": spec.options.model if spec.options.model != AUTO else None}
        request = AgentRequest(
            goal=case.goal,
            repo=spec.site.repo,
            role="assistant" if suite.agent else "maker",
            agent=suite.agent,
            isolated=True,
            **chosen | (variant.rival.fields if variant.rival else {}),
        )

        def write(tx: Tx) -> ChildTask:
            setup.briefing = tx.blobs.put(briefing)
            refs = {"request": tx.blobs.put(request), "seat": tx.blobs.put(setup)}
            return ChildTask(name=trial.name, kind="agent", phase=variant.arm, commit=start, **refs)

        return await self._store.write_under(None, write)

    @implements(schema.SEAL_GRADING)
    async def seal_grading(self, attempt: schema.TrialAttempt) -> ChildTask | None:
        """Isolate the grader in another mirror with no memory, so that no attempt or edit sways it."""
        trial, made, run = attempt.trial, attempt.made, attempt.trial.run.key
        assert made
        case, name = await self._case(trial), _grading(trial)
        await self._isolation.unseal(run, trial.name)
        if await self._store.read(_by_answer, case, made):
            return None
        start = (await self._store.spec(made.key)).base
        base, commit = await self._isolation.to_grade(run, case, start, made.commit or start)
        setup = await self._isolation.isolate(run, name, base, commit, MemoryCopy())
        setup.inherits = made.key
        request = VerifyRequest(
            goal=case.goal if case.rubric else NO_GOAL,
            repo=(await self._store.spec(run)).site.repo,
            checks=case.checks,
            allow_failing=case.allow_failing,
            rubric_text=case.rubric,
        )

        def write(tx: Tx) -> ChildTask:
            refs = {"request": tx.blobs.put(request), "seat": tx.blobs.put(setup)}
            answer = tx.records.inherited(made.key).submission
            return ChildTask(
                name=name, kind="verify", phase="grading", commit=commit, submission=answer, **refs
            )

        return await self._store.write_under(None, write)

    @implements(schema.UNSEAL_TRIAL)
    async def unseal_trial(self, trial: schema.TrialTask) -> None:
        for name in (trial.name, _grading(trial)):
            await self._isolation.unseal(trial.run.key, name)

    @implements(schema.RECORD_TRIAL)
    async def record_trial(self, attempt: schema.TrialAttempt) -> schema.TrialGrade:
        trial, case = attempt.trial, await self._case(attempt.trial)
        runs = [outcome for outcome in (attempt.made, attempt.judged) if outcome]
        evidence = await self._store.read(_evidence, attempt.judged)
        failed = [each.check for each in evidence.unmet if each.check] if evidence else []
        fault = await self._checks.fault_in_grading(await self._store.spec(trial.run.key), case, failed)

        def record(tx: Tx) -> schema.TrialGrade:
            outcome, reason = _grade(tx, case, attempt, evidence, fault)
            costs = [cost for run in runs for cost in tx.ledger.costs(trial.run.root_key, run.key)]
            result = TrialResult(
                case=case.id,
                arm=trial.variant.arm,
                repeat=trial.repeat,
                outcome=outcome,
                reason=one_line(reason, 600),
                out_of_budget=outcome == "error" and any(run.status == "out_of_budget" for run in runs),
                run=runs[0].id if runs else "",
                memory_version=version_of(trial.variant.memory or ""),
                cost_usd=sum(cost.cost_usd for cost in costs),
                comparable_cost_usd=comparable_cost(tx, trial),
                turns=sum(cost.calls for cost in costs if cost.role != "verifier"),
            )
            tx.results.put(trial.run.key, result, trial.name)
            return schema.TrialGrade(outcome=outcome, out_of_budget=result.out_of_budget)

        return await self._store.write_in(trial.run.key, record)

    async def _case(self, trial: schema.TrialTask) -> EvalCase:
        return (await self._isolation.suite(trial.run.key)).cases[trial.case]


def comparable_cost(tx: Tx, trial: schema.TrialTask) -> float:
    """Price the trial's own agents. Grading is another run, and would make a wrong answer look cheap."""
    # How well another agent or model uses the cache is part of its price.
    if trial.variant.rival or tx.records.spec(trial.run.key).maker:
        return to_dollars(tx.ledger.account(trial.key).spent)
    agents = calls_by_agent(tx, trial.run.root_key, trial.key)
    models = tx.records.spec(trial.key).lineup.models if agents else {}
    return to_dollars(sum(cost_alone(calls, models[model]) for model, calls in agents))


def _grading(trial: schema.TrialTask) -> str:
    return f"{trial.name}-grading"


def _by_answer(tx: Tx, case: EvalCase, made: ChildResult) -> tuple[Grade, str] | None:
    answer = tx.records.inherited(made.key).submission if tx.records.exists(made.key) else None
    return grade_answer(case, made, tx.blobs.text(answer) if answer else None)


def _evidence(tx: Tx, judged: ChildResult | None) -> Verification | None:
    ref = tx.records.inherited(judged.key).evidence if judged and tx.records.exists(judged.key) else None
    return tx.blobs.load(ref, Verification) if ref else None


def _grade(
    tx: Tx, case: EvalCase, attempt: schema.TrialAttempt, evidence: Verification | None, fault: str
) -> tuple[Grade, str]:
    if attempt.trouble or fault or not attempt.made:
        return "error", attempt.trouble or fault
    if not (judged := attempt.judged):
        return _by_answer(tx, case, attempt.made) or ("error", "It was not graded.")
    return grade_work(judged, evidence)
