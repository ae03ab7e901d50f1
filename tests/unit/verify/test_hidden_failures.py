"""A check passes only if what it names ran to its end and succeeded, whatever its exit status says."""

import pytest
from harness import commit

from loopwright.domain.verify.checks import CheckResult, counting_advice, why_unrunnable
from loopwright.domain.verify.schema import CheckCall, CheckContext

UNITTEST = """import unittest, calc
class Calc(unittest.TestCase):
    def test_add(self): self.assertEqual(calc.add(1, 2), 3)
if __name__ == "__main__": unittest.main()
"""


async def at_the_base(activities, check, files):
    commit(activities.repo, files)
    run = await activities.open(checks=[check])
    call = CheckCall(checking=CheckContext(workspace=run.workspace, baseline=True), criterion="check-1")
    checked = await activities.call("run_check", call)
    return await activities.store.load(checked.result, CheckResult), checked.unrunnable


async def test_a_pipe_does_not_hide_that_pytest_broke_down_before_its_report(activities):
    files = {"test_a.py": "def test_a(): pass", "conftest.py": "import nosuch"}
    check, unrunnable = await at_the_base(activities, "pytest | tail -3", files)
    assert check.exit_code == 0 and not check.passed and not unrunnable


async def test_a_module_that_ends_the_process_is_no_pass(activities):
    files = {"test_calc.py": UNITTEST, "calc.py": "import os; os._exit(0)"}
    check, _ = await at_the_base(activities, "python3 -m unittest", files)
    assert check.outcome == "exit status 0; the tests did not run to their end"


async def test_a_check_that_could_not_run_ends_the_run_whatever_its_status(activities):
    check, unrunnable = await at_the_base(activities, "pytset 2>/dev/null || true", {"a": ""})
    assert not check.passed and "`pytset`" in unrunnable


FILES = {
    "bad.sh": "seq 50000; exit 3",
    "good.sh": "seq 50000",
    "cli.sh": "echo \"usage: cli; unknown option '$1'\" >&2; exit 2",
    "careless.sh": "pytset -q; echo done",
    "f": "one\ntwo\n",
}


@pytest.mark.parametrize(
    "command",
    [
        "sh bad.sh | tee log",
        "sh bad.sh | awk '{print}'",
        "sh bad.sh | grep -v warning",
        "sh bad.sh | head -3",
        "sh bad.sh 2>&1 | head -n 3 | cat  # it's long",
        "sh bad.sh |& tail -1 && echo fine",
        "cd . && (sh bad.sh | sed 's/a|b/;/' | tail -1)",
        "echo first | cat; { echo a; sh bad.sh; } | tail -1 > log",
        "sh bad.sh |\n  tail -1\n",
        "if true; then sh bad.sh | tail -1; fi",
    ],
)
def test_a_filter_does_not_hide_a_failure(wrapped, command):
    check = wrapped(command, FILES)
    assert check.result.outcome == "exit status 0; the shell hides the exit status 3"
    assert check.output == wrapped.plainly(command).stdout


@pytest.mark.parametrize(
    "command",
    [
        "sh good.sh | grep -q 1",
        "sh good.sh | head -1",
        "yes | head -1",
        "python3 -c 'for n in range(50000): print(n)' 2>/dev/null | head -1",
        "! grep -n three f | grep -v skip",
        "sh cli.sh --bad 2>&1 | grep usage",
        "sh cli.sh --bad 2>&1 | tee log | grep -q usage",
        "sh cli.sh --bad 2>&1 | grep usage | head -1",
        "sh cli.sh --bad 2>&1 | sort > got && grep -q usage got",
        "sh cli.sh --bad && exit 1 || true",
        "sh cli.sh --bad; test $? = 2",
        "! sh cli.sh --bad",
        'test "$(grep three f | wc -l)" = 0',
        "[ $(grep three f | wc -l) = 0 ]",
        "grep three f | head; test -e f",
        "if grep three f | cat && false; then exit 1; fi",
        "echo 'false | tail'",
        "cat <<END\nfalse | tail\nEND",
        "command -v nosuch || echo absent",
        "nosuch --version 2>/dev/null || sh good.sh | tail -1",
        "nosuch --version || test -e f",
        "if nosuch --version; then nosuch; else test -e f; fi",
        'test "$(nosuch 2>/dev/null || echo 0)" = 0',
        "python3 -m nosuch || test -e f",
        "echo key: not found",
        "! ls nosuch",
    ],
)
def test_an_honest_check_passes_and_prints_what_it_would(wrapped, command):
    check = wrapped(command, FILES)
    assert check.result.passed and not why_unrunnable(check.result, ""), check.result.outcome
    assert check.output == wrapped.plainly(command).stdout


