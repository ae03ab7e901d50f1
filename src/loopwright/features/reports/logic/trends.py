"""Trends in goals and memory over time, with the counts behind each figure."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from itertools import pairwise
from typing import NamedTuple, TypeVar

from loopwright.domain.common.base import Record, format_duration
from loopwright.domain.common.charts import Chart, Point, Series
from loopwright.domain.common.statistics import mean
from loopwright.domain.common.text import dollars, plural
from loopwright.domain.runs.fates import Fate
from loopwright.domain.runs.receipts import percent
from loopwright.domain.runs.status import LIVE
from loopwright.features.memory.schema.entries import MemoryChange
from loopwright.features.reports.logic.outcomes import Outcomes

THIN = 5
"""A figure with fewer samples than this is drawn hollow."""
_FEWEST_TO_COMPARE, _MOST_PERIODS = 10, 14
_HOUR, _DAY = 3600, 86400
_STEPS = (_HOUR, 2 * _HOUR, 6 * _HOUR, *(days * _DAY for days in (1, 3, 7, 14, 30, 90, 365)))


class PastRun(NamedTuple):
    """A root run, or a backlog's task."""

    started: float
    kind: str
    status: str
    iterations: int
    cost_usd: float


class PastResult(NamedTuple):
    started: float
    fate: Fate


Past = TypeVar("Past", PastRun, PastResult)


class Period(Record):
    start: datetime
    end: datetime
    results: Outcomes
    goals: int
    """Goals and fan-outs that began in the period, had work to do, and have ended."""
    verified: int
    verified_rate: float | None
    iterated: int
    """The verified goals that count their own iterations. Fan-outs do not."""
    iterations_per_verified: float | None
    cost_per_verified_usd: float | None
    """This includes the cost of failed goals."""
    facts: int
    """The facts in memory when the period ended."""
    checked_facts: int
    coverage: float | None


class Trend(Record):
    results: Outcomes
    repo: str | None
    finding: str
    runs: int
    cost_usd: float
    endings: dict[str, int]
    """The number of goals with each status."""
    whole: Period
    periods: list[Period]


def trend_of(
    runs: Sequence[PastRun],
    changes: Iterable[tuple[str, MemoryChange]],
    since: float,
    now: float,
    repo: str | None,
    results: Sequence[PastResult] = (),
    tasks: Sequence[PastRun] = (),
) -> Trend:
    """`changes` are those that were applied to each repository's memory, oldest first.

    Each of the `tasks` counts as a goal, and its cost is part of that of one of the `runs`.
    """
    goals = [run for run in (*runs, *tasks) if run.kind in ("goal", "fanout")]
    goals = [run for run in goals if run.status not in (*LIVE, "already_satisfied", "completed")]
    first = min((run.started for run in runs), default=since)  # Empty months would crowd the chart.
    step = next((step for step in _STEPS if now - first <= step * _MOST_PERIODS), _STEPS[-1])
    edges = [max(now - n * step, since) for n in range(max(math.ceil((now - first) / step), 1), -1, -1)]
    groups, facts = _by_period(goals, edges), _facts_at(edges[1:], changes)
    outcomes = map(_outcomes, _by_period(results, edges), _by_period(runs, edges))
    return Trend(
        results=(whole := _outcomes(results, runs)),
        repo=repo,
        finding=_finding(sorted(goals)),
        runs=len(runs),
        cost_usd=math.fsum(run.cost_usd for run in runs),
        endings=dict(Counter(goal.status for goal in goals).most_common()),
        whole=_period((since, now), goals, facts[-1], whole),
        periods=[_period(*each) for each in zip(pairwise(edges), groups, facts, outcomes, strict=True)],
    )


def interval(hits: int, count: int) -> tuple[float, float]:
    """Return the 95% Wilson interval."""
    z, rate = 1.96, hits / count
    centre, reach = rate + z**2 / (2 * count), z * math.sqrt(rate * (1 - rate) / count + (z / count / 2) ** 2)
    return max((centre - reach) / (1 + z**2 / count), 0), min((centre + reach) / (1 + z**2 / count), 1)


def period_name(period: Period) -> str:
    short = (period.end - period.start).total_seconds() < _DAY
    return f"{period.end.astimezone():{'%b %d %H:%M' if short else '%b %d'}}"


def span_of(trend: Trend) -> str:
    seconds = round((trend.whole.end - trend.whole.start).total_seconds())
    return f"{seconds // _DAY} days" if seconds > _DAY and not seconds % _DAY else format_duration(seconds)


HEADINGS = ("Up to", "Unedited", "Per merge", "Goals", "Verified", "Iterations", "Cost", "Facts", "Coverage")


def row_of(period: Period) -> tuple[str, ...]:
    iterations, cost = period.iterations_per_verified, period.cost_per_verified_usd
    results = period.results
    return (
        period_name(period),
        f"{results.merged:,} of {results.decided:,}" if results.decided else "–",
        results.cost,
        f"{period.goals:,}",
        f"{period.verified:,} ({percent(period.verified_rate)})" if period.goals else "–",
        "–" if iterations is None else f"{iterations:.1f}",
        "–" if cost is None else dollars(cost),
        f"{period.facts:,}",
        percent(period.coverage),
    )


