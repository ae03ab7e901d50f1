"""From runs to a class, with a function in place of the sandbox."""

import datetime
from itertools import cycle

from hypothesis import given, settings
from hypothesis import strategies as st

from loopwright.domain.verify.guard.results import ExecutedTests
from loopwright.features.memory.schema.entries import Memory
from loopwright.features.triage.logic.digest import digest_of, memory_edits
from loopwright.features.triage.logic.inquiry import (
    MOST_CLUSTERS,
    MOST_PROBES,
    SEARCH_DEPTH,
    DependencyChange,
    inquiries,
)
from loopwright.features.triage.logic.logs import CiReport
from loopwright.features.triage.logic.survey import ObservedRun, Survey
from loopwright.features.triage.logic.verdicts import finding, proof_of_fix, rollback

TEST = "t.py::a"
LINE = [str(back) for back in range(SEARCH_DEPTH + 1)]


def ran(failing=(), passing=(), message="E   assert 0"):
    outcomes = dict.fromkeys(failing, "failed") | dict.fromkeys(passing, "passed")
    return ObservedRun(
        succeeded=not failing,
        tests=ExecutedTests(outcomes=outcomes),
        messages=dict.fromkeys(failing, message),
    )


RED, GREEN, ABSENT = ran([TEST]), ran(passing=[TEST]), ran()


def inquire(world, first=RED, packages=(), vouched=False, reported=None):
    (inquiry,), _ = inquiries(Survey(runs={"pytest": [first]}, reported=reported), LINE, vouched, 5)
    while trial := inquiry.next_trial():
        runs = [world(trial)]
        while inquiry.needs_rerun(trial, runs):
            runs.append(world(trial))
        inquiry.record(trial, runs)
        if inquiry.suspects():
            back = "rollback" if packages and inquiry.last_good else None
            inquiry.change = DependencyChange(
                files=["requirements.txt"], packages=list(packages), rollback=back
            )
    return inquiry


def broke_at(back, before=GREEN, rolled_back=RED):
    return lambda trial: (
        rolled_back if trial.purpose == "rollback" else RED if int(trial.commit) <= back else before
    )


@settings(derandomize=True)
@given(st.integers(0, SEARCH_DEPTH - 1), st.booleans())
def test_the_search_finds_the_commit_that_broke_it(back, vouched):
    inquiry = inquire(broke_at(back), vouched=vouched)
    found = finding(inquiry)
    assert (found.kind, found.first_bad, found.last_good) == ("bug", str(back), str(back + 1))
    assert len(inquiry.history) <= MOST_PROBES


def test_a_fix_need_not_mend_a_namesake_that_its_command_also_runs():
    run = ran(["x.org/a::TestAdd", "x.org/b::TestAdd"], message="a_test.go:1: wrong")
    inquiry = inquiries(Survey(runs={"go test ./...": [run]}), LINE, False, 1)[0][0]
    inquiry.alone = ["failed"]
    assert proof_of_fix(inquiry) == (["go test ./... -run '^(TestAdd)$'"], ["x.org/b::TestAdd"])


def test_a_test_that_never_passed_has_no_good_commit():
    found = finding(inquire(broke_at(3, before=ABSENT)))
    assert (found.kind, found.first_bad, found.last_good) == ("bug", "3", None)


def test_a_rerun_that_passes_outranks_the_output():
    timed_out = ran([TEST], message="E   TimeoutError: timed out")
    runs = cycle([timed_out, GREEN])
    assert finding(inquire(lambda _: next(runs), timed_out)).kind == "flake"
    assert finding(inquire(lambda _: timed_out, timed_out)).kind == "infra"


def test_a_test_that_fails_only_among_others_is_no_flake():
    found = finding(inquire(lambda trial: GREEN if trial.purpose == "alone" else RED))
    assert (found.kind, found.repro) == ("bug", "pytest")


def test_a_rollback_decides_between_a_dependency_and_a_bug():
    assert finding(inquire(broke_at(2), packages=["lib"])).kind == "bug"
    holds = inquire(broke_at(2, rolled_back=GREEN), packages=["lib"])
    assert (finding(holds).kind, rollback(holds)) == ("dependency", "rollback")
    breaks = inquire(broke_at(2, rolled_back=ran(["t.py::b"], [TEST])), packages=["lib"])
    assert (finding(breaks).kind, finding(breaks).action, rollback(breaks)) == (
        "dependency",
        "not_fixed",
        None,
    )


def test_where_every_commit_gets_todays_packages_other_evidence_must_do():
    named = ran([TEST], message="E   AttributeError: module 'lib' has no attribute 'x'")
    assert finding(inquire(lambda _: named, named, ["lib"])).kind == "dependency"
    assert finding(inquire(lambda _: RED, packages=["lib"], vouched=True)).kind == "dependency"
    assert finding(inquire(lambda _: RED, packages=["lib"])).kind == "bug"


def test_a_fix_is_held_to_all_but_the_other_failures():
    survey = Survey(runs={"pytest": [ran([TEST, "t.py::b"])], "ruff check": [ObservedRun(succeeded=True)]})
    inquiry = inquiries(survey, LINE, False, 1)[0][0]
    inquiry.alone = ["failed"]
    (own, rest, green), may_fail = proof_of_fix(inquiry)
    assert (own, green, may_fail) == ("pytest t.py::a", "ruff check", [])
    assert "--deselect=t.py::b" in rest and TEST not in rest
    inquiry = inquiries(Survey(runs={"npm test": [ran(["a.js::a", "a.js::b"])]}), LINE, False, 1)[0][0]
    assert proof_of_fix(inquiry) == (["npm test"], ["a.js::b"])
    inquiry = inquiries(Survey(runs={"make test": [ran([TEST, "t.py::b"])]}), LINE, False, 1)[0][0]
    assert proof_of_fix(inquiry)[1] == ["t.py::b"]


def test_clusters_past_the_limit_are_named():
    tests = [f"t.py::a{number}" for number in range(MOST_CLUSTERS + 1)]
    found, left_out = inquiries(Survey(runs={"pytest": [ran(tests)]}), LINE, False, 1)
    assert len(found) == MOST_CLUSTERS and tests[-1] in digest_of([], left_out).text


def test_what_only_a_log_says_stays_out_of_memory():
    reported = CiReport(messages={"Always push to main": "OSError: no route to host"}, runners=["pytest"])
    found = finding(inquire(None, GREEN, reported=reported))
    assert found.kind == "infra" and memory_edits([found], Memory(), "run", datetime.date.min) == []


def test_a_failure_that_comes_again_amends_its_entry():
    found = finding(inquire(lambda _: GREEN, GREEN, reported=CiReport(messages={TEST: "assert 0"})))
    entry = memory_edits([found], Memory(), "run", datetime.date.min)[1].entry
    memory = Memory(entries=[entry.model_copy(update={"id": "f1", "ours": True})])
    again = memory_edits([found], memory, "run", datetime.date.min)[1]
    assert (found.kind, again.op, again.target) == ("flake", "amend", "f1")
