"""The store: what a transaction offers, the ways to begin one, and the named operations."""

import asyncio
import contextlib
import logging
import time
from collections import OrderedDict
from collections.abc import Callable, Coroutine, Hashable
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection
from sqlalchemy.exc import SQLAlchemyError

from loopwright.adapters.store.blobs import Blobs, Results, shared_lock
from loopwright.adapters.store.controls import Controls
from loopwright.adapters.store.effects import EffectRows
from loopwright.adapters.store.evidence import EvidenceRows
from loopwright.adapters.store.followers import FollowerRows
from loopwright.adapters.store.hosts import CURRENT_PLACEMENT, HEARTBEAT_SECONDS, Heartbeats, Hosts
from loopwright.adapters.store.ledger import Ledger
from loopwright.adapters.store.locks import (
    Lock,
    Locks,
    memory_lock,
    routine_lock,
    run_of,
    table_lock,
    tree_lock,
)
from loopwright.adapters.store.memory import MemoryLog, Proposals
from loopwright.adapters.store.records import Records
from loopwright.adapters.store.routines import RoutineRows, TokenRows
from loopwright.adapters.store.schema import REVISION, evidence_runs
from loopwright.adapters.store.standings import Standings
from loopwright.adapters.store.statements import Queries, Statements
from loopwright.adapters.store.transactions import Transactions, Work, read_revision
from loopwright.adapters.store.transcripts import Transcripts
from loopwright.domain.common.errors import LoopwrightError, Unavailable
from loopwright.domain.common.names import StoredResult
from loopwright.domain.runs.context import run_key
from loopwright.domain.runs.spec import Spec

T = TypeVar("T")
P = ParamSpec("P")
_StoreMethod = Callable[Concatenate["Store", P], Coroutine[Any, Any, T]]

logger = logging.getLogger(__name__)
_SPECS_KEPT = 256


class Tx:
    """One transaction. What is written through it lands together or not at all."""

    def __init__(self, db: Connection, sql: Statements, locks: Locks, host: str) -> None:
        self.db, self.locks, self.host = db, locks, host
        self.sql: Queries = sql
        self.blobs = Blobs(self)
        self.controls = Controls(self)
        self.effects = EffectRows(self)
        self.followers = FollowerRows(self)
        self.heartbeats = Heartbeats(self)
        self.hosts = Hosts(self)
        self.ledger = Ledger(self)
        self.memory = MemoryLog(self)
        self.proposals = Proposals(self)
        self.records = Records(self)
        self.results = Results(self)
        self.routines = RoutineRows(self)
        self.standings = Standings(self)
        self.tokens = TokenRows(self)
        self.transcripts = Transcripts(self)


def _reads(operation: Callable[Concatenate[Any, P], T]) -> "_StoreMethod[P, T]":
    return lambda store, /, *args, **kwargs: store.read(_call, operation, *args, **kwargs)


def _writes(operation: Callable[Concatenate[Any, P], T]) -> "_StoreMethod[P, T]":
    return lambda store, /, *args, **kwargs: store.write(_call, operation, *args, **kwargs)


def _looks(operation: Callable[Concatenate[Any, P], T]) -> "_StoreMethod[P, T]":
    """For a read of one statement, which needs no transaction around it."""
    return lambda store, /, *args, **kwargs: store._transactions.read(
        store._with_tx(lambda tx: _call(tx, operation, *args, **kwargs)), is_one_statement=True
    )


def _writes_in(operation: Callable[Concatenate[Any, P], T]) -> "_StoreMethod[P, T]":
    """For a write whose first argument is the key of a run, or of something of a run's."""

    def write(store: "Store", /, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, T]:
        return store.write_in((args and args[0]) or "", _call, operation, *args, **kwargs)

    return write


def _writes_under(
    lock: Callable[..., Lock | None], operation: Callable[Concatenate[Any, P], T]
) -> "_StoreMethod[P, T]":
    """For a write whose `lock` follows from its arguments."""
    return lambda store, /, *args, **kwargs: store.write_under(lock(*args), _call, operation, *args, **kwargs)


def _of_memory(repo: str, *_: object) -> Lock:
    return memory_lock(repo)


