"""Logs, reports, messages and diffs, as triage reads them."""

import json
import os
import shlex
import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopwright.adapters.test_reports.formats import read_jest
from loopwright.adapters.test_reports.wrapping import WrappedCheck
from loopwright.features.memory.io.memory_file import starter_text
from loopwright.features.memory.logic.lint import lint_skill
from loopwright.features.triage.io.ci_reports import messages_in, read_ci
from loopwright.features.triage.logic.commands import only, with_pytest_options, without, without_fail_fast
from loopwright.features.triage.logic.logs import read_log
from loopwright.features.triage.logic.matching import KnownTests
from loopwright.features.triage.logic.signs import error_line, find_sign, signature
from loopwright.features.triage.logic.versions import is_restored_by_rollback, moved_packages, named_in
from loopwright.features.triage.schema.workflow import TriageRequest

PYTEST_LOG = """\
=== FAILURES ===
____ Group.test_a[x - y] ____
    def test_a():  # timed out
E   ValueError: bad
t.py:3: ValueError
=== short test summary info ===
\x1b[31mFAILED\x1b[0m t.py::Group::test_a[x - y] - Val...
ERROR u.py - ImportError: gone
"""
UNITTEST_LOG = (
    "ERROR: test_a (m.C.test_a)\nTraceback (most recent call last):\n  x()\nOSError: bad\nRan 1 test in 0s"
)


@pytest.mark.parametrize(
    ("log", "runner", "errors"),
    [
        (
            PYTEST_LOG,
            "pytest",
            {"t.py::Group::test_a[x - y]": "ValueError: bad", "u.py": "ImportError: gone"},
        ),
        (
            "job\tstep\t2026-01-02T03:04:05.6Z FAILED t.py::a - assert 0\r\n",
            "pytest",
            {"t.py::a": "assert 0"},
        ),
        (UNITTEST_LOG, "unittest", {"m.C.test_a": "OSError: bad"}),
        ("--- FAIL: TestA (0.00s)\n    a_test.go:4: got 1\nFAIL\n", "go", {"TestA": "a_test.go:4: got 1"}),
        ("---- m::a stdout ----\nthread panicked\n\nfailures:\n", "cargo", {"m::a": "thread panicked"}),
        ("  ● sums › adds\n\n    Error: no\nTest Suites: 1 failed", "node", {"sums::adds": "Error: no"}),
        ("not ok 1 - a\nError: no\nnot ok 2 - b # TODO\nError: later", "node", {"a": "Error: no"}),
        ("ERROR could not fetch\n3 passed", "", {}),
    ],
)
def test_a_log_names_its_failures_and_runner(log, runner, errors):
    read = read_log(log)
    assert ("".join(read.runners), {test: error_line(text) for test, text in read.messages.items()}) == (
        runner,
        errors,
    )


