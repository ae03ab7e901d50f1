"""How the suite itself is installed, and what it does on a machine that lacks a tool."""

import os
import shutil
import subprocess
import sys

import pytest
from forking import Forked
from harness import CHECKOUT

LACKING_TOOLS = """
import conftest
import pytest

from loopwright import LoopwrightError


def missing(*_):
    raise LoopwrightError("It is not here.")


conftest.find_bwrap = conftest.find_browser = missing


def test_sandbox(bwrap):
    pytest.fail("It ran with no sandbox.")


def test_browser(chromium):
    pytest.fail("It ran with no browser.")


def test_any_sandbox(sandbox_mode):
    assert sandbox_mode == "none"
"""


@pytest.mark.parametrize(("ci", "outcome"), [("", "1 passed, 2 skipped"), ("true", "3 errors")])
def test_a_missing_sandbox_or_browser_fails_only_in_ci(tmp_path, ci, outcome):
    shutil.copy(CHECKOUT / "tests/conftest.py", tmp_path)
    (tmp_path / "test_lacking.py").write_text(LACKING_TOOLS)
    environ = os.environ | {"CI": ci, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = Forked("pytest", ["-q"], tmp_path, environ, [tmp_path / "output"] * 2)

    assert done.wait() == bool(ci)
    assert outcome in (tmp_path / "output").read_text().splitlines()[-1]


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