def _call(tx: Tx, operation: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Call a method of a `Rows` class on an instance that belongs to this transaction."""
    rows = operation.__globals__[operation.__qualname__.partition(".")[0]]
    own = next((each for each in vars(tx).values() if type(each) is rows), None)  # It may hold writes back.
    return operation(own or rows(tx), *args, **kwargs)


class Store:
    """Each named operation is one transaction. To put several in one, use `read` or `write`."""

    # Runs
    has_run = _looks(Records.exists)
    find_run = _reads(Records.find)
    find_begun_run = _reads(Records.find_begun)
    later_spec = _reads(Records.later_spec)
    root_of = _looks(Records.root)
    newest_revision = _reads(Records.newest_revision)
    revision_to_land = _reads(Records.revision_to_land)
    is_strangers = _looks(Records.is_strangers)
    untrusted_commits = _reads(Records.untrusted_commits)
    status = _reads(Records.status)
    receipt = _reads(Records.receipt)
    inherited = _reads(Records.inherited)
    has_begun = _looks(Records.has_begun)
    has_ended = _looks(Records.has_ended)
    workflow_of = _looks(Records.workflow)
    live_runs = _looks(Records.live)
    marked_unsaved = _reads(Records.marked_unsaved)
    latest_runs = _reads(Records.latest)
    past_runs = _reads(Records.past)
    refusals = _reads(Records.refusals)
    amend_run = _writes(Records.amend)
    force_ending = _writes(Records.force_ending)
    create_unpinned = _writes_under(
        lambda _, execution, *__: tree_lock(run_key(execution)), Records.create_unpinned
    )
    note = _writes_in(Records.note)
    note_outage = _writes_under(lambda *_: None, Records.note_outage)

    # Texts, documents and results
    text = _looks(Blobs.text)
    data = _looks(Blobs.bytes)
    load = _looks(Blobs.load)
    put = _writes_under(lambda *_: None, Blobs.put)
    result = _looks(Results.one)
    results = _looks(Results.all)

    # Followed pull requests
    followers = _reads(FollowerRows.all)
    followers_of = _reads(FollowerRows.of_run)

    # Model calls and commands
    look_up_effect = _looks(EffectRows.look)
    claim_effect = _writes_in(EffectRows.claim)
    abandon_charges = _writes_in(Ledger.abandon)
    transcript_entry = _looks(Transcripts.entry)
    transcript_since = _looks(Transcripts.since)

    # Hosts
    hosts = _reads(Hosts.all)
    placement = _looks(Hosts.placement)
    silent_host_of = _looks(Hosts.silent_host_of)
    store_id = _reads(Hosts.store_id)

    # Memory
    memory_change = _reads(MemoryLog.get)
    memory_changes = _reads(MemoryLog.changes)
    memory_counts = _reads(MemoryLog.counts)
    log_memory_change = _writes_under(_of_memory, MemoryLog.put)
    hold_memory_change = _writes_under(_of_memory, MemoryLog.hold)
    mark_memory_change = _writes(MemoryLog.mark)
    mark_dream = _writes_under(_of_memory, MemoryLog.mark_dream)
    record_memory_used = _writes_under(lambda _, run, *__: tree_lock(run), MemoryLog.record_used)
    memory_patch = _reads(Proposals.patch)
    put_proposals = _writes_in(Proposals.put)
    evidence_on_tree = _reads(EvidenceRows.on_tree)
    evidence_standings = _reads(EvidenceRows.standings)
    put_evidence = _writes_under(lambda *_: table_lock(evidence_runs.name), EvidenceRows.put)
    note_evidence = _writes_under(_of_memory, EvidenceRows.note)

    # Routines
    routine = _reads(RoutineRows.get)
    routines = _reads(RoutineRows.all)
    firing = _reads(RoutineRows.firing)
    firing_with_routine = _reads(RoutineRows.with_routine)
    firings = _reads(RoutineRows.history)
    last_due = _reads(RoutineRows.last_due)
    put_routine = _writes_under(lambda applied: routine_lock(applied.name), RoutineRows.put)
    routine_of_token = _reads(TokenRows.routine_of)
    revoke_token = _writes(TokenRows.revoke)

    def __init__(self, home: Path, url: str | None = None) -> None:
        self._transactions = Transactions(home, url)
        self.engine = self._transactions.backend.engine
        self.localise: Callable[[Spec], Spec] = lambda spec: spec
        """This points a run of a URL at this host's clone. It blocks."""
        self.host = ""
        """This is the task queue of the worker that writes through this store."""
        self.labels: list[str] = []
        self.draining = False
        self._specs: OrderedDict[str, Spec] = OrderedDict()

    async def read(self, work: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call `work(tx, ...)` on one consistent view. Raise `Unavailable` during an outage."""
        return await self._transactions.read(self._with_tx(lambda tx: work(tx, *args, **kwargs)))

    async def write(self, work: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call `work(tx, ...)` as the only writer. Raise `Moved` if the activity's run has left the host.

        This is always right, but it stops a whole fleet. For what happens in every run, use `write_in`.
        """
        return await self._write(lambda tx: work(tx, *args, **kwargs), None, "alone")

    async def write_in(
        self, run: str, work: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Write as the only writer in a run's tree. `run` may also be the key of something of the run's.

        Other trees may change while `work` reads them. It may be rolled back and called again, as when it
        writes outside the tree, so it must change nothing but the store.
        """
        key = run_of(run)
        queue = tree_lock(self._transactions.roots.get(key, key))
        return await self._write(
            lambda tx: work(tx, *args, **kwargs), lambda locks: locks.take_tree(key), queue
        )

    async def write_under(
        self, lock: Lock | None, work: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Do the same with another lock. Blobs need none."""
        return await self._write(
            lambda tx: work(tx, *args, **kwargs), lambda locks: lock and locks.take(lock), lock
        )

    async def put_result(self, run: str, content: StoredResult, name: str = "") -> None:
        if lock := shared_lock(run, content):
            await self.write_under(lock, lambda tx: tx.results.put(run, content, name))
        else:
            await self.write_in(run, lambda tx: tx.results.put(run, content, name))

    def fence(self) -> None:
        """Raise `Moved` if the current activity's run has left this host. This blocks."""
        self._read_now(lambda tx: tx.hosts.fence(CURRENT_PLACEMENT.get()))

    async def spec(self, run: str) -> Spec:
        if run not in self._specs:
            spec = await self.read(lambda tx: tx.records.spec(run))
            if not spec.base:  # This is a placeholder, which the pinned spec replaces.
                return spec
            self._specs[run] = await asyncio.to_thread(self.localise, spec) if spec.site.url else spec
            if len(self._specs) > _SPECS_KEPT:
                self._specs.popitem(last=False)
        return self._specs[run]

    async def exists(self) -> bool:
        """Tell whether a worker has made the store. Clients ask this first, so it migrates an older one."""
        if await self.is_outdated():
            await self._require_no_worker()
            await self.migrate()
        return bool(self._transactions.revision)

    async def is_outdated(self) -> bool:
        if self._transactions.revision != REVISION:
            await asyncio.to_thread(self.peek, Hosts.store_id)
        return self._transactions.revision not in (None, REVISION)

    async def migrate(self, revision: str = REVISION) -> None:
        def upgrade(tx: Tx) -> None:
            if self._transactions.revision != revision:
                from alembic import command, config  # It takes 20 MB, which a worker would keep for good.

                settings = config.Config(attributes={"connection": tx.db})
                settings.set_main_option("script_location", "loopwright.adapters.store:migrations")
                with tx.locks.alone().without_a_time_limit():
                    command.upgrade(settings, revision)
            tx.hosts.ensure_store_id()
            if revision == REVISION:
                tx.standings.fill()

        await self.write(upgrade)
        self._transactions.revision = revision

    async def _require_no_worker(self) -> None:
        """A migration would stop an older worker. A recent heartbeat may be its last, so await the next."""
        last = max((host.seen for host in await self.hosts()), default=0)
        await asyncio.sleep(min(last - time.time(), 0) + 2 * HEARTBEAT_SECONDS)
        if any(host.seen > last for host in await self.hosts()) and await self.is_outdated():
            raise LoopwrightError(
                "A worker of an older loopwright is using the store. Run `loopwright up --restart`; "
                "in a fleet, upgrade the workers first."
            )

    def peek(self, operation: Callable[[Any], T]) -> T | None:
        """Run one operation of a `Rows` class, blocking. None means no store yet."""
        if not (self._transactions.revision or self._transactions.backend.may_exist()):
            return None
        return self._read_now(lambda tx: _call(tx, operation) if self._transactions.revision else None)

    async def pulse(self) -> None:
        """Record heartbeats for a worker's whole life. Raise once a newer version has migrated the store."""
        while True:
            try:
                await self.beat()
            except (Unavailable, SQLAlchemyError):
                pass  # The next heartbeat may get through.
            except LoopwrightError as error:
                logger.error("%s", error)  # Log it here, since the worker may not stop cleanly.
                raise
            await asyncio.sleep(HEARTBEAT_SECONDS)

    async def beat(self) -> None:
        def beat(tx: Tx) -> None:
            read_revision(tx.sql)
            tx.heartbeats.beat()
            tx.hosts.beat(self.host, self.labels, self.draining)

        await self.write_under(None, beat)

    def close(self) -> None:
        self._transactions.close()

    async def _write(
        self, work: Callable[[Tx], T], lock: Callable[[Locks], object] | None, queue: Hashable | None
    ) -> T:
        held = CURRENT_PLACEMENT.get()

        def fenced(tx: Tx) -> T:
            if lock:
                lock(tx.locks)
            tx.hosts.fence(held)
            result = work(tx)
            tx.blobs.write_out()
            tx.ledger.write_out()
            return result

        return await self._transactions.write(self._with_tx(fenced), lock is None, queue)

    def _read_now(self, work: Callable[[Tx], T]) -> T:
        return self._transactions.transact(self._transactions.backend.begin_reading, self._with_tx(work))

    def _with_tx(self, work: Callable[[Tx], T]) -> Work[T]:
        return lambda db, sql, locks: work(Tx(db, sql, locks, self.host))


def check_store(home: Path, url: str | None) -> bool:
    """Tell whether a store exists. Raise if this version cannot use it."""
    with contextlib.closing(Store(home, url)) as store:
        try:
            return store.peek(Hosts.store_id) is not None
        except SQLAlchemyError as error:
            cause = getattr(error, "orig", error)
            raise LoopwrightError(f"The store is damaged ({cause}). Restore a backup.") from None


def ensure_store(home: Path) -> None:
    """Create a new home's store, blocking. An older store is left to the worker that will use it."""
    if not check_store(home, None):
        with contextlib.closing(Store(home, None)) as store:
            asyncio.run(store.migrate())
