"""How a backlog's tasks are read and named, and how it ends."""

from datetime import date

import pytest

from loopwright import LoopwrightError
from loopwright.domain.runs.options import Allowance
from loopwright.domain.runs.requests import request_from
from loopwright.domain.runs.revisions import keep_feedback, with_feedback
from loopwright.domain.runs.shares import share_of
from loopwright.domain.runs.spec import Spec
from loopwright.domain.runs.status import RunStatus
from loopwright.domain.verify.criteria import Criterion
from loopwright.features.backlog.logic import asked_again, branch_for, goal_for
from loopwright.features.backlog.logic.endings import backlog_ending
from loopwright.features.backlog.logic.standing import Past, name_of, standing_of, standings, wording_of
from loopwright.features.backlog.schema.tasks import TaskStatus
from loopwright.features.backlog.schema.workflow import BacklogRequest, read_task
from loopwright.features.memory.logic.upkeep import outcome_edits
from loopwright.features.memory.schema.entries import Memory


def backlog(*tasks):
    return request_from(BacklogRequest, repo="/r", tasks=tasks)


@pytest.mark.parametrize(
    ("tasks", "named"),
    [
        ([{"issue": "soon"}], "an issue's number"),
        ([{"issue": 7}, {"issue": "#7", "title": "Again"}], "Two tasks are called"),
        ([" "], "empty"),
        (["Fix it", "fix  it"], "Two tasks are called"),
        ([{"title": "a", "after": ["b"]}], "not a task's title"),
        ([{"title": "a", "after": [0]}], "not a task's title"),
        ([{"title": "a", "after": [2]}, {"title": "b", "after": ["a"]}], "wait for each other"),
        ([{"title": "a", "check": ["true"]}], "`tasks.0.check` is not known"),
    ],
)
def test_a_list_that_cannot_be_worked_is_refused(tasks, named):
    with pytest.raises(LoopwrightError, match=named):
        backlog(*tasks)


@pytest.mark.parametrize(
    ("title", "branch"),
    [
        ("Fix `parse()` for ISO weeks.", "fix-parse-for-iso-weeks"),
        ("../..lock @{x}", "lock-x"),
        ("Prüfe 日付", "prüfe-日付"),
        ("🚀!", "task-3"),
        ("Copy a cache's keys", "copy-a-caches-keys"),
        ("abcdefghi " * 9, "-".join(["abcdefghi"] * 4)),
    ],
)
def test_a_branch_is_named_by_whole_words(title, branch):
    assert branch_for(title, 3) == branch


def test_a_task_keeps_the_named_checks_and_the_need_for_approval_but_not_guessed_checks():
    request = backlog("\ufeffOne\r\nIn detail", {"title": "Two", "checks": ["own"], "maker": "codex"})
    spec, (one, two) = Spec.placeholder(request), request.tasks
    spec.options.checks, spec.options.require_approval = ["shared"], True
    asked = goal_for(two, spec)
    assert (asked.checks, asked.require_approval, asked.maker) == (["shared", "own"], True, "codex")
    spec.checks_notice = "No check was given."
    assert (goal_for(one, spec).checks, goal_for(two, spec).checks) == (["shared"], ["own"])
    assert goal_for(one, spec).goal == "One\n\nIn detail"


def test_only_a_share_grows_with_the_budget():
    assert [Allowance(share=0.25).of(budget) for budget in (8, 16)] == [2, 4]
    assert [Allowance(dollars=3, share=0.25).of(budget) for budget in (2, 8, 16)] == [2, 3, 3]


def test_an_added_task_shares_what_the_others_have_not_used():
    assert share_of(90, 4, ended=[10], live=[40, 5]) == 20


def shown(status, fate=None, **fields):
    return TaskStatus(title="", id="it", status=status, fate=fate, **fields)


def test_it_succeeds_only_if_every_task_did():
    good = [shown("verified"), shown("already_satisfied"), shown("stalled", "merged")]
    assert backlog_ending([]).succeeded and backlog_ending(good).succeeded
    rest = [shown("stalled"), shown("running"), shown("verified", unpublished=["No."])]
    assert [backlog_ending([*good, each]).status for each in rest] == ["stalled", "blocked", "error"]


def test_its_ending_counts_the_results_that_were_discarded():
    ending = backlog_ending([shown("verified", "open"), shown("verified", "discarded")])
    assert ending.succeeded and ending.reason == "2 of 2 tasks succeeded, but 1 of those was discarded."


