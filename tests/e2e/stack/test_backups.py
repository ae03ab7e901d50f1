"""The backup of a home that docs/operations.md describes, restored. The model is scripted."""

import subprocess
import threading

from harness import World, reaches, until

from loopwright import Client
from loopwright.testing import bash, by_turn


def run(*command):
    subprocess.run(command, check=True)


async def test_unfinished_runs_end_in_a_restored_home(own_world, tmp_path, sandbox_mode, monkeypatch):
    world, archive, go_on = own_world, tmp_path / "backup.tar", threading.Event()
    waiting = await world.start(require_approval=True)
    before = await reaches(waiting, "waiting")
    finish = bash("git status --short && git log --oneline && mv draft answer.txt")
    finish.stall = go_on
    world.model.requests.clear()
    world.script(maker=by_turn(bash("echo 42 > draft"), finish, "Done."))
    working = await world.start(max_iterations=1)
    await until(lambda: len(world.requests("maker")) == 2)

    world.stack.down()
    run("tar", "-C", world.home, "-cf", archive, ".")
    run("rm", "-rf", world.home)
    go_on.set()

    restored = World(tmp_path / "restored", world.model, sandbox_mode)
    restored.home.mkdir()
    run("tar", "-C", restored.home, "-xpf", archive)
    with monkeypatch.context() as patch:
        patch.setenv("LOOPWRIGHT_HOME", str(restored.home))
        try:
            restored.stack.up()
            waiting, working = [await Client().get(each.id) for each in (waiting, working)]
            assert (await waiting.status()).requests == before.requests
            await waiting.approve()
            endings = [await waiting.result(), await working.result()]
        finally:
            restored.stack.down()

    assert [(each.status, world.show(each, "answer.txt")) for each in endings] == [("verified", "42")] * 2
    assert [cost for cost in endings[0].costs if cost.role != "distiller"] == before.costs
    assert not world.home.exists()
