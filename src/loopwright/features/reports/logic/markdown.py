"""Renders reports as Markdown. A run's report extends its pull request's body."""

import shlex
from collections.abc import Iterator

from loopwright.domain.common.base import format_duration
from loopwright.domain.common.markdown import bullets, cell, span, table
from loopwright.domain.common.secrets import mask
from loopwright.domain.common.text import dollars, map_strings, plural, printable
from loopwright.domain.runs.receipts import for_github, percent
from loopwright.features.backlog.schema.tasks import TaskStatus
from loopwright.features.experiments.schema.noise import figure
from loopwright.features.reports.logic.outcomes import METHOD
from loopwright.features.reports.logic.runs import MOST_TASKS, Report
from loopwright.features.reports.logic.trends import HEADINGS, Trend, row_of, span_of

_GOOD = ("verified", "already_satisfied", "completed", "passed", "kept", "applied", "promoted", "fixed")
_OPEN = ("paused", "waiting", "needs_human", "pending", "candidate", "inconclusive", "escalated")
_QUIET = ("within_noise", "worse", "skipped", "cancelled", "documented", "reverted", "queued", "")
_TASK_HEADINGS = ("Number", "Task", "Status", "Branch or id", "Cost", "Fate", "Reason")


def run_markdown(report: Report) -> str:
    """The text is for sharing, so it masks likely secrets and its next step names no folder."""
    fields = report.model_dump(exclude={"timeline", "screenshots"})
    # Masking the finished text could swallow a closing fence, and colour codes can hide a token.
    report = Report.model_validate(map_strings(lambda text: mask(printable(text)), fields))
    report.goal = report.headline if report.is_named_by_its_tasks else report.goal
    step = report.next_step.replace(f"git -C {shlex.quote(report.repo)}", "git")
    return for_github(report, next_step=step, more=list(_sections(report)))


def trend_markdown(trend: Trend) -> str:
    rows = [*map(row_of, trend.periods), ("All", *row_of(trend.whole)[1:])]
    parts = (
        f"# The last {span_of(trend)}",
        f"**{trend.results.headline}**" + (f" {trend.results.tally}" if trend.results.decided else ""),
        f"{trend.finding} {plural(trend.runs, 'run')} of all kinds cost {dollars(trend.cost_usd)}.",
        table(HEADINGS, rows),
        METHOD,
        "Iterations and cost are per verified goal; the cost includes the goals that failed. "
        "Coverage is the share of memory's facts that were checked; edits made by hand are not seen. "
        "Goals differ from week to week, so a trend does not prove learning.",
    )
    return "\n\n".join(parts)


def _sections(report: Report) -> Iterator[str]:
    yield f"## Time: {_time(report)}"
    if tasks := report.tasks or report.goals:
        yield "## Tasks" if report.tasks else "## Goals"
        yield table(_TASK_HEADINGS, [(n, *_task_row(t)) for n, t in enumerate(tasks, 1)], most=MOST_TASKS)
        yield f"And {report.goals_left_out:,} more." if report.goals_left_out else ""
    if compared := report.comparison:
        yield "## Attempts" if report.attempts else "## Evaluation"
        yield table(compared[0], [tuple(map(cell, row)) for row in compared[1]])
    if report.metric and report.experiments:
        yield "## Experiments"
        rows = []
        for each in report.experiments:
            value = "" if each.value is None else figure(each.value)
            rows.append((each.number, words(each.result), value, cell(each.hypothesis)))
        yield table(("Number", "Result", "Value", "Hypothesis"), rows)
    if (found := report.evaluation) and found.best_value:
        yield bullets([found.best_value.sentence, *(each.sentence for each in found.gains)])
    elif found and found.arms:
        yield "## Evaluation"
        arms = [(cell(a.name), a.passed, a.failed, a.errors, percent(a.pass_rate)) for a in found.arms]
        yield table(("Arm", "Passed", "Failed", "Errors", "Pass rate"), arms)
        yield bullets([f"{c.id}: {c.outcome}. {c.reason}" for c in report.cases if c.outcome != "passed"])
    if found and (found.edits or found.rules):
        yield "## Edits and rules"
        yield bullets([f"{edit.decision}: {edit.edit} {edit.reason}" for edit in found.edits])
        yield bullets([f"{rule.verdict}: {rule.text} {rule.gain.sentence}" for rule in found.rules])
    if report.children:
        counts = ", ".join(f"{count:,} {words(status)}" for status, count in report.parts.items())
        yield f"## Runs within it\n\n{span(counts)}"
    if report.incidents:
        yield f"## Refusals, fallbacks and notices\n\n{bullets([each.text for each in report.incidents])}"
    if report.learned:
        yield f"## Memory\n\n{bullets([change.summary for change in report.learned])}"


def _time(report: Report) -> str:
    spent = {"waiting for you": report.waited_seconds, "waiting for the daily cap": report.capped_seconds}
    waits = [f"{format_duration(seconds)} {what}" for what, seconds in spent.items() if seconds]
    return ", and ".join([f"{format_duration(report.worked_seconds)} of work", *waits])


def _task_row(task: TaskStatus) -> tuple[str, ...]:
    reason = cell(" ".join(task.unpublished) or ("" if task.is_done else task.reason), 200)
    place = cell(task.branch or task.id or "")
    return cell(task.title), words(task.status), place, dollars(task.cost_usd), task.fate or "", reason


def words(state: str) -> str:
    plain = {"gaps": "not met", "needs_human": "needs a person", "max_iterations": "out of iterations"}
    return plain.get(state, state.replace("_", " "))


def tone(state: str) -> str:
    tones = {"good": (*_GOOD, "rolled_back", "patched"), "warn": _OPEN, "muted": _QUIET, "main": ("running",)}
    return next((name for name, states in tones.items() if state in states), "bad")
