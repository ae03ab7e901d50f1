"""A maker's request for a package, and the settings that `init` writes and `doctor` tries."""

import json
import tomllib

import pytest
from harness import commit, make_repo, write
from in_process import json_here, run_here

from loopwright.domain.runs.control import WaitResult
from loopwright.settings import load_settings
from loopwright.testing import bash, by_turn, call

ASK = call("request_install", packages=["shiny"], reason="It knows the answer")
LOOK = bash("test -e shiny && echo there || echo absent")


async def test_a_rejected_install_is_not_made(activities):
    activities.script(maker=by_turn(ASK, LOOK, "Done."))
    run = await activities.open(install="touch")
    task = run.agent()
    reply = await run.turn(task)
    assert "shiny" in (await activities.call("use_tool", task.next_call(reply, 0))).question

    again = task.next_call(reply, 0)
    again.decision = WaitResult(id="asked", answer="rejected", note="Too heavy")
    await activities.call("use_tool", again)

    assert (await run.converse(task)).stop == "done"
    _, told, looked = activities.requests("maker")
    assert "rejected the request. Too heavy" in told.last and "absent" in looked.last


async def test_allow_deps_asks_nobody(activities):
    activities.script(maker=by_turn(ASK, LOOK, "Done."))
    run = await activities.open(install="touch", allow_deps=True)

    assert (await run.converse()).stop == "done" and "there" in activities.requests("maker")[2].last


async def test_init_writes_settings_once_and_doctor_proves_them(activities):
    repo = activities.repo
    commit(repo, {".gitignore": ".env\n", "Cargo.toml": ""})
    (repo / ".env").write_text("API_KEY=dummy-s3cret\n")
    (named,) = (each for each in json_here(repo, "doctor")["checks"] if each["name"] == "checks")
    assert named["ok"] and "runs use `cargo test`" in named["detail"]
    assert json_here(repo, "init")["stacks"] == ["Rust"]
    assert "exists already" in run_here(repo, "init").stderr

    checks = ["true", "sh check.sh", ". ./.env", "no-such-runner"]
    (repo / "loopwright.toml").write_text(f"checks = {json.dumps(checks)}")
    found = [each for each in json_here(repo, "doctor")["checks"] if each["name"] == "checks"]
    assert [each["ok"] for each in found] == [True, True, False, False]
    assert "the answer is 41" in found[1]["detail"] and 'mounts = [".env"]' in found[2]["detail"]
    assert not activities.model.requests and not list(activities.home.glob("worktrees/*"))


PYTHON = {"pyproject.toml": '[dependency-groups]\ndev = ["pytest"]', "uv.lock": "", "tests/test_a.py": ""}
NODE = {"package.json": '{"scripts": {"test": "x"}}', "package-lock.json": ""}


@pytest.mark.parametrize(
    ("files", "checks", "setup"),
    [
        (PYTHON, ["python3 -m pytest"], "uv sync --frozen"),
        (PYTHON | {".venv/pyvenv.cfg": "", ".venv/bin/python": ""}, ["python3 -m pytest"], None),
        ({f"web/{name}": text for name, text in NODE.items()}, ["cd web && npm test"], "(cd web && npm ci)"),
        ({"Cargo.toml": ""}, ["cargo test"], "cargo fetch"),
        ({}, [], None),
    ],
)
def test_init_writes_settings_that_load(tmp_path, files, checks, setup):
    write(repo := make_repo(tmp_path / "repo"), files)
    assert json_here(repo, "init")["checks"] == checks
    text = (repo / "loopwright.toml").read_text()
    assert "services" not in tomllib.loads(text)
    (repo / "loopwright.toml").write_text(text.replace("# [services", "[services"))
    settings = load_settings(repo)
    assert (settings.checks, settings.setup, list(settings.services)) == (checks, setup, ["postgres"])
