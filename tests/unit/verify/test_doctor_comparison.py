"""What `doctor` does and says so that its owner can tell a real difference from a false one."""

import pytest
from harness import commit, git
from package_managers import make_programs, make_venv, package_json

from loopwright.adapters.stack.dry_run import try_project
from loopwright.domain.verify.checks import CheckResult
from loopwright.domain.verify.comparison import Comparison
from loopwright.domain.verify.guard.results import TestCounts as Counts
from loopwright.domain.verify.output import ending
from loopwright.domain.workspace.obstacles import Obstacle

STACK = "    at Module._load (node:internal/modules/cjs/loader:1038:27)\n" * 10
SUMMARY = "# todo 0\n" * 7 + "# time 0\n"


@pytest.fixture
def repo(tmp_path, monkeypatch):
    monkeypatch.setenv("LOOPWRIGHT_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("LOOPWRIGHT_SANDBOX", "none")
    monkeypatch.setenv("PATH", f"{make_programs(tmp_path / 'programs')}:/usr/bin:/bin")
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    git(tmp_path, "init", "repo")
    return tmp_path / "repo"


async def test_the_checkout_gets_the_environment_that_the_sandbox_activates(repo):
    commit(repo, {"api/requirements.txt": "flask", ".gitignore": ".venv"})
    make_venv(repo / "api/.venv", "flask-2")

    said = []
    report = await try_project(str(repo), ["cd api && python -m flask"], True, said.append)
    assert "is the same in both (exit status 0)" in report.findings[0].detail
    assert said[-1].endswith("with no sandbox and api/.venv activated")


async def test_doctor_says_what_it_installs_and_what_it_could_not(repo):
    commit(repo, {"package.json": package_json(broken="1")})

    said = []
    await try_project(str(repo), ["true"], False, said.append)
    assert said[1].startswith("Installing the dependencies of") and "could not be installed" in said[2]


@pytest.mark.parametrize(
    ("own", "boxed", "is_blamed"),
    [
        ((127, None), (1, Counts(passed=1, failed=1)), True),
        ((1, Counts(failed=2)), (2, Counts(passed=1, failed=1)), True),
        ((1, None), (0, None), True),
        ((0, Counts(passed=2)), (1, Counts(passed=1, failed=1)), False),
    ],
)
def test_a_checkout_that_does_worse_shows_its_output_though_the_sandbox_has_a_cause(own, boxed, is_blamed):
    facts = {"command": "pytest", "output": "", "seconds": 0, "timed_out": False}
    checks = tuple(
        CheckResult(exit_code=status, tests=tests, excerpt=said, **facts)
        for (status, tests), said in ((own, "No module named pytest"), (boxed, "refused"))
    )
    cause = Obstacle(kind="command", subject="psql", cause="needs psql", advice="Install it.")
    text = Comparison.of(checks, (None, None), [cause]).describe([])
    assert "needs psql" in text
    assert ("No module named pytest" in text, '--check "poetry run pytest"' in text) == (is_blamed, is_blamed)


@pytest.mark.parametrize(
    "trailer",
    [
        "npm error Lifecycle script `test` failed with error:\n" + "npm error code 1\n" * 8,
        "npm ERR! code ELIFECYCLE\n" + "npm ERR! errno 1\n" * 8,
        "\u2009ELIFECYCLE\u2009 Test failed. See above for more details.\n",
        "error Command failed with exit code 1.\ninfo Visit the manual.\n",
    ],
)
@pytest.mark.parametrize("error", ["Error: Cannot find module 'lib'", "  error: `Cannot find module 'lib'`"])
def test_the_end_of_an_output_has_the_error_and_not_the_package_managers_trailer(error, trailer):
    shown = ending(f"> node --test\n{error}\n{STACK}{SUMMARY}{trailer}")
    assert error in shown and shown.endswith("# time 0") and len(shown.splitlines()) <= 10


def test_an_error_of_the_package_manager_itself_is_shown():
    for output in ('npm error Missing script: "test"', "npm error Lifecycle script `test` failed"):
        assert ending(output) == output
