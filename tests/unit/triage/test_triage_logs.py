"""Each failure in a runner's output is found, with its own error, under the id that a rerun gives it.

The logs are those of the real runners, without their own stack frames and the source that they quote.
Every error in them is a word that starts with `E_`, and what passing tests print is `noise`.
"""

import re
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopwright.domain.verify.guard.results import ExecutedTests
from loopwright.features.triage.logic.logs import MOST_FAILURES, read_log
from loopwright.features.triage.logic.matching import KnownTests, with_logged
from loopwright.features.triage.logic.signs import error_line, signature
from loopwright.features.triage.logic.survey import ObservedRun, Survey

LOGS = {path.stem: path.read_text() for path in sorted(Path(__file__).with_name("logs").glob("*.log"))}

# The ids that each runner's report has for the same projects, and the error of each.
GO = {
    f"example.com/shop/{test}": error
    for test, error in {
        "boom::TestBoom[inner]": "E_boom",
        "boom::TestFirst": "E_first",
        "broken": "E_build",
        "calc::Example_greet": "E_example",
        "calc::TestAdd": "E_add",
        "calc::TestLeft": "E_left",
        "calc::TestRight": "E_right",
        "calc::TestSub": "E_sub",
        "calc::TestTable[deep/er]": "E_deeper",
        "calc::TestTable[of_none]": "E_none",
        "exits::TestExit": "E_exit",
        "main": "E_init",
        "setup": "E_setup",
        "slow::TestEarly": "E_early",
        "slow::TestSlow": "timed out",
        "twin::TestAdd": "E_twin",
    }.items()
}
CARGO = {
    "doc-tests::src/lib.rs::Cart<T,U>::total[1]": "E_compile",
    "doc-tests::src/lib.rs::add[2]": "E_doc",
    "doc-tests::src/lib.rs[1]": "E_crate",
    "shop::src/lib.rs::tests::adds": "E_adds",
    "shop::src/lib.rs::tests::calm": "did not panic",
    "shop::src/lib.rs::tests::returns": "E_returns",
    "shop::src/lib.rs::tests::subs": "E_subs",
    "shop::tests/one.rs::same": "E_one",
    "shop::tests/two.rs::same": "E_two",
    "tests/zed.rs": "SIGABRT",
}
UNITTEST = {
    "tests/test_a.py::Hooked::test_h": "E_hook",
    "tests/test_a.py::Sums::test_adds": "E_adds",
    "tests/test_a.py::Sums::test_each": "E_each",
    "tests/test_b.py::Sums::test_adds": "E_twin",
    "tests/test_c.py": "E_gone",
}
PYTEST = UNITTEST | {
    "tests/d_test.py::test_p[a - b]": "E_a",
    "tests/d_test.py::test_p[c.d]": "E_c",
    "tests/d_test.py::test_t": "E_down",
}


def scripts(pattern, files="abcde", hooked="hooked::h"):
    errors = {
        "a::sums::adds": "E_adds",
        "a::sums::subs": "E_subs",
        "b::sums::adds": "E_twin",
        "b::top": "E_top",
    }
    errors |= {
        "c": "E_gone",
        "d": "E_load",
        "e::one": "E_shared",
        "e::two": "E_shared",
        f"e::{hooked}": "E_hook",
    }
    return {pattern.format(test[0]) + test[1:]: error for test, error in errors.items() if test[0] in files}


REPORTED = {
    "go": GO,
    "cargo": CARGO,
    "cargo-unbuilt": {"shop": "E_build"},
    "jest": scripts("j/{}.test.js"),
    "vitest": scripts("v/{}.test.mjs", hooked="hooked"),
    "mocha": scripts("m/{}.test.js", files="abe"),
    "mocha-unloaded": scripts("m2/{}.test.js", files="c"),
    "node": scripts("n/{}.test.js"),
    "pytest": PYTEST,
    "unittest": UNITTEST,
}
PASSING = ["example.com/shop/fine::TestAdd", "doc-tests::src/lib.rs::add[1]", "m/a.test.js::stays on top"]
_ERRORS = re.compile(r"\bE_(?!abort)\w+|noise|timed out|did not panic|SIGABRT")


def errors_by_test(log, reported):
    known = KnownTests([*reported, *PASSING], reported)
    found = {}
    for given_id, message in read_log(log).messages.items():
        for test in known.meant_by(given_id, message) or [given_id]:
            found.setdefault(test, set()).update(_ERRORS.findall(message))
    return found


def each_line(prefix):
    return lambda log: "".join(prefix + line for line in log.splitlines(keepends=True))


def beside_another_task(log):
    lines = each_line("web:test: ")(log).splitlines(keepends=True)
    return "".join(f"{line}api:test:unit: noise\n" for line in lines)


STAMP = "2026-01-02T03:04:05.6789012Z "
FORMS = {
    "plain": str,
    "crlf": lambda log: "\ufeff" + log.replace("\n", "\r\n"),
    "actions": lambda log: "\ufeff" + each_line(STAMP)(re.sub(r"(?m)^(?=.*\.go:\d+: )", "##[error]", log)),
    "gh": lambda log: each_line(f"test (3.12)\tRun it\t{STAMP}")(log.replace("\x1b", "^[")),
    "compose": each_line("\x1b[36mapp-1  |\x1b[0m "),
    "docker": each_line("#12 3.456 "),
    "turbo": beside_another_task,
}


