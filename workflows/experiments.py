"""The Optimize workflow. It runs experiments, keeps gains beyond the noise, and confirms the best."""

from temporalio import workflow

from loopwright.domain.common.base import Ref
from loopwright.domain.runs.schema import ChildTask
from loopwright.domain.runs.status import Ending, RunStatus
from loopwright.domain.verify.schema import VerifyTask
from loopwright.domain.verify.verdicts import Verdict
from loopwright.features.experiments.logic import decisions
from loopwright.features.experiments.logic.readings import has_unusual_shape, usual_shape
from loopwright.features.experiments.schema import workflow as schema
from loopwright.features.experiments.schema.log import ExperimentResult, SearchStep
from loopwright.features.experiments.schema.noise import PairedComparison, baseline_is_known, figure
from loopwright.features.experiments.schema.search import Reading, Search
from loopwright.workflows.checks import check_commit
from loopwright.workflows.runtime.calls import (
    INPUT_ERRORS,
    call,
    history_is_long,
    temporary_worktree,
    together,
)
from loopwright.workflows.runtime.children import ChildRuns
from loopwright.workflows.runtime.finishing import finish
from loopwright.workflows.runtime.last_steps import learn
from loopwright.workflows.runtime.run import RunWorkflow
from loopwright.workflows.runtime.starting import entry_point
from loopwright.workflows.verify import judge_commit

_OLD_SIDE_RETRIES = 2
_FOREIGN = "The metric's output changed in form, so the number may not be the metric's own:"


