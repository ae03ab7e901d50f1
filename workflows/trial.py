"""One case of a suite, once: an agent's attempt in a sealed copy, then the grading that it never sees."""

from temporalio import workflow
from temporalio.exceptions import ActivityError

from loopwright.activities.trials import Trying
from loopwright.domain.evals.steps import Attempt, Graded, TrialTask
from loopwright.workflows.calls import call, cause_of
from loopwright.workflows.tree import hand_over


@workflow.defn
class Trial:
    @workflow.run
    async def run(self, trial: TrialTask) -> Graded:
        run, attempt = trial.run, Attempt(trial=trial)
        try:
            attempt.made = await hand_over(run, await call(Trying.seal_case, trial, "seal", run.queue))
            if grading := await call(Trying.seal_grading, attempt, "seal the result", run.queue):
                attempt.judged = await hand_over(run, grading)
        except ActivityError as error:
            attempt.trouble = cause_of(error)
        finally:
            await call(Trying.unseal_trial, trial, "unseal", run.queue, cleanup=True)
        return await call(Trying.record_trial, attempt, "record", run.queue)