@pytest.mark.parametrize("name", LOGS)
def test_every_failure_has_its_own_error_and_the_id_of_its_rerun(name):
    reported = REPORTED.get(name) or REPORTED[name.partition("-")[0]]
    for form, written in FORMS.items():
        found = errors_by_test(written(LOGS[name]), reported)
        assert found == {test: {error} for test, error in reported.items()}, form


@given(
    st.lists(st.sampled_from(list(LOGS)), min_size=2, max_size=3, unique_by=lambda name: name.split("-")[0])
)
def test_runners_in_one_log_do_not_disturb_each_other(names):
    alone = [read_log(LOGS[name]) for name in names]
    together = read_log("".join(f"$ run {name}\n{LOGS[name]}" for name in names))
    assert together.messages == {test: text for each in alone for test, text in each.messages.items()}
    assert set(together.runners) == {runner for each in alone for runner in each.runners}


@given(st.sampled_from(list(LOGS)), st.randoms(use_true_random=False))
def test_a_log_with_lines_missing_is_still_read(name, random):
    lines = LOGS[name].split("\n")
    start = random.randrange(len(lines))
    del lines[start : start + random.randrange(40)]
    assert all(read_log("\n".join(lines)).messages)


def test_failures_past_the_limit_are_counted_without_their_errors():
    headings = "".join(f" FAIL  a.test.js > {number}\n" for number in range(MOST_FAILURES + 2))
    assert list(read_log(f"{headings}Error: no\n").messages.values()) == ["Error: no"] * MOST_FAILURES + [
        "",
        "",
    ]


def test_parallel_go_tests_take_turns():
    log = """=== RUN   TestA
=== PAUSE TestA
=== RUN   TestB
=== PAUSE TestB
=== CONT  TestA
=== CONT  TestB
    b_test.go:1: E_b
=== NAME  TestA
    a_test.go:1: E_a
no newline--- FAIL: TestB (0.00s)
--- FAIL: TestA (0.00s)
"""
    assert read_log(log).messages == {"TestA": "a_test.go:1: E_a", "TestB": "b_test.go:1: E_b"}


def test_the_packages_of_a_cargo_workspace_are_told_apart():
    program = """     Running unittests src/lib.rs (target/debug/deps/{0}-1f)
running 1 test
test tests::it ... FAILED
failures:
---- tests::it stdout ----
error: test failed, to rerun pass `-p {0} --lib`
E_{0}
test result: FAILED. 0 passed; 1 failed
"""
    reported = {f"{name}::crates/{name}/src/lib.rs::tests::it": f"E_{name}" for name in "ab"}
    found = errors_by_test(program.format("a") + program.format("b"), reported)
    assert found == {test: {error} for test, error in reported.items()}


def test_failures_with_different_errors_are_in_different_clusters():
    docs = {test: text for test, text in read_log(LOGS["cargo"]).messages.items() if "doc-tests" in test}
    assert error_line(docs["doc-tests::src/lib.rs::add[2]"]) == "panicked at src/lib.rs:3:1: E_doc"
    assert len({signature(test, text) for test, text in docs.items()}) == 3
    assert error_line(read_log(LOGS["go"]).messages["example.com/shop/main"]) == "panic: E_init"


def test_a_file_that_loads_here_is_not_taken_for_one_of_its_tests():
    outcomes = {"j/c.test.js::a": "failed", "j/c.test.js::b": "passed"}
    here = ObservedRun(
        succeeded=False, tests=ExecutedTests(outcomes=outcomes), messages={"j/c.test.js::a": "no"}
    )
    log = read_log("FAIL j/c.test.js\n  ● Test suite failed to run\n\n    Cannot find module 'x'\n")
    clusters = Survey(runs={"jest": [here]}, reported=log).clusters()
    assert [(each.tests, each.results, each.in_ci) for each in clusters] == [
        (["j/c.test.js"], ["passed"], True),
        (["j/c.test.js::a"], ["failed"], False),
    ]


def test_a_rerun_takes_from_its_output_only_what_its_report_lacks():
    tests = ["a.js", "b.js::own", "b.js::fine", "b.js::hooked::skipped"]
    reported = {"a.js": "", "b.js::own": "E_own"}
    logged = {
        "/ci/a.js": "E_load",
        "own": "more",
        "fine": "quoted",
        "b.js::hooked": "E_hook",
        "c.rs": "E_crash",
    }
    completed = {"a.js": "E_load", "b.js::own": "E_own", "b.js::hooked": "E_hook"}
    assert with_logged(reported, tests, logged, finished=True) == completed
    assert with_logged(reported, tests, logged, finished=False) == completed | {"c.rs": "E_crash"}


@pytest.mark.parametrize(
    "piece", [" ", "_ ", "=", "/", "a::", "[", "\t", "(1", " > ", "--- ", "test a - ", "a.py ", ":1", "\x1b]"]
)
def test_no_line_is_slow_to_read(piece):
    starts = (
        "",
        "FAILED a.py::",
        "SUBFAIL",
        " FAIL  ",
        "FAIL ",
        "✖ ",
        "# ",
        "_ ",
        "= ",
        "test ",
        "not ok 1 ",
    )
    lines = "".join(f"{start}{piece * 2000}x ...\n" for start in starts)
    began = time.thread_time()
    read_log(f"running 1 test\n= FAILURES =\n Exception during run: x\n{lines * 5}")
    assert time.thread_time() - began < 0.5