def test_a_routine_is_paused_only_by_failures_that_it_pays_for_again():
    old = [shown("blocked", asks=True, earlier=True), shown("stalled", "discarded", earlier=True)]
    held = TaskStatus(title="", status="blocked")
    assert backlog_ending(old[::-1]).status == "blocked"
    ending = backlog_ending([*old, held, shown("out_of_budget")])
    assert ending.status == "out_of_budget" and "task 1 asks a question" in ending.reason
    assert "task 3 has not begun" in ending.reason


@pytest.mark.parametrize(
    ("past", "standing"),
    [
        (Past(was_reworded=True), "changed"),
        (Past(shown("out_of_budget", "open")), "failed"),
        (Past(shown("stalled", "discarded")), "failed"),
        (Past(shown("blocked")), "failed"),
        (Past(shown("blocked", asks=True)), "asked"),
        (Past(shown("stalled", "edited")), "merged"),
        (Past(shown("stalled", "open"), has_passed=True), "open"),
        (Past(shown("verified", "discarded"), has_passed=True), "dismissed"),
        (Past(shown("rejected", "open"), was_dismissed=True), "dismissed"),
        (Past(shown("already_satisfied")), "satisfied"),
        (Past(shown("waiting")), "running"),
    ],
)
def test_only_what_is_new_changed_or_failed_is_bought(past, standing):
    assert standing_of(past) == standing


def test_a_task_that_cannot_start_is_held_and_so_gets_no_share():
    pasts = {1: Past(), 2: Past(), 3: Past(shown("blocked", asks=True)), 4: Past(shown("error")), 5: Past()}
    found = standings(pasts, {1: [2], 2: [3], 3: [], 4: [], 5: [4]})
    assert list(found.values()) == ["held", "held", "asked", "failed", "new"]


def test_a_task_is_known_by_its_words_in_its_own_folder():
    spec = Spec.placeholder(backlog())

    def known_as(**fields):
        task = read_task({"title": "Fix it", "details": "- [ ] a b\n- c", "checks": ["x", "y"]} | fields)
        return name_of(task, spec), wording_of(task)

    usual = known_as()
    assert usual == known_as(
        title="fix  it ", details="  * [x] a\r\n b\n\n1. c", checks=["y", "x"], after=[2]
    )
    assert usual not in (known_as(title="Fix"), known_as(details="a b"), known_as(checks=["x"]))
    issue, spec.site.folder = known_as(issue=7), "web"
    assert issue == known_as(issue="#7", title="Renamed")
    for name in ("folder", "stranger_run"):
        usual = known_as()
        setattr(spec.site, name, "other")
        assert known_as() != usual


def test_a_files_task_is_the_same_from_whichever_folder_its_backlog_starts():
    def name(source, started_in):
        spec = Spec.placeholder(request_from(BacklogRequest, repo="/r", tasks=["a"], source=source))
        spec.site.repo, spec.site.folder = "/r", started_in
        return name_of(read_task("a"), spec)

    assert name("/r/TODO.md", "") == name("/r/TODO.md", "web") == name("./TODO.md", "api") == name(None, "")
    assert name("/r/web/TODO.md", "") == name("web/TODO.md", "") == name(None, "web") != name(None, "")
    assert name("/rest/TODO.md", "web") == name(None, "web")


def test_a_new_try_keeps_the_answer_that_the_failed_one_was_given():
    failed, new = Spec.placeholder(backlog()), Spec.placeholder(backlog())
    failed.criteria, new.untrusted = with_feedback([Criterion(id="goal", text="Old")], "Blue", 2), False
    keep_feedback(new, failed)
    assert [(each.text, each.stage) for each in new.criteria] == [("This feedback is met: Blue", 0)]
    assert new.untrusted


def test_a_failed_backlog_leaves_no_open_failure_in_memory():
    run = RunStatus(id="night", kind="backlog", status="stalled", iterations=3)
    assert outcome_edits(run, Memory(), date(2027, 1, 1)) == []


def test_running_it_again_keeps_who_wrote_it_and_guesses_its_checks_anew():
    spec = Spec.placeholder(
        request_from(BacklogRequest, repo="/r", tasks=["a"], delegated=True, context="log")
    )
    spec.options.checks, spec.checks_notice = ["guessed"], "No check was given."
    again = request_from(BacklogRequest, **asked_again(spec, ["a", "b"]))
    assert (again.delegated, again.context, again.checks, len(again.tasks)) == (True, "log", [], 2)