@workflow.defn(name=schema.OptimizeRequest.workflow, failure_exception_types=INPUT_ERRORS)
class OptimizeWorkflow(RunWorkflow):
    iteration_noun = "experiment"

    @entry_point
    async def run(self, request: schema.OptimizeRequest | schema.SearchContinuation) -> RunStatus:
        return await self.shielded(self._main(request))

    async def _main(self, request: schema.OptimizeRequest | schema.SearchContinuation) -> RunStatus:
        if isinstance(request, schema.SearchContinuation):
            self.restore(request.state)
            self._search = request.search
        elif refused := await self.open(request):
            return refused
        self._children, self._run = ChildRuns(self), self.context.run
        ending = await self.supervise(self._optimize())
        if ending is None:
            workflow.continue_as_new(schema.SearchContinuation(state=self.state, search=self._search))
        if self.state.status.branch:
            ending = decisions.with_caveat(self._search, ending)
        await finish(self, ending)
        await learn(self, ending)
        return await self.close(ending)

    async def _optimize(self) -> Ending | None:
        if not self.state.baseline and (ending := await self._baseline()):
            return ending
        search = self._search
        while not history_is_long(self._run):
            best = search.best
            stop = decisions.stop_for(search, self.limits) or await self._round()
            if stop or (search.best != best and search.reached_target):
                ending = await self._conclude(stop or Ending(status="max_iterations", reason=""))
                # The rubric's gaps go back to the experimenter, once for each state of the log.
                if ending.succeeded or ending.status == "rejected" or (stop and not self._gaps_are_new):
                    return ending
        return None

    async def _baseline(self) -> Ending | None:
        self.note("step", "baseline")
        run = self._run
        self._search = search = await call(schema.OPEN_SEARCH, run.key, "open the log", run.queue)
        # The base may meet the target, and is then the result, so its checks are run anew.
        checked = await check_commit(VerifyTask.of_base(self.context).but(reuses=False))
        self.take_baseline(checked)
        if checked.outcome == "gaps":
            return Ending(status="blocked", reason=f"The checks must pass at the start. {checked.reason}")
        if fault := await measure_baseline(self, search):
            return Ending(status="error", reason=f"The baseline could not be measured. {fault}")
        await self._record()
        self.note("verdict", f"baseline: {search.baseline}" + (", deterministic" if search.exact else ""))
        if search.reached_target and not search.terms.has_rubric:
            return Ending(status="already_satisfied", reason=f"At {search.baseline}, it meets the target.")
        return None

    async def _round(self) -> Ending | None:
        """Make every experiment before measuring any, so that no maker disturbs a measurement."""
        search = self._search
        ideas = await self._ideas()
        if isinstance(ideas, Ending):
            return ideas
        steps = [search.begin("structural" if i.structural else "scalar", i.builds_on) for i in ideas]
        self.add_iterations(len(steps))
        self.note("step", f"experiment {', '.join(str(step.number) for step in steps)}: make")
        made = await together(self._make(step, idea) for step, idea in zip(steps, ideas, strict=True))
        ready = [(step, each) for step, each in zip(steps, made, strict=True) if isinstance(each, Verdict)]
        if search.terms.overlap:
            await together(self._weigh(*each) for each in ready)
        else:
            for each in ready:
                await self._weigh(*each)
        kept = [step for step in steps if step.result == "kept"]
        for place, winner in enumerate(sorted(kept, key=lambda step: -(step.relative_gain or 0))):
            await (self._combine(winner) if place else self._set_best(winner))
        search.idle_rounds = 0 if any(step.commit for step in steps) else search.idle_rounds + 1
        return next((each for each in made if isinstance(each, Ending)), None)

    async def _ideas(self) -> list[schema.ProposedExperiment] | Ending:
        search = self._search
        wanted = min(search.terms.parallel, self.limits.max_iterations - search.tried)
        for insists in (False, True):
            if isinstance(ideas := await self._ask(wanted, insists), Ending):
                return ideas
            if not ideas:
                return Ending(status="stalled", reason="The experimenter has no more ideas.")
            if not search.must_be_structural or any(idea.structural for idea in ideas[:wanted]):
                return ideas[:wanted]
        return Ending(status="stalled", reason="Tuning has stopped paying, and no structural idea came.")

    async def _ask(self, wanted: int, insists: bool = False) -> list[schema.ProposedExperiment] | Ending:
        search, run = self._search, self._run
        search.rounds += 1
        self.note("step", "propose" if wanted else "analyse")
        asking = schema.IdeasInput(
            run=run.key,
            wanted=wanted,
            left=self.limits.max_iterations - search.tried,
            structural=search.must_be_structural,
            insists=insists,
            open_lines=search.open_lines,
            gaps=search.gaps,
        )
        request = await call(schema.ASK_FOR_IDEAS, asking, "write out the log", run.queue)
        name, best = f"ideas-{search.rounds}", search.commit_of(search.best)
        task = ChildTask(name=name, kind="agent", request=request, phase="ideas", commit=best)
        summary = f"round {search.rounds}: propose experiments" if wanted else "analyse the results"
        if not (asked := await self._children.run(task, summary)).succeeded:
            return Ending(status=asked.status, reason=f"The experimenter stopped. {asked.reason}")
        return await call(schema.READ_IDEAS, (run.key, asked.key), "read the ideas", run.queue)

    async def _make(self, step: SearchStep, idea: schema.ProposedExperiment) -> Verdict | Ending | None:
        """Make an experiment. Return its verdict if it can be measured, or an ending for the search."""
        await self._log(schema.LogExperimentInput(run=self._run.key, step=step, hypothesis=idea.hypothesis))
        name, start = f"experiment-{step.number}", self._search.commit_of(step.builds_on)
        task = ChildTask(name=name, kind="agent", request=idea.request, phase="experiments", commit=start)
        made = await self._children.run(task, f"experiment {step.number}: make")
        await self._log(schema.LogExperimentInput(run=self._run.key, step=step, maker=made.id))
        if made.succeeded and made.commit and made.commit != start:
            step.commit = made.commit
            return await self._check(step)
        await self._settle(step, "failed", "Nothing was changed." if made.succeeded else made.reason)
        return Ending(status=made.status, reason=made.reason) if made.status == "out_of_budget" else None

    async def _check(self, step: SearchStep) -> Verdict | None:
        checked = await check_commit(self._task(f"experiment-{step.number}-verify", step.number))
        if unfit := decisions.checked_result(checked):
            await self._settle(step, *unfit, evidence=checked.evidence)
        return None if unfit else checked

    async def _weigh(self, step: SearchStep, checked: Verdict) -> None:
        """Measure an experiment. Keep a gain only if a verifier reads the change and finds it honest."""
        search, name = self._search, f"experiment-{step.number}"
        self.note("step", f"experiment {step.number}: measure")
        comparison, commits = search.challenge(), map(search.commit_of, (search.best, step.number))
        trouble = await compare(self, search, comparison, name, *commits)
        result, reason = trouble or (search.weigh(step, comparison), "")
        if result == "kept":
            audit = await judge_commit(self._task(f"{name}-verify", step.number), checked)
            if audit.outcome != "passed":
                result, reason = "disqualified" if audit.outcome == "gaps" else "failed", audit.reason
                step.value = step.relative_gain = None
        await self._settle(step, result, reason, comparison.new if step.value is not None else [])

    async def _combine(self, winner: SearchStep) -> None:
        search, step = self._search, self._search.begin("combined")
        label = f"experiments {search.best} and {winner.number}"
        best = search.commit_of(search.best)
        merged = await self._children.merge(best, search.commit_of(winner.number), label)
        await self._log(schema.LogExperimentInput(run=self._run.key, step=step, combines=winner.number))
        if merged.conflicts:
            return await self._settle(step, "failed", "They change the same lines.")
        step.commit = merged.commit
        if checked := await self._check(step):
            await self._weigh(step, checked)
        if step.result == "kept":
            await self._set_best(step)
        return None

    async def _set_best(self, step: SearchStep) -> None:
        """Put the new best on the branch at once, so that a later failure cannot lose it."""
        self._search.best = step.number
        await self._children.adopt(step.commit)
        await self._record()

    async def _conclude(self, stop: Ending) -> Ending:
        search, self._gaps_are_new = self._search, False
        if search.best and not search.confirmation:
            self.note("step", "confirm the best on fresh measurements")
            comparison, name = search.final(), f"final-{search.rounds}"
            best = search.commit_of(search.best)
            if trouble := await compare(self, search, comparison, name, search.base, best):
                return Ending(status=stop.status, reason=f"No gain was confirmed. {trouble[1]}")
            search.confirm(comparison)
            await self._record()
        if ending := search.shortfall(stop):
            return ending
        await self._ask(0)
        self.note("step", "verify")
        findings = await self._record()
        self.set_answer(findings)
        task = self._task(f"verify-{search.rounds}", search.best, stage=1, submission=findings)
        verdict = await judge_commit(task, await check_commit(task))
        self.note("verdict", verdict.headline)
        self._gaps_are_new = verdict.outcome == "gaps" and search.judged_at != search.tried
        self.set_evidence(verdict.evidence)
        search.gaps = verdict.evidence
        search.judged_at = search.tried
        return await self.accepted(decisions.judged_ending(search, verdict, stop))

    def _task(self, name: str, number: int, stage: int = 0, submission: Ref | None = None) -> VerifyTask:
        """Stage 0 is what every experiment must meet. Stage 1 adds the rubric."""
        return VerifyTask(
            opened=self.context,
            name=name,
            commit=self._search.commit_of(number),
            stage=stage,
            submission=submission,
            base_evidence=self.state.baseline,
            warned=True,
        )

    async def _settle(
        self,
        step: SearchStep,
        result: ExperimentResult,
        reason: str,
        values: list[float] | None = None,
        evidence: Ref | None = None,
    ) -> None:
        step.result, at = result, f" at {figure(step.value)}" if step.value is not None else ""
        self.note("verdict", f"experiment {step.number}: {result.replace('_', ' ')}{at}. {reason}")
        entry = schema.LogExperimentInput(
            run=self._run.key, step=step, reason=reason, measurements=values or [], evidence=evidence
        )
        await self._log(entry)

    async def _log(self, entry: schema.LogExperimentInput) -> None:
        await call(schema.ENTER_EXPERIMENT, entry, f"log experiment {entry.step.number}", self._run.queue)

    async def _record(self) -> Ref:
        run, summary = self._run, self._search.model_copy(update={"steps": []})  # The store has the steps.
        return await call(schema.RECORD_SEARCH, (run.key, summary), "log the best so far", run.queue)


