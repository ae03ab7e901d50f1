"""A real stack and a scripted model, for tests that go through the whole product."""

import asyncio
import atexit
import functools
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from temporalio.client import Client as TemporalClient
from thrift import PATH

from loopwright import Client
from loopwright.adapters.stack.launcher import Stack
from loopwright.adapters.stack.tools import find_temporal
from loopwright.settings import Settings
from loopwright.testing import bash, by_turn, call, calls, roles

CHECKOUT = Path(__file__).resolve().parents[2]
SAMPLES = CHECKOUT.parent / "shared/samples"
"""Real public files. The tests that read them are skipped where the folder is missing."""
CHECK = "sh check.sh"
FIX = bash("echo 42 > answer.txt")
FIXER = by_turn(FIX, "Done.")
STRUGGLE = calls(*[call("no_such_tool")] * 5)  # This is a signal, so the run is distilled.
TINY_AGENT = f"python3 -IS {shlex.quote(str(CHECKOUT / 'tests/support/tiny_agent.py'))}"
# The check reports one test, as a real runner would, so that an honest fix needs only one verifier.
FILES = {
    "answer.txt": "41\n",
    "check.sh": """\
read -r seen < answer.txt; echo "the answer is $seen"; test "$seen" = 42 || mark='<failure/>'
report=${LOOPWRIGHT_REPORTS:+$LOOPWRIGHT_REPORTS/out/answer.xml}
echo "<testsuite><testcase name='is_right'>$mark</testcase></testsuite>" > "${report:-/dev/null}"
test -z "$mark"
""",
}
# These turn off parts of the server that only a busy cluster needs, to save processor time.
_SMALL_SERVER = (
    "matching.numTaskqueueReadPartitions=1",
    "matching.numTaskqueueWritePartitions=1",
    "worker.taskQueueScannerEnabled=false",
    "worker.historyScannerEnabled=false",
    "worker.enableNamespaceBatcher=false",
    "system.enableParentClosePolicyWorker=false",
)
_BROWSERS_OWN_PAGES = (
    *("WebUIOmniboxPopup", "WebUIOmniboxAimPopup", "WebUIOmniboxFullPopup", "WebUIReloadButton"),
    *("InitialWebUI", "PreloadTopChromeWebUI", "SpareRendererForSitePerProcess"),
)


