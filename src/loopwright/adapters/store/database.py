"""Connections and transactions."""

import asyncio
import contextlib
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import URL, Connection, create_engine, event, inspect
from sqlalchemy.exc import OperationalError

from loopwright.adapters.store.blobs import Blobs
from loopwright.adapters.store.controls import Controls
from loopwright.adapters.store.effects import EffectRows
from loopwright.adapters.store.hosts import HOLDING, Hosts
from loopwright.adapters.store.journal import Journal
from loopwright.adapters.store.ledger import Ledger
from loopwright.adapters.store.memory_log import MemoryLog
from loopwright.adapters.store.proposals import Proposals
from loopwright.adapters.store.pulses import PULSE, Pulses
from loopwright.adapters.store.records import Records
from loopwright.adapters.store.results import Results
from loopwright.adapters.store.routines import RoutineRows
from loopwright.adapters.store.tokens import TokenRows
from loopwright.adapters.store.transcripts import Transcripts
from loopwright.domain.errors import Unavailable
from loopwright.domain.runs import Spec

T = TypeVar("T")
_SPECS_KEPT = 256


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
        self.pulses = Pulses(db)
        self.results = Results(db)
        self.routines = RoutineRows(db)
        self.tokens = TokenRows(db)
        self.transcripts = Transcripts(db, self.blobs)
        self.records = Records(db, self.blobs, self.controls, self.ledger)


class Store:
    def __init__(self, home: Path) -> None:
        self._path = home / "store.db"
        self.engine = create_engine(URL.create("sqlite", database=str(self._path)))
        event.listen(self.engine, "connect", _tune_sqlite)
        # SQLite takes one writer at a time, and a queue is faster than its busy-waiting.
        self._thread = ThreadPoolExecutor(1, "store")
        self._ready = False
        self.host = ""
        """The task queue of the worker that writes through it."""
        self.labels: list[str] = []
        self.draining = False
        self._specs: OrderedDict[str, Spec] = OrderedDict()

    async def read(self, work: Callable[[Tx], T]) -> T:
        return await self._run("BEGIN", work)

    async def write(self, work: Callable[[Tx], T]) -> T:
        held = HOLDING.get()

        def fenced(tx: Tx) -> T:
            tx.hosts.fence(held)
            return work(tx)

        return await self._run("BEGIN IMMEDIATE", fenced)

    def fence(self) -> None:
        """Raises `Moved` if the current activity's run is no longer this host's. Blocks."""
        with self.engine.connect() as db:
            Hosts(db).fence(HOLDING.get())

    async def spec(self, run: str) -> Spec:
        if run not in self._specs:
            self._specs[run] = await self.read(lambda tx: tx.records.spec(run))
            if len(self._specs) > _SPECS_KEPT:
                self._specs.popitem(last=False)
        return self._specs[run]

    async def exists(self) -> bool:
        """Whether a worker has made the store yet."""
        if not self._ready and self._path.exists():
            self._ready = await self.read(lambda tx: inspect(tx.db).has_table("runs"))
        return self._ready

    async def pulse(self) -> None:
        """Run by a worker for its whole life."""
        while True:
            with contextlib.suppress(Unavailable):
                await self.beat()
            await asyncio.sleep(PULSE)

    async def beat(self) -> None:
        def beat(tx: Tx) -> None:
            tx.pulses.beat()
            tx.hosts.beat(self.host, self.labels, self.draining)

        await self.write(beat)

    def close(self) -> None:
        self._thread.shutdown()
        self.engine.dispose()

    async def _run(self, begin: str, work: Callable[[Tx], T]) -> T:
        def transact() -> T:
            try:
                with self.engine.begin() as db:
                    db.exec_driver_sql(begin)
                    return work(Tx(db, self.host))
            except OperationalError as error:
                raise Unavailable(
                    f"The store cannot be used ({error.orig}). Try `loopwright doctor`."
                ) from error

        # Shielded: a cancelled caller must not lose the record of something already paid for.
        return await asyncio.shield(asyncio.get_running_loop().run_in_executor(self._thread, transact))


def _tune_sqlite(connection: Any, _record: object) -> None:
    connection.isolation_level = None  # we say BEGIN ourselves, so that writers lock before they read
    for pragma in ("busy_timeout=30000", "journal_mode=WAL", "synchronous=FULL"):
        connection.execute(f"PRAGMA {pragma}")
