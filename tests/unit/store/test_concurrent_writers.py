"""Several hosts write to one PostgreSQL at once. Each has a `Store`, and so connections, of its own."""

import asyncio
import contextlib
import threading
import time
from datetime import UTC, datetime
from unittest import mock

import psycopg
import pytest
from harness import until
from sqlalchemy import update

from loopwright.activities.agent.admission import reserve
from loopwright.activities.routines.firings import _decide
from loopwright.activities.runtime.hosts import assign_host
from loopwright.adapters.store import bounded
from loopwright.adapters.store.database import Store
from loopwright.adapters.store.hosts import CURRENT_PLACEMENT
from loopwright.adapters.store.locks import memory_lock, routine_lock, tree_lock
from loopwright.adapters.store.schema import runs
from loopwright.adapters.store.statements import BatchedStatements
from loopwright.adapters.store.sweeping import sweep
from loopwright.domain.agent.schema import Conversation, Turn
from loopwright.domain.common.errors import Moved, Unavailable
from loopwright.domain.llm.budget import Quote
from loopwright.domain.llm.models import ModelInfo, to_dollars
from loopwright.domain.llm.routing import Lineup
from loopwright.domain.runs.context import Run, Snapshot
from loopwright.domain.runs.control import Control
from loopwright.domain.runs.options import Allowance, Options
from loopwright.domain.runs.outages import UnsavedWork
from loopwright.domain.runs.requests import GoalRequest
from loopwright.domain.runs.spec import Spec
from loopwright.domain.workspace.environment import Toolchain
from loopwright.features.backlog.io.listing import list_tasks
from loopwright.features.backlog.schema.stored import ListedTask
from loopwright.features.backlog.schema.workflow import BacklogRequest
from loopwright.features.routines.schema.definitions import AppliedRoutine, Routine, Trigger
from loopwright.features.routines.schema.firings import Arrival, Firing

HOSTS = 4
MODEL = ModelInfo(input=1, output=1000)
QUOTE = Quote(MODEL, known_tokens=0, new_bytes=0, usual=1000, least=1000)
A_CALL = to_dollars(QUOTE.worst_cost(1000))
TWO_CALLS, PLENTY = 2.6 * A_CALL, 1000 * A_CALL  # A tenth of a budget is kept for the verifier.


def spec_of(request=None, **fields):
    spec = Spec.placeholder(request or GoalRequest(goal="g", repo="/repo"))
    lineup = Lineup(tiers={"orchestrator": "m", "grader": "m"}, pinned=None, models={"m": MODEL})
    return spec.model_copy(update={"base": "b", "lineup": lineup, "options": Options(learn=False)} | fields)


def add_run(tx, key, root=None, spec=None, budget=PLENTY, daily_budget=PLENTY):
    root, spec = root or key, spec or spec_of()
    run = Run(key=key, id=key, root_key=root, root_id=root, queue="", base=spec.base, history_events=0)
    tx.records.create(run, key, spec, "")
    if key == root:
        tx.controls.put(
            key, Control(paused=False, budget=budget, daily_budget=daily_budget, more_iterations=0), []
        )


def admit(tx, spec, root, run, number):
    conversation = Conversation(key=f"{run}/make", role="maker", model="m")
    turn = Turn(run=run, root=root, key=f"{run}/make/{number}", conversation=conversation, scope=run)
    return reserve(tx, spec, turn, tx.controls.get(root), QUOTE) == QUOTE.usual


