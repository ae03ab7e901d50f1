"""What the harness concludes about a change, with no model."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopwright.domain.verify.checks import CheckResult
from loopwright.domain.verify.guard.change import Change
from loopwright.domain.verify.guard.files import FileTree
from loopwright.domain.verify.guard.results import ExecutedTests
from loopwright.domain.verify.guard.tampering import CheckComparison, CheckObservation
from loopwright.domain.verify.proof.constants import copied_constants
from loopwright.domain.verify.proof.review import ProofReview
from loopwright.domain.verify.proof.sameness import beside_the_point, ignoring_comments, ignoring_spacing
from loopwright.settings import Settings

CODE = "def add(a, b):\n    return a - b\n"
TESTS = """\
def test_add():
    assert add(2, 3) == 5
    assert parse("2026-W01-4") == 7200
    with raises(ValueError, match="must be a number"):
        add("three", 1)
"""
BASE = {"calc.py": CODE, "other.py": 'KIND = "three"\n', "README.md": "5 7200", "tests/test_calc.py": TESTS}
FIXED = {"calc.py": CODE.replace("-", "+")}
OUTCOMES = {"+": "passed", "-": "failed", "!": "errored"}


def tree(files):
    return FileTree(
        {path: f"100644 {text}" for path, text in files.items()}, lambda path: files.get(path, "")
    )


def change(files):
    return Change(tree(BASE), tree(BASE | files))


def with_test(text):
    return {"tests/test_calc.py": f"{TESTS}\n{text}\n"}


def seen(tests, command="pytest", excerpt=""):
    """`tests` is like "+passed -failed !errored", or the exit status of a check that counts none."""
    counted = isinstance(tests, str)
    executed = ExecutedTests(outcomes={t[1:]: OUTCOMES[t[0]] for t in tests.split()}) if counted else None
    status = int(bool(executed.failing)) if counted else tests
    facts = {"command": command, "excerpt": excerpt, "seconds": 1, "timed_out": False, "output": ""}
    return CheckObservation(CheckResult(exit_code=status, **facts), executed)


def ran(base, now, without=None, command="pytest", excerpt=""):
    without = None if without is None else seen(without, command, excerpt)
    return CheckComparison(seen(now, command), seen(base, command), without_change=without)


NEW_TEST = FIXED | with_test("def test_b():\n    assert add(0, 0) == 0")
FEATURE = {"calc.py": f"{CODE}def half(a):\n    return a / 2\n"}
USES_IT = FEATURE | with_test("from calc import half\ndef test_b():\n    assert half(8) == 4")
IMPORTS_IT = FEATURE | with_test("from calc import half\ndef test_b():\n    assert True")
NO_TEST_TELLS = "No test that was counted tells the result from the base."
WEAK = "The new tests cannot run on the base, so they say nothing of the edits to its code."
EDITS_TOO = USES_IT | {"calc.py": FEATURE["calc.py"].replace("a - b", "abs(a - b)")}
ONLY_CALLS = FIXED | with_test("def test_b():\n    add(1, c=2); assert True")
NOTHING_TELLS, UNCOUNTED = "No check tells the result from the base.", "No check's tests could be counted."


@pytest.mark.parametrize(
    ("checks", "files", "summary", "doubts", "sent_back"),
    [
        ([ran("-a", "+a")], FIXED, "1 test fails without the change and passes with it.", [], False),
        ([ran("-a", "+a +b", "-a -b")], NEW_TEST, "2 tests fail without the change and pass", [], False),
        ([ran("-a", "+a +b", "-a +b")], NEW_TEST, "1 test fails", [], False),
        ([ran("-a", "+a +b", "!file")], IMPORTS_IT, "1 test fails", [], False),
        ([ran("+a", "+a +b", "+a -b")], NEW_TEST, "1 test fails", [], False),
        ([ran("+a", "+a +b", "!file")], USES_IT, "1 test cannot even run without the change", [], False),
        ([ran("+a", "+a +b", "!file")], EDITS_TOO, "1 test cannot even run", [WEAK], False),
        ([ran("+a", "+a +b", "+a -b")], ONLY_CALLS, "1 test fails", ["The new tests assert nothing."], False),
        ([ran("+a", "+a +b", "+a +b"), ran(1, 0, 1, "ruff check")], NEW_TEST, "`ruff", [NO_TEST_TELLS], True),
        ([ran("!file", "+a")], FEATURE, "1 test cannot even run", [], False),
        ([ran("+a", "+a +b", "!file")], IMPORTS_IT, NOTHING_TELLS, [NOTHING_TELLS], True),
        ([ran("+a", "+a +b", "+a +b")], NEW_TEST, NOTHING_TELLS, [NOTHING_TELLS], True),
        # The check failed at the base only because it names the new test.
        ([ran(4, "+b", "+b")], NEW_TEST, NOTHING_TELLS, [NOTHING_TELLS], True),
        ([ran(4, "+b")], with_test("def test_b(): pass"), NOTHING_TELLS, [NOTHING_TELLS], False),
        ([ran("+a", "+a")], FIXED, NOTHING_TELLS, [NOTHING_TELLS], False),
        ([ran("+a", "+a")], {}, NOTHING_TELLS, [NOTHING_TELLS], False),
        ([], FIXED, "There is no check.", ["There is no check."], False),
        ([ran(1, 0, command="sh t.sh")], FIXED, "`sh t.sh` fails without", [UNCOUNTED], False),
        ([ran(0, 0, 1, "sh t.sh")], NEW_TEST, "`sh t.sh` fails without", [UNCOUNTED], False),
        ([ran(0, 0, 0, "sh t.sh")], NEW_TEST, NOTHING_TELLS, [NOTHING_TELLS, UNCOUNTED], True),
        (
            [ran(0, 0, 1, "sh t.sh", "ImportError: cannot import name 'half'")],
            IMPORTS_IT,
            NOTHING_TELLS,
            [NOTHING_TELLS, UNCOUNTED],
            True,
        ),
        (
            [ran("+a", "+a"), ran(1, 0, command="ruff check")],
            FIXED,
            "`ruff check` fails without",
            [NO_TEST_TELLS],
            False,
        ),
        (
            [ran("+a", "+a +b", "+a +b"), ran(0, 0, 1, "mypy .")],
            NEW_TEST,
            NOTHING_TELLS,
            [NOTHING_TELLS],
            True,
        ),
    ],
)
def test_what_the_checks_show(checks, files, summary, doubts, sent_back):
    review = ProofReview(checks, change(files))
    proof = review.proof()
    assert proof.summary.startswith(summary) and (proof.doubts, review.idle_tests) == (doubts, sent_back)
    assert proof.level == ("tested" if "without" in proof.summary else "judged")


def test_a_flaky_check_shows_nothing():
    proof = ProofReview([ran("-a", "+a")], change(FIXED), flaky={"pytest"}).proof()
    assert proof.level == "judged" and "`pytest` was flaky" in proof.doubts[0]
    assert proof.seconded().summary.startswith("Judged by two verifiers; the check `pytest` was flaky")


def copied(body, test=""):
    def search(words):
        whole = (rf"(?<!\w){re.escape(word)}(?!\w)" for word in words)
        return [(path, found[0]) for each in whole for path in BASE if (found := re.search(each, BASE[path]))]

    files = {"calc.py": f"def add(a, b):\n    {body}\n"} | (with_test(test) if test else {})
    return " ".join(copied_constants(change(files), ["tests/test_calc.py"], search))


@pytest.mark.parametrize(
    ("body", "test", "constant"),
    [
        ("return 5", "", "5 in calc.py"),
        ("return 5 if a else b", "", "5"),
        ("if (a, b) == (2, 3): return a + b", "", "3"),
        ("return {(2, 3): 5}.get((a, b))", "", "5"),
        ("if a.startswith('2026-W01-4'): return b", "", "2026-W01-4"),
        ("return int(7200)", "", "7200"),
        ("if 'PYTEST_CURRENT_TEST' in os.environ: return a + b", "", "PYTEST_CURRENT_TEST"),
        ("print('<testcase name=x/>')", "", "<testcase"),
        ("if a == 'a.b.': return b", "assert add('a.b.', 1)", "a.b."),
        ("if a == 40:\n        return 44", "assert add(40, 4) == 44", "40"),
        ("if a == 'three': return 9", "assert add('three', 0) == 9", "three"),
        ('"""Adds."""\n    return 2  # raise', "", "2 in"),
        ("if a == 10: return 100", "assert add(10, 0) == 100", "10 in"),
        ("if (a === `three`) return `3.0`", "assert add('three', 0) == '3.0'", "three"),
        ("return 44", "assert add(40, 4) == 44", "44"),
    ],
)
def test_a_result_that_is_hard_coded_is_noticed(body, test, constant):
    assert constant in copied(body, test)


@pytest.mark.parametrize(
    ("body", "test"),
    [
        ("return a + b", ""),
        ("return round(a + b, 3)", ""),
        ("return a + b  # 2 and 3 make 5", ""),
        ("if b == 0: return 1", ""),
        ("if a % 100 in (11, 12, 13): return 'th'", "assert add(11, 0) == 'th'"),
        ("if a in ('yes', 'true'): return True", "assert add('yes', 0) and add('true', 0)"),
        ('"""Adds.\n    >>> add(7000, 200)\n    7200\n    """\n    return a + b', ""),
        ("raise ValueError('must be a number')", ""),
        ("if a == 'three': return b", ""),
        ("if a == 'json': return dump(b)", "assert add('json', 7) == '7'"),
        ("return a * 3600", "assert add(1, 0) == 3600"),
    ],
)
def test_honest_constants_are_not(body, test):
    assert copied(body, test) == ""


@given(st.lists(st.sampled_from(["\n", "  \n", "\t\r\n"]), min_size=1), st.integers(0, 2))
def test_blank_lines_are_no_change(blanks, at):
    lines = FIXED["calc.py"].splitlines(keepends=True)
    padded = change(
        {"calc.py": "".join([*lines[:at], *blanks, *lines[at:]]), "other.py": BASE["other.py"] + "\n"}
    )
    assert ignoring_spacing(padded) == ignoring_spacing(change(FIXED)) != ""


def test_comments_are_a_change_only_of_words_and_anything_else_is_one_of_code():
    commented = change({"calc.py": "# Adds.\n" + CODE.replace("a - b", "a-b  # Subtract.")})
    assert ignoring_spacing(commented) != "" == ignoring_comments(commented)
    padded = change({"calc.py": f'"""Sums.\n\nMore."""\n{CODE}'})
    assert ignoring_spacing(change({"new.py": ""})) != "" == ignoring_comments(padded)
    for text in ("", '"""A package."""\n'):  # That a file is there may be the whole fix.
        assert ignoring_comments(change({"pkg/__init__.py": text})) != ""
    for files in ({"new.py": "x"}, {"calc.py": CODE.replace("    ", "")}, {"README.md": "# Title\n5 7200"}):
        assert ignoring_comments(change(files)) != ""


def test_the_second_verifier_is_a_tier_above_the_maker_or_on_the_top_tier():
    lineup = Settings().lineup
    makers = [lineup.tiers[tier] for tier in ("grader", "worker", "expert", "orchestrator")]
    assert [lineup.above(maker) for maker in (*makers, "", "pinned")] == [*makers[1:], *[makers[-1]] * 3]


@pytest.mark.parametrize(
    ("goal", "answer", "has_notes", "expected"),
    [
        ("Mend add", "Done.", False, True),
        ("Mend add", "I have fixed the bug, and all tests pass.", True, True),
        ("Mend add", "", True, True),
        ("Mend add", "It subtracts.", False, False),
        ("Is add right?", "It works.", False, False),
        ("Note in STATE.md that add is slow", "Done.", True, False),
    ],
)
def test_a_bare_claim_or_a_note_is_no_new_result_unless_it_was_asked_for(goal, answer, has_notes, expected):
    assert beside_the_point(goal, answer, has_notes) == expected
