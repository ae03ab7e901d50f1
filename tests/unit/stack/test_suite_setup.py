"""How the suite itself is installed, and what it does on a machine that lacks a tool."""

import inspect
import os
import subprocess
import sys

import pytest
from harness import CHECKOUT

from loopwright import LoopwrightError


@pytest.fixture
def lacking_tools(request, monkeypatch):
    """Gives the functions of the fixtures that look for a sandbox or a browser, on a machine with neither."""

    def missing(*_):
        raise LoopwrightError("It is not here.")

    conftest = request.config.pluginmanager.get_plugin(str(CHECKOUT / "tests/conftest.py"))
    monkeypatch.setattr(conftest, "find_bwrap", missing)
    monkeypatch.setattr(conftest, "find_browser", missing)
    return lambda name: inspect.unwrap(getattr(conftest, name))(*[monkeypatch] * (name == "chromium"))


@pytest.mark.parametrize("fixture", ["bwrap", "chromium", "sandbox_mode"])
def test_a_missing_sandbox_or_browser_fails_in_ci(lacking_tools, monkeypatch, fixture):
    monkeypatch.setenv("CI", "true")
    with pytest.raises((pytest.fail.Exception, pytest.skip.Exception)) as outcome:
        lacking_tools(fixture)
    assert outcome.type is pytest.fail.Exception


def test_elsewhere_their_tests_are_skipped_or_run_with_no_sandbox(lacking_tools, monkeypatch):
    monkeypatch.delenv("CI", raising=False)
    assert lacking_tools("sandbox_mode") == "none"
    for fixture in ("bwrap", "chromium"):
        with pytest.raises(pytest.skip.Exception):
            lacking_tools(fixture)


def pip_install(python, programs, **variables):
    environ = {"PATH": str(programs), "HOME": os.environ["HOME"], **variables}
    command = [CHECKOUT / "infra/pip-install", python, "thing"]
    return subprocess.run(command, env=environ, capture_output=True, text=True, check=True).stdout.split()


def test_pip_installs_where_there_is_no_uv(script):
    python = script("python", 'echo "$@"')
    assert pip_install(python, python.parent)[:3] == ["-m", "pip", "install"]


@pytest.mark.parametrize("own", [{}, {"UV_DEFAULT_INDEX": "http://127.0.0.1:9/uv"}])
def test_uv_installs_from_pips_index_unless_it_has_its_own(script, own):
    uv = script("uv", 'echo "$UV_DEFAULT_INDEX" "$@"')
    said = pip_install(
        sys.executable, f"{uv.parent}:{os.defpath}", PIP_INDEX_URL="http://127.0.0.1:9/pip", **own
    )

    assert said[0] == own.get("UV_DEFAULT_INDEX", "http://127.0.0.1:9/pip")
    assert said[1:] == ["pip", "install", "--quiet", "--python", sys.executable, "thing"]
