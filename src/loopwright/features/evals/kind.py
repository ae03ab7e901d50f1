"""The `evaluate` kind of run."""

from loopwright.adapters.host.kinds import RunKind, StatusView
from loopwright.adapters.store.database import Tx
from loopwright.domain.common.base import Ref
from loopwright.domain.common.text import plural
from loopwright.domain.runs.spec import Spec
from loopwright.domain.runs.status import RunStatus
from loopwright.domain.verify.rubrics.reading import Rubric
from loopwright.features.evals.io.suites import load_suite
from loopwright.features.evals.logic.needs import require_cases
from loopwright.features.evals.logic.results import report
from loopwright.features.evals.logic.terminal import evaluation_lines
from loopwright.features.evals.schema import results as schema
from loopwright.features.evals.schema.workflow import MOST_TRIALS, EvaluateRequest


class EvaluateKind(RunKind[EvaluateRequest]):
    request_type = EvaluateRequest

    def takes_evident_checks(self, request: EvaluateRequest, rubric: Rubric) -> bool:
        return False

    def prepare(self, request: EvaluateRequest, spec: Spec) -> None:
        spec.site.folder = ""  # A suite must give the same result from wherever it is started.
        if not request.user_skills:
            spec.place.user_home = ""
        cases = load_suite(spec).cases
        require_cases(request, cases)
        if len(request.arm_names) > 1 and len(cases) < schema.FEWEST_CASES:
            spec.warnings.append(f"With fewer than {schema.FEWEST_CASES} cases, the arms get no interval.")
        # Trials have a limit of their own, which `max_agents` must not undercut.
        spec.options.max_agents = max(spec.options.max_agents, 10 * MOST_TRIALS)
        if not spec.site.capabilities.hides_files:
            spec.warnings.append("With no sandbox, agents can read the suite and its answers.")

    def uncommitted_warning(self, files: str) -> str:
        return f"Cases start from a commit, so agents do not see uncommitted changes to {files}."

    def fill_status(self, tx: Tx, key: str, status: RunStatus, submission: Ref | None) -> None:
        if suite := tx.results.get(key, schema.SuiteSummary):
            trials, edits = tx.results.all(key, schema.TrialResult), tx.results.all(key, schema.GatedEdit)
            rules, shift = tx.results.all(key, schema.RuleGain), tx.results.get(key, schema.CaseChanges)
            status.cases, status.evaluation = report(suite, trials, edits, rules, shift)

    def view(self, run: RunStatus, width: int) -> StatusView:
        trials = run.evaluation.trials if run.evaluation else []
        started = plural(sum(bool(trial.run) for trial in trials), "trial")
        view = StatusView(f"{plural(len(trials), 'trial')} done", started, run.reason)
        if found := run.evaluation:
            lines = list(evaluation_lines(run, found))
            view.lines = lines[:-1] if run.ended else lines  # A blank line comes before a live run's trials.
            view.shows_children, view.shows_memory_edits = not run.ended, not found.edits
            if found.best_value and run.ended:
                view.reason = view.reason.replace(f" {found.best_value.sentence}", "")
            for comparison in found.gains:  # The lines show the gains, so the reason need not.
                view.reason = view.reason.replace(f" {comparison.sentence}", "")
        return view


KIND = EvaluateKind()
