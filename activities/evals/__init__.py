"""The activities of an evaluation."""

from loopwright.activities.evals.case_checks import CaseChecks
from loopwright.activities.evals.evaluation import EvaluationActivities
from loopwright.activities.evals.improvement import ImprovementActivities
from loopwright.activities.evals.lessons import LessonActivities
from loopwright.activities.evals.trials import TrialActivities
from loopwright.activities.runtime.dependencies import SharedAdapters
from loopwright.features.evals.io.isolation import TrialIsolation
from loopwright.features.evals.io.suites import MemoryCopies
from loopwright.features.memory.io.repository import MemoryRepository
from loopwright.features.memory.io.writer import MemoryWriter


def build_activities(shared: SharedAdapters) -> list[object]:
    store, mirrors = shared.store, shared.mirrors
    repository, copies = MemoryRepository(store), MemoryCopies(shared.settings.home)
    writer = MemoryWriter(store, repository, shared.secrets)
    isolation = TrialIsolation(store, mirrors, copies)
    checks = CaseChecks(shared.effects, mirrors, shared.worktrees, isolation)
    return [
        EvaluationActivities(store, mirrors, repository, copies, checks),
        TrialActivities(store, repository, isolation, checks),
        LessonActivities(store, mirrors, repository, writer, isolation),
        ImprovementActivities(store, repository, writer, isolation),
    ]
