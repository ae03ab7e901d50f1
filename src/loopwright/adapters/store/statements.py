"""Runs the statements that are built once, atop their modules, straight on the driver's connection.

SQLAlchemy writes their SQL once. To run one through it takes several times what the database does.
"""

import contextlib
import functools
import hashlib
from abc import ABC, abstractmethod
from collections import namedtuple
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ClauseElement, Connection, Dialect, Select, make_url
from sqlalchemy.exc import DBAPIError, NoResultFound
from sqlalchemy.sql.compiler import SQLCompiler

_Convert = Callable[[Any], Any]


class _Unanswered(BaseException):
    """Stops a read that is being prefetched at its query. No handler inside the read may catch it."""

    def __init__(self, statement: ClauseElement, values: dict[str, Any]) -> None:
        self.statement, self.values = statement, values


class Queries(ABC):
    """Reads. Rows are named tuples."""

    def all(self, query: Select[*tuple[Any, ...]], /, **values: Any) -> list[Any]:
        return self._rows(query, values)

    def first(self, query: Select[*tuple[Any, ...]], /, **values: Any) -> Any:
        return next(iter(self._rows(query, values)), None)

    def one(self, query: Select[*tuple[Any, ...]], /, **values: Any) -> Any:
        if (row := self.first(query, **values)) is None:
            raise NoResultFound("No row was found when one was required")
        return row

    def scalar(self, query: Select[*tuple[Any, ...]], /, **values: Any) -> Any:
        row = self.first(query, **values)
        return row and row[0]

    def prefetch(self, *reads: Callable[[], object]) -> None:  # noqa: B027
        """Announce reads that are about to be made, so that a remote database answers them in one trip.

        Each may be run up to its first query that has no answer yet, so it must change nothing.
        """

    @abstractmethod
    def _rows(self, statement: ClauseElement, values: dict[str, Any]) -> list[Any]: ...


