"""What mining decides from texts and results alone."""

import random

import pytest

from loopwright.domain.verify.checks import CheckResult
from loopwright.domain.verify.guard.change import Edit
from loopwright.domain.verify.guard.results import ExecutedTests
from loopwright.domain.verify.guard.tampering import CheckObservation
from loopwright.features.evals.logic.mining.checks import Pair, narrower
from loopwright.features.evals.logic.mining.commits import ChangedFile, PassedOver, sort_files
from loopwright.features.evals.logic.mining.goals import (
    goal_from,
    interface,
    unnamed,
    with_interface,
    without_the_fix,
)

CODE, TEST = ChangedFile("app/a.py", "100644", 5), ChangedFile("app/tests/test_a.py", "100644", 5)


@pytest.mark.parametrize(
    ("files", "folder", "reason"),
    [
        ([CODE], "", "no_tests"),
        ([CODE, ChangedFile(TEST.path, "000000", 5)], "", "no_tests"),
        ([CODE, TEST], "other", "no_tests"),
        (
            [TEST, *(ChangedFile(p, "100644", 1) for p in ("README.md", "uv.lock", "AGENTS.md"))],
            "",
            "no_source",
        ),
        ([TEST, ChangedFile("lib/a.py", "100644", 1)], "app", "no_source"),
        ([CODE, TEST, ChangedFile("lib", "160000", 2)], "", "submodule"),
        ([TEST, ChangedFile("a.py", "100644", 1001)], "", "too_large"),
        ([TEST, *(ChangedFile(f"{n}.py", "100644", 1) for n in range(11))], "", "too_large"),
    ],
)
def test_a_commit_is_passed_over_by_its_paths(files, folder, reason):
    with pytest.raises(PassedOver) as passed:
        sort_files(files, folder)
    assert passed.value.reason == reason


def test_a_message_loses_its_trailers_and_the_words_of_git():
    fix = "Note: weeks\r\n\r\nThey began on Sunday.\r\n\r\nFixes: #3\r\nSigned-off-by: A <a@b>\r\n"
    picked = "Test it\n\n(cherry picked from commit abc123)\nCo-authored-by: B <b@c>"
    messages = ["Merge pull request #4 from a/weeks\n\nISO weeks", "Merge branch 'x'", fix, picked]
    assert goal_from(messages) == "ISO weeks\n\nNote: weeks\n\nThey began on Sunday.\n\nTest it"


@pytest.mark.parametrize(
    ("path", "before", "after", "test", "names"),
    [
        (
            "a.py",
            "def size(n):\n    return n  # in binary\n",
            "LIMIT = 9\ndef size(n, binary=False):\n    result = _cut(abs(n))\ndef _cut(n):",
            "def test_it():\n    result = size(abs(LIMIT), binary=True)  # _cut\n    assert result",
            {"LIMIT", "binary"},
        ),
        (
            "pkg/weeks.py",
            "",
            "class Week:\n  def iso(self):",
            "from pkg.weeks import Week\nWeek().iso()",
            {"weeks", "Week", "iso"},
        ),
        (
            "a.go",
            "type O struct {\n}",
            "type O struct {\n\tDepth int\n}\nfunc (o *O) Walk() {\n\tgot := 1",
            "got := O{Depth: 1}.Walk()",
            {"Depth", "Walk"},
        ),
        (
            "a.js",
            "function f(options) {",
            "function f(options) {\n  var u = options.unit",
            "f({unit: 'kb'})",
            {"unit"},
        ),
        (
            "cli.py",
            "add('--old')",
            "add('--old')\nadd('--dry-run')",
            "run('--old', '--dry-run')",
            {"--dry-run"},
        ),
        ("a.py", "def f(x):\n  return x", "def f(x):\n  if len(x):\n    return x", "assert len(f(x))", set()),
    ],
)
def test_the_interface_is_what_the_tests_call_and_the_fix_makes_up(path, before, after, test, names):
    assert interface([Edit(path, before, after)], [Edit("test", "", test)]) == dict.fromkeys(names, path)


def test_a_goal_loses_the_lines_of_the_fix_and_gains_the_names_that_it_lacks():
    source = [Edit("a.py", "", "def cents(amount):\n    return round(amount * 100)\n")]
    tests = [Edit("test_a.py", "", "assert cents(1.1) == 110")]
    said = "Prices are off.\nJust use `round( amount*100 )`.\nSo cents(1.1) == 110, for def cents(amount):"
    assert without_the_fix(said, source, tests) == "Prices are off.\n" + said.split("\n")[-1]
    assert with_interface("Add percents", {"cents": "a.py"}).endswith("new names:\n- `cents`, in a.py")
    assert with_interface("Add `cents`", {"cents": "a.py"}) == "Add `cents`"


def test_any_text_gives_a_goal_with_every_name_and_no_control_character():
    dice, pieces = (
        random.Random(6),
        [*"\n\n\r\x1b\0#'\"(){}=:. ", "def ", "a", "Bc", "--d", "self.", "X-by: "],
    )
    for _ in range(300):
        message, code, test = ("".join(dice.choices(pieces, k=40)) for _ in range(3))
        names = interface([Edit("m.py", "", code)], [Edit("t.py", "", test)])
        goal = with_interface(goal_from([message]), names)
        assert not unnamed(goal, names) and not {*"\r\x1b\0"} & {*goal}


def seen(command, outcomes):
    status = int(any(each != "passed" for each in outcomes.values()))
    check = CheckResult(command=command, exit_code=status, timed_out=False, seconds=1, excerpt="", output="")
    return CheckObservation(check, ExecutedTests(outcomes=outcomes))


def test_a_rotten_test_that_the_base_cannot_even_load_is_left_out_of_the_check():
    def pair(command, file):
        after = {f"{file}::TestOld": "passed", f"{file}::TestRot": "failed", f"{file}::TestNew": "passed"}
        return Pair(seen(command, {file: "errored"}), seen(command, after))

    go, python = pair("go test ./...", "pkg"), pair("pytest", "test_a.py")
    assert not go.decides([])
    assert list(narrower(go, [], "func TestNew(")) == ["go test ./... -run '^(TestNew|TestOld)$'"]
    assert "--deselect=test_a.py::TestRot" in next(narrower(python, [], ""))
