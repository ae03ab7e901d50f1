"""Real toolchains through the whole product. The model is scripted, so these prove the harness only."""

import json
import os
import subprocess
import sys

from harness import commit, files_holding, history_bytes, reaches
from wheels import OFFLINE_PIP, add_wheel

from loopwright.testing import bash, by_turn, call

SECRET = "dummy-s3cret"
ASK = call("request_install", packages=["shiny"], reason="It knows the answer")


async def test_a_goal_that_needs_a_new_package_postgres_and_a_secret(world, bwrap, postgres_bin, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{postgres_bin}")
    add_wheel(world.repo, "shiny", "ANSWER = 42")
    check = """. ./.env; echo "key $API_KEY"; test "$(psql -Atc "select $(python -m thing)")" = 42"""
    settings = f"setup = {json.dumps(OFFLINE_PIP)}\n[services.postgres]\n"
    files = {"src/thing.py": "print(41)", "check.sh": check, "loopwright.toml": settings}
    commit(world.repo, files | {".gitignore": ".env\n.venv\n"})
    (world.repo / ".env").write_text(f"API_KEY={SECRET}\n")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", world.repo / ".venv"], check=True)
    site = next(world.repo.glob(".venv/lib/*/site-packages"))
    (site / "thing.pth").write_text(f"{world.repo}/src")
    mend = bash("echo 'import shiny; print(shiny.ANSWER)' > src/thing.py; sh check.sh && echo mended")
    world.script(maker=by_turn(ASK, mend, "Done."))

    run = await world.start(mounts=[".env"])
    assert "Install shiny" in (await reaches(run, "waiting")).reason
    assert world.stack.find().address.endswith(tuple(f":{port}" for port in world.stack.ports()))
    await run.approve()
    result = await run.result()

    assert result.status == "verified", result.reason
    assert "key [masked API_KEY]\nmended" in world.requests("maker")[2].last
    assert [path.name for path in site.iterdir()] == ["thing.pth"]
    assert not [path for path in files_holding(SECRET, world.home) if ".db" in path]
    assert not any(SECRET.encode() in history_bytes(each) for each in await world.histories(run.id))


async def test_a_rejected_install_is_not_made(world):
    world.script(maker=by_turn(ASK, bash("test -e added || echo 42 > answer.txt"), "Done."))
    run = await world.start(install="touch added")
    await reaches(run, "waiting")
    await run.reject(reason="Too heavy")
    assert (await run.result()).status == "verified"
    assert "rejected the request. Too heavy" in world.requests("maker")[1].last


async def test_allow_deps_asks_nobody(world):
    world.script(maker=by_turn(ASK, bash("test -e shiny && echo 42 > answer.txt"), "Done."))
    await reaches(await world.start(install="touch", allow_deps=True), "verified")


def test_init_writes_settings_once_and_doctor_proves_them(world):
    commit(world.repo, {".gitignore": ".env\n", "Cargo.toml": ""})
    (world.repo / ".env").write_text(f"API_KEY={SECRET}\n")
    assert world.json("init")["stacks"] == ["Rust"]
    assert "exists already" in world.cli("init").stderr

    checks = ["true", "sh check.sh", ". ./.env", "no-such-runner"]
    (world.repo / "loopwright.toml").write_text(f"checks = {json.dumps(checks)}")
    found = [each for each in world.json("doctor")["checks"] if each["name"] == "checks"]
    assert [each["ok"] for each in found] == [True, True, False, False]
    assert "the answer is 41" in found[1]["detail"] and 'mounts = [".env"]' in found[2]["detail"]
    assert not world.model.requests and not any("doctor" in name for name in world.worktrees())
