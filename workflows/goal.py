"""The Goal workflow, which makes and verifies until the work passes or a limit is reached.

The checks run on the base first. Each iteration then runs an Agent as the maker, commits its work as a draft,
and runs Verify, whose gaps are the maker's next prompt. Whatever the ending, the work is saved, the drafts
become the result's commits, and Distill learns from the run.

The decisions are in `domain/runs/goal.py`, where they need no Temporal to be tested. `GoalProgress` is the
loop's whole state, so the workflow can continue as new between iterations.
"""

import asyncio
import contextlib
from collections.abc import Iterator

from temporalio import workflow
from temporalio.exceptions import FailureError

from loopwright.domain.agent.schema import READ_ROUTE, AgentResult
from loopwright.domain.agent.task import AgentTask
from loopwright.domain.common.base import Ref
from loopwright.domain.common.text import plural
from loopwright.domain.llm.routing import AUTO
from loopwright.domain.runs import goal, schema
from loopwright.domain.runs.attempts import ATTEMPTS, attempt_name, attempt_title, rival_of
from loopwright.domain.runs.context import WORK
from loopwright.domain.runs.control import WaitReason
from loopwright.domain.runs.goal import GoalContinuation, GoalProgress
from loopwright.domain.runs.requests import GoalRequest, VerifyRequest
from loopwright.domain.runs.status import Ending, RunStatus, Stage
from loopwright.domain.verify.endings import refusal, verified_ending
from loopwright.domain.verify.schema import VerifyTask
from loopwright.domain.verify.verdicts import Verdict
from loopwright.domain.workspace.environment import Workspace
from loopwright.workflows.agent import ask_agent
from loopwright.workflows.checks import check_commit
from loopwright.workflows.runtime.calls import INPUT_ERRORS, call, cause_of, child, history_is_long, together
from loopwright.workflows.runtime.children import ChildRuns
from loopwright.workflows.runtime.finishing import finish
from loopwright.workflows.runtime.last_steps import learn
from loopwright.workflows.runtime.run import RunWorkflow
from loopwright.workflows.runtime.starting import entry_point
from loopwright.workflows.verify import verify_commit