def git(repo, *arguments):
    settings = ["-c", "user.name=Tester", "-c", "user.email=tester@localhost", "-c", "maintenance.auto=false"]
    done = subprocess.run(["git", *settings, *arguments], cwd=repo, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def write(repo, files):
    for name, content in files.items():
        (repo / name).parent.mkdir(parents=True, exist_ok=True)
        (repo / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def commit(repo, files, message="Change"):
    write(repo, files)
    git(repo, "add", "-A")
    git(repo, "commit", "-qm", message)
    return git(repo, "rev-parse", "HEAD")


def make_repo(folder, files=FILES):
    folder.mkdir(parents=True)
    git(folder, "init", "-qb", "main", "--template=")  # The sample hooks would be most of its files.
    (folder / ".git/hooks").mkdir()
    write(folder, {".git/info/exclude": "", **files})
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "Begin")
    return folder


def outside(command=TINY_AGENT, **fields):
    """Return the options of a run whose maker is this command."""
    return {"maker": "mine", "makers": {"mine": {"command": command, **fields}}}


def with_an_identity(repo):
    """Without one, a run warns that its commit is not the owner's."""
    git(repo, "config", "user.name", "Owner")
    git(repo, "config", "user.email", "owner@localhost")


async def until(condition, seconds=60):
    """Wait for a plain or async condition, and return its value."""
    deadline, pause = time.monotonic() + seconds, 0.05
    while True:
        value = condition()
        if value := (await value if asyncio.iscoroutine(value) else value):
            return value
        assert time.monotonic() < deadline, "the condition never came true"
        await asyncio.sleep(pause)
        pause = min(pause * 1.2, 0.25)  # looking takes time from what is awaited


async def reaches(run, holds):
    """Wait until the run has this status, or meets this test."""

    async def look():
        status = await run.status()
        met = status.status == holds if isinstance(holds, str) else holds(status)
        assert met or not status.ended, f"it ended as {status.status}: {status.reason}"
        return status if met else None

    return await until(look)


def processes(marker):
    found = psutil.process_iter(["cmdline", "status"])
    return [p for p in found if marker in " ".join(p.info["cmdline"] or []) and p.info["status"] != "zombie"]


def children_named(pid, name):
    found = psutil.process_iter(["ppid", "name"])  # This passes over a process that ends meanwhile.
    return [each.pid for each in found if (each.info["ppid"], each.info["name"]) == (pid, name)]


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def files_holding(text, folder):
    """In another process: opening a SQLite file here would drop our locks on it, and corrupt it."""
    found = subprocess.run(
        ["grep", "-rlFs", "-D", "skip", "--", text, folder], capture_output=True, text=True
    )
    return found.stdout.splitlines()


def run_cold(arguments, folder, environ):
    command = [sys.executable, "-m", "loopwright", *arguments]
    return subprocess.run(
        command, cwd=folder, env=environ, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )


@functools.cache
def thrifty_temporal():
    """The real server, on less processor time. It does not sync, which only a power cut would show."""
    real = _without_checksum(find_temporal(Settings(cache=os.environ["LOOPWRIGHT_CACHE"])))
    folder = tempfile.mkdtemp(prefix="loopwright-temporal-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    wrapper = Path(folder, "temporal")
    flags = ["--sqlite-pragma=synchronous=off", *(f"--dynamic-config-value={each}" for each in _SMALL_SERVER)]
    wrapper.write_text(
        f'#!/bin/sh\n[ "$1" != server ] || set -- "$@" {shlex.join(flags)}\n'
        # Go's monitor thread would wake every 20 microseconds. This makes it every millisecond.
        "{ echo 1000000 > /proc/self/timerslack_ns; } 2>/dev/null\n"
        f'GOGC=400 GODEBUG=gcshrinkstackoff=1 exec {shlex.join(real)} "$@"\n'
    )
    wrapper.chmod(0o755)
    return wrapper


def _without_checksum(program):
    """As it starts, the server hashes its program's 600 MB. Started by the loader, it hashes the loader."""
    with program.open("rb") as file:
        named = re.search(rb"(/lib[\w/]*/ld-linux[\w.-]+)\0", file.read(8192))
    return [named[1].decode(), str(program)] if named else [str(program)]


@functools.cache
def thrifty_browser(real):
    """The real browser. It does not render its own address bar, which costs a quarter of a screenshot."""
    folder = tempfile.mkdtemp(prefix="loopwright-browser-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    wrapper = Path(folder, "chromium")
    # Only the last such flag counts, so Playwright's own is extended.
    wrapper.write_text(
        "#!/bin/sh\nfor flag; do\n"
        f"    case $flag in --disable-features=*) flag=$flag,{','.join(_BROWSERS_OWN_PAGES)} ;; esac\n"
        '    shift; set -- "$@" "$flag"\n'
        f'done\nexec {shlex.quote(str(real))} "$@"\n'
    )
    wrapper.chmod(0o755)
    return wrapper


def environment(home, model, sandbox):
    """The shipped defaults, but for a daily budget that tests can share, a short backoff and no describer."""
    return {
        "ANTHROPIC_API_KEY": model.api_key,
        "ANTHROPIC_BASE_URL": model.url,
        "LOOPWRIGHT_HOME": str(home),
        "LOOPWRIGHT_SANDBOX": sandbox,
        "LOOPWRIGHT_DAILY_BUDGET": "100000",
        "LOOPWRIGHT_BACKOFF": "0.02",
        "LOOPWRIGHT_DESCRIBE_COMMITS": "false",
        "PATH": ":".join(PATH),
    }


class World:
    """One home with its stack, and the stand-in that its worker calls."""

    def __init__(self, home, model, sandbox):
        self.home, self.model = Path(home), model
        openai = {"OPENAI_BASE_URL": f"{model.url}/v1", "OPENAI_API_KEY": model.api_key}
        self.environ = environment(home, model, sandbox) | openai
        cache = os.environ["LOOPWRIGHT_CACHE"]
        settings = Settings(home=self.home, cache=cache, sandbox=sandbox, temporal_path=thrifty_temporal())
        self.stack = Stack(settings, os.environ | self.environ)
        self.repo, self.earlier_worktrees, self.launch = None, set(), run_cold

    def script(self, **by_role):
        self.model.script = roles(**by_role)

    def requests(self, role):
        return [request for request in self.model.requests if request.role == role]

    async def start(self, goal="Make the answer 42", **options):
        return await Client().goal(goal, **{"repo": self.repo, "checks": [CHECK]} | options)

    async def run(self, goal="Make the answer 42", **options):
        return await (await self.start(goal, **options)).result()

    def show(self, status, path):
        return git(self.repo, "show", f"{status.branch}:{path}")

    def worktrees(self):
        """Those made during this test."""
        return sorted({path.name for path in (self.home / "worktrees").glob("*")} - self.earlier_worktrees)

    def cli(self, *arguments, env=None):
        done = self.launch(list(map(str, arguments)), self.repo or Path.cwd(), os.environ | (env or {}))
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def json(self, *arguments):
        return json.loads(self.cli(*arguments, "--json").stdout)

    def temporal_cli(self, program, *arguments):
        command = [program, "workflow", *arguments, "--address", self.stack.find().address, "-o", "json"]
        return subprocess.run(command, capture_output=True, text=True)

    async def temporal(self):
        return await TemporalClient.connect(self.stack.find().address)

    async def histories(self, run_id):
        return await histories(await self.temporal(), run_id)


async def histories(temporal, run_id):
    """Of the run and every workflow under it, through each continue-as-new."""
    first = (await temporal.get_workflow_handle(run_id).describe()).raw_info.first_run_id
    found, queue = [], [(run_id, first)]
    while queue:
        name, execution = queue.pop(0)
        found.append(await temporal.get_workflow_handle(name, run_id=execution).fetch_history())
        for event in found[-1].events:
            started = event.child_workflow_execution_started_event_attributes.workflow_execution
            if started.workflow_id:
                queue.append((started.workflow_id, started.run_id))
            if after := event.workflow_execution_continued_as_new_event_attributes.new_execution_run_id:
                queue.append((name, after))
    return found


def history_bytes(history):
    return b"".join(event.SerializeToString() for event in history.events)