class Statements(Queries):
    """Reads and writes, which in SQLite each run at once. Only `Locks` hands this out."""

    def __init__(self, db: Connection) -> None:
        self._db, self._dialect = db, db.dialect.name
        self._cursor = self._new_cursor(db.connection.driver_connection)

    def returning(self, statement: ClauseElement, /, **values: Any) -> list[Any]:
        return self._rows(statement, values)

    def send(self, statement: ClauseElement, /, **values: Any) -> None:
        """Run a statement whose answer is not needed, before any later one."""
        compiled = _compiled(statement, self._dialect, tuple(values))
        self.send_sql(compiled.sql, compiled.bind(values))

    def send_sql(self, sql: str, values: dict[str, Any] | None = None) -> None:
        self._execute(sql, values or {})

    def lock(self, name: str) -> None:
        """A writer has the whole of SQLite already."""

    def flush(self) -> None:
        """Run what has been held back."""

    def without_a_time_limit(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def commit(self) -> None:
        self.send_sql("COMMIT")
        self.flush()

    def _new_cursor(self, connection: Any) -> Any:
        return connection.cursor()

    def _rows(self, statement: ClauseElement, values: dict[str, Any]) -> list[Any]:
        compiled = _compiled(statement, self._dialect, tuple(values))
        return list(map(compiled.row, self._fetch(compiled.sql, compiled.bind(values))))

    def _fetch(self, sql: str, values: dict[str, Any]) -> list[Any]:
        return self._execute(sql, values)[-1]

    def _execute(self, *statement: Any) -> list[list[Any]]:
        """Return each result's rows. Fail as SQLAlchemy would, so that there is one kind of error."""
        dialect = self._db.dialect
        try:
            return self._results(self._cursor.execute(*statement))
        except dialect.loaded_dbapi.Error as error:
            if is_lost := dialect.is_disconnect(error, self._db.connection.dbapi_connection, self._cursor):
                self._db.invalidate(error)
                self._db.engine.dispose()  # The idle connections are most likely lost too.
            raise DBAPIError.instance(
                "", None, error, dialect.loaded_dbapi.Error, connection_invalidated=is_lost, dialect=dialect
            ) from error

    def _results(self, cursor: Any) -> list[list[Any]]:
        return [cursor.fetchall()]


class BatchedStatements(Statements):
    """In PostgreSQL, what needs no answer travels with the next statement that does, or with the commit.

    A query is not sent a second time unless the transaction has written or taken a lock since.
    """

    def __init__(self, db: Connection) -> None:
        super().__init__(db)
        self._held_back: list[str] = []
        self._answers: dict[tuple[object, ...], list[Any]] = {}
        self._is_prefetching = False

    def prefetch(self, *reads: Callable[[], object]) -> None:
        wanted, self._is_prefetching = {}, True
        try:
            for read in reads:
                try:
                    read()
                except _Unanswered as query:
                    compiled = _compiled(query.statement, self._dialect, tuple(query.values))
                    wanted[query.statement, *query.values.items()] = compiled, compiled.bind(query.values)
        finally:
            self._is_prefetching = False
        if not wanted:
            return
        self._held_back += [self._quoted(compiled.sql, values) for compiled, values in wanted.values()]
        results = self._send_all()[-len(wanted) :]
        for (question, (compiled, _)), rows in zip(wanted.items(), results, strict=True):
            self._answers[question] = list(map(compiled.row, rows))

    def returning(self, statement: ClauseElement, /, **values: Any) -> list[Any]:
        self.forget_answers()
        return super()._rows(statement, values)

    def send_sql(self, sql: str, values: dict[str, Any] | None = None) -> None:
        self.forget_answers()
        self._held_back.append(sql if values is None else self._quoted(sql, values))

    def forget_answers(self) -> None:
        self._answers.clear()

    def lock(self, name: str) -> None:
        number = int.from_bytes(hashlib.sha256(name.encode(errors="replace")).digest()[:8], "big") >> 1
        self.send_sql(f"SELECT pg_advisory_xact_lock({number})")

    def flush(self) -> None:
        if self._held_back:
            self._send_all()

    @contextlib.contextmanager
    def without_a_time_limit(self) -> Iterator[None]:
        self._cursor.connection.is_patient = True
        try:
            yield
        finally:
            self._cursor.connection.is_patient = False

    def _new_cursor(self, connection: Any) -> Any:
        from psycopg import (
            ClientCursor,  # It quotes the values itself, so one message can hold many statements.
        )

        return ClientCursor(connection)

    def _fetch(self, sql: str, values: dict[str, Any]) -> list[Any]:
        self._held_back.append(self._quoted(sql, values))
        return self._send_all()[-1]

    def _quoted(self, sql: str, values: dict[str, Any]) -> str:
        return str(self._cursor.mogrify(sql, without_nuls(values)))

    def _rows(self, statement: ClauseElement, values: dict[str, Any]) -> list[Any]:
        if (question := (statement, *values.items())) not in self._answers:
            if self._is_prefetching:
                raise _Unanswered(statement, values)
            self._answers[question] = super()._rows(statement, values)
        return list(self._answers[question])

    def _send_all(self) -> list[list[Any]]:
        batch, self._held_back = ";\n".join(self._held_back), []
        return self._execute(batch)

    def _results(self, cursor: Any) -> list[list[Any]]:
        def rows() -> list[Any]:
            return list(cursor.fetchall()) if cursor.rowcount > 0 and cursor.pgresult.nfields else []

        results = [rows()]
        while cursor.nextset():
            results.append(rows())
        return results


def without_nuls(values: dict[str, Any]) -> dict[str, Any]:
    """Replace NUL characters, which PostgreSQL's text cannot hold."""
    return {name: v.replace("\0", "\ufffd") if isinstance(v, str) else v for name, v in values.items()}


@dataclass(frozen=True)
class _Compiled:
    sql: str
    constants: dict[str, Any]
    to_driver: dict[str, _Convert]
    from_driver: list[tuple[int, _Convert]]
    make_row: Callable[[Any], Any]

    def bind(self, values: dict[str, Any]) -> dict[str, Any]:
        bound = self.constants | values
        for name, convert in self.to_driver.items():
            bound[name] = convert(bound[name])
        return bound

    def row(self, found: Any) -> Any:
        if self.from_driver:
            found = list(found)
            for index, convert in self.from_driver:
                found[index] = convert(found[index])
        return self.make_row(found)


@functools.cache
def _dialect(name: str) -> Dialect:
    driver, style = ("sqlite", "named") if name == "sqlite" else ("postgresql+psycopg", "pyformat")
    kind: Any = make_url(f"{driver}://").get_dialect()
    dialect: Dialect = kind(dbapi=kind.import_dbapi(), paramstyle=style)
    return dialect


@functools.lru_cache(1024)
def _compiled(statement: ClauseElement, dialect_name: str, names: tuple[str, ...]) -> _Compiled:
    dialect = _dialect(dialect_name)
    compiled = statement.compile(dialect=dialect, column_keys=list(names))
    assert isinstance(compiled, SQLCompiler) and not compiled.post_compile_params, "a list is not bound once"
    binds = {name: bind for bind, name in compiled.bind_names.items()}
    constants = {name: bind.value for name, bind in binds.items() if not bind.required}
    constants |= {column.key: column.default.arg for column in compiled.insert_prefetch}  # type: ignore[union-attr]
    to_driver = {
        name: bind.type.dialect_impl(dialect).bind_processor(dialect) for name, bind in binds.items()
    }
    columns = getattr(statement, "exported_columns", {})
    # PostgreSQL's driver knows the types of its results. SQLite's has only numbers for booleans, and no JSON.
    types = [column.type.dialect_impl(dialect) for column in columns] if dialect_name == "sqlite" else []
    from_driver = [each.result_processor(dialect, None) for each in types]
    row: Any = namedtuple("Row", list(columns.keys()), rename=True)  # type: ignore[misc]
    return _Compiled(
        compiled.string,
        constants,
        {name: convert for name, convert in to_driver.items() if convert},
        [(index, convert) for index, convert in enumerate(from_driver) if convert],
        row._make,
    )