def test_reports_say_why_and_their_ids_are_matched_to_those_here(tmp_path):
    failure = '<failure message="é">E   OSError: é</failure>'
    case = f'<testcase classname="tests.test_x" name="test_a">{failure}</testcase>'
    xml = f'<?xml version="1.0" encoding="utf-16"?><testsuite name="pytest">{case}</testsuite>'
    (tmp_path / "r.xml").write_text(xml, encoding="utf-16")
    read = read_ci(TriageRequest(repo=".", junit="r.xml"), tmp_path)
    assert (read.runners, read.messages) == (["pytest"], {"tests.test_x::test_a": "é\nE   OSError: é"})
    here = ["tests/test_x.py::test_ab", "tests/test_x.py::test_a"]
    assert [KnownTests(here, {}).meant_by(name, "") for name in (*read.messages, "test_b")] == [here[1:], []]

    test = {"title": "adds", "status": "failed", "ancestorTitles": ["sums"], "failureMessages": ["Error: no"]}
    jest = json.dumps({"testResults": [{"name": "/r/a.js", "assertionResults": [test]}]}).encode()
    assert messages_in(read_jest(jest, "/r")) == {"a.js::sums::adds": "Error: no"}


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        ("> os.environ['DB_URL']\nE   KeyError: 'DB_URL'", "env"),
        ("E   AssertionError: assert 'TOKEN' in environ({})", "env"),
        ("E   assert None\nE    +  where None = <function getenv at 0x1>('TOKEN')", "env"),
        ("RuntimeError: STRIPE_KEY is not set", "env"),
        ("ConnectionRefusedError: [Errno 111] Connection refused", "env"),
        ("socket.gaierror: [Errno -3] Temporary failure in name resolution", "infra"),
        ("E   Failed: Timeout >5.0s", "infra"),
        ("##[error]Process completed with exit code 137.", "infra"),
        ("E   KeyError: 'USD'", None),
        ("E   NameError: name 'MAX_SIZE' is not defined", None),
        ("E   TypeError: f() missing 1 required positional argument: 'api_key' is required", None),
        ("E   AssertionError: assert 'timed out' == 'ok'\nE     + timed out", None),
        ("E   Failed: DID NOT RAISE <class 'TimeoutError'>", None),
        ("    raise MemoryError\nE   ValueError: no", None),
    ],
)
def test_only_the_error_itself_is_a_sign(message, kind):
    assert getattr(find_sign(message), "kind", None) == kind


@pytest.mark.skipif(not shutil.which("node"), reason="Node is not installed")
def test_nodes_own_runner_says_why(tmp_path):
    (tmp_path / "a.test.js").write_text('require("node:test")("a", () => { throw Error("ENOTFOUND x") })')
    wrapped, variables = WrappedCheck("node --test"), {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
    done = subprocess.run(["bash", "-c", wrapped.script], cwd=tmp_path, env=variables, capture_output=True)
    assert (
        find_sign(messages_in(wrapped.unwrap(done.stdout.decode(), {}).report)["a.test.js::a"]).kind
        == "infra"
    )


def test_failures_are_joined_by_cause():
    def same(first, second):
        return signature("t.py::a", first) == signature("t.py::b", second)

    assert same("E   OSError: item 1\nm.py:3: OSError", "E   OSError: item 22\nm.py:3: OSError")
    assert not same("E   OSError: item 1\nm.py:3: OSError", "E   OSError: item 1\nn.py:3: OSError")
    assert same(
        "E   assert 0 == 2\nE    +  where 0 = add(1, 1)", "E   assert 1 == 3\nE    +  where 1 = add(2, 1)"
    )
    assert not same(*["E   assert 1 == 2\nE    +  where 1 = len([0])"] * 2)


@pytest.mark.parametrize(
    ("check", "test", "command"),
    [
        (
            "uv run pytest -q ./tests --cov tests",
            "tests/t.py::a",
            "uv run pytest -q --cov tests tests/t.py::a",
        ),
        ("python -m unittest discover", "m.C.a", "python -m unittest m.C.a"),
        ("go test ./...", "TestA/case", "go test ./... -run '^(TestA)$'"),
        ("cargo test", "m::a", "cargo test -- --exact m::a"),
        ("python -m unittest -q", "tests/test_m.py::C::a", "python -m unittest tests.test_m.C.a"),
        ("go test ./...", "x.org/m::TestA[case]", "go test ./... -run '^(TestA)$'"),
        ("go test ./...", "x.org/m", None),
        ("cargo test", "calc::src/lib.rs::m::a", "cargo test -- --exact m::a"),
        ("cargo test -p calc", "doc-tests::src/lib.rs::add[1]", "cargo test -p calc --doc -- add"),
        ("cargo test --doc", "doc-tests::src/lib.rs[1]", "cargo test --doc -- src/lib.rs"),
        ("cargo test", "doc-tests::src/lib.rs::Map<K, V>::get[2]", "cargo test --doc -- 'Map<K,'"),
        ("cargo test", "doc-tests::src/lib.rs::--logfile=x[1]", None),
        ("cargo test", "tests/crashes.rs", None),
        ("npx jest --reporters default", "src/a.test.js", "npx jest src/a.test.js --reporters default"),
        ("npx vitest run", "src/a.test.ts", "npx vitest run src/a.test.ts"),
        ("node --test", "test/a.mjs", "node --test test/a.mjs"),
        ("npx jest", "app/[id]/a.test.js", None),
        ("npx jest", "src/a.test.js::adds", None),
        ("npm test", "src/a.test.js", None),
        ("pytest && ruff check", "tests/t.py::a", None),
        ("make test", "tests/t.py::a", None),
        ("pytest", "--basetemp=tests", None),
        ("pytest", "@options", None),
    ],
)
def test_a_check_is_narrowed_only_where_that_is_safe(check, test, command):
    assert only(check, [test], ["tests/t.py::a"]) == command


def test_one_failure_hides_no_other():
    assert [without_fail_fast("pytest -qx"), without_fail_fast("tar -x")] == [
        "pytest -qx --maxfail=0",
        "tar -x",
    ]
    assert without_fail_fast("cargo test -- a") == "cargo test --no-fail-fast -- a"
    assert without("python -m unittest", ["t.py::C::a"], ["t.py::C::b"]) is None
    assert "--deselect=t.py::ab --ignore=u.py" in without("make", ["t.py::ab", "u.py"], ["t.py::a"])
    assert without("make", ["t.py::a"], ["t.py::ab"]) is None


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.text(" '\"`$();\\#é*a", max_size=12))
def test_a_name_stays_one_word_through_the_shell(text):
    test = f"t.py::a[{text}]"
    script = 'pytest() { printf "%s\\n" "$@"; }; ' + only("pytest", [test], [])
    script += "; " + with_pytest_options("printenv PYTEST_ADDOPTS", [test])
    done = subprocess.run(
        ["bash", "-c", script], capture_output=True, encoding="utf-8", env={"PATH": "/usr/bin:/bin"}
    )
    argument, options = done.stdout.splitlines()
    assert [argument, *shlex.split(options)] == [test, test]


