from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from loopwright.domain.common.markdown import cell, table
from loopwright.domain.llm.transcripts import TranscriptEntry
from loopwright.domain.runs.receipts import IterationEvidence, Round, labelled, percent, told_apart
from loopwright.domain.verify.verdicts import CriterionResult
from loopwright.features.memory.schema.entries import MemoryChange, MemoryEntry, Proof
from loopwright.features.reports.io.pages import run_page, trend_page
from loopwright.features.reports.logic.agents import passages
from loopwright.features.reports.logic.markdown import run_markdown, trend_markdown
from loopwright.features.reports.logic.runs import Report
from loopwright.features.reports.logic.trends import PastRun, charts_of, interval, trend_of

DAY = 86400
NOW = 1000 * DAY


def trend(runs, changes=()):
    return trend_of(runs, changes, NOW - 30 * DAY, NOW, None)


def goal(days_ago, status="verified", iterations=2, cost=1.0, kind="goal"):
    return PastRun(NOW - days_ago * DAY, kind, status, iterations, cost)


def report(**fields):
    return Report(id="r", made_at=datetime.now(UTC), **fields)


def test_failures_are_paid_for_and_only_ended_goals_with_work_count():
    ignored = [goal(1, "running"), goal(1, "already_satisfied"), goal(1, kind="verify")]
    found = trend([goal(1), goal(2, iterations=0, kind="fanout"), goal(3, "stalled", 9, 4.0), *ignored])
    assert (found.runs, found.cost_usd, found.whole.goals, found.whole.verified) == (6, 9, 3, 2)
    assert (found.whole.iterations_per_verified, found.whole.cost_per_verified_usd) == (2, 3)
    assert found.finding.startswith("Too few")
    assert all(series.hollow or not series.points for chart in charts_of(found) for series in chart.series)


@pytest.mark.parametrize(("early", "late", "words"), [(5, 7, "No change"), (2, 9, "rose"), (9, 2, "fell")])
def test_a_trend_is_claimed_only_beyond_chance(early, late, words):
    halves = ((20, early), (2, late))
    runs = [goal(days, "verified" if n < hits else "stalled") for days, hits in halves for n in range(10)]
    assert words in trend(runs).finding
    assert interval(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)


@given(st.lists(st.floats(0, 30)))
def test_each_goal_is_in_one_period(ages):
    found = trend([goal(age) for age in ages])
    assert sum(period.goals for period in found.periods) == len(ages) and 1 <= len(found.periods) <= 14
    assert found.finding in trend_page(found) and found.finding in trend_markdown(found)


def test_coverage_follows_what_memory_held_at_the_time():
    def change(days_ago, **entries):
        at = datetime.fromtimestamp(NOW - days_ago * DAY, UTC)
        return "repo", MemoryChange(
            id="c", at=at, run="", op="add", file="STATE.md", state="applied", **entries
        )

    checked = MemoryEntry(id="a", section="facts", text="A", proof=Proof(command="true"))
    bare = MemoryEntry(id="b", section="facts", text="B")
    changes = [change(90, after=checked), change(1.5, after=bare), change(0.5, before=checked)]
    assert [period.coverage for period in trend([goal(3.9)], changes).periods] == [1, 1, 0.5, 0]


def test_a_long_run_keeps_its_first_and_last_rounds():
    judged = [IterationEvidence(iteration=n, evidence=f"e{n}") for n in range(100)]
    assert list(labelled("e0", judged, iterates=True)) == ["base", "1", *map(str, range(90, 100))]


def test_what_was_judged_before_the_first_iteration_is_not_called_the_result():
    def labels(iterations, **commits):
        rounds = [
            Round(label=label, commit=commit, outcome="gaps", summary="", criteria=[])
            for label, commit in commits.items()
        ]
        return [each.label for each in told_apart(rounds, iterations)]

    assert labels(1, base="a", result="a", **{"1": "b"}) == ["base", "1"]
    assert labels(1, base="a", result="a") == ["base"]
    assert labels(1, base="a", result="rebased", **{"1": "b"}) == ["base", "start", "1"]
    assert labels(0, base="a", result="a") == labels(2, base="a", result="won") == ["base", "result"]


def test_a_transcript_keeps_to_its_share():
    wordy = [TranscriptEntry(1, "c", "assistant", [{"type": "text", "text": "x" * 9000}] * 50)] * 10
    assert sum(len(each.text) for each in passages(wordy, 5, wordy, among=40)) < 26_000


@given(st.lists(st.sampled_from(["|", "\\", "`", "\n", "<b>", "@all", " "])).map("".join))
def test_a_cell_holds_only_code(text):
    tokens = MarkdownIt().enable("table").parse(table(("A", "B"), [(cell(text), "end")]))
    *_, first, last = (token for token in tokens if token.type == "inline")
    assert last.content == "end" and {child.type for child in first.children} <= {"code_inline"}


def test_markdown_fits_github_and_masks_what_looks_secret():
    criteria = [CriterionResult(id=f"c{n}", text="t" * 900, evidence="e\n" * 999) for n in range(99)]
    text = run_markdown(report(goal=f"Use ghp_{'a' * 36}", criteria=criteria))
    assert len(text) < 65_536 and "Use [masked]" in text


def test_markdown_masks_a_coloured_secret_and_tells_of_a_discard():
    text = run_markdown(report(goal=f"Use \x1b[32mghp_{'a' * 36}\x1b[0m", discarded="Too slow"))
    assert "Use [masked]" in text and "Discarded: `Too slow`" in text


def test_a_page_does_not_name_the_home_and_a_share_is_not_rounded_to_all_or_none():
    found = report(repo="/home/ada/my repo", next_step="git -C '/home/ada/my repo' merge b")
    assert "/ada" not in run_page(found, "/home/ada")
    assert list(map(percent, (0, 0.001, 0.999, 1, None))) == ["0%", "1%", "99%", "100%", "–"]
