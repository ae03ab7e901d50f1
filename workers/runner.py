"""How a worker runs loopwright's workflows: in Temporal's sandbox, with an eye on replays that fail."""

from dataclasses import replace

from temporalio.bridge.proto.workflow_activation import RemoveFromCache, WorkflowActivation
from temporalio.bridge.proto.workflow_completion import WorkflowActivationCompletion
from temporalio.worker import (
    UnsandboxedWorkflowRunner,
    WorkflowInstance,
    WorkflowInstanceDetails,
    WorkflowRunner,
)
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner

from loopwright.workflows.runtime.timers import from_another_python


def workflow_runner(given: WorkflowRunner | None = None) -> WorkflowRunner:
    """Adapt the runner of a user's own worker, or else the default one."""
    runner = given or SandboxedWorkflowRunner()
    if not isinstance(runner, SandboxedWorkflowRunner):
        return runner
    # Importing our models anew for each workflow would cost a tenth of a second.
    runner = replace(runner, restrictions=runner.restrictions.with_passthrough_modules("loopwright"))
    is_plain = runner.runner_class is UnsandboxedWorkflowRunner
    return replace(runner, runner_class=ReplayWatcher) if is_plain else runner


class ReplayWatcher(UnsandboxedWorkflowRunner):
    """Has a history that did not replay tried in the other Python's order. Temporal retries it by itself."""

    def create_instance(self, det: WorkflowInstanceDetails) -> WorkflowInstance:
        instance = super().create_instance(det)
        activate = instance.activate

        def watched(act: WorkflowActivation) -> WorkflowActivationCompletion:
            if any(job.remove_from_cache.reason == RemoveFromCache.NONDETERMINISM for job in act.jobs):
                from_another_python.symmetric_difference_update({act.run_id})
            return activate(act)

        instance.activate = watched  # type: ignore[method-assign]  # The SDK has no hook for evictions.
        return instance
