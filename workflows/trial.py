"""One case of a suite, once: an agent's attempt in a sealed copy, then the grading that it never sees."""

from temporalio import workflow
from temporalio.exceptions import ActivityError

from loopwright.activities.trials import Trying
from loopwright.domain.details import part_details
from loopwright.domain.evals.steps import Attempt, Graded, TrialTask
from loopwright.workflows.calls import call, cause_of
from loopwright.workflows.tree import hand_over


@workflow.defn
class Trial:
    @workflow.run
    async def run(self, trial: TrialTask) -> Graded:
        run, attempt = trial.run, Attempt(trial=trial)
        try:
            workflow.set_current_details(part_details(run, f"attempt {trial.title}"))
            case = await call(Trying.seal_case, trial, "make a sealed copy", run.queue)
            attempt.made = await hand_over(run, case, "attempt the case")
            workflow.set_current_details(part_details(run, f"grade {trial.title}"))
            if grading := await call(Trying.seal_grading, attempt, "seal the result", run.queue):
                attempt.judged = await hand_over(run, grading, "grade the attempt")
        except ActivityError as error:
            attempt.trouble = cause_of(error)
        finally:
            await call(Trying.unseal_trial, trial, "remove the sealed copy", run.queue, cleanup=True)
        return await call(Trying.record_trial, attempt, "record the grade", run.queue)
