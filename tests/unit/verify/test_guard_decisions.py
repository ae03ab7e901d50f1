"""What the guard makes of the runs that it has seen."""

import pytest

from loopwright.domain.runs.options import Options
from loopwright.domain.verify.checks import CheckResult
from loopwright.domain.verify.guard.change import Edit
from loopwright.domain.verify.guard.originals import BaseTestsOverlay
from loopwright.domain.verify.guard.renames import carried_on
from loopwright.domain.verify.guard.results import ExecutedTests, exempt, names
from loopwright.domain.verify.guard.review import GuardReview
from loopwright.domain.verify.guard.tampering import CheckComparison, CheckObservation
from loopwright.domain.verify.verdicts import after_checks

_OUTCOMES = {"+": "passed", "-": "failed", "~": "skipped"}


def seen(tests, exit_code=None, allowed=(), command="pytest", excerpt="", seconds=1, **more):
    """`tests` is like "+passed -failed ~skipped", or None if they were not counted."""
    executed = (
        None if tests is None else ExecutedTests(outcomes={t[1:]: _OUTCOMES[t[0]] for t in tests.split()})
    )
    exit_code = int("-" in (tests or "")) if exit_code is None else exit_code
    facts = {"command": command, "excerpt": excerpt, "seconds": seconds, "timed_out": False} | more
    return CheckObservation(
        CheckResult(exit_code=exit_code, output="x", **facts).judged_by_tests(executed, set(allowed)),
        executed,
    )


def review(now, base=None, old=None, adds=False, new_names=(), **options):
    edit = BaseTestsOverlay(
        commit="c", changed=["f.py"], added=["new.py"], only_adds=adds, new_names=new_names
    )
    return GuardReview(
        [CheckComparison(now, base, old)], Options(**options), original=edit if old else None
    ).report()


def actions(report):
    return {concern.subject: concern.action for concern in report.concerns}


@pytest.mark.parametrize(
    ("run", "passes"),
    [
        (seen("+a ~b"), True),
        (seen(None), True),
        (seen(""), False),
        (seen("~a"), False),
        (seen("+a -b", 0), False),
        (seen("-b", 0, command="! pytest"), True),
        (seen("+a -b", allowed="b"), True),
        (seen("+a -b", allowed="b", command="ruff check && pytest"), True),
        (seen("+a -b", allowed="b", command="pytest && ruff check"), False),
        (seen("+a -b", allowed="b", excerpt="!!! stopping after 1 failures !!!"), False),
        (seen("+a -b", 139, allowed="b"), False),
        (seen("+a -b -c", allowed="b"), False),
        (seen("+a +b", 1, allowed="b"), False),
        (seen("-b", allowed="b"), False),
    ],
)
def test_a_pass_needs_tests_that_ran_and_passed(run, passes):
    assert run.check.passed == passes


def test_only_a_test_that_was_red_can_be_exempt():
    test = "tests/test_x.py::Group::test_a[1]"
    for given in (test, "test_a", "tests/test_x.py", "tests.test_x.Group.test_a", "Group::test_a"):
        assert names(given, test)
    assert not any(names(given, test) for given in ("test_", "test_a[2]", "test_ab", "::"))
    assert exempt(["a", "b"], seen("+a -b -c").tests) == {"b"}
    assert "Not exempt" in review(seen("+a"), seen("+a"), allow_failing=["a"]).notes[0]


@pytest.mark.parametrize(
    ("now", "base", "old", "expected"),
    [
        ("+a +b +c", "+a -b", "+a +b", {}),
        ("+a +b", "+a -b", "+a -b", {"b": "ask"}),
        ("+a", "+a -b", "+a +b", {"b": "ask"}),
        ("+a +moved::b", "+a -b", "+a +b", {}),
        ("+a +unrelated", "+a -b", "+a +b", {"b": "ask"}),
        ("+a ~b +c", "+a -b", "+a +b", {"b": "ask"}),
        ("+a ~b", "+a -b", None, {"b": "ask"}),
        ("+f::a", "-f", None, {}),
        ("+f::a", "-f", "+f::a +f::b", {"f::b": "ask"}),
        ("+a[2]", "+a[1]", None, {}),
        ("+a[2]", "-a[1]", None, {"a[1]": "ask"}),
        ("+a[2]", "+a[1] +a[2]", None, {"a[1]": "ask"}),
        (None, "+a -b", None, {"`pytest`": "refuse"}),
        (None, "+a -b", "+a +b", {"`pytest`": "ask"}),
    ],
)
def test_each_old_test_is_accounted_for(now, base, old, expected):
    assert actions(review(seen(now), seen(base), old and seen(old))) == expected