@pytest.mark.parametrize(
    ("path", "diff", "moved"),
    [
        ("requirements.txt", "-a==1.0\n+a==2.0\n b==1\n-c>=1\n+c>=1  # why", ["a"]),
        ("pyproject.toml", '-deps = ["a[x]>=1", "b>=1"]\n+deps = ["a[x]>=2", "b>=1"]', ["a"]),
        ("pyproject.toml", '-version = "1.0"\n+version = "1.1"\n-line-length = 80\n+line-length = 99', []),
        ("package.json", '-  "@s/a": "^1.0.0",\n+  "@s/a": "^2.0.0",', ["@s/a"]),
        ("uv.lock", ' name = "a"\n-version = "1"\n+version = "2"', ["a"]),
        ("clock/pyproject.toml", ' name = "a"\n-version = "1"\n+version = "2"', []),
        ("go.mod", "-\texample.com/a v1.0.0\n+\texample.com/a v1.1.0", ["example.com/a"]),
        (".nvmrc", "-20\n+22", [".nvmrc"]),
    ],
)
def test_a_diff_shows_which_versions_moved(path, diff, moved):
    assert moved_packages(path, diff) == moved


def test_what_belongs_to_a_package():
    message = "    requests.get()\nE   KeyError: 1\nsite-packages/my_lib/a.py:1: KeyError"
    assert named_in(message, ["requests", "My-Lib"]) == ["My-Lib"]
    paths = ["vendor/x.py", "libs/my_lib/a.py", "yarn.lock", "src/clock.py"]
    assert [is_restored_by_rollback(path, ["My-Lib"]) for path in paths] == [True, True, True, False]


def test_the_starter_skill_is_valid():
    assert lint_skill(starter_text("ci-triage"), ".claude/skills/ci-triage/SKILL.md") == []
