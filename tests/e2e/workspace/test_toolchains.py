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

    run = await world.start(mounts=[".env"], flaky_reruns=0)
    assert "Install shiny" in (await reaches(run, "waiting")).reason
    assert world.stack.find().address.endswith(tuple(f":{port}" for port in world.stack.ports()))
    await run.approve()
    result = await run.result()

    assert result.status == "verified", result.reason
    assert "key [masked API_KEY]\nmended" in world.requests("maker")[2].last
    assert [path.name for path in site.iterdir()] == ["thing.pth"]
    assert not [path for path in files_holding(SECRET, world.home) if ".db" in path]
    assert not any(SECRET.encode() in history_bytes(each) for each in await world.histories(run.id))