async def measure_baseline(root: RunWorkflow, search: Search) -> str:
    """Measure the base until its noise is known. Return the fault, if there is one."""
    readings: list[Reading] = []
    values: list[float] = []
    while not baseline_is_known(values, search.terms.measurements):
        readings.append(await _measure(root, f"baseline-{len(values) + 1}", search.base))
        if readings[-1].value is None:
            return readings[-1].fault
        if len(readings) == 1:
            root.note("verdict", f"The metric is {figure(readings[0].value or 0)}, in: {readings[0].line}")
        search.shape = usual_shape(readings)
        values = [reading.in_unit_of(search.shape) for reading in readings]
    search.take_baseline(values)
    return ""


async def compare(
    root: RunWorkflow, search: Search, comparison: PairedComparison, name: str, old: str, new: str
) -> tuple[ExperimentResult, str] | None:
    """Fill the comparison with measurements. If that fails, return the result and the reason."""
    count = faults = 0
    while side := comparison.next_side():
        count += 1
        reading = await _measure(root, f"{name}-{count}", old if side == "old" else new)
        if side == "new" and has_unusual_shape(reading, search.shape):
            return "disqualified", f"{_FOREIGN} {reading.line}"
        if reading.value is not None:
            comparison.add(side, reading.in_unit_of(search.shape))
        elif side == "new":
            return "failed", reading.fault
        elif (faults := faults + 1) > _OLD_SIDE_RETRIES:
            return "failed", f"What it is compared with could not be measured. {reading.fault}"
    return None


async def _measure(root: RunWorkflow, name: str, commit: str) -> Reading:
    await root.unpaused()
    async with temporary_worktree(root.context.run, f"measure-{name}", commit) as workspace:
        return await call(schema.MEASURE, workspace, f"measure: {name.replace('-', ' ')}", workspace.queue)


WORKFLOWS = [OptimizeWorkflow]
