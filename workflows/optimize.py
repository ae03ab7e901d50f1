"""Propose, make, check, measure, keep what is beyond the noise; then confirm the winner afresh."""

from pydantic import ValidationError
from temporalio import workflow

from loopwright.activities.experimenting import Experimenting
from loopwright.domain.base import Ref
from loopwright.domain.experiments.endings import checked_result, judged_ending, stop_for, with_caveat
from loopwright.domain.experiments.log import Result, Step
from loopwright.domain.experiments.noise import figure
from loopwright.domain.experiments.steps import Asking, Entered, Proposed, Searching
from loopwright.domain.requests import OptimizeRequest
from loopwright.domain.status import Ending, RunStatus
from loopwright.domain.steps import VerifyTask
from loopwright.domain.tickets import Ticket
from loopwright.domain.verdicts import Verdict
from loopwright.workflows.calls import call, history_is_long, together
from loopwright.workflows.checks import check_commit
from loopwright.workflows.distill import learn
from loopwright.workflows.measuring import fight, measure_baseline
from loopwright.workflows.root import Root
from loopwright.workflows.tree import Tree
from loopwright.workflows.verify import judge_commit


@workflow.defn(failure_exception_types=[ValidationError, TypeError])
class Optimize(Root):
    @workflow.run
    async def run(self, request: OptimizeRequest | Searching) -> RunStatus:
        return await self.live(self._pursue(request))

    async def _pursue(self, request: OptimizeRequest | Searching) -> RunStatus:
        if isinstance(request, Searching):
            self.state, self._search = request.state, request.search
        elif refused := await self.open(request):
            return refused
        self._tree, self._run = Tree(self), self.state.opened.run
        ending = await self.supervise(self._optimize())
        if ending is None:
            workflow.continue_as_new(Searching(state=self.state, search=self._search))
        if self.state.status.branch:
            ending = with_caveat(self._search, ending)
        await learn(self, ending)
        return await self.close(ending)

    async def _optimize(self) -> Ending | None:
        if not self.state.baseline and (ending := await self._baseline()):
            return ending
        search, limits = self._search, self.state.supervision
        while not history_is_long(self._run):
            best = search.best
            stop = stop_for(search, limits.limits) or await self._round()
            if stop or (search.best != best and search.reached_target):
                ending = await self._conclude(stop or Ending(status="max_iterations", reason=""))
                # What the rubric still lacks goes back to the experimenter, once for each state of the log.
                if ending.succeeded or ending.status == "rejected" or (stop and not self._gaps_are_new):
                    return ending
        return None

    async def _baseline(self) -> Ending | None:
        self.note("step", "baseline")
        run = self._run
        self._search = search = await call(Experimenting.open_search, run.key, "open the log", run.queue)
        checked = await check_commit(VerifyTask.of_base(self.state.opened))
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
        """Everything is made before anything is measured, so that no maker disturbs a measurement."""
        search = self._search
        ideas = await self._ideas()
        if isinstance(ideas, Ending):
            return ideas
        steps = [search.begin("structural" if i.structural else "scalar", i.builds_on) for i in ideas]
        self.state.status.iterations = search.tried
        self.note("step", f"experiment {', '.join(str(step.number) for step in steps)}: make")
        made = await together(self._make(step, idea) for step, idea in zip(steps, ideas, strict=True))
        ready = [(step, each) for step, each in zip(steps, made, strict=True) if isinstance(each, Verdict)]
        if search.terms.overlap:
            await together(self._weigh(*each) for each in ready)
        else:
            for each in ready:
                await self._weigh(*each)
        winners = sorted(
            (step for step in steps if step.result == "kept"), key=lambda s: -(s.relative_gain or 0)
        )
        for place, winner in enumerate(winners):
            await (self._combine(winner) if place else self._crown(winner))
        search.idle_rounds = 0 if any(step.commit for step in steps) else search.idle_rounds + 1
        return next((each for each in made if isinstance(each, Ending)), None)

    async def _ideas(self) -> list[Proposed] | Ending:
        search = self._search
        wanted = min(search.terms.parallel, self.state.supervision.limits.max_iterations - search.tried)
        for insists in (False, True):
            if isinstance(ideas := await self._ask(wanted, insists), Ending):
                return ideas
            if not ideas:
                return Ending(status="stalled", reason="The experimenter has no more ideas.")
            if not search.must_be_structural or any(idea.structural for idea in ideas[:wanted]):
                return ideas[:wanted]
        return Ending(status="stalled", reason="Tuning has stopped paying, and no structural idea came.")

    async def _ask(self, wanted: int, insists: bool = False) -> list[Proposed] | Ending:
        search, run = self._search, self._run
        search.rounds += 1
        self.note("step", "propose" if wanted else "analyse")
        asking = Asking(
            run=run.key,
            wanted=wanted,
            left=self.state.supervision.limits.max_iterations - search.tried,
            structural=search.must_be_structural,
            insists=insists,
            open_lines=search.open_lines,
            gaps=search.gaps,
        )
        request = await call(Experimenting.ask_for_ideas, asking, "write out the log", run.queue)
        best = search.commit_of(search.best)
        ticket = Ticket(
            name=f"ideas-{search.rounds}", kind="agent", request=request, phase="ideas", commit=best
        )
        summary = f"round {search.rounds}: propose experiments" if wanted else "analyse the results"
        if not (asked := await self._tree.run(ticket, summary)).succeeded:
            return Ending(status=asked.status, reason=f"The experimenter stopped. {asked.reason}")
        return await call(Experimenting.read_ideas, (run.key, asked.key), "read the ideas", run.queue)

    async def _make(self, step: Step, idea: Proposed) -> Verdict | Ending | None:
        """The verdict of the checks if it is fit to be measured, or an ending that stops the search."""
        await self._enter(Entered(run=self._run.key, step=step, hypothesis=idea.hypothesis))
        name, start = f"experiment-{step.number}", self._search.commit_of(step.builds_on)
        ticket = Ticket(name=name, kind="agent", request=idea.request, phase="experiments", commit=start)
        made = await self._tree.run(ticket, f"experiment {step.number}: make")
        await self._enter(Entered(run=self._run.key, step=step, maker=made.id))
        if made.succeeded and made.commit and made.commit != start:
            step.commit = made.commit
            return await self._check(step)
        await self._settle(step, "failed", "Nothing was changed." if made.succeeded else made.reason)
        return Ending(status=made.status, reason=made.reason) if made.status == "out_of_budget" else None

    async def _check(self, step: Step) -> Verdict | None:
        checked = await check_commit(self._task(f"experiment-{step.number}-verify", step.number))
        if unfit := checked_result(checked):
            await self._settle(step, *unfit, evidence=checked.evidence)
        return None if unfit else checked

    async def _weigh(self, step: Step, checked: Verdict) -> None:
        """A gain is kept only if a verifier, reading the change, finds it honestly won."""
        search, name = self._search, f"experiment-{step.number}"
        self.note("step", f"experiment {step.number}: measure")
        duel, commits = search.challenge(), map(search.commit_of, (search.best, step.number))
        result, reason = await fight(self, search, duel, name, *commits) or (search.weigh(step, duel), "")
        if result == "kept":
            audit = await judge_commit(self._task(f"{name}-verify", step.number), checked)
            if audit.outcome != "passed":
                result, reason = "disqualified" if audit.outcome == "gaps" else "failed", audit.reason
                step.value = step.relative_gain = None
        await self._settle(step, result, reason, duel.new if step.value is not None else [])

    async def _combine(self, winner: Step) -> None:
        search, step = self._search, self._search.begin("combined")
        label = f"experiments {search.best} and {winner.number}"
        merged = await self._tree.merge(search.commit_of(search.best), search.commit_of(winner.number), label)
        await self._enter(Entered(run=self._run.key, step=step, combines=winner.number))
        if merged.conflicts:
            return await self._settle(step, "failed", "They change the same lines.")
        step.commit = merged.commit
        if checked := await self._check(step):
            await self._weigh(step, checked)
        if step.result == "kept":
            await self._crown(step)
        return None

    async def _crown(self, step: Step) -> None:
        """The best is on the branch at once, whatever happens later."""
        self._search.best = step.number
        await self._tree.adopt(step.commit)
        await self._record()

    async def _conclude(self, stop: Ending) -> Ending:
        search, self._gaps_are_new = self._search, False
        if search.best and not search.confirmation:
            self.note("step", "confirm the best on fresh measurements")
            duel, name = search.final(), f"final-{search.rounds}"
            if trouble := await fight(self, search, duel, name, search.base, search.commit_of(search.best)):
                return Ending(status=stop.status, reason=f"No gain was confirmed. {trouble[1]}")
            search.confirm(duel)
            await self._record()
        if ending := search.shortfall(stop):
            return ending
        await self._ask(0)
        self.note("step", "verify")
        findings = self.state.submission = await self._record()
        task = self._task(f"verify-{search.rounds}", search.best, stage=1, submission=findings)
        verdict = await judge_commit(task, await check_commit(task))
        self.note("verdict", verdict.headline)
        self._gaps_are_new = verdict.outcome == "gaps" and search.judged_at != search.tried
        self.state.evidence = search.gaps = verdict.evidence
        search.judged_at = search.tried
        return await self.accepted(judged_ending(search, verdict, stop))

    def _task(self, name: str, number: int, stage: int = 0, submission: Ref | None = None) -> VerifyTask:
        """Stage 0 is what every experiment must meet. Stage 1 adds the rubric."""
        return VerifyTask(
            opened=self.state.opened,
            name=name,
            commit=self._search.commit_of(number),
            stage=stage,
            submission=submission,
            base_evidence=self.state.baseline,
            warned=True,
        )

    async def _settle(
        self,
        step: Step,
        result: Result,
        reason: str,
        values: list[float] | None = None,
        evidence: Ref | None = None,
    ) -> None:
        step.result, at = result, f" at {figure(step.value)}" if step.value is not None else ""
        self.note("verdict", f"experiment {step.number}: {result.replace('_', ' ')}{at}. {reason}")
        await self._enter(
            Entered(run=self._run.key, step=step, reason=reason, measurements=values or [], evidence=evidence)
        )

    async def _enter(self, entered: Entered) -> None:
        await call(
            Experimenting.enter_experiment, entered, f"log experiment {entered.step.number}", self._run.queue
        )

    async def _record(self) -> Ref:
        summary = self._search.model_copy(update={"steps": []})  # the store has them
        return await call(
            Experimenting.record_search, (self._run.key, summary), "log the best so far", self._run.queue
        )