class Hosts(list):
    def __init__(self, stores, url, onlooker):
        super().__init__(stores)
        self.url, self.onlooker = url, onlooker

    def blocked(self):
        here = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
        return self.onlooker.execute(f"{here} AND wait_event_type = 'Lock'").fetchone()[0]

    async def race(self, write, count=HOSTS):
        """Let nobody commit until each has either decided or met a lock, which is the worst interleaving."""
        decided, commit = set(), BatchedStatements.commit

        def commit_last(sql):
            decided.add(sql._db.engine)
            while len(decided) + self.blocked() < count:
                time.sleep(0.005)
            commit(sql)

        with mock.patch.object(BatchedStatements, "commit", commit_last):
            return await asyncio.gather(*(write(store, number) for number, store in enumerate(self[:count])))

    @contextlib.asynccontextmanager
    async def holding(self, write, work=lambda tx: None):
        """Keep a transaction open, with its statements so far carried out."""
        is_open, may_end = threading.Event(), threading.Event()

        def hold(tx):
            work(tx)
            tx.hosts.all()
            is_open.set()
            may_end.wait()

        task = asyncio.create_task(write(hold))
        try:
            await until(lambda: is_open.is_set() or task.done())
            yield task
        finally:
            may_end.set()
            await asyncio.wait([task])


@pytest.fixture(scope="module")
def database(new_database, tmp_path_factory):
    with contextlib.closing(Store(tmp_path_factory.mktemp("home"), url := new_database())) as store:
        asyncio.run(store.migrate())
    return url


@pytest.fixture
def hosts(database, tmp_path):
    with contextlib.ExitStack() as exits:
        onlooker = exits.enter_context(psycopg.connect(database, autocommit=True))
        tables = (
            "SELECT tablename FROM pg_tables WHERE schemaname = 'public' AND tablename != 'alembic_version'"
        )
        onlooker.execute(";".join(f"DELETE FROM {name}" for (name,) in onlooker.execute(tables)))
        stores = [exits.enter_context(contextlib.closing(Store(tmp_path, database))) for _ in range(HOSTS)]
        yield Hosts(stores, database, onlooker)


async def test_children_on_several_hosts_keep_to_their_trees_budget(hosts):
    await hosts[0].write(add_run, "root", budget=TWO_CALLS)
    await hosts[0].write(lambda tx: [add_run(tx, f"child{n}", "root") for n in range(HOSTS)])
    admitted = await hosts.race(
        lambda store, n: store.write_in(f"child{n}", admit, spec_of(), "root", f"child{n}", n)
    )
    assert sum(admitted) == 2


async def test_a_childs_agents_keep_to_its_share(hosts):
    spec = spec_of(allowance=Allowance(share=0.1))
    await hosts[0].write(add_run, "root", budget=10 * TWO_CALLS)
    await hosts[0].write(add_run, "child", "root", spec)
    assert (
        sum(await hosts.race(lambda store, n: store.write_in("root", admit, spec, "root", "child", n))) == 2
    )


async def test_independent_runs_keep_to_the_daily_cap(hosts):
    await hosts[0].write(lambda tx: [add_run(tx, f"run{n}", daily_budget=TWO_CALLS) for n in range(HOSTS)])
    admitted = await hosts.race(
        lambda store, n: store.write_in(f"run{n}", admit, spec_of(), f"run{n}", f"run{n}", n)
    )
    day = await hosts[0].read(lambda tx: tx.ledger.account(datetime.now().astimezone().date().isoformat()))
    charges = hosts.onlooker.execute("SELECT count(*) FROM charges").fetchone()[0]
    assert sum(admitted) == charges == 2 and day.reserved <= 2 * QUOTE.worst_cost(1000)


async def test_a_routine_admits_no_more_than_it_may_run_at_once(hosts):
    now = datetime.now(UTC)
    routine = Routine(run={"goal": "g"}, max_parallel=2)
    fields = {
        "repo": "/repo",
        "branch": "main",
        "timezone": "UTC",
        "options": Options(),
        "toolchain": Toolchain(),
    }
    await hosts[0].put_routine(AppliedRoutine(name="r", routine=routine, active_since=now, **fields))

    def arrive(tx, number):
        tx.routines.queue("r", now)
        tx.routines.save(Firing(id=f"f{number}", routine="r", trigger=Trigger(source="api"), at=now))
        return _decide(tx, Arrival(routine="r", id=f"f{number}", execution="e", due=now), "w")[0].state

    states = await hosts.race(lambda store, n: store.write_under(routine_lock("r"), arrive, n))
    assert states.count("admitted") == 2


