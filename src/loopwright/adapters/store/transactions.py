"""Begins, commits and retries transactions, and says why a store cannot be used."""

import asyncio
import contextlib
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import Connection, Text, column, event, inspect, select, table
from sqlalchemy.exc import DBAPIError, IntegrityError, OperationalError

from loopwright.adapters.host.disk import disk_guard
from loopwright.adapters.store.backends import postgres, sqlite
from loopwright.adapters.store.ledger import is_past_the_cap
from loopwright.adapters.store.locks import Locks, MustBeAlone, table_lock
from loopwright.adapters.store.schema import REVISION
from loopwright.adapters.store.statements import Queries, Statements
from loopwright.adapters.store.threads import Threads
from loopwright.domain.common.errors import DiskFull, LoopwrightError, Unavailable
from loopwright.domain.common.text import one_line
from loopwright.domain.workspace.disk import tells_of_a_full_disk

T = TypeVar("T")
Work = Callable[[Connection, Statements, Locks], T]

_REVISION = select(column("version_num", Text)).select_from(table("alembic_version"))
_TRIES_BESIDE_OTHERS = 3
_TRIES_FOR_ROOM, _PAUSE_FOR_ROOM = 8, 0.25  # The guard needs a moment to stop a writer and give up ballast.
_NOT_ALLOWED = ("42501", "25006")  # PostgreSQL gives these for a missing privilege and a read-only server.


class Transactions:
    def __init__(self, home: Path, url: str | None) -> None:
        self.backend = postgres(url) if url else sqlite(home / "store.db")
        self.revision: str | None = None
        self.roots: dict[str, str] = {}
        self._home = None if url else home
        self._threads = Threads(self.backend.connections)
        if url:
            event.listen(self.backend.engine, "before_cursor_execute", _before_another_statement)

    async def read(self, work: Work[T], is_one_statement: bool = False) -> T:
        begin = None if is_one_statement else self.backend.begin_reading
        return await self._on_a_thread(lambda: self.transact(begin, work))

    async def write(self, work: Work[T], is_alone: bool, queue: Hashable | None) -> T:
        def job() -> T:
            begin = self.backend.begin_beside_others
            for _ in range(_TRIES_BESIDE_OTHERS if begin and not is_alone else 0):
                try:
                    return self.transact(begin, work, is_alone=False)
                except MustBeAlone:
                    break
                except IntegrityError as error:
                    if not is_past_the_cap(error.orig):
                        raise
            return self.transact(self.backend.begin_alone, work)

        for _ in range(_TRIES_FOR_ROOM):
            with contextlib.suppress(DiskFull):
                return await self._on_a_thread(job, queue, writes=True)
            await asyncio.sleep(_PAUSE_FOR_ROOM)
        return await self._on_a_thread(job, queue, writes=True)

    def transact(self, begin: str | None, work: Work[T], is_alone: bool = True) -> T:
        """Run one transaction, blocking."""
        try:
            with self.backend.engine.begin() as db:
                sql = self.backend.statements(db)
                locks = Locks(sql, self.roots, is_alone)
                if not self._home:
                    db.execution_options(statements=sql, locks=locks)
                if begin:
                    sql.send_sql(begin)
                if self.revision != REVISION:
                    self.revision = read_revision(sql) if inspect(db).has_table("alembic_version") else None
                result = work(db, sql, locks)
                if begin:
                    sql.commit()
                return result
        except DBAPIError as error:
            refused = error.statement is None or getattr(error.orig, "sqlstate", "") in _NOT_ALLOWED
            if not (refused or isinstance(error, OperationalError) or error.connection_invalidated):
                raise
            # SQLite also reports a full disk as an I/O error, or as a file that it cannot open.
            if self._home and (tells_of_a_full_disk(str(error.orig)) or disk_guard(self._home).is_full()):
                raise disk_guard(self._home).error() from error
            cause = one_line(str(error.orig), 300)
            raise Unavailable(f"The store cannot be used ({cause}). Try `loopwright doctor`.") from error

    def close(self) -> None:
        self._threads.close()
        self.backend.engine.dispose()

    async def _on_a_thread(
        self, job: Callable[[], T], queue: Hashable | None = None, writes: bool = False
    ) -> T:
        started = self._threads.submit(job, queue)
        try:
            # Shield the work, so that a cancelled caller cannot lose the record of something paid for.
            return await asyncio.shield(asyncio.wrap_future(started))
        except asyncio.CancelledError:
            if writes:
                self._threads.finish_first(started)
            raise


def read_revision(sql: Queries) -> str:
    """Return the store's format. Raise if it is too new."""
    found: str = sql.one(_REVISION).version_num
    if found > REVISION:
        raise LoopwrightError(
            f"A newer loopwright wrote this store: its format is {found}, and this version reads up to "
            f"{REVISION}. Upgrade loopwright, or restore a backup of the older store."
        )
    return found


def _before_another_statement(db: Connection, *details: Any) -> None:
    """A write that goes through SQLAlchemy has named no lock, so it needs its whole table's."""
    _cursor, sql, _values, context, _many = details
    if (options := db.get_execution_options()).get("locks"):
        if not sql.startswith("SELECT"):
            written = getattr(context.compiled and context.compiled.statement, "table", None)
            options["locks"].under(table_lock(getattr(written, "name", "")))
            options["statements"].forget_answers()
        options["statements"].flush()