@workflow.defn(name=GoalRequest.workflow, failure_exception_types=INPUT_ERRORS)
class GoalWorkflow(RunWorkflow):
    iteration_noun = "iteration"
    _base_reruns: asyncio.Task[Verdict] | None = None

    @entry_point
    async def run(self, request: GoalRequest | schema.ChildInput | GoalContinuation) -> RunStatus:
        return await self.shielded(self._main(request))

    async def _main(self, request: GoalRequest | schema.ChildInput | GoalContinuation) -> RunStatus:
        if isinstance(request, GoalContinuation):
            self.restore(request.state)
            self._progress = request.progress
        elif refused := await self.open(request):
            return refused
        else:
            self._progress = GoalProgress.starting(self.context)

        work = best_of_attempts(self) if self.context.attempts > 1 else self._iterate()
        ending = await self.supervise(work)
        if ending is None:
            workflow.continue_as_new(GoalContinuation(state=self.state, progress=self._progress))
        await self._wrap_up(ending)
        await learn(self, ending)
        return await self.close(ending)

    async def _iterate(self) -> Ending | None:
        progress = self._progress
        if not progress.baseline:
            progress.baseline = await self._baseline()
            if progress.baseline.outcome == "passed" and (ending := await self._accept()):
                return ending
            if ending := await self._catch_up():
                return ending
            await self._route()

        while not (ending := progress.exhausted(self.limits)):
            budget = self.limits.budget
            made = await self._make()
            if ending := goal.maker_ending(made, progress.obstacle) or await self._ask_about_secrets(made):
                return ending
            verdict = await self._verify()
            if verdict.outcome in ("passed", "needs_human"):
                ending = await self._accept()
            if not ending:
                await self.unpaused()
                ending = goal.failed_ending(made, verdict, extended=self.limits.budget > budget)
            if ending or (history_is_long(self.context.run) and not self._is_rerunning_base):
                return ending
        return ending

    async def _baseline(self) -> Verdict:
        """Check the base. Judge it only if there are checks, since nothing else suggests that it passes."""
        context = self.context
        self.note("step", "baseline")
        is_untouched = context.start.commit == context.run.base and not context.submission
        judge = bool(context.checks) and is_untouched and not context.needs_a_maker
        task = VerifyTask.of_base(context, judge, self._progress.conversation.model)
        verdict = await (verify_commit(task) if context.joins_steps else self._ask_verify(task))
        self.take_baseline(self._take(verdict) if judge else verdict)
        if verdict.reruns_due:
            self._base_reruns = asyncio.create_task(self._rerun_base(task, verdict))
        return verdict

    async def _rerun_base(self, task: VerifyTask, first: Verdict) -> Verdict:
        """Run beside the maker. The first run is not repeated, since its results are stored."""
        self._progress.baseline = verdict = await check_commit(task.but(beside_a_maker=True), first.evidence)
        verdict.notes = [text for text in verdict.notes if text not in first.notes]
        self.take_baseline(verdict)
        return verdict

    async def _catch_up(self) -> Ending | None:
        """Merge what a revision's branch lacks. With no feedback, that counts as the first iteration."""
        context, progress = self.context, self._progress
        if not (context.merges or context.verifies_first):
            return None
        if isinstance(commit := await ChildRuns(self).merge_pending(), Ending):
            return commit
        progress.work.commit = commit
        if context.verifies_first:
            progress.iteration += 1
            self.add_iterations(1)
        await self._save(submission=progress.submission)
        if not context.verifies_first:
            return None
        self.set_answer(progress.submission)
        verdict = await self._verify()
        if verdict.outcome in ("passed", "needs_human"):
            return await self._accept()
        return None if verdict.outcome == "gaps" else verified_ending(verdict, None)

    async def _route(self) -> None:
        context, progress = self.context, self._progress
        if context.model == AUTO:
            router = AgentTask.new(context, "route", "router", self._workspace, progress.opening())
            routed = await ask_agent(router, "choose the maker's tier")
            route = await call(READ_ROUTE, routed.output, "read the choice")
            choice = progress.move_to(route.tier, context, f"the router said: {route.explanation}")
            self.note("routing", choice)

    async def _make(self) -> AgentResult:
        await self.unpaused()
        progress, run = self._progress, self.context.run
        progress.iteration += 1
        self.add_iterations(1)
        progress.unsaved = True
        if choice := progress.escalate(self.context):
            self.note("routing", choice)
        self.note("step", f"iteration {progress.iteration}: make")
        maker = AgentTask(
            run=run,
            name=f"make-{progress.iteration}",
            conversation=progress.conversation,
            workspace=self._workspace,
            opening=progress.opening(),
            message=progress.gaps(),
            max_turns=self.limits.max_turns,
        )
        made = await ask_agent(maker, self.state.status.step)
        await self._save(made.output, made.submission or progress.submission)
        progress.after_making(made, run.base)
        self.set_answer(progress.submission)
        return made

    async def _ask_about_secrets(self, made: AgentResult) -> Ending | None:
        """Ask before the checks run, since they may need the files that the commit left out."""
        progress = self._progress
        if not (self._maker_is_current and (question := progress.secrets_question())):
            return None
        hold = WaitReason(kind="approval", reason=question, steerable=self._is_steerable)
        answer = await self.hold(self.context.run, hold)
        if answer.answer == "approved":
            await self._save(made.output, progress.submission, secrets_approved=True)
            progress.stalls = 0
        elif answer.answer == "rejected" or self._maker_is_current:
            return refusal(answer)
        return None

    async def _verify(self) -> Verdict:
        """Verify the commit against each stage in turn, until one fails or none is left."""
        progress, context = self._progress, self.context
        while True:
            await self.unpaused()
            self.note("step", f"iteration {progress.iteration}: verify{progress.stage_label(context)}")
            verdict = progress.known_failure() or await self._verify_work()
            self._take(verdict)
            if verdict.outcome != "passed" or not self._finish_stage():
                return verdict

    async def _verify_work(self) -> Verdict:
        """If the base's reruns end late and show a flaky check, a pass must be earned again in view of it."""
        progress, reruns = self._progress, self._base_reruns
        is_early = self._is_rerunning_base
        verdict = await self._ask_verify(progress.to_verify(self.context))
        if reruns and (await reruns).unsteady and is_early and verdict.outcome in ("passed", "needs_human"):
            task = progress.to_verify(self.context)
            return await self._ask_verify(task.but(name=f"{task.name}-confirm"))
        return verdict

    async def _ask_verify(self, task: VerifyTask) -> Verdict:
        summary = self.state.status.step
        return await child(VerifyRequest.workflow, task, Verdict, task.opened.run, task.name, summary)

    def _take(self, verdict: Verdict) -> Verdict:
        self._progress.after_verdict(verdict)
        self.set_evidence(verdict.evidence)
        self.note("verdict", verdict.headline)
        return verdict

    async def _accept(self) -> Ending | None:
        """Ask a person if one must decide. Return None if new steering or another stage remains."""
        progress, context, answer = self._progress, self.context, None
        await self.unpaused()
        if self._maker_is_current and (question := progress.question(context)):
            hold = WaitReason(
                kind="approval", reason=question, commit=progress.work.commit, steerable=self._is_steerable
            )
            answer = await self.hold(context.run, hold)
        ending = goal.passed_ending(context, progress, answer)
        if not self._maker_is_current and not (answer and answer.answer == "rejected"):
            return None
        more_stages = ending.succeeded and progress.iteration and self._finish_stage()
        return None if more_stages else ending

    def _finish_stage(self) -> bool:
        """Keep the commit as the current stage's checkpoint, and return whether another stage follows."""
        progress, stages = self._progress, self.context.stages
        if progress.stage:
            stage = Stage(name=stages[progress.stage - 1], commit=progress.work.commit)
            self.set_stage(progress.stage, stage)
        return progress.next_stage(len(stages))

    async def _save(
        self, closing_words: Ref | None = None, submission: Ref | None = None, secrets_approved: bool = False
    ) -> None:
        progress, run = self._progress, self.context.run
        label = f"iteration {progress.iteration}"
        request = schema.SaveWorkInput(
            run=run,
            workspace=self._workspace,
            label=label,
            iteration=progress.iteration,
            closing_words=closing_words,
            submission=submission,
            secrets_approved=secrets_approved,
        )
        progress.work = await call(schema.SAVE_WORK, request, "commit the work", run.queue)
        progress.unsaved = False
        self.set_result(progress.work.commit, progress.work.branch)

    async def _wrap_up(self, ending: Ending) -> None:
        """Put any unsaved work on the branch. Only then remove the worktree, and finish the commit."""
        if self._base_reruns:
            self._base_reruns.cancel()
            await asyncio.gather(self._base_reruns, return_exceptions=True)
        workspace = self._workspace
        with self._keeping_on_failure(workspace):
            if self._progress.unsaved:
                await self._save()
        if self._progress.unsaved:
            await finish(self, ending)
        elif self.context.joins_steps:
            await together([self._release(workspace), finish(self, ending)])
        else:
            await self._release(workspace)
            await finish(self, ending)

    async def _release(self, workspace: Workspace) -> None:
        with self._keeping_on_failure(workspace):
            await call(schema.RELEASE, workspace, "remove the worktree", workspace.queue)

    @contextlib.contextmanager
    def _keeping_on_failure(self, workspace: Workspace) -> Iterator[None]:
        try:
            yield
        except FailureError as error:
            if not self.gave_up_on:  # After an outage, the run's host saves the work.
                kept = f"Kept worktrees/{workspace.key} in loopwright's home"
                self.note("warning", f"{kept}: {cause_of(error)}")

    @property
    def _workspace(self) -> Workspace:
        return self.context.run.workspace(WORK, self._progress.work.commit)

    @property
    def _is_rerunning_base(self) -> bool:
        return self._base_reruns is not None and not self._base_reruns.done()

    @property
    def _is_steerable(self) -> bool:
        """A child does not count steering, so it would take a withdrawn question for an expired one."""
        return self.context.run.is_root

    @property
    def _maker_is_current(self) -> bool:
        return self._progress.conversation.steering >= self.state.supervision.steered


