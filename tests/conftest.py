"""Keeps every test away from the developer's home, keys and settings, and provides the real tools.

Put a test in the lowest tier that can show the fault. Within a tier, folders are named as in the source. Each
tier has its fixtures, which are built in `tests/support`:

- In `unit`, use none, or `activities`. Git, the store and the sandbox are real, with no Temporal server.
- In `workflow`, `flow` runs real workflows with fake activities. `real_flow` adds the real activities and
  client, all in the test's process, with learning and reruns off. This tier's server cannot list workflows.
- In `e2e`, `world` is the whole product under its defaults, but for the daily budget, the pause before a
  retry and `describe_commits`. Tests share its stack, so use `own_world` for an empty ledger. With `lean`,
  learning and reruns are off.

A test scripts the model with `loopwright.testing`, runs the real code, and asserts the ending. `flow` and
`world` begin with a repository whose check fails and a maker that mends it, so script only what differs.
`world.cli` runs a command in the test's process, and `forking.loopwright` or `run_cold` runs it in one of its
own.

Never race a short time limit: `flow.stop_the_clock()` keeps it from passing, and `flow.move_the_clock()` uses
it up. In `workflow`, activities are local ones, so a test that interrupts one or reads a history sets
`flow.local_activities = False`.

`infra/test --quick` leaves out the tests in `e2e` and those that use `real_flow`, unless they are marked
`quick`. Tests marked `live` call the real API with LOOPWRIGHT_TEST_KEY, and are off by default. The store's
and the fleet's tests start a real PostgreSQL. The fake GitHub checks every request and answer against the
excerpt of GitHub's published description that `support/github_description.py` cuts.
"""

# ruff: noqa: E402
import gc

gc.disable()  # It would take a quarter of the time of these imports. `pytest_collection` turns it on again.

import atexit
import json
import os
import shutil
import signal
import tempfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import http_servers
import hypothesis
import pytest
from activity_harness import new_activities
from fleet import postgres_programs, postgres_server
from harness import thrifty_browser
from thrift import (
    build_commands_once,
    load_certificates_once,
    share_compiled_statements,
    share_type_adapters,
    spare_the_disk,
)

from loopwright.adapters.browser.programs import find_browser
from loopwright.adapters.sandbox.toolchain import SYSTEM_PATH
from loopwright.adapters.stack.tools import find_bwrap, find_temporal
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.workspace.environment import Toolchain
from loopwright.settings import Settings

TESTS = Path(__file__).resolve().parent
TOOL_CACHE = TESTS.parent / ".tool_cache"
SCRUBBED = (
    "ANTHROPIC_",
    "CLAUDE_",
    "OPENAI_",
    "LOOPWRIGHT_",
    "XDG_",
    "GIT_",
    "OTEL_",
    "TEMPORAL_",
    "GITHUB_",
    "GH_",
)
KEPT = ("GIT_SSL_CAINFO", "GIT_SSL_CAPATH")

SLOW_FOLDERS = {"e2e": 0, "workflow": 1, "compatibility": 2}
# A file's tests that use one of these fixtures run in one process, in turn. A fleet's tests mostly wait,
# and would leave the cores idle if they ran side by side. The others are dear, and made once for a file.
KEPT_TOGETHER = {"fleet", "_traced", "_github", "built"}

# A variable of its own, so that no test spends with a key that merely happens to be set.
LIVE_KEY = os.environ.get("LOOPWRIGHT_TEST_KEY")

# At import, so that session fixtures and test modules start clean too.
for name in list(os.environ):
    if name.startswith(SCRUBBED) and name not in KEPT:
        del os.environ[name]
os.environ["LOOPWRIGHT_CACHE"] = str(TOOL_CACHE)
os.environ["HOME"] = tempfile.mkdtemp(prefix="loopwright-tests-")
atexit.register(shutil.rmtree, os.environ["HOME"], ignore_errors=True)

# A suite that is started in the background inherits Ctrl-C as ignored, and would pass that on.
signal.signal(signal.SIGINT, signal.default_int_handler)

share_compiled_statements()
share_type_adapters()
build_commands_once()
load_certificates_once()
spare_the_disk()

hypothesis.settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=50,
    deadline=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("quick")


@pytest.fixture(scope="session")
def _homes(tmp_path_factory):
    """A folder of their own, since pytest lists all of its folders to number the next."""
    return tmp_path_factory.mktemp("homes")


@pytest.fixture(autouse=True)
def _temporary_home(_homes):
    # Not the test's own monkeypatch, which the test may undo.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", tempfile.mkdtemp(prefix="home", dir=_homes))
        yield


@pytest.fixture(scope="session")
def temporal_cli():
    return find_temporal(Settings(cache=TOOL_CACHE))


def _forbid_in_ci(missing):
    if os.environ.get("CI") == "true":
        pytest.fail(f"{missing}\nWith CI=true, no test may do without it.", pytrace=False)


