"""The store: its connections, its transactions and its named operations."""

import asyncio
import contextlib
import logging
import time
from collections import OrderedDict
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection, inspect, text
from sqlalchemy.exc import DBAPIError, OperationalError, SQLAlchemyError

from loopwright.adapters.host.disk import disk_guard
from loopwright.adapters.store.backends import postgres, sqlite
from loopwright.adapters.store.blobs import Blobs, Results
from loopwright.adapters.store.controls import Controls
from loopwright.adapters.store.effects import EffectRows, Journal
from loopwright.adapters.store.evidence import EvidenceRows
from loopwright.adapters.store.followers import FollowerRows
from loopwright.adapters.store.hosts import CURRENT_PLACEMENT, HEARTBEAT_SECONDS, Heartbeats, Hosts
from loopwright.adapters.store.ledger import Ledger
from loopwright.adapters.store.memory import MemoryLog, Proposals
from loopwright.adapters.store.records import Records
from loopwright.adapters.store.routines import RoutineRows, TokenRows
from loopwright.adapters.store.schema import REVISION
from loopwright.adapters.store.standings import Standings
from loopwright.adapters.store.transcripts import Transcripts
from loopwright.domain.common.errors import DiskFull, LoopwrightError, Unavailable
from loopwright.domain.common.text import one_line
from loopwright.domain.runs.spec import Spec
from loopwright.domain.workspace.disk import tells_of_a_full_disk

T = TypeVar("T")
P = ParamSpec("P")
_StoreMethod = Callable[Concatenate["Store", P], Coroutine[Any, Any, T]]

logger = logging.getLogger(__name__)
_SPECS_KEPT = 256
_TRIES_FOR_ROOM, _PAUSE_FOR_ROOM = 8, 0.25  # The guard needs a moment to stop a writer and give up ballast.
_NOT_ALLOWED = ("42501", "25006")  # PostgreSQL gives these for a missing privilege and a read-only server.


class Tx:
    """One transaction. What is written through it lands together or not at all."""

    def __init__(self, db: Connection, host: str = "") -> None:
        self.db, self.host = db, host
        self.blobs = Blobs(self)
        self.controls = Controls(self)
        self.effects = EffectRows(self)
        self.followers = FollowerRows(self)
        self.heartbeats = Heartbeats(self)
        self.hosts = Hosts(self)
        self.journal = Journal(self)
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


