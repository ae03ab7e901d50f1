"""The two databases. In both, writers take turns, so that a transaction can read, decide and write."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError

from loopwright.adapters.host.extras import require
from loopwright.domain.common.errors import LoopwrightError

# A host that freezes while it holds the lock is cut off, so that the others can go on.
_WRITE = "SET LOCAL idle_in_transaction_session_timeout = '60s'; SELECT pg_advisory_xact_lock(7700113)"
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
    begin_reading: str
    begin_writing: str
    may_exist: Callable[[], bool]


def sqlite(path: Path) -> Backend:
    engine = create_engine(URL.create("sqlite", database=str(path)))
    event.listen(engine, "connect", _tune_sqlite)
    return Backend(engine, "BEGIN", "BEGIN IMMEDIATE", path.exists)


def postgres(url: str) -> Backend:
    require("postgres", "psycopg", "PostgreSQL")
    try:
        address = make_url(url).set(drivername="postgresql+psycopg")
    except (ArgumentError, ValueError):
        raise LoopwrightError("`database_url` is not a URL. Write postgresql://user@host/database.") from None
    if "@" in (address.host or ""):  # Errors name the host, which would hold the password's end.
        raise LoopwrightError("`database_url` has a second @. In a password, write it as %40.")
    # Prepared statements are off, since a connection pooler may not support them.
    engine = create_engine(
        address, connect_args=_TIMEOUTS | {"prepare_threshold": None, "client_encoding": "utf8"}
    )
    event.listen(engine, "before_cursor_execute", _without_nuls, retval=True)
    return Backend(engine, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", _WRITE, lambda: True)


def _tune_sqlite(connection: Any, _record: object) -> None:
    connection.isolation_level = None  # We send BEGIN ourselves, so that writers lock before they read.
    for pragma in ("busy_timeout=30000", "journal_mode=WAL", "synchronous=FULL"):
        connection.execute(f"PRAGMA {pragma}")


def _without_nuls(_db: object, _cursor: object, statement: str, values: Any, *_: object) -> tuple[str, Any]:
    """Replace NUL characters, which PostgreSQL's text cannot hold."""

    def clean(row: Any) -> Any:
        if not isinstance(row, dict):
            return [clean(each) for each in row]
        return {name: v.replace("\0", "\ufffd") if isinstance(v, str) else v for name, v in row.items()}

    return statement, clean(values) if values else values
