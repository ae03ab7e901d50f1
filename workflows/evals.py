"""The Evaluate workflow, which runs a suite under each arm, and keeps the edits that help."""

from itertools import product

from temporalio import workflow
from temporalio.exceptions import FailureError

from loopwright.domain.common.text import plural
from loopwright.domain.runs.details import part_details
from loopwright.domain.runs.status import Ending, RunStatus
from loopwright.features.evals.schema import workflow as schema
from loopwright.features.evals.schema.results import version_of
from loopwright.workflows.runtime.calls import INPUT_ERRORS, call, cause_of, child, together
from loopwright.workflows.runtime.children import ChildRuns, run_child
from loopwright.workflows.runtime.last_steps import distill
from loopwright.workflows.runtime.run import RunWorkflow
from loopwright.workflows.runtime.starting import entry_point


@workflow.defn(name=schema.EvaluateRequest.workflow, failure_exception_types=INPUT_ERRORS)
class EvaluateWorkflow(RunWorkflow):
    @entry_point
    async def run(self, request: schema.EvaluateRequest) -> RunStatus:
        return await self.run_once(request, lambda: self._evaluate(request), _clean_up)

    async def _evaluate(self, request: schema.EvaluateRequest) -> Ending:
        self._request, self._children, self._run = request, ChildRuns(self), self.context.run
        self._graded: dict[str, schema.TrialGrade] = {}
        self._cut_short: Ending | None = None
        self._suite = await call(schema.OPEN_SUITE, self._run, "read the suite", self._run.queue)
        self._cases = [case for case in range(len(self._suite.marks)) if case not in self._suite.broken]
        self._current = schema.Variant(arm="memory", memory=self._suite.memory)
        if broken := self._suite.broken:
            self.note("step", f"leave out {plural(len(broken), 'case')} whose check cannot run")
        self.note("step", f"{plural(len(self._cases), 'case')} on memory {version_of(self._suite.memory)}")
        jobs = {"compound": self._compound, "improve": self._improve, "ablate": self._ablate}
        remark = await jobs.get(request.job, self._arms)()
        ending = self._cut_short or Ending(status="completed", reason=remark)
        return await call(schema.CONCLUDE, (self._run.key, ending), "sum up the results", self._run.queue)

    async def _arms(self) -> str:
        history = schema.Variant(arm="history", history=self._suite.history)
        known = {"memory": self._current, "history": history}
        arms = [known.get(arm) or schema.Variant(arm=arm) for arm in self._request.arms]
        if rivals := self._request.rivals:
            arms = [arms[0].model_copy(update={"arm": rival.name, "rival": rival}) for rival in rivals]
        await (together(map(self._in_order, arms)) if self._request.sequential else self._try(arms))
        return ""

    async def _in_order(self, start: schema.Variant) -> None:
        """Run the cases in order. Each repeat carries what it learns in its own scratch copy of memory."""

        async def chain(repeat: int) -> None:
            variant = start
            for case in self._cases:
                trial = self._trial(variant, case, repeat)
                if (await self._grade(trial)).outcome != "error" and start.arm != "none":
                    variant = await self._learn(schema.Lesson(trial=trial))

        await together(chain(repeat) for repeat in self._repeats)

    async def _compound(self) -> str:
        await self._try([self._current])
        state, queue = self._eval_state(), self._run.queue
        for lesson in await call(schema.CHOOSE_LESSONS, state, "choose the cases to learn from", queue):
            await self._learn(lesson)
        await self._gate_candidates()
        return ""

    async def _improve(self) -> str:
        await self._gate_candidates()
        if self._request.rounds and not self._suite.train:
            reason = 'Every case is held out, so there is none to study. Give some `"split": "train"`.'
            self._cut_short = self._cut_short or Ending(status="blocked", reason=reason)
            return ""
        for number in range(1, self._request.rounds + 1):
            self.note("step", f"round {number}: try the training cases")
            await self._try([self._current], self._suite.train)
            if self._cut_short:
                break
            state = self._eval_state(number)
            study = await self._study(state)
            if not state.improver:
                return "No training case could be graded, so there is nothing to study."
            if why_not := await call(schema.PROPOSE_EDIT, state, "read the proposed edit", self._run.queue):
                self.note("verdict", why_not)
            if not state.improver.succeeded:
                self._cut_short = Ending(status=state.improver.status, reason=state.improver.reason)
                break
            if why_not and study.all_pass:  # Another round would show it the same trials.
                return "No training case fails and no saving was found, so there is nothing more to study."
            await self._gate_candidates()
        return "" if self._request.rounds or self._graded else "No candidate was ready to be tried."

    async def _study(self, state: schema.EvaluationState) -> schema.ImproverTask:
        """Run an improver, if there is anything to study, and put its result in `state`."""
        try:
            study = await call(schema.STUDY_FAILURES, state, "choose the trials to study", self._run.queue)
            if study.ticket:
                self.add_iterations(1)
                self.note("step", f"round {state.round}: propose an edit")
                state.improver = await self._children.run(study.ticket, self.state.status.step)
            return study
        finally:
            await call(schema.UNSEAL_IMPROVER, state, "remove the sealed copy", self._run.queue, cleanup=True)

    async def _gate_candidates(self) -> None:
        """Test the candidate edits one at a time, each against memory as the last one left it."""
        queue = self._run.queue
        while not self._cut_short and (
            gating := await call(schema.NEXT_CANDIDATE, self._eval_state(), "next candidate", queue)
        ):
            self.note("step", f"try the edit {gating.candidate.change} on held-out cases")
            await self._try([gating.current, gating.candidate.variant], gating.candidate.cases)
            if not self._cut_short:
                self._current = await call(schema.GATE_CANDIDATE, gating, "keep or drop the edit", queue)

    async def _ablate(self) -> str:
        asked = schema.Ablations(run=self._run, current=self._current)
        ablations = await call(schema.LEAVE_OUT_RULES, asked, "leave out each rule", self._run.queue)
        await self._try([self._current, *(each.variant for each in ablations.without)])
        await call(schema.WEIGH_RULES, ablations, "weigh the rules", self._run.queue)
        return ""

    async def _try(self, variants: list[schema.Variant], cases: list[int] | None = None) -> None:
        """Run a case under every variant before the next case, so that a short budget still leaves pairs."""
        order = product(self._repeats, self._cases if cases is None else cases, variants)
        await together(self._grade(self._trial(variant, case, repeat)) for repeat, case, variant in order)

    async def _grade(self, trial: schema.TrialTask) -> schema.TrialGrade:
        """Run a trial once, however often its result is needed."""
        if trial.name not in self._graded:
            async with self._children.slot():
                if len(self._graded) >= schema.MOST_TRIALS:
                    reason = f"It reached the limit of {schema.MOST_TRIALS:,} trials."
                    self._cut_short = Ending(status="max_iterations", reason=reason)
                if self._cut_short:
                    return schema.TrialGrade(outcome="error")
                name, run = f"trial-{trial.name}", self._run
                graded = await child(schema.TRIAL_WORKFLOW, trial, schema.TrialGrade, run, name, trial.title)
            self._graded[trial.name] = graded
            if graded.out_of_budget:
                self._cut_short = Ending(status="out_of_budget", reason="The budget ran out.")
        return self._graded[trial.name]

    async def _learn(self, lesson: schema.Lesson) -> schema.Variant:
        queue = self._run.queue
        try:
            if task := await call(schema.OPEN_LESSON, lesson, "open the lesson", queue):
                async with self._children.slot():
                    ending = await distill(task)
                if not ending.succeeded:
                    self.note("warning", f"Distilling ended as {ending.status}. {ending.reason}")
        finally:
            await call(schema.UNSEAL_LESSON, lesson, "remove the sealed copy", queue, cleanup=True)
        return await call(schema.CLOSE_LESSON, lesson, "close the lesson", queue)

    def _trial(self, variant: schema.Variant, case: int, repeat: int) -> schema.TrialTask:
        mark = self._suite.marks[case]
        return schema.TrialTask(run=self._run, case=case, mark=mark, repeat=repeat, variant=variant)

    def _eval_state(self, number: int = 0) -> schema.EvaluationState:
        return schema.EvaluationState(run=self._run, variant=self._current, round=number)

    @property
    def _repeats(self) -> range:
        return range(1, self._request.repeats + 1)


