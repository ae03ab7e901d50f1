"""A proof runs only the new tests, where the runner can select them."""

import shutil

import pytest
from activity_steps import make
from harness import commit

from loopwright.activities.verify import check_runner
from loopwright.domain.verify.guard.results import ExecutedTests
from loopwright.domain.verify.selection import select_tests

PYTHON = """import unittest
class T(unittest.TestCase):
    def test_old(self): pass
    def test_new(self): pass
"""
JAVASCRIPT = 'describe("all", () => { it("is old", () => {}); it("is (new) [1]", () => {}); });\n'
GO = """package m
import "testing"
func TestNewer(t *testing.T) {}
func TestNew(t *testing.T) { t.Run("part", func(t *testing.T) {}) }
"""


def passing(*tests):
    return ExecutedTests(outcomes=dict.fromkeys(tests, "passed"))


@pytest.mark.parametrize(
    ("command", "files", "new"),
    [
        ("pytest -q", {"test_it.py": PYTHON}, "test_it.py::T::test_new"),
        ("python -m unittest", {"test_it.py": PYTHON}, "test_it.py::T::test_new"),
        ("mocha", {"test/it.js": JAVASCRIPT}, "test/it.js::all::is (new) [1]"),
        (
            "node --test",
            {"it.test.js": f'const {{ describe, it }} = require("node:test");\n{JAVASCRIPT}'},
            "it.test.js::all::is (new) [1]",
        ),
        ("go test ./...", {"go.mod": "module m\n", "m_test.go": GO}, "m::TestNew[part]"),
    ],
    ids=["pytest", "unittest", "mocha", "node", "go"],
)
def test_a_runner_leaves_out_the_other_tests(wrapped, command, files, new):
    if not shutil.which(program := command.split()[0], path=wrapped.env["PATH"]):
        pytest.skip(f"{program} is not installed")
    only = select_tests(passing("a", "b"), passing("a", "b", new))
    ran = [test for test, outcome in wrapped(command, files, only=only).cases if outcome != "skipped"]
    assert new in ran and set(ran) <= {new, "m::TestNew"}


def test_nothing_is_selected_where_that_is_impossible_or_saves_little():
    old = passing("t.py::a", "t.py::b")
    assert select_tests(old, passing(*old.outcomes, "d/t.py::c[x::y]")).pattern == "^(?:c)$"
    assert not select_tests(old, old)
    assert not select_tests(old, passing(*old.outcomes, "crate::src/lib.rs::tests::c"))
    assert not select_tests(passing(), old)
    assert not select_tests(None, old)


OLD_TESTS = """import unittest, calc
seen = []
class Calc(unittest.TestCase):
    def test_a(self): seen.append(1)
    def test_b(self): pass
"""


@pytest.mark.parametrize(
    ("assertion", "counts", "outcome"),
    [("calc.N == 2", [1, 1], "unverified"), ("seen", [1, 1, 3], "gaps"), ("calc.N", [1, 3], "gaps")],
    ids=["it fails without the change", "it fails without the other tests", "it always passes"],
)
async def test_a_few_tests_are_a_proof_only_if_they_fail_for_the_change(
    activities, slow_checks, monkeypatch, assertion, counts, outcome
):
    sizes, run_check = [], check_runner.run_check

    async def counted(wrapped, *more):
        run = await run_check(wrapped, *more)
        if sizes or wrapped.only:
            sizes.append(len(run.tests.ran))
        return run

    monkeypatch.setattr(check_runner, "run_check", counted)
    commit(activities.repo, {"calc.py": "N = 1\n", "test_calc.py": OLD_TESTS})
    edit = f"echo 'N = 2' > calc.py; echo '    def test_c(self): assert {assertion}' >> test_calc.py"
    run, work = await make(activities, edit, checks=["python -m unittest"], flaky_reruns=0)
    verdict = await run.check(work.commit)

    assert (sizes, verdict.outcome) == (counts, outcome)
    assert "1 test fails without the change" in verdict.proof or "prove nothing" in verdict.reason
    assert not list(activities.home.glob("worktrees/*-control"))