async def test_runs_of_different_urls_that_open_at_once_go_to_different_hosts(hosts):
    await hosts[0].write(lambda tx: [tx.hosts.beat(f"host{n}", []) for n in range(HOSTS)])

    def open_run(tx, number):
        spec = spec_of()
        spec.site.url = f"file:///repo{number}"
        assign_host(tx, f"run{number}", spec, None, "host0")
        add_run(tx, f"run{number}", spec=spec)
        return tx.locks.is_alone

    were_alone = await hosts.race(lambda store, n: store.write_under(tree_lock(f"run{n}"), open_run, n))
    assert [host.runs for host in await hosts[0].hosts()] == [1] * HOSTS and not any(were_alone)


async def test_a_task_that_several_backlogs_list_is_claimed_once(hosts):
    spec = spec_of(BacklogRequest(repo="/repo", tasks=["Mend it"]))
    await hosts[0].write(lambda tx: [add_run(tx, f"run{n}", spec=spec) for n in range(HOSTS)])
    await hosts.race(lambda store, n: store.write_in(f"run{n}", list_tasks, f"run{n}", spec))
    listed = [await hosts[0].result(f"run{n}", ListedTask, "1") for n in range(HOSTS)]
    assert sum(each.allowance is not None for each in listed) == 1


async def test_a_run_that_fails_as_its_task_is_tried_again_is_not_left_in_the_inbox(hosts):
    await hosts[0].write(add_run, "first")
    failed = await hosts[0].read(lambda tx: tx.records.bare("first"))
    failed.status, failed.ended_at = "error", datetime.now(UTC)
    ending = Snapshot(run="first", root="first", revision=1, status=failed, control=None, worked=(0, 0))
    await hosts[0].write(add_run, "second", spec=spec_of(base=""))
    async with hosts.holding(
        lambda work: hosts[0].write_in("first", work), lambda tx: tx.records.save(ending)
    ):
        again = asyncio.create_task(hosts[1].write_in("second", add_run, "second"))
        await until(lambda: again.done() or hosts.blocked())
    await again
    assert hosts.onlooker.execute("SELECT standing FROM runs WHERE key = 'first'").fetchone() != ("failed",)


@pytest.mark.parametrize(
    "stray",
    [
        lambda tx: tx.records.set_activity("shared", f"{activity(tx)}+"),
        lambda tx: tx.db.execute(update(runs).filter_by(key="shared").values(activity=f"{activity(tx)}+")),
    ],
)
async def test_a_write_beyond_its_lock_is_made_again_alone(hosts, stray):
    await hosts[0].write(
        lambda tx: [add_run(tx, key) for key in ("shared", *(f"run{n}" for n in range(HOSTS)))]
    )
    await hosts.race(lambda store, n: store.write_in(f"run{n}", stray))
    assert await hosts[0].read(activity) == "+" * HOSTS


def activity(tx):
    return tx.records._row("shared").activity


async def test_locks_in_opposite_orders_and_the_same_blobs_do_not_deadlock(hosts):
    def write(tx, names):
        for name in names:
            tx.locks.take(memory_lock(name))
            tx.memory.mark_dream(name)
            tx.blobs.put(name)

    await hosts.race(lambda store, n: store.write_under(None, write, "ab" if n % 2 else "ba"))
    assert hosts.onlooker.execute("SELECT count(*) FROM blobs").fetchone() == (2,)


async def test_an_open_turn_holds_up_no_other_run_and_no_heartbeat_even_on_its_own_host(hosts):
    store = hosts[0]
    await store.write(lambda tx: [add_run(tx, key) for key in ("slow", "quick")])

    def turn(tx, run):
        tx.blobs.put("The same words.")
        tx.heartbeats.asleep(0, time.time())
        return admit(tx, spec_of(), run, run, 0)

    async with hosts.holding(lambda work: store.write_in("slow", work), lambda tx: turn(tx, "slow")):
        others = asyncio.gather(store.write_in("quick", turn, "quick"), store.beat(), store.status("slow"))
        await until(lambda: others.done() or hosts.blocked())
        assert others.done() and others.result()[0]


