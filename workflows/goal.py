"""make, commit, check, judge, and the gaps back to the maker, until it passes or a limit ends it."""

from typing import cast

from pydantic import ValidationError
from temporalio import workflow
from temporalio.exceptions import ActivityError

from loopwright.activities.fanout import FanOutActivities
from loopwright.activities.runtime.workspaces import WorkspaceActivities
from loopwright.activities.verify.checks import VerdictActivities
from loopwright.domain.agent.schema import AgentResult
from loopwright.domain.agent.task import AgentTask
from loopwright.domain.common.text import plural
from loopwright.domain.llm.routing import AUTO
from loopwright.domain.runs.control import WaitReason
from loopwright.domain.runs.goal import (
    GoalContinuation,
    GoalProgress,
    failed_ending,
    maker_ending,
    passed_ending,
)
from loopwright.domain.runs.requests import GoalRequest
from loopwright.domain.runs.schema import ChildInput, ChildResult, ChildTask, SaveWorkInput
from loopwright.domain.runs.status import Ending, RunStatus
from loopwright.domain.verify.schema import VerifyTask
from loopwright.domain.verify.verdicts import Verdict
from loopwright.domain.workspace.environment import Workspace
from loopwright.workflows.agent import AgentWorkflow
from loopwright.workflows.runtime.calls import call, cause_of, child, history_is_long, together
from loopwright.workflows.runtime.children import ChildRuns
from loopwright.workflows.runtime.last_steps import learn
from loopwright.workflows.runtime.run import RunWorkflow
from loopwright.workflows.verify import VerifyWorkflow


