import time
from contextlib import closing
from datetime import UTC, datetime

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy.exc import SQLAlchemyError

from loopwright.adapters.store.database import Store
from loopwright.adapters.store.hosts import CURRENT_PLACEMENT
from loopwright.adapters.store.schema import metadata
from loopwright.adapters.store.sweeping import sweep
from loopwright.domain.common.errors import LoopwrightError, Moved, Unavailable
from loopwright.domain.llm.accounts import Account, Payer
from loopwright.domain.llm.models import Usage
from loopwright.domain.runs.context import run_key
from loopwright.domain.runs.requests import GoalRequest
from loopwright.features.routines.schema.definitions import Trigger
from loopwright.features.routines.schema.firings import Firing, Queue, Tally
from loopwright.workers.interceptors import Fencing


@pytest.fixture
async def store(tmp_path, store_url):
    store = Store(tmp_path, store_url())
    await store.migrate()
    yield store
    store.close()


async def test_the_migrations_build_the_schema(store):
    assert await store.read(lambda tx: compare_metadata(MigrationContext.configure(tx.db), metadata)) == []


async def test_a_store_from_a_newer_version_is_refused_and_left_as_it_is(tmp_path, store_url):
    url, revision = store_url(), "SELECT version_num FROM alembic_version"
    with closing(Store(tmp_path, url)) as newer, closing(Store(tmp_path, url)) as ours:
        await newer.migrate()
        await newer.write(lambda tx: tx.db.exec_driver_sql("UPDATE alembic_version SET version_num = '9000'"))
        for use in (Store.migrate, Store.exists, Store.beat, lambda store: store.spec("run")):
            with pytest.raises(LoopwrightError, match=r"A newer loopwright wrote this store.*Upgrade"):
                await use(ours)
        assert await newer.read(lambda tx: tx.db.exec_driver_sql(revision).scalar()) == "9000"
        assert await newer.read(lambda tx: tx.hosts.all()) == []


async def test_a_pulse_outlives_every_fault_but_a_newer_store(tmp_path, monkeypatch):
    faults = [Unavailable("busy"), SQLAlchemyError("no connection is free"), LoopwrightError("newer")]

    async def beat(_):
        raise faults.pop(0)

    monkeypatch.setattr(Store, "beat", beat)
    monkeypatch.setattr("loopwright.adapters.store.database.HEARTBEAT_SECONDS", 0)
    with closing(Store(tmp_path, None)) as store, pytest.raises(LoopwrightError, match="newer"):
        await store.pulse()


async def test_a_charge_is_settled_once_and_a_lost_one_at_its_estimate(store):
    def spend(tx):
        for effect in ("answered", "lost"):
            tx.ledger.reserve(Payer(effect, "root", "root", "today", "maker", "m"), 100, Usage(output=1), 7)
        during = tx.ledger.account("root")
        tx.ledger.settle("answered", Usage(output=2), 30)
        tx.ledger.settle("answered", Usage(output=2), 30)
        tx.ledger.abandon()
        return during, tx.ledger.account("root"), tx.ledger.account("today")

    assert await store.write(spend) == (Account(0, 0, 200), Account(0, 37, 0), Account(0, 37, 0))


async def test_a_named_write_keeps_what_is_held_back_for_the_commit(store):
    await store.create_unpinned("id", "execution", GoalRequest(goal="g", repo="/repo"))
    payer = Payer(f"{run_key('execution')}/call", *[run_key("execution")] * 2, "today", "maker", "m")
    await store.write(lambda tx: tx.ledger.reserve(payer, 100, Usage(output=1), 7))
    await store.abandon_charges(payer.effect)
    assert await store.read(lambda tx: tx.ledger.account("today")) == Account(0, 7, 0)
    assert await store.text(await store.put("Words.")) == "Words."


async def test_a_failed_transaction_leaves_nothing(store):
    def claim_and_fail(tx):
        tx.effects.claim("key")
        raise OSError

    with pytest.raises(OSError):
        await store.write(claim_and_fail)
    assert not (await store.write(lambda tx: tx.effects.claim("key"))).begun_before


async def test_a_blob_keeps_every_byte_until_it_is_swept(store):
    ref = await store.write(lambda tx: tx.blobs.put_bytes(bytes(range(256))))
    assert await store.read(lambda tx: tx.blobs.bytes(ref)) == bytes(range(256))

    assert (await store.write(lambda tx: sweep(tx, time.time() + 1, False))).size > 256
    with pytest.raises(LoopwrightError, match="Nothing is stored"):
        await store.read(lambda tx: tx.blobs.bytes(ref))


async def test_a_routine_has_one_token_and_its_firings(store):
    now = datetime.now(UTC).replace(microsecond=0)
    trigger = Trigger(source="schedule")
    firing = Firing(id="f", routine="r", trigger=trigger, at=now, state="admitted", admitted_at=now)

    def fill(tx):
        for hashed in ("old", "new"):
            tx.tokens.put("r", hashed)
            tx.routines.save(firing)
        return tx.tokens.routine_of("old"), tx.tokens.routine_of("new"), tx.routines.fixes("r", "")

    assert await store.write(fill) == (None, "r", [])
    assert await store.read(lambda tx: tx.routines.history("r", 5)) == [firing]
    later = Firing(id="g", routine="r", trigger=Trigger(source="api"), at=now)
    await store.write(lambda tx: tx.routines.save(later))
    assert await store.read(lambda tx: tx.routines.queue("r", now)) == Queue(["f"], {"g": "api"}, 1, now)
    assert await store.read(lambda tx: tx.routines.tallies(0)) == {"r": Tally(started=1, queued=1)}
    assert await store.read(lambda tx: tx.routines.without_a_run(0, None, 1)) == ([firing], 1)


@pytest.mark.parametrize("moves", [["b"], ["b", "a"]])
async def test_work_begun_before_a_move_can_write_nothing(store, moves):
    await store.write(lambda tx: tx.hosts.place("run", "a", None))
    await Fencing(store, "a", None, None).hold("run")
    await store.write(lambda tx: [tx.hosts.move("run", queue) for queue in moves])

    with pytest.raises(Moved):
        await store.write(lambda tx: tx.effects.claim("late"))
    with pytest.raises(Moved):
        store.fence()
    CURRENT_PLACEMENT.set(None)
    assert not (await store.read(lambda tx: tx.effects.look("late"))).begun_before


async def test_a_host_takes_no_task_of_a_run_that_is_elsewhere(store):
    await store.write(lambda tx: tx.hosts.place("run", "b", None))
    with pytest.raises(Moved, match="has moved"):
        await Fencing(store, "a", None, None).hold("run")


@pytest.mark.parametrize("url", ["u:xyzzy@/d?host={}", "u:xyzzy@/d?host={}&what=1", "u:a@xyzzy@/d?host={}"])
def test_a_wrong_database_is_explained_without_its_password(tmp_path, url):
    with pytest.raises(LoopwrightError) as caught:
        Store(tmp_path, f"postgresql://{url.format(tmp_path)}").peek(lambda _: True)
    assert "xyzzy" not in str(caught.value)