def _call(tx: Tx, operation: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Call a method of a `Rows` class on an instance that belongs to this transaction."""
    rows = operation.__globals__[operation.__qualname__.partition(".")[0]]
    return operation(rows(tx), *args, **kwargs)


class Store:
    """Each named operation is one transaction. To put several in one, use `read` or `write`."""

    # Runs
    has_run = _reads(Records.exists)
    find_run = _reads(Records.find)
    find_begun_run = _reads(Records.find_begun)
    later_spec = _reads(Records.later_spec)
    root_of = _reads(Records.root)
    newest_revision = _reads(Records.newest_revision)
    revision_to_land = _reads(Records.revision_to_land)
    is_strangers = _reads(Records.is_strangers)
    untrusted_commits = _reads(Records.untrusted_commits)
    status = _reads(Records.status)
    receipt = _reads(Records.receipt)
    inherited = _reads(Records.inherited)
    has_begun = _reads(Records.has_begun)
    has_ended = _reads(Records.has_ended)
    workflow_of = _reads(Records.workflow)
    live_runs = _reads(Records.live)
    marked_unsaved = _reads(Records.marked_unsaved)
    latest_runs = _reads(Records.latest)
    past_runs = _reads(Records.past)
    any_live_run = _reads(Records.any_live)
    refusals = _reads(Records.refusals)
    amend_run = _writes(Records.amend)
    force_ending = _writes(Records.force_ending)
    create_unpinned = _writes(Records.create_unpinned)
    note = _writes(Records.note)
    note_outage = _writes(Records.note_outage)

    # Texts, documents and results
    text = _reads(Blobs.text)
    data = _reads(Blobs.bytes)
    load = _reads(Blobs.load)
    put = _writes(Blobs.put)
    put_result = _writes(Results.put)
    result = _reads(Results.one)
    results = _reads(Results.all)

    # Followed pull requests
    followers = _reads(FollowerRows.all)
    followers_of = _reads(FollowerRows.of_run)

    # Model calls and commands
    look_up_effect = _reads(EffectRows.look)
    claim_effect = _writes(EffectRows.claim)
    abandon_charges = _writes(Ledger.abandon)
    transcript_entry = _reads(Transcripts.entry)
    transcript_since = _reads(Transcripts.since)

    # Hosts
    hosts = _reads(Hosts.all)
    placement = _reads(Hosts.placement)
    silent_host_of = _reads(Hosts.silent_host_of)
    store_id = _reads(Hosts.store_id)

    # Memory
    memory_change = _reads(MemoryLog.get)
    memory_changes = _reads(MemoryLog.changes)
    memory_counts = _reads(MemoryLog.counts)
    log_memory_change = _writes(MemoryLog.put)
    hold_memory_change = _writes(MemoryLog.hold)
    mark_memory_change = _writes(MemoryLog.mark)
    mark_dream = _writes(MemoryLog.mark_dream)
    record_memory_used = _writes(MemoryLog.record_used)
    memory_patch = _reads(Proposals.patch)
    put_proposals = _writes(Proposals.put)
    evidence_on_tree = _reads(EvidenceRows.on_tree)
    evidence_standings = _reads(EvidenceRows.standings)
    put_evidence = _writes(EvidenceRows.put)
    note_evidence = _writes(EvidenceRows.note)

    # Routines
    routine = _reads(RoutineRows.get)
    routines = _reads(RoutineRows.all)
    firing = _reads(RoutineRows.firing)
    firing_with_routine = _reads(RoutineRows.with_routine)
    firings = _reads(RoutineRows.history)
    last_due = _reads(RoutineRows.last_due)
    put_routine = _writes(RoutineRows.put)
    routine_of_token = _reads(TokenRows.routine_of)
    revoke_token = _writes(TokenRows.revoke)

    def __init__(self, home: Path, url: str | None = None) -> None:
        self._backend = postgres(url) if url else sqlite(home / "store.db")
        self._home = None if url else home
        self.engine = self._backend.engine
        # Either database takes one writer at a time, and a queue is faster than waiting for its lock.
        self._thread = ThreadPoolExecutor(1, "store")
        self.localise: Callable[[Spec], Spec] = lambda spec: spec
        """This points a run of a URL at this host's clone. It blocks."""
        self._revision: str | None = None
        self.host = ""
        """This is the task queue of the worker that writes through this store."""
        self.labels: list[str] = []
        self.draining = False
        self._specs: OrderedDict[str, Spec] = OrderedDict()

    async def read(self, work: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call `work(tx, ...)` on one consistent view. Raise `Unavailable` during an outage."""
        return await self._run(self._backend.begin_reading, lambda tx: work(tx, *args, **kwargs))

    async def write(self, work: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call `work(tx, ...)` as the only writer. Raise `Moved` if the activity's run has left the host."""
        held = CURRENT_PLACEMENT.get()

        def fenced(tx: Tx) -> T:
            tx.hosts.fence(held)
            return work(tx, *args, **kwargs)

        for _ in range(_TRIES_FOR_ROOM):
            with contextlib.suppress(DiskFull):
                return await self._run(self._backend.begin_writing, fenced)
            await asyncio.sleep(_PAUSE_FOR_ROOM)
        return await self._run(self._backend.begin_writing, fenced)

    def fence(self) -> None:
        """Raise `Moved` if the current activity's run has left this host. This blocks."""
        self._transact(self._backend.begin_reading, lambda tx: tx.hosts.fence(CURRENT_PLACEMENT.get()))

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
        return bool(self._revision)

    async def is_outdated(self) -> bool:
        if self._revision != REVISION:
            await asyncio.to_thread(self.peek, Hosts.store_id)
        return self._revision not in (None, REVISION)

    async def migrate(self, revision: str = REVISION) -> None:
        from alembic import command, config  # Alembic is slow to load, and clients seldom need it.

        def upgrade(tx: Tx) -> None:
            settings = config.Config(attributes={"connection": tx.db})
            settings.set_main_option("script_location", "loopwright.adapters.store:migrations")
            command.upgrade(settings, revision)
            tx.hosts.ensure_store_id()
            if revision == REVISION:
                tx.standings.fill()

        await self.write(upgrade)
        self._revision = revision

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
        if not (self._revision or self._backend.may_exist()):
            return None
        begin = self._backend.begin_reading
        return self._transact(begin, lambda tx: _call(tx, operation) if self._revision else None)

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
            _revision(tx.db)
            tx.heartbeats.beat()
            tx.hosts.beat(self.host, self.labels, self.draining)

        await self.write(beat)

    def close(self) -> None:
        self._thread.shutdown()
        self.engine.dispose()

    async def _run(self, begin: str, work: Callable[[Tx], T]) -> T:
        # Shield the work, so that a cancelled caller cannot lose the record of something already paid for.
        loop = asyncio.get_running_loop()
        return await asyncio.shield(loop.run_in_executor(self._thread, self._transact, begin, work))

    def _transact(self, begin: str, work: Callable[[Tx], T]) -> T:
        try:
            with self.engine.begin() as db:
                db.exec_driver_sql(begin)
                if self._revision != REVISION:
                    self._revision = _revision(db)
                return work(Tx(db, self.host))
        except DBAPIError as error:
            refused = error.statement is None or getattr(error.orig, "sqlstate", "") in _NOT_ALLOWED
            if not (refused or isinstance(error, OperationalError) or error.connection_invalidated):
                raise
            # SQLite also reports a full disk as an I/O error, or as a file that it cannot open.
            if self._home and (tells_of_a_full_disk(str(error.orig)) or disk_guard(self._home).is_full()):
                raise disk_guard(self._home).error() from error
            cause = one_line(str(error.orig), 300)
            raise Unavailable(f"The store cannot be used ({cause}). Try `loopwright doctor`.") from error


def check_store(home: Path, url: str | None) -> bool:
    """Tell whether a store exists. Raise if this version cannot use it."""
    with contextlib.closing(Store(home, url)) as store:
        try:
            return store.peek(Hosts.store_id) is not None
        except SQLAlchemyError as error:
            cause = getattr(error, "orig", error)
            raise LoopwrightError(f"The store is damaged ({cause}). Restore a backup.") from None


def _revision(db: Connection) -> str | None:
    """Return the store's format, or None if it has no tables yet. Raise if it is too new."""
    if not inspect(db).has_table("alembic_version"):
        return None
    found: str = db.execute(text("SELECT version_num FROM alembic_version")).scalar_one()
    if found > REVISION:
        raise LoopwrightError(
            f"A newer loopwright wrote this store: its format is {found}, and this version reads up to "
            f"{REVISION}. Upgrade loopwright, or restore a backup of the older store."
        )
    return found
