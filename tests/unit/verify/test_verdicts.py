import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopwright.domain.verify.checks import CheckResult, why_unrunnable
from loopwright.domain.verify.criteria import criteria_for
from loopwright.domain.verify.verdicts import after_checks, after_judgement


def check(exit_code=0, excerpt="", command="make test", timed_out=False):
    return CheckResult(
        command=command, exit_code=exit_code, timed_out=timed_out, seconds=1, excerpt=excerpt, output="x"
    )


def outcome(findings, verdict="PASS", result=None):
    criteria = [{"id": name, "met": met, "evidence": evidence} for name, met, evidence in findings]
    checked = after_checks("c", criteria_for(["make test"], [], 0), {"check-1": result or check()})
    return after_judgement(
        checked, json.dumps({"criteria": criteria, "verdict": verdict, "summary": ""})
    ).outcome


BOTH = [("check-1", True, "seen"), ("goal", True, "seen")]


def test_only_a_whole_and_consistent_pass_passes():
    assert outcome(BOTH) == "passed"
    assert outcome(BOTH, "FAIL_WITH_FIXABLE_GAPS") == "gaps"
    assert outcome(BOTH, "FAIL_REQUIRES_HUMAN") == "needs_human"
    assert outcome([BOTH[0], ("goal", False, "no")]) == "gaps"
    assert outcome(BOTH, result=check(1)) == outcome(BOTH, result=check(timed_out=True)) == "gaps"


@pytest.mark.parametrize(
    "findings",
    [
        BOTH[:1],
        [*BOTH, BOTH[1]],
        [*BOTH, ("more", True, "x")],
        [BOTH[0], ("goal", True, " ")],
        [BOTH[0], ("goal", "yes", "x")],
    ],
)
def test_a_flawed_judgement_verifies_nothing(findings):
    assert outcome(findings) == "unverified"


@given(st.text())
def test_prose_is_never_a_verdict(text):
    assert (
        after_judgement(after_checks("c", criteria_for([], [], 0), {}), f"{text} PASS").outcome
        == "unverified"
    )


def test_a_check_that_fails_for_want_of_the_work_is_runnable():
    assert not why_unrunnable(check(127, "bash: ./new.sh: No such file or directory", "./new.sh"), "")
    assert not why_unrunnable(check(1, "test_cli: frob: command not found"), "")
    assert not why_unrunnable(check(2, "error: unrecognized arguments: --new", "tool --new"), "Add --new")
    assert not why_unrunnable(check(1, "python3: No module named tool", "python3 -m tool"), "Write a tool")


@pytest.mark.parametrize(
    ("command", "exit_code", "output"),
    [
        ("! grpe x .", 0, "bash: line 1: grpe: command not found"),
        (".venv/bin/pytest", 127, "bash: line 1: .venv/bin/pytest: No such file or directory"),
        ("npm test", 127, "sh: 1: jest: not found"),
        ("grep --quiett x", 2, "grep: unrecognized option '--quiett'"),
        ("python3 -m pytets", 1, "/usr/bin/python3: No module named pytets"),
    ],
)
def test_a_check_that_can_never_pass_is_named(command, exit_code, output):
    assert command in why_unrunnable(check(exit_code, output, command), "Mend the parser")