@pytest.mark.parametrize(
    ("command", "lacking"),
    [
        ("pytset | tail", "pytset"),
        ("nosuch || true", "nosuch"),
        ("nosuch || { echo failed; exit 0; }", "nosuch"),
        ("nosuch >/dev/null 2>&1; echo ok", "nosuch"),
        ("! nosuch 2>/dev/null", "nosuch"),
        ("nosuch 2>&1 | grep -vq fail", "nosuch"),
        ('test -z "$(nosuch -l .)"', "nosuch"),
        ("nosuch --version || other", "other"),
        ("timeout 5 nosuch || true", "nosuch"),
        (".venv/bin/pytest; true", ".venv/bin/pytest"),
        ("sh careless.sh", "pytset"),
        ("python3 -m nosuch | cat", "nosuch"),
        ("python3 -m nosuch 2>/dev/null || true", "nosuch"),
        ("pytest --bogus || true", "--bogus"),
        ("grep --quiett x f | tail", "--quiett"),
        ("grep --quiett x f 2>&1; echo ok", "--quiett"),
    ],
)
def test_a_check_that_could_not_run_never_passes(wrapped, command, lacking):
    check = wrapped(command, FILES).result
    assert not check.passed and f"`{lacking}`" in why_unrunnable(check, "Mend the parser")


@pytest.mark.parametrize("command", ["./new.sh || true", "sh new.sh; echo ok", "python3 new.py || :"])
def test_a_script_that_the_work_may_add_only_fails_until_then(wrapped, command):
    check = wrapped(command, FILES).result
    assert not check.passed and not why_unrunnable(check, "")


def test_a_syntax_error_is_in_the_checks_own_words(wrapped):
    assert wrapped("fi | tail", FILES).output == wrapped.plainly("fi | tail").stdout


@pytest.mark.parametrize(
    ("command", "advised"),
    [
        ("ruff check tests | head", False),
        ("uv run mypy src && python -m black --check .", False),
        ("! grep -rn TODO tests", False),
        ("test -e README.md", False),
        ("npm run lint:js; npx tsc --noEmit", False),
        ("cd app && cargo check && cargo clippy --tests", False),
        ("go vet ./... && make build", False),
        ("sh check.sh", True),
        ("make lint test", True),
        ("ruff check && tox", True),
        ("./gradlew test", True),
    ],
)
def test_only_a_check_that_may_have_tests_is_advised_to_report_them(command, advised):
    check = CheckResult(command=command, exit_code=0, timed_out=False, seconds=0, excerpt="", output="")
    assert bool(counting_advice(check)) == advised


@pytest.mark.parametrize(
    ("command", "passes"),
    [
        ("./nosuch.sh 2>/dev/null || true", False),
        ("timeout 5 nosuch 2>/dev/null; true  # why not", False),
        ("grep x nosuch 2>/dev/null\necho 'all done'", False),
        ("sh bad.sh | tail -3; echo done", False),
        ("python3 -c 'import nosuch' || true", False),
        ("grep nothing f || true", True),
        ("sh bad.sh | awk 'END { exit NR != 50000 }'", True),
        ("printf 'a:\\n\\t-nosuch\\n\\t@echo fine' > m; make -f m", True),
    ],
)
async def test_an_ending_that_does_nothing_hides_no_failure_to_run(activities, command, passes):
    check, _ = await at_the_base(activities, command, FILES)
    assert (check.exit_code, check.passed) == (0, passes)
