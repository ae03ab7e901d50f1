"""How a backlog's tasks are read and named, and how it ends."""

import pytest

from loopwright import LoopwrightError
from loopwright.domain.runs.options import Allowance
from loopwright.domain.runs.requests import request_from
from loopwright.domain.runs.spec import Spec
from loopwright.domain.runs.status import Ending
from loopwright.features.backlog.logic import backlog_ending, branch_for, goal_for
from loopwright.features.backlog.schema.workflow import BacklogRequest


def backlog(*tasks):
    return request_from(BacklogRequest, repo="/r", tasks=tasks)


@pytest.mark.parametrize(
    ("tasks", "named"),
    [
        ([], "at least 1"),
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
        ("修正", "task-3"),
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


def test_it_succeeds_only_if_every_task_did():
    good = [Ending(status="verified", reason=""), Ending(status="already_satisfied", reason="")]
    assert backlog_ending(good).succeeded
    assert backlog_ending([*good, Ending(status="stalled", reason="")]).status == "stalled"
