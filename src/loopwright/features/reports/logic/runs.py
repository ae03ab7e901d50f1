"""The report on one run, and its charts."""

from collections import Counter
from datetime import datetime
from typing import Any

from pydantic import computed_field, field_serializer

from loopwright.domain.commits.records import Iteration
from loopwright.domain.common.charts import Chart, Point, Series, Tone
from loopwright.domain.common.text import one_line, plural
from loopwright.domain.runs import attempts
from loopwright.domain.runs.receipts import Receipt, Round
from loopwright.domain.runs.status import Event
from loopwright.domain.verify.verdicts import CriterionResult
from loopwright.features.backlog.schema.tasks import TaskStatus
from loopwright.features.evals.logic.value import RIVAL_HEADINGS, rival_row
from loopwright.features.evals.schema.results import Evaluation
from loopwright.features.experiments.logic.exports import chart_of
from loopwright.features.memory.logic.as_json import change_json
from loopwright.features.memory.schema.entries import MemoryChange
from loopwright.features.reports.logic.agents import Timeline
from loopwright.features.reports.logic.diffs import Diff
from loopwright.features.reports.logic.screenshots import Pair, Screenshot, in_pairs, newest_first

MOST_INCIDENTS, MOST_TASKS = 50, 100
IMAGE_BYTES = 4_000_000
_MOST_POINTS = 500
_ARMS: dict[str, Tone] = {"none": "muted", "history": "warn", "memory": "main"}


class IterationDiff(Iteration):
    diff: Diff = Diff()


class Report(Receipt):
    made_at: datetime
    diff: Diff = Diff()
    drafts: list[IterationDiff] = []
    """What the last iterations changed, if there were several."""
    goals: list[TaskStatus] = []
    """A script's, a fan-out's or a landing's goals, told as a backlog's `tasks` are."""
    goals_left_out: int = 0
    timeline: Timeline = Timeline()
    waited_seconds: float = 0
    """How long it stood still for a person: for an approval, in a pause, or for a fault of the account."""
    capped_seconds: float = 0
    """How long it stood still at the daily cap."""
    waits_now: bool = False
    incidents: list[Event] = []
    """Refusals, changes of model, warnings and what people did, in the whole tree."""
    incidents_left_out: int = 0
    screenshots: list[Screenshot] = []
    screenshots_left_out: int = 0
    learned: list[MemoryChange] = []
    entries_given: int = 0
    entries_used: int = 0

    @field_serializer("learned")
    def _as_memory_log_does(self, changes: list[MemoryChange]) -> list[dict[str, Any]]:
        return [change_json(change) for change in changes]

    @field_serializer("screenshots")
    def _only_those_taken(self, shots: list[Screenshot]) -> list[Screenshot]:
        return newest_first(shots)

    @property
    def until(self) -> datetime:
        return self.ended_at or self.made_at

    @property
    def seconds(self) -> float:
        return max((self.until - (self.started_at or self.made_at)).total_seconds(), 0)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def worked_seconds(self) -> float:
        return max(self.seconds - self.waited_seconds - self.capped_seconds, 0)

    @property
    def is_named_by_its_tasks(self) -> bool:
        """Tell whether its goal is only the titles of its tasks, which a report lists anyway."""
        return len(self.tasks) > 1 and self.goal.startswith("Backlog: ") and "; " in self.goal

    @property
    def headline(self) -> str:
        if self.is_named_by_its_tasks:
            return f"A backlog of {plural(len(self.tasks), 'task')}"
        if self.kind == "verify" and len(self.goals) > 1:  # Its goal is only their ids.
            return f"A landing of {plural(len(self.goals) + self.goals_left_out, 'result')}"
        return one_line(self.goal.strip().partition("\n")[0], 200)

    @property
    def pairs(self) -> list[Pair]:
        return in_pairs(self.screenshots)

    @property
    def parts(self) -> dict[str, int]:
        """Count the child runs by status."""
        return dict(Counter(child.status for child in self.children).most_common())

    @property
    def comparison(self) -> tuple[tuple[str, ...], list[tuple[str, ...]]] | None:
        """Return the headings and rows that compare its attempts, or an evaluation's makers and models."""
        if self.evaluation and self.evaluation.best_value:
            return RIVAL_HEADINGS, list(map(rival_row, self.evaluation.arms))
        return (attempts.HEADINGS, list(map(attempts.row_of, self.attempts))) if self.attempts else None

    def history(self, criterion: CriterionResult) -> list[tuple[Round, CriterionResult]]:
        """Return its result by round. A criterion is unjudged while a check fails, or before its stage."""
        unjudged = CriterionResult(id=criterion.id, text=criterion.text)
        return [
            (each, next((found for found in each.criteria if found.id == criterion.id), unjudged))
            for each in self.rounds
        ]


def charts_of(report: Report) -> list[Chart]:
    if report.metric and report.metric.baseline:
        return [chart_of("The metric, by experiment", report.metric, report.experiments)]
    if report.evaluation and report.evaluation.sequential:
        return [_learning(report.evaluation)]
    return []


def _learning(found: Evaluation) -> Chart:
    """Chart a moving pass rate, since a single case only passes or fails."""
    cases = max((len(arm.curve) for arm in found.arms), default=0)
    window, series = max(cases // 3, 1), []
    for arm in found.arms:
        points = []
        for end in range(cases, window - 1, -(cases // _MOST_POINTS + 1)):
            if graded := [rate for rate in arm.curve[end - window : end] if rate is not None]:
                rate = 100 * sum(graded) / len(graded)
                points.append(Point(end, rate, f"{arm.name}: {rate:.0f}% of {plural(len(graded), 'case')}"))
        series.append(Series(arm.name, points, _ARMS.get(arm.name, "odd"), joined="line"))
    label = f"% passed, of the last {plural(window, 'case')}"
    return Chart("Learning curve", series, x_label="case", y_label=label, y_covers=(0, 100))