@pytest.mark.parametrize(
    "write",
    [
        lambda store: store.write(sweep, time.time(), False),
        lambda store: store.migrate(),
        lambda store: store.put_result("other", UnsavedWork()),  # Its position is a cursor.
    ],
)
async def test_what_needs_the_whole_store_waits_for_every_writer(hosts, write):
    await hosts[0].write(lambda tx: [add_run(tx, key) for key in ("run", "other")])
    async with hosts.holding(lambda work: hosts[0].write_in("run", work)):
        task = asyncio.create_task(write(hosts[1]))
        await until(lambda: task.done() or hosts.blocked())
        assert not task.done()
    await task


async def test_a_write_of_the_first_release_is_alone(hosts):
    with hosts.onlooker.transaction(), psycopg.connect(hosts.url, autocommit=True) as second:
        hosts.onlooker.execute("SELECT pg_advisory_xact_lock(7700113)")
        task = asyncio.create_task(hosts[0].put("Words."))
        await until(lambda: task.done() or Hosts([], "", second).blocked())
        assert not task.done()
    await task


async def test_a_write_that_waits_out_a_move_is_fenced(hosts):
    await hosts[0].write(lambda tx: (add_run(tx, "run"), tx.hosts.place("run", "a", None)))
    placed = await hosts[0].placement("run")
    async with hosts.holding(hosts[1].write, lambda tx: tx.hosts.move("run", "b")):
        CURRENT_PLACEMENT.set(("run", placed))
        late = asyncio.create_task(hosts[0].claim_effect("run/late"))
        await until(lambda: late.done() or hosts.blocked())
    with pytest.raises(Moved):
        await late


async def test_what_follows_a_cancelled_write_sees_it(hosts):
    store = hosts[0]
    await store.write(add_run, "run")
    async with hosts.holding(
        lambda work: store.write_in("run", work), lambda tx: tx.effects.finish("run/paid", "{}")
    ) as task:
        task.cancel()
        await asyncio.wait([task])
        look = asyncio.create_task(store.look_up_effect("run/paid"))
        await asyncio.wait([look], timeout=0.1)
    assert (await look).result == "{}"


async def test_a_server_that_stops_answering_is_an_outage(hosts, monkeypatch):
    await hosts[0].write(add_run, "run")
    await hosts[1].has_run("run")
    async with hosts.holding(hosts[0].write):
        with monkeypatch.context() as impatient, pytest.raises(Unavailable, match="has not answered"):
            impatient.setattr(bounded, "PATIENCE_SECONDS", 0.05)
            await hosts[1].note("run", "warning", "Lost.")
    assert await hosts[1].has_run("run")


async def test_text_stays_text_in_a_batch(hosts):
    text = "'; DELETE FROM runs; -- \\' %s %(key)s :key $1 é\0"
    await hosts[0].write(add_run, "run")
    await hosts[0].note("run", "warning", text)
    assert (await hosts[0].status("run")).events[0].text == text.replace("\0", "\ufffd")


async def test_prefetched_reads_share_a_trip_and_do_not_outlast_a_write(hosts):
    await hosts[0].write(add_run, "fetched")

    def work(tx):
        reads = (
            lambda: tx.records.root("fetched"),
            lambda: tx.records.exists("none"),
            lambda: tx.controls.get("fetched").paused,
        )
        with mock.patch.object(tx.sql, "_execute", wraps=tx.sql._execute) as trips:
            tx.sql.prefetch(*reads)
            assert [read() for read in reads] == ["fetched", False, False]
        assert trips.call_count == 1
        tx.records.set_activity("fetched", "later")
        return tx.records.status("fetched").activity

    assert await hosts[0].write_in("fetched", work) == "later"