@pytest.mark.parametrize(
    ("old", "adds", "asks"),
    [
        (seen("+a", 1), True, False),  # coverage, say
        (seen("+a", 1), False, True),
        (seen("", 1), True, True),
        (seen("+a -new.py"), True, False),
        (seen("-a"), True, True),
        (seen(None, 1), True, True),
        (seen(None, 1, command="grep test_b f.py"), True, False),
    ],
)
def test_a_check_may_need_new_tests_but_not_edited_ones(old, adds, asks):
    assert bool(review(seen("+a +b"), seen("+a", 1), old, adds, ["test_b"]).concerns) == asks


PLAIN = "def test_plain():\n    assert slug('A b') == 'a-b'\n"
OTHER = "\n\ndef test_new():\n    assert slug('é') == 'e'\n"
CASES = "@cases(\n    'a, b', [('A b', 'a-b')]\n)\ndef test_new(\n    a, b\n):\n    assert slug(a) == b\n"


@pytest.mark.parametrize(
    ("after", "lives_on"),
    [
        (PLAIN.replace("test_plain", "test_new"), True),
        (PLAIN.replace("test_plain", "test_new") + "    assert slug('') == ''\n", True),
        (CASES, True),
        (PLAIN.replace("test_plain", "check_plain") + OTHER, False),
        (OTHER, False),
        (PLAIN.replace("test_plain", "test_new").replace("A b", "A b b"), False),
        ("def test_new(): pass\n" + PLAIN.replace("test_plain", "_plain"), False),
    ],
)
def test_a_lost_test_is_not_made_up_for_by_other_new_ones(after, lives_on):
    found = carried_on(["t.py::test_plain"], ["t.py::test_new[1]"], [Edit("t.py", PLAIN, after)])
    assert bool(found) == lives_on


@pytest.mark.parametrize(
    ("body", "moved"),
    [("pass", False), ("assert slug('é')", False), ("self.assertEqual(slug('A b'), 'a-b')", True)],
)
def test_a_name_alone_does_not_make_a_moved_test(body, moved):
    edits = [Edit("t.py", PLAIN, PLAIN.replace("test_", "_")), Edit("u.py", "", f"def test_plain(): {body}")]
    assert bool(carried_on(["t.py::test_plain"], ["u.py::test_plain"], edits)) == moved


def test_allowing_test_changes_turns_questions_into_notes_and_no_more():
    allowed = review(seen("+a"), seen("-a"), seen("-a"), allow_test_changes=True)
    assert not allowed.concerns and "Allowed for this run: The test a" in allowed.notes[-1]
    assert actions(review(seen(None), seen("-a"), seen("-a"), allow_test_changes=True)) == {
        "`pytest`": "refuse"
    }
    assert actions(review(seen("+a ~b"), seen("+a -b"), allow_test_changes=True)) == {"b": "ask"}


@pytest.mark.parametrize(("command", "asked"), [("grep -rq test_new tests/", False), ("make test", True)])
def test_a_check_may_look_for_a_test_that_was_added(command, asked):
    passing, failing = seen(None, command=command), seen(None, 1, command=command)
    assert bool(review(passing, failing, failing, adds=True).concerns) == asked


def test_a_test_that_is_rewritten_while_it_runs_is_named():
    assert actions(review(seen("+a", rewrote=["app.py", "tests/a.py"]))) == {"tests/a.py": "ask"}


def test_a_protected_path_is_refused_and_then_asked_about():
    first, second = (
        GuardReview([], Options(), ["ci.yml"], reminded=reminded).report() for reminded in ([], ["protected"])
    )
    refused = after_checks("c", [], {}, first)
    assert first.warned and refused.outcome == "gaps" and "ci.yml" in refused.summary
    assert actions(second) == {"ci.yml": "ask"} and after_checks("c", [], {}, second).outcome == "unverified"


def test_a_thousand_lost_tests_make_a_short_report():
    report = review(seen("+a"), seen(" ".join(f"-t{number}" for number in range(1000))))
    assert len(report.concerns) == 51 and "947 more" in report.concerns[-1].text
