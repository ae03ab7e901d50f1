"""Runs checks as the harness wraps them, with real tools, but with no sandbox and no store."""

import os
import pwd
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from harness import make_repo

from loopwright.adapters.test_reports.wrapping import WrappedCheck
from loopwright.domain.verify.checks import CheckResult
from loopwright.domain.verify.guard.results import ExecutedTest, ExecutedTests, TestCounts, exempt

_RUSTUP = os.environ.get("RUSTUP_HOME", f"{pwd.getpwuid(os.getuid()).pw_dir}/.rustup")
_GO_CACHE = f"{os.environ['LOOPWRIGHT_CACHE']}/go-build"


class Checked(NamedTuple):
    result: CheckResult
    output: str
    cases: list[ExecutedTest] | None
    messages: dict[str, str]


class Wrapped:
    def __init__(self, folder):
        self.repo, self._temporary = folder / "my répo", folder / "tmp é"
        self._temporary.mkdir()
        self.env = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "HOME": str(folder),
            "TMPDIR": str(self._temporary),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "RUSTUP_HOME": _RUSTUP,
            "GOCACHE": _GO_CACHE,  # An empty one takes Go many seconds to fill.
            "GOTOOLCHAIN": "local",
        }

    def __call__(self, check, files=None, allow=(), **options):
        """Run the check, after committing `files` the first time and writing them at any other."""
        if files and not self.repo.exists():
            make_repo(self.repo, files)
        for name, text in (files or {}).items():
            (self.repo / name).write_text(text)
        wrapped = WrappedCheck(check, **options)
        done = self.plainly(wrapped.script)
        assert not list(self._temporary.glob("loopwright*"))
        seen = wrapped.unwrap(done.stdout, {"TOKEN": "hunter2"})
        cases = seen.report.cases
        tests = None if cases is None else ExecutedTests.of(cases)
        result = CheckResult(
            command=check,
            exit_code=done.returncode,
            timed_out=False,
            seconds=0,
            excerpt=seen.output,
            output="",
            hidden_status=seen.hidden_status,
            not_found=seen.not_found,
            unfinished=not seen.report.finished,
            tests=None if cases is None else TestCounts.of(cases),
        )
        judged = result.judged_by_tests(tests, exempt(list(allow), tests))
        return Checked(judged, seen.output, cases, seen.report.messages)

    def plainly(self, command):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.run(["bash", "-c", command, "bash"], cwd=self.repo, env=self.env, **streams)


@pytest.fixture
def wrapped(tmp_path):
    return Wrapped(tmp_path)