@workflow.defn(failure_exception_types=[ValidationError, TypeError])
class GoalWorkflow(RunWorkflow):
    @workflow.run
    async def run(self, request: GoalRequest | ChildInput | GoalContinuation) -> RunStatus:
        return await self.live(self._pursue(request))

    async def _pursue(self, request: GoalRequest | ChildInput | GoalContinuation) -> RunStatus:
        if isinstance(request, GoalContinuation):
            self.state, self._progress = request.state, request.progress
        elif refused := await self.open(request):
            return refused
        else:
            self._progress = GoalProgress.starting(self.state.opened)

        ending = await self.supervise(
            best_of_attempts(self) if self.state.opened.attempts > 1 else self._iterate()
        )
        if ending is None:
            workflow.continue_as_new(GoalContinuation(state=self.state, progress=self._progress))
        await self._put_away()
        await learn(self, ending)
        return await self.close(ending)

    async def _iterate(self) -> Ending | None:
        progress = self._progress
        if not progress.baseline:
            progress.baseline = await self._baseline()
            if progress.baseline.outcome == "passed" and (ending := await self._accept()):
                return ending
            await self._route()

        while not (ending := progress.exhausted(self.state.supervision.limits)):
            budget = self.state.supervision.limits.budget
            made = await self._make()
            if ending := maker_ending(made):
                return ending
            verdict = await self._verify()
            if verdict.outcome in ("passed", "needs_human"):
                ending = await self._accept()
            if not ending:
                await self.unpaused()
                ending = failed_ending(made, verdict, extended=self.state.supervision.limits.budget > budget)
            if ending or history_is_long(self.state.opened.run):
                return ending
        return ending

    async def _baseline(self) -> Verdict:
        """With no check there is nothing to suggest that the goal is met already, so nobody is asked."""
        opened = self.state.opened
        self.note("step", "baseline")
        judge = bool(opened.checks) and opened.start.commit == opened.run.base and not opened.submission
        verdict = await self._ask_verify(VerifyTask.of_base(opened, judge))
        self.take_baseline(self._take(verdict) if judge else verdict)
        return verdict

    async def _route(self) -> None:
        opened, progress = self.state.opened, self._progress
        if opened.model == AUTO:
            router = AgentTask.new(opened, "route", "router", self._workspace, progress.opening())
            routed = await AgentWorkflow.ask(router, "choose the maker's tier")
            route = await call(VerdictActivities.read_route, routed.output, "read the choice")
            self.note(
                "routing", progress.move_to(route.tier, opened, f"the router said: {route.explanation}")
            )

    async def _make(self) -> AgentResult:
        await self.unpaused()
        progress, run = self._progress, self.state.opened.run
        progress.iteration = self.state.status.iterations = progress.iteration + 1
        progress.unsaved = True
        if choice := progress.escalate(self.state.opened):
            self.note("routing", choice)
        self.note("step", f"iteration {progress.iteration}: make")
        maker = AgentTask(
            run=run,
            name=f"make-{progress.iteration}",
            conversation=progress.conversation,
            workspace=self._workspace,
            opening=progress.opening(),
            message=progress.gaps(),
            max_turns=self.state.supervision.limits.max_turns,
        )
        made = await AgentWorkflow.ask(maker, self.state.status.step)
        await self._save()
        progress.after_making(made, run.base)
        self.state.submission = progress.submission
        return made

    async def _verify(self) -> Verdict:
        """A stage that holds is a checkpoint, and the same commit is tried against the next."""
        progress, opened = self._progress, self.state.opened
        while True:
            await self.unpaused()
            self.note("step", f"iteration {progress.iteration}: verify{progress.stage_label(opened)}")
            verdict = self._take(
                progress.known_failure() or await self._ask_verify(progress.to_verify(opened))
            )
            if verdict.outcome != "passed" or not progress.finish_stage(opened, self.state.status):
                return verdict

    async def _ask_verify(self, task: VerifyTask) -> Verdict:
        return cast(
            Verdict, await child(VerifyWorkflow.run, task, task.opened.run, task.name, self.state.status.step)
        )

    def _take(self, verdict: Verdict) -> Verdict:
        self._progress.after_verdict(verdict)
        self.state.evidence = verdict.evidence
        self.note("verdict", verdict.headline)
        return verdict

    async def _accept(self) -> Ending | None:
        """Ask a person where one must decide. None: the maker goes on, for new steering or a next stage."""
        progress, opened, answer = self._progress, self.state.opened, None
        await self.unpaused()
        if self._maker_is_current and (question := progress.question(opened)):
            hold = WaitReason(kind="approval", reason=question, commit=progress.work.commit, steerable=True)
            answer = await self.hold(opened.run, hold)
        ending = passed_ending(opened, progress, answer)
        if not self._maker_is_current and not (answer and answer.answer == "rejected"):
            return None
        more_stages = (
            ending.succeeded and progress.iteration and progress.finish_stage(opened, self.state.status)
        )
        return None if more_stages else ending

    async def _save(self) -> None:
        progress, run = self._progress, self.state.opened.run
        request = SaveWorkInput(run=run, workspace=self._workspace, label=f"iteration {progress.iteration}")
        progress.work = await call(WorkspaceActivities.save_work, request, "commit the work", run.queue)
        progress.unsaved = False
        self.state.status.commit, self.state.status.branch = progress.work.commit, progress.work.branch

    async def _put_away(self) -> None:
        """Whatever the ending, the work is on the branch before its worktree goes."""
        workspace = self._workspace
        try:
            if self._progress.unsaved:
                await self._save()
            await call(WorkspaceActivities.release, workspace, "remove the worktree", workspace.queue)
        except ActivityError as error:
            self.note("warning", f"Kept worktrees/{workspace.key} in loopwright's home: {cause_of(error)}")

    @property
    def _workspace(self) -> Workspace:
        return self.state.opened.run.workspace("make", self._progress.work.commit)

    @property
    def _maker_is_current(self) -> bool:
        return self._progress.conversation.steering >= self.state.supervision.steered


async def best_of_attempts(root: RunWorkflow) -> Ending:
    tree, opened = ChildRuns(root), root.state.opened
    root.note("step", plural(opened.attempts, "attempt"))
    request = await call(FanOutActivities.ask_for_a_rival, opened.run.key, "brief the attempts")

    async def attempt(number: int) -> ChildResult:
        ticket = ChildTask(name=f"attempt-{number}", kind="goal", request=request, phase="attempts")
        outcome = await tree.run(ticket, f"attempt {number} of {opened.attempts}")
        root.note("verdict", f"attempt {number}: {outcome.status}")
        return outcome

    outcomes = await together(attempt(number) for number in range(1, opened.attempts + 1))
    best = outcomes[
        await call(
            FanOutActivities.pick_best, [each.key for each in outcomes], "pick the best", opened.run.queue
        )
    ]
    root.state.status.iterations = best.iterations
    await tree.adopt(best.commit, best)
    passed = f"{sum(each.succeeded for each in outcomes)} of {len(outcomes)} attempts passed"
    reason = f"{passed}; attempt {outcomes.index(best) + 1} is kept. {best.reason}"
    return await root.accepted(Ending(status=best.status, reason=reason))
