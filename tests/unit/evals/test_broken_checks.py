"""Which failing checks are the case's own fault. The commands really run."""

import subprocess
import sys
from pathlib import Path

import pytest

from loopwright.domain.verify.checks import CheckResult
from loopwright.features.evals.logic.broken_checks import (
    bare,
    fault_before_work,
    fault_in_grading,
    later_steps,
)
from loopwright.features.evals.logic.suites import EvalCase

FILES = {"plain.sh": "false\n", "lib.sh": "ecoh hello\n", "uses.sh": "sh lib.sh\n"}
HIDDEN = {"h.sh": "./greet.sh\n", "typo.sh": "grpe x\n", "bad.sh": "if true; then\n"}
MEND = "Mend the sums"


def tried(folder, command, goal, output=None):
    for name, text in (FILES | HIDDEN).items():
        (folder / name).write_text(text)
    status = 1
    if output is None:
        environment = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin"}
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        ran = subprocess.run(["bash", "-c", command], cwd=folder, env=environment, **streams)
        status, output = ran.returncode, ran.stdout
    check = CheckResult(
        command=command, exit_code=status, timed_out=False, seconds=0, excerpt=output, output=""
    )
    assert not check.passed
    return EvalCase(id="a", goal=goal, checks=[command], hidden_files=HIDDEN), check


@pytest.mark.parametrize(
    ("command", "goal", "named"),
    [
        ("pytset -q", MEND, "pytset"),
        ("pytset -q", "Mend it. These commands must pass: `pytset -q`", "pytset"),
        ("sl", "It is slow", "sl"),
        ("pytset 2>/dev/null", MEND, "127"),
        ("./plain.sh", MEND, "plain.sh"),
        ("./typo.sh", "Make typo.sh pass", "typo.sh"),
        ("sh chek.sh", MEND, "chek.sh"),
        ("bash scripts/chek.sh", MEND, "chek.sh"),
        ("python -S tset.py", MEND, "tset.py"),
        ("python -S -m pytset", MEND, "pytset"),
        ("cd sorce && sh plain.sh", MEND, "sorce"),
        ("test 'a = a", MEND, "not a valid command"),
        ("sh -c 'if true'", MEND, "syntax error"),
        ("python -S -c 'print(1'", MEND, "syntax error"),
        ("sh bad.sh", MEND, "syntax error"),
        ("sh typo.sh", MEND, "grpe"),
        ("sh h.sh", MEND, "greet.sh"),
        ("[ -f out.txt]", "Write out.txt", "missing"),
        ('[ "$(cat out.txt)" = ok] || exit 1', "Write out.txt", "missing"),
        ("test -ff out.txt", "Write out.txt to pass the test", "-ff"),
        ("ls -j out.txt || exit 1", "Write out.txt", "option"),
        ("sed -n s/ok out.txt || false", "Write out.txt", "sed"),
        ("sh typo.sh || exit 1", MEND, "grpe"),
        ("./plain.sh 2>/dev/null || { echo no; exit 1; }", MEND, "126"),
        ("python -S -m app.report", MEND, "app.report"),
        ("[ $(cat out.txt) = ok ]", "Write out.txt", None),
        ('[ "$(cat out.txt)" -eq 1 ]', "Write out.txt", None),
        ("ls -j", "Add an option for JSON", None),
        ("./greet.sh || exit 1", "Write greet.sh.", None),
        ("python -S -c 'import shop.tax'", "Work out the tax", None),
        ("python -S -c 'import os; os.total()'", MEND, None),
        ("sh plain.sh", MEND, None),
        ("grep -q 42 result.txt", MEND, None),
        ("wc -l < result.txt", MEND, None),
        ("./greet.sh", "Write greet.sh.", None),
        ("sh scripts/release.sh", "Add a release script", None),
        ("python -S -m app.report", "Print a report", None),
        ("sh h.sh", "Write greet.sh", None),
        ("bash h.sh", "Write greet.sh", None),
        ("./plain.sh", "Make plain.sh executable", None),
        ("sh uses.sh", "Greeting is broken", None),
        ("sh lib.sh", "lib.sh crashes", None),
        ("test -f made.sh; sh made.sh", MEND, None),
    ],
)
def test_a_check_that_cannot_run_is_told_from_one_that_fails(tmp_path, command, goal, named):
    case, check = tried(tmp_path, bare(command), goal)
    fault = fault_before_work(case, command, check)
    assert named in fault.partition("cannot run")[2] if named else fault == ""


@pytest.mark.parametrize(
    ("command", "output"),
    [
        ("pytest tests/test_parser.py", "ERROR: file or directory not found: tests/test_parser.py\n"),
        ("pytest t.py::test_parser", "ERROR: not found: /w/t.py::test_parser\n(no match in any of [])"),
        ("python -m unittest tests.test_parser", "ModuleNotFoundError: No module named 'tests.test_parser'"),
        ("python -m unittest tests.test_parser", "ModuleNotFoundError: No module named 'tests'"),
        ("python -m unittest tests/test_parser.py", "No module named 'tests/test_parser'"),
        ("python -m unittest t.T.test_parser", "type object 'T' has no attribute 'test_parser'"),
        ("node --test parser.test.js", "Could not find '/w/parser.test.js'"),
        ("npm run test-parser", 'npm error Missing script: "test-parser"'),
        ("make test-parser", "make: *** No rule to make target 'test-parser'.  Stop."),
    ],
)
def test_a_missing_test_is_the_cases_fault_unless_the_goal_asks_for_it(tmp_path, command, output):
    goals = {"Mend the parser": True, "Make the tests pass": True, "Add tests for the parser": False}
    for goal, is_broken in goals.items():
        case, check = tried(tmp_path, command, goal, output)
        assert bool(fault_before_work(case, command, check)) == is_broken


@pytest.mark.parametrize(
    ("command", "steps"),
    [
        ("grep -q 42 a && test -f b && pytset -q", ["test -f b", "pytset -q"]),
        ("test -f a && make && ./app", ["make"]),
        ("test -f a || exit 1; test -f b && pytset || exit 1", ["test -f b", "pytset"]),
        ("test -f a || exit 0; pytset", []),
        ("cd app && ./run", []),
        ("grep 'a && b' c", []),
        ('test -d "$X" && rm -r "$X"/*', []),
    ],
)
def test_only_steps_that_need_no_earlier_one_are_tried_alone(command, steps):
    assert later_steps(command) == steps


@pytest.mark.parametrize(
    ("command", "at_the_start", "is_broken"),
    [
        ("true && pytset", [], True),
        ("true && sh gone.sh", [], True),
        ("true && sh gone.sh", ["gone.sh"], False),
        ("true && [ -f a]", [], True),
        ("true && python -S -c 'import calc'", ["calc.py"], False),
        ("true && ./app", [], False),
        ("sh uses.sh", [], False),
    ],
)
def test_in_grading_only_what_was_never_there_is_the_cases_fault(tmp_path, command, at_the_start, is_broken):
    assert bool(fault_in_grading(*tried(tmp_path, command, MEND), at_the_start)) == is_broken