async def _clean_up(root: RunWorkflow, _ending: Ending) -> None:
    run = root.context.run
    await call(schema.REMOVE_COPIES, run.key, "remove the copies of memory", run.queue)


@workflow.defn(name=schema.TRIAL_WORKFLOW)
class TrialWorkflow:
    @workflow.run
    async def run(self, trial: schema.TrialTask) -> schema.TrialGrade:
        run, attempt = trial.run, schema.TrialAttempt(trial=trial)
        try:
            workflow.set_current_details(part_details(run, f"attempt {trial.title}"))
            case = await call(schema.SEAL_CASE, trial, "make a sealed copy", run.queue)
            attempt.made = await run_child(run, case, "attempt the case")
            workflow.set_current_details(part_details(run, f"grade {trial.title}"))
            if grading := await call(schema.SEAL_GRADING, attempt, "seal the result", run.queue):
                attempt.judged = await run_child(run, grading, "grade the attempt")
        except FailureError as error:
            attempt.trouble = cause_of(error)
        finally:
            await call(schema.UNSEAL_TRIAL, trial, "remove the sealed copy", run.queue, cleanup=True)
        return await call(schema.RECORD_TRIAL, attempt, "record the grade", run.queue)


WORKFLOWS = [EvaluateWorkflow, TrialWorkflow]
