"""Waiting, screenshots and tasks, as a report tells of them."""

from datetime import UTC, datetime, timedelta

from hypothesis import given
from hypothesis import strategies as st

from loopwright.domain.runs.control import Supervision, Wait, WaitReason
from loopwright.domain.runs.options import Limits
from loopwright.domain.runs.receipts import Round
from loopwright.domain.runs.waits import WaitLog
from loopwright.domain.verify.scenes import CaptureResult, Scene, Shot
from loopwright.domain.verify.verdicts import NOT_TAKEN, CriterionResult
from loopwright.features.backlog.schema.tasks import TaskStatus
from loopwright.features.reports.io.pages import environment, run_page, run_values
from loopwright.features.reports.logic.markdown import run_markdown
from loopwright.features.reports.logic.runs import Report
from loopwright.features.reports.logic.screenshots import screenshots_of
from loopwright.features.reports.logic.waiting import held, idle, joined, seconds, without

NOW = datetime(2027, 1, 1, tzinfo=UTC)
SCENE = Scene(draw="plot", image="a.png", reference="design/a.png")


def test_a_run_waits_for_a_person_only_while_none_of_it_works():
    live, log = Supervision(limits=Limits(), defaults=Limits(), counted_to=NOW), WaitLog()
    steps = {
        10: lambda: live.add_wait(Wait(id="a", workflow="r/t1/make", hold=WaitReason(kind="approval"))),
        30: lambda: live.apply("approve", "a"),
        40: lambda: live.add_wait(Wait(id="b", workflow="r/t1", hold=WaitReason(kind="daily_cap"))),
        50: lambda: live.apply("extend", None),
        60: lambda: live.apply("pause", None),
    }
    for at, step in steps.items():
        step()
        assert log.update(live.waiters, at) and not log.update(live.waiters, at + 1)

    parts = {"r/t1": (0, 70), "r/t10": (0, 25)}
    assert idle(log.waits, (0, 70), parts) == ([(25, 30), (60, 70)], [(40, 50)])
    assert idle(held(log.waits, "r/t1"), (0, 70), {})[0] == [(10, 30), (60, 70)]
    assert idle(held(log.waits, "r/t"), (0, 65), {}) == ([(60, 65)], [])


@given(*[st.lists(st.tuples(st.integers(0, 20), st.integers(0, 20)))] * 2)
def test_cutting_spans_is_subtracting_sets(spans, gaps):
    def instants(found):
        return {n for start, end in found for n in range(start, end)}

    left = without(joined(spans), joined(gaps))
    assert instants(left) == instants(spans) - instants(gaps) and seconds(left) == len(instants(left))


def taken(label, picture=None, fault=""):
    shots = [Shot(name=name, label=text, picture=picture) for name, text in SCENE.shots.items() if picture]
    criterion = CriterionResult(id="c", text="", scene=SCENE, sight=CaptureResult(shots=shots, fault=fault))
    return Round(label=label, commit="", outcome="gaps", summary="", criteria=[criterion] * 2)


def test_the_newest_picture_stands_beside_the_bases_and_an_older_one_never_takes_its_place():
    def roles(*rounds, references=None):
        return [
            (each.role, each.picture or each.problem) for each in screenshots_of(rounds, references or {})
        ]

    rounds = taken("base", "a"), taken("1", "a"), taken("2", "b"), taken("3", "c")
    assert roles(*rounds, references={"design/a.png": "r"}) == [
        ("before", "a"),
        ("after", "c"),
        ("reference", "r"),
        ("earlier", "b"),
    ]
    assert roles(taken("base", fault="404"), taken("1", "b"), taken("2", fault="500")) == [
        ("before", "404"),
        ("after", "500"),
        ("earlier", "b"),
    ]
    assert roles(taken("base", fault=NOT_TAKEN), taken("result", "b")) == [("after", "b")]


def test_a_backlog_lists_its_tasks_and_only_a_served_page_links_to_them():
    tasks = [
        TaskStatus(title="<i>One", id="n/1", status="verified", branch="b/one", cost_usd=1.5, fate="merged"),
        TaskStatus(title="Two | 2", status="blocked", reason="Which?", pull_request="javascript:x"),
    ]
    times = {"started_at": NOW - timedelta(hours=9), "made_at": NOW, "waited_seconds": 8 * 3600}
    report = Report(id="n", kind="backlog", goal="Backlog: <i>One; Two | 2", tasks=tasks, **times)
    page, markdown = run_page(report), run_markdown(report)
    served = environment().get_template("run.html.j2").render(run_values(report, run_url="/{}".format))

    for text in (page, markdown):
        assert all(words in text for words in ("A backlog of 2 tasks", "b/one", "$1.50", "merged", "Which?"))
        assert "One; Two" not in text
    assert "<i>One" not in page and 'href="/' not in page and 'href="javascript' not in page
    assert 'href="/n/1"' in served and "does not update" in page and "does not update" not in served
    assert "1h of work, and 8h waiting for you" in markdown and report.model_dump()["worked_seconds"] == 3600