def charts_of(trend: Trend) -> list[Chart]:
    def chart(title: str, unit: str, noun: str, read: Callable[[Period], tuple[float | None, int]]) -> Chart:
        scale, solid, thin = 100 if unit.startswith("%") else 1, list[Point](), list[Point]()
        for n, period in enumerate(trend.periods):
            value, count = read(period)
            if value is not None:
                tip = f"{period_name(period)}: {value * scale:.3g}, from {plural(count, noun)}"
                (thin if count < THIN else solid).append(Point(n, value * scale, tip))
        series = [
            Series(f"{THIN} or more {noun}s", solid, joined="line"),
            Series(f"fewer than {THIN}", thin, "muted", hollow=True),
        ]
        names = {float(n): period_name(period) for n, period in enumerate(trend.periods)}
        return Chart(title, series, y_label=unit, x_names=names, y_covers=(0, 100) if scale > 1 else (0,))

    met, cost_unit = "verified goal", "$, failures included"
    charts = (
        chart(
            "Merged without edits",
            "% of decided results",
            "result",
            lambda p: (p.results.merged_without_edits_rate, p.results.decided),
        ),
        chart(
            "Cost of a merged result",
            "$, all spend included",
            "merge",
            lambda p: (p.results.cost_per_merged_usd, p.results.taken),
        ),
        chart("Verified rate", "% of goals", "goal", lambda p: (p.verified_rate, p.goals)),
        chart("Iterations per verified goal", "mean", met, lambda p: (p.iterations_per_verified, p.iterated)),
        chart("Cost per verified goal", cost_unit, met, lambda p: (p.cost_per_verified_usd, p.verified)),
        chart("Verification coverage", "% of facts in memory", "fact", lambda p: (p.coverage, p.facts)),
    )
    return [each for each in charts if any(series.points for series in each.series)]


def _by_period(items: Iterable[Past], edges: list[float]) -> list[list[Past]]:
    groups: list[list[Past]] = [[] for _ in edges[1:]]
    for item in items:
        groups[bisect_right(edges[1:-1], item.started)].append(item)
    return groups


def _outcomes(results: Iterable[PastResult], runs: Iterable[PastRun]) -> Outcomes:
    return Outcomes.of((each.fate for each in results), math.fsum(run.cost_usd for run in runs))


def _period(
    ends: tuple[float, float], goals: list[PastRun], facts: tuple[int, int], results: Outcomes
) -> Period:
    verified = [goal for goal in goals if goal.status == "verified"]
    iterations = [goal.iterations for goal in verified if goal.kind == "goal" and goal.iterations]
    cost = math.fsum(goal.cost_usd for goal in goals)
    return Period(
        start=datetime.fromtimestamp(ends[0], UTC),
        end=datetime.fromtimestamp(ends[1], UTC),
        results=results,
        goals=len(goals),
        verified=len(verified),
        verified_rate=len(verified) / len(goals) if goals else None,
        iterated=len(iterations),
        iterations_per_verified=mean(iterations) if iterations else None,
        cost_per_verified_usd=cost / len(verified) if verified else None,
        facts=facts[0],
        checked_facts=facts[1],
        coverage=facts[1] / facts[0] if facts[0] else None,
    )


def _facts_at(times: list[float], changes: Iterable[tuple[str, MemoryChange]]) -> list[tuple[int, int]]:
    """Count the facts in memory at each time, and how many of them were checked."""
    checked: dict[tuple[str, str, str], bool] = {}
    counts: list[tuple[int, int]] = []
    for repo, change in changes:
        while len(counts) < len(times) - 1 and change.at.timestamp() > times[len(counts)]:
            counts.append((len(checked), sum(checked.values())))
        if change.before:
            checked.pop((repo, change.file, change.before.id), None)
        if (fact := change.after) and fact.section == "facts":
            checked[repo, change.file, fact.id] = fact.verified or bool(fact.proof and not fact.hypothesis)
    return counts + [(len(checked), sum(checked.values()))] * (len(times) - len(counts))


def _finding(goals: list[PastRun]) -> str:
    """Compare the earlier and later halves of the goals, by Newcombe's interval for a difference of rates."""
    if (half := len(goals) // 2) < _FEWEST_TO_COMPARE:
        return f"Too few goals to show a trend: {len(goals)} ended, and it takes {2 * _FEWEST_TO_COMPARE}."
    hits = [sum(goal.status == "verified" for goal in part) for part in (goals[:half], goals[-half:])]
    low, high = sorted(hits)
    margin = math.hypot(interval(low, half)[1] - low / half, high / half - interval(high, half)[0])
    moved = f"The verified rate {'rose' if hits[1] > hits[0] else 'fell'}"
    opening = moved if (high - low) / half > margin else "No change in the verified rate is shown"
    before, after = (percent(each / half) for each in hits)
    return f"{opening}: {before} of the first {half:,} goals, and {after} of the last {half:,}."