async def best_of_attempts(root: RunWorkflow) -> Ending:
    children, context = ChildRuns(root), root.context
    if context.checks and workflow.patched("baseline-before-attempts"):
        root.note("step", "baseline")
        root.take_baseline(await check_commit(VerifyTask.of_base(context)))
    root.note("step", plural(context.attempts, "attempt"))
    key, rivals = context.run.key, context.rivals
    briefs: list[str | schema.RivalInput] = [schema.RivalInput(run=key, rival=each) for each in rivals]
    requests = [await call(schema.ASK_FOR_A_RIVAL, each, "brief the attempts") for each in briefs or [key]]

    async def attempt(number: int) -> schema.ChildResult:
        request = rival_of(requests, number)
        task = schema.ChildTask(name=attempt_name(number), kind="goal", request=request, phase=ATTEMPTS)
        outcome = await children.run(task, f"attempt {number} of {context.attempts}")
        root.note("verdict", f"{attempt_title(rivals, number)}: {outcome.status}")
        return outcome

    with root.saving():
        outcomes = await together(attempt(number) for number in range(1, context.attempts + 1))
    keys = [each.key for each in outcomes]
    best = outcomes[await call(schema.PICK_BEST, keys, "pick the best", context.run.queue)]
    root.add_iterations(best.iterations)
    await children.adopt(best.commit, best)
    passed = f"{sum(each.succeeded for each in outcomes)} of {len(outcomes)} attempts passed"
    reason = f"{passed}; {attempt_title(rivals, outcomes.index(best) + 1)} is kept. {best.reason}"
    return await root.accepted(Ending(status=best.status, reason=reason))