def _do_without(missing):
    _forbid_in_ci(missing)
    pytest.skip(missing)


@pytest.fixture(scope="session")
def bwrap():
    try:
        return find_bwrap(Settings(cache=TOOL_CACHE))
    except LoopwrightError as error:
        _do_without(str(error).splitlines()[0])


@pytest.fixture
def chromium(monkeypatch):
    try:
        browser = thrifty_browser(find_browser(None, Toolchain(path=list(SYSTEM_PATH))))
    except LoopwrightError:
        _do_without(f"Neither Chromium nor Chrome is in {', '.join(SYSTEM_PATH)}")
    monkeypatch.setenv("LOOPWRIGHT_BROWSER", str(browser))
    return browser


@pytest.fixture
def installed_agent():
    """Finds a program where `infra/install-agents` put it, and never on PATH."""

    def find(path):
        program = Path(os.environ.get("TEST_AGENTS") or TESTS.parent / ".agent_cache", path)
        if not os.access(program, os.X_OK):
            _do_without(f"{program} is missing. infra/install-agents installs it.")
        return program

    return find


@pytest.fixture
def lean(monkeypatch):
    """Each check runs once, and nothing is learned unless a test asks."""
    monkeypatch.setenv("LOOPWRIGHT_LEARN", "false")
    monkeypatch.setenv("LOOPWRIGHT_FLAKY_RERUNS", "0")


@pytest.fixture(scope="session")
def sandbox_mode():
    try:
        find_bwrap(Settings(cache=TOOL_CACHE))
    except LoopwrightError as error:
        _forbid_in_ci(str(error).splitlines()[0])
        return "none"
    return "bubblewrap"


@pytest.fixture(scope="session")
def postgres_bin():
    return postgres_programs()


@pytest.fixture(scope="session")
def new_database(postgres_bin):
    with postgres_server(postgres_bin) as server:
        yield server.new_database


@pytest.fixture(params=["sqlite", "postgresql"])
def store_url(request):
    """Gives the `url` of a new store, of each kind in turn."""
    return request.getfixturevalue("new_database") if request.param == "postgresql" else lambda: None


@pytest.fixture
async def activities(tmp_path, sandbox_mode, monkeypatch):
    async with new_activities(tmp_path, sandbox_mode, monkeypatch) as activities:
        yield activities


@pytest.fixture
def slow_checks(monkeypatch):
    """Every check counts as slow, and the machine as idle. Name it after `activities` or `real_flow`."""
    monkeypatch.setattr("loopwright.domain.verify.reruns._INSTANT_SECONDS", 0)
    monkeypatch.setattr("loopwright.adapters.host.check_slots._seconds_waited", lambda: 0)


@pytest.fixture
def script(tmp_path):
    """Writes a shell script into a folder of programs, and returns its path."""

    def write(name, body):
        path = tmp_path / "programs" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)
        return path

    return write


@pytest.fixture
def webhook():
    """Receives the notices of the test's home, so name it after the fixture that makes the home."""

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            server.received.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(server.answer)
            self.end_headers()

    server = ThreadingHTTPServer(("127.0.0.1", 0), Hook)
    server.received, server.answer = [], 200
    http_servers.start(server)
    config = Path(os.environ["LOOPWRIGHT_HOME"], "config.toml")
    config.write_text(f'notify = ["json://127.0.0.1:{server.server_port}/SECRET-PATH"]')
    yield server
    config.unlink()
    http_servers.stop(server)


@pytest.fixture
def live_key():
    return LIVE_KEY or pytest.skip("LOOPWRIGHT_TEST_KEY is not set")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What the test modules import lives to the end, so the garbage collector need never walk it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(50_000)
        gc.enable()


@pytest.hookimpl(tryfirst=True)  # before xdist reads the groups, and -m the markers
def pytest_collection_modifyitems(items):
    """The slow tests go first, so that the quick ones keep every core busy to the end."""
    for item in items:
        if KEPT_TOGETHER.intersection(item.fixturenames):
            item.add_marker(pytest.mark.xdist_group(item.path.stem))
        elif _folder(item) == "compatibility":  # Each history is then parsed once.
            item.add_marker(pytest.mark.xdist_group("compatibility"))
        if (_folder(item) == "e2e" or "real_flow" in item.fixturenames) and "quick" not in item.keywords:
            item.add_marker(pytest.mark.slow)
    items.sort(key=lambda item: SLOW_FOLDERS.get(_folder(item), len(SLOW_FOLDERS)))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item, nextitem):
    """End the session's fixtures after a tier's last test, since idle servers still use the cores."""
    if nextitem and _folder(item) in ("e2e", "workflow") and _folder(nextitem) != _folder(item):
        return item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
    return None


def _folder(item):
    return item.path.relative_to(TESTS).parts[0] if item.path.is_relative_to(TESTS) else ""
