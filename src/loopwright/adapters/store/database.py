"""Connections and transactions."""

import asyncio
import contextlib
import logging
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from sqlalchemy import Connection, inspect, text
from sqlalchemy.exc import DBAPIError, OperationalError, SQLAlchemyError

from loopwright.adapters.store.backends import postgres, sqlite
from loopwright.adapters.store.blobs import Blobs, Results
from loopwright.adapters.store.controls import Controls
from loopwright.adapters.store.effects import EffectRows, Journal
from loopwright.adapters.store.hosts import HEARTBEAT_SECONDS, HOLDING, Heartbeats, Hosts
from loopwright.adapters.store.ledger import Ledger
from loopwright.adapters.store.memory import MemoryLog, Proposals
from loopwright.adapters.store.records import Records
from loopwright.adapters.store.routines import RoutineRows, TokenRows
from loopwright.adapters.store.schema import REVISION
from loopwright.adapters.store.transcripts import Transcripts
from loopwright.domain.common.errors import LoopwrightError, Unavailable
from loopwright.domain.runs.spec import Spec

T = TypeVar("T")

logger = logging.getLogger(__name__)
_SPECS_KEPT = 256
_NOT_ALLOWED = ("42501", "25006")  # PostgreSQL's codes for a missing privilege, and a read-only server


class Tx:
    """One transaction. What is written through it lands together or not at all."""

    def __init__(self, db: Connection, host: str = "") -> None:
        self.db = db
        self.blobs = Blobs(db)
        self.controls = Controls(db)
        self.effects = EffectRows(db)
        self.hosts = Hosts(db)
        self.journal = Journal(self.effects)
        self.ledger = Ledger(db, host)
        self.memory = MemoryLog(db)
        self.proposals = Proposals(db)
        self.pulses = Heartbeats(db)
        self.results = Results(db)
        self.routines = RoutineRows(db)
        self.tokens = TokenRows(db)
        self.transcripts = Transcripts(db, self.blobs)
        self.records = Records(db, self.blobs, self.controls, self.ledger)


class Store:
    def __init__(self, home: Path, url: str | None = None) -> None:
        self._backend = postgres(url) if url else sqlite(home / "store.db")
        self.engine = self._backend.engine
        # Either database takes one writer at a time, and a queue is faster than waiting for its lock.
        self._thread = ThreadPoolExecutor(1, "store")
        self.localise: Callable[[Spec], Spec] = lambda spec: spec
        """Blocks. Points a run of a URL at this host's clone."""
        self._revision: str | None = None
        self.host = ""
        """The task queue of the worker that writes through it."""
        self.labels: list[str] = []
        self.draining = False
        self._specs: OrderedDict[str, Spec] = OrderedDict()

    async def read(self, work: Callable[[Tx], T]) -> T:
        return await self._run(self._backend.begin_reading, work)

    async def write(self, work: Callable[[Tx], T]) -> T:
        held = HOLDING.get()

        def fenced(tx: Tx) -> T:
            tx.hosts.fence(held)
            return work(tx)

        return await self._run(self._backend.begin_writing, fenced)

    def fence(self) -> None:
        """Raises `Moved` if the current activity's run is no longer this host's. Blocks."""
        self._transact(self._backend.begin_reading, lambda tx: tx.hosts.fence(HOLDING.get()))

    async def spec(self, run: str) -> Spec:
        if run not in self._specs:
            spec = await self.read(lambda tx: tx.records.spec(run))
            self._specs[run] = await asyncio.to_thread(self.localise, spec) if spec.site.url else spec
            if len(self._specs) > _SPECS_KEPT:
                self._specs.popitem(last=False)
        return self._specs[run]

    async def exists(self) -> bool:
        """Whether a worker has made the store yet."""
        return bool(self._revision or await asyncio.to_thread(self.peek, lambda _: True))

    def peek(self, work: Callable[[Tx], T]) -> T | None:
        """A read that blocks. None if there is no store yet."""
        if not (self._revision or self._backend.may_exist()):
            return None
        return self._transact(self._backend.begin_reading, lambda tx: work(tx) if self._revision else None)

    async def pulse(self) -> None:
        """Run by a worker for its whole life. Raises once a newer version has migrated the store."""
        while True:
            try:
                await self.beat()
            except (Unavailable, SQLAlchemyError):
                pass  # the next beat may get through
            except LoopwrightError as error:
                logger.error("%s", error)  # now, since the worker may not stop cleanly
                raise
            await asyncio.sleep(HEARTBEAT_SECONDS)

    async def beat(self) -> None:
        def beat(tx: Tx) -> None:
            _revision(tx.db)
            tx.pulses.beat()
            tx.hosts.beat(self.host, self.labels, self.draining)

        await self.write(beat)

    def close(self) -> None:
        self._thread.shutdown()
        self.engine.dispose()

    async def _run(self, begin: str, work: Callable[[Tx], T]) -> T:
        # Shielded: a cancelled caller must not lose the record of something already paid for.
        loop = asyncio.get_running_loop()
        return await asyncio.shield(loop.run_in_executor(self._thread, self._transact, begin, work))

    def _transact(self, begin: str, work: Callable[[Tx], T]) -> T:
        try:
            with self.engine.begin() as db:
                db.exec_driver_sql(begin)
                self._revision = self._revision or _revision(db)
                return work(Tx(db, self.host))
        except DBAPIError as error:
            refused = error.statement is None or getattr(error.orig, "sqlstate", "") in _NOT_ALLOWED
            if not (refused or isinstance(error, OperationalError) or error.connection_invalidated):
                raise
            raise Unavailable(f"The store cannot be used ({error.orig}). Try `loopwright doctor`.") from error


def check_store(home: Path, url: str | None) -> bool:
    """Whether there is one yet. Raises if this version cannot use it."""
    with contextlib.closing(Store(home, url)) as store:
        try:
            return bool(store.peek(lambda _: True))
        except SQLAlchemyError as error:
            cause = getattr(error, "orig", error)
            raise LoopwrightError(f"The store is damaged ({cause}). Restore a backup.") from None


def _revision(db: Connection) -> str | None:
    """None until a worker has made the tables."""
    if not inspect(db).has_table("alembic_version"):
        return None
    found: str = db.execute(text("SELECT version_num FROM alembic_version")).scalar_one()
    if found > REVISION:
        raise LoopwrightError(
            f"A newer loopwright wrote this store: its format is {found}, and this version reads up to "
            f"{REVISION}. Upgrade loopwright, or restore a backup of the older store."
        )
    return found
