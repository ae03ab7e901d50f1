"""The two databases, and how a transaction begins in each."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError

from loopwright.adapters.host.extras import require
from loopwright.adapters.store.statements import BatchedStatements, Statements, without_nuls
from loopwright.domain.common.errors import LoopwrightError

CONNECTIONS = 8
"""A process opens up to this many connections to PostgreSQL, as it comes to need them."""

_READ = "BEGIN ISOLATION LEVEL REPEATABLE READ"
# Each statement must see what was committed before its lock was granted. A host that freezes while it holds
# a lock is cut off, so that the others can go on.
_WRITE = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '60s'"
_STORE_LOCK = 7700113  # Every write of 0.1.0 takes this, so those stay alone too.
# Without keepalives, a query to a server that has dropped off the network would wait for hours.
_TIMEOUTS = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "tcp_user_timeout": 30_000,
}


@dataclass(frozen=True)
class Backend:
    engine: Engine
    statements: type[Statements]
    connections: int
    may_exist: Callable[[], bool]
    begin_reading: str
    begin_alone: str
    begin_beside_others: str | None = None


def sqlite(path: Path) -> Backend:
    engine = create_engine(URL.create("sqlite", database=str(path)))
    event.listen(engine, "connect", _tune_sqlite)
    # It takes one writer at a time, and a queue is faster than waiting for its lock.
    return Backend(engine, Statements, 1, path.exists, "BEGIN", "BEGIN IMMEDIATE")


def postgres(url: str) -> Backend:
    require("postgres", "psycopg", "PostgreSQL")
    try:
        address = make_url(url).set(drivername="postgresql+psycopg")
    except (ArgumentError, ValueError):
        raise LoopwrightError("`database_url` is not a URL. Write postgresql://user@host/database.") from None
    if "@" in (address.host or ""):  # Errors name the host, which would hold the password's end.
        raise LoopwrightError("`database_url` has a second @. In a password, write it as %40.")
    # Prepared statements are off, since a connection pooler may not support them.
    options = _TIMEOUTS | {"prepare_threshold": None, "client_encoding": "utf8"}
    # We send BEGIN ourselves, with the first statement.
    engine = create_engine(address, connect_args=options, isolation_level="AUTOCOMMIT", pool_size=CONNECTIONS)
    event.listen(engine, "do_connect", _connect)
    event.listen(engine, "before_cursor_execute", _without_nuls, retval=True)
    return Backend(
        engine,
        BatchedStatements,
        CONNECTIONS,
        lambda: True,
        begin_reading=_READ,
        begin_alone=f"{_WRITE}; SELECT pg_advisory_xact_lock({_STORE_LOCK})",
        begin_beside_others=f"{_WRITE}; SELECT pg_advisory_xact_lock_shared({_STORE_LOCK})",
    )


def _connect(_dialect: object, _record: object, arguments: list[Any], options: dict[str, Any]) -> Any:
    from loopwright.adapters.store.bounded import BoundedConnection  # Its driver is an extra.

    return BoundedConnection.connect(*arguments, **options)


def _tune_sqlite(connection: Any, _record: object) -> None:
    connection.isolation_level = None  # We send BEGIN ourselves, so that writers lock before they read.
    for pragma in ("busy_timeout=30000", "journal_mode=WAL", "synchronous=FULL"):
        connection.execute(f"PRAGMA {pragma}")


def _without_nuls(_db: object, _cursor: object, statement: str, values: Any, *_: object) -> tuple[str, Any]:
    if values:
        values = without_nuls(values) if isinstance(values, dict) else list(map(without_nuls, values))
    return statement, values
