"""The backups that docs/operations.md describes, restored. The model is scripted."""

import subprocess
import threading

from harness import World, reaches, until
from sqlalchemy import select

from loopwright import Client
from loopwright.adapters.store.database import Store
from loopwright.adapters.store.schema import metadata
from loopwright.domain.llm.budget import Account, Payer
from loopwright.domain.llm.models import Usage
from loopwright.features.evals.io.learning_benchmark.shop import migrate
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
    assert endings[0].cost_usd == before.cost_usd
    assert not world.home.exists()


async def test_a_dump_of_postgresql_restores_the_store(new_database, postgres_bin, tmp_path):
    def charge(tx, effect):
        tx.ledger.reserve(Payer(effect, "root", "root", "today", "maker", "m"), 100, Usage(output=1), 7)
        tx.ledger.settle(effect, Usage(output=2), 30)
        tx.blobs.put_bytes(bytes(range(256)) + effect.encode())
        return tx.ledger.account("root")

    def everything(tx):
        rows = {name: set(map(repr, tx.db.execute(select(table)))) for name, table in metadata.tables.items()}
        return tx.hosts.store_id(), rows

    urls, dump = [new_database(), new_database()], tmp_path / "store.dump"
    original, restored = (Store(tmp_path, url) for url in urls)
    try:
        await migrate(original)
        await original.write(lambda tx: charge(tx, "before"))

        run(postgres_bin / "pg_dump", "--format=custom", f"--file={dump}", urls[0])
        run(postgres_bin / "pg_restore", "--no-owner", "--single-transaction", f"--dbname={urls[1]}", dump)

        await migrate(restored)  # as a worker does when it starts
        assert await restored.read(everything) == await original.read(everything)
        assert await restored.write(lambda tx: charge(tx, "after")) == Account(0, 60, 0)
    finally:
        original.close()
        restored.close()
