"""Keeps what this version writes, for every later one to open.

`infra/test -m record -k release` records a release. Between releases, `infra/test -m record -k new_scenarios`
records the scenarios of tour.py that have no history yet.
"""

import asyncio
import base64
import gzip
import os
import re
import shutil
import socket
import sqlite3
import sys
from contextlib import closing, suppress
from importlib.metadata import version

import pytest
from harness import CHECK, CHECKOUT, FIX, FIXER, STRUGGLE, commit, make_repo, reaches
from stored import HISTORIES, RELEASES, ROOT, UNRELEASED, reading, readings_of, rewrite, save, unpack
from temporalio.client import WorkflowFailureError
from tour import SCENARIOS

from loopwright.testing import answer, bash, by_turn, verdict

CONFIG = """\
budget = 4.5
timeout = "1h30m"
preset = "earlier"
tiers.grader = "my-model"
effort.maker = "medium"
pass_env = ["DATABASE_PASSWORD"]
memory_limit = "4GB"

[models.my-model]
input = 1.0
output = 5.0

[mcp.tracker]
command = ["tracker-server"]
tools = ["search"]

[services.cache]
start = "cache-server"
"""
PROPOSALS = [
    {"kind": "fact", "text": "check.sh wants 42.", "command": "cat check.sh", "shows": "= 42"},
    {"kind": "lesson", "text": "Read a check before running it."},
    {"kind": "failure", "text": "There is no changelog.", "command": "test -e CHANGELOG"},
    {"kind": "anti_pattern", "text": "Guessing the number.", "skill": "answers"},
]
OF_THE_HOME = [
    *("list --limit 100", "digest", "report --since 30d", "skill list", "skill show answers"),
    *("memory show", "memory log", "memory pending", "memory stats", "memory lint", "memory why wants"),
    *("routine list", "routine show nightly", "routine history replayed"),
]


@pytest.mark.record
@pytest.mark.timeout(900)
async def test_record_this_release(own_world, tmp_path, tmp_path_factory, monkeypatch):
    world, release = own_world, RELEASES / version("loopwright")
    assert not release.exists(), "a release's files never change: raise the version first"
    histories = await play(SCENARIOS, world, tmp_path)
    world.repo = make_repo(tmp_path / "repo")
    waiting = await live_in(world)
    histories["waiting"] = await world.histories(waiting.id)
    world.stack.down()
    monkeypatch.setattr(world, "home", world.home.rename(tmp_path / "stopped"))

    save_histories(histories, release, tmp_path)
    save_store(world.home, store := release / "store.db.gz", tmp_path)
    (release / "config.toml").write_text(CONFIG)
    shutil.copytree(world.repo, release / "repo", ignore=shutil.ignore_patterns(".git"))

    for name in [name for name in world.environ if name.startswith("LOOPWRIGHT_")]:
        monkeypatch.delenv(name)
    unpack(store, root := tmp_path_factory.mktemp("unpacked"))
    save(readings_of(store), await asyncio.to_thread(readings, root))
    shutil.rmtree(UNRELEASED, ignore_errors=True)  # The release has a history of every scenario.


@pytest.mark.record
@pytest.mark.timeout(900)
async def test_record_new_scenarios(own_world, tmp_path):
    recorded = {path.name.removesuffix(".json.gz") for path in HISTORIES}
    new = [scenario for scenario in SCENARIOS if scenario.__name__ not in recorded]
    assert new, "every scenario has a history: add one to tour.py first"
    save_histories(await play(new, own_world, tmp_path), UNRELEASED, tmp_path)


async def play(scenarios, world, root):
    """Run each scenario to its end in a new repository, and return the histories by its name."""
    histories = {}
    for scenario in scenarios:
        world.repo = make_repo(root / scenario.__name__)
        world.script(maker=FIXER)
        run = await scenario(world)
        with suppress(WorkflowFailureError):
            await (await world.temporal()).get_workflow_handle(run.id).result()
        histories[scenario.__name__] = await world.histories(run.id)
    return histories


def save_histories(histories, folder, root):
    impersonal = without_this_machine(root)
    for name, found in histories.items():
        texts = [(each.workflow_id, impersonal_history(each, impersonal)) for each in found]
        save(folder / f"histories/{name}.json.gz", texts)


def save_store(home, path, root):
    with closing(sqlite3.connect(home / "store.db")) as db:
        db.execute("VACUUM INTO ?", [str(root / "store.db")])
    rewrite(root / "store.db", without_this_machine(root))
    path.write_bytes(gzip.compress((root / "store.db").read_bytes(), mtime=0))


async def live_in(world):
    """Settings, memory, a Skill, a routine with a token, and a run that waits."""
    for command in (
        ["init"],
        ["skill", "new", "answers", "--description", "Use when an answer is wrong."],
        ["memory", "add", "Keep the answer on one line."],
        [
            "routine",
            "add",
            "nightly",
            "--template",
            "morning-triage",
            "--github",
            "octo/widgets",
            "--check",
            CHECK,
        ],
        ["routine", "token", "nightly"],
    ):
        done = world.cli(*command)
        assert done.returncode == 0, done.stderr
    commit(world.repo, {".claude/memory/answers.md": "# Answers\nThey live in answer.txt.\n"})
    world.script(
        maker=by_turn(STRUGGLE, FIX, "Done."), distiller=answer({"proposals": PROPOSALS}), confirmer=verdict
    )
    assert (await world.run(learn=True)).status == "verified"
    world.script(maker=by_turn(bash("echo 42 > answer.txt; touch notes"), "Done."))
    waiting = await world.start(require_approval=True)
    await reaches(waiting, "waiting")
    return waiting


def readings(root):
    commands = [command.split() for command in OF_THE_HOME]
    for run in reading(root, *commands[0])["runs"]:
        more = {"optimize": ["experiments"], "goal": ["report"]}.get(run["kind"], [])
        commands += [[command, run["id"]] for command in ("receipt", "logs", *more)]
    return [(command, reading(root, *command)) for command in commands]


def without_this_machine(root):
    """No decision depends on these paths, or on the machine's name."""
    names = {
        root: ROOT,
        sys.prefix: "/venv",
        sys.base_prefix: "/python",
        os.environ.get("PYENV_ROOT", "/pyenv"): "/pyenv",
        os.environ["HOME"]: "/home/user",
        CHECKOUT: "/checkout",
        root.parent: "/scratch",
        f"@{socket.gethostname()}": "@host",
    }

    def impersonal(data):
        for here, anywhere in names.items():
            data = data.replace(str(here).encode(), anywhere.encode())
        return data

    return impersonal


def impersonal_history(history, impersonal):
    def payload(match):
        return b'"data": "%s"' % base64.b64encode(impersonal(base64.b64decode(match[1])))

    return impersonal(re.sub(rb'"data": "([^"]*)"', payload, history.to_json().encode())).decode()
