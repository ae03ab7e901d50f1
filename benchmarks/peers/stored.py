"""Stores of any size, made by copying every row of a few real runs."""

import contextlib
import sqlite3
from collections.abc import Sequence
from pathlib import Path

from loopwright.domain.runs.schema import child_key

_SECONDS_APART = 600
_TIMES = {"started", "updated", "at", "active_until", "learned"}


def copy_id(run_id: str, number: int) -> str:
    return f"{run_id}-{number}"


def fill(
    source: Path, target: Path, cycle: Sequence[str], runs: int, apart: float = _SECONDS_APART, age: float = 0
) -> dict[str, int]:
    """Copy the runs in `cycle`, in turn, until the store holds so many. Returns the rows in each table.

    The copies lie so many seconds `apart`, and the newest has this `age`.
    """
    target.parent.mkdir(mode=0o700)
    with (
        contextlib.closing(sqlite3.connect(source)) as original,
        contextlib.closing(sqlite3.connect(target)) as db,
    ):
        original.backup(db)
        db.execute("PRAGMA synchronous=OFF")
        tables = [name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        names = {run_id: _names(db, run_id) for run_id in cycle}
        copies = {
            run_id: [copy for table in tables if (copy := _copier(db, table, list(names[run_id])))]
            for run_id in names
        }
        with db:
            for number in range(runs - len(names)):
                run_id = cycle[number % len(cycle)]
                values = {f"old{index}": name for index, name in enumerate(names[run_id])}
                values |= {f"new{index}": name for index, name in enumerate(_renamed(names[run_id], number))}
                for copy in copies[run_id]:
                    db.execute(copy, values | {"age": age + (runs - number) * apart})
        return {table: db.execute(f"SELECT count(*) FROM {table}").fetchone()[0] for table in tables}


def _names(db: sqlite3.Connection, run_id: str) -> dict[str, str]:
    """What marks a row as the run's: its id, its key, and its children's keys, each with the child's name."""
    (root,) = db.execute("SELECT key FROM runs WHERE id = ?", [run_id]).fetchone()
    children = db.execute("SELECT key, id FROM runs WHERE root = ? AND key != root", [root])
    return {run_id: "", root: ""} | {key: name.partition("/")[2].partition("@")[0] for key, name in children}


def _renamed(names: dict[str, str], number: int) -> list[str]:
    run_id, root = (copy_id(name, number) for name in list(names)[:2])
    return [run_id, root, *(child_key(root, name) for name in names.values() if name)]


def _copier(db: sqlite3.Connection, table: str, names: Sequence[str]) -> str | None:
    """The statement that copies the run's rows of one table under new names, if it has any."""
    columns: dict[str, str] = {}
    marks = []
    for _, name, kind, _, _, primary in db.execute(f"PRAGMA table_info({table})").fetchall():
        value = column = f'"{name}"'
        if kind == "TEXT":
            marks += [f"instr({column}, ?{index})" for index in range(2, len(names) + 1)]
            for index in range(len(names)):
                value = f"replace({value}, :old{index}, :new{index})"
        if (table, name) == ("runs", "record"):
            aged = "strftime('%Y-%m-%dT%H:%M:%fZ', {} - :age, 'unixepoch')".format
            value = f"json_set({value}, '$.started_at', {aged('started')}, '$.ended_at', {aged('updated')})"
        if not (primary and kind == "INTEGER"):
            columns[column] = f"{column} - :age" if name in _TIMES else value
    rows = marks and db.execute(f"SELECT rowid FROM {table} WHERE {' OR '.join(marks)}", names).fetchall()
    if not rows:
        return None
    return (  # A row that only mentions the run, such as a backlog's claim on a task, stays as it is.
        f"INSERT OR IGNORE INTO {table} ({', '.join(columns)}) SELECT {', '.join(columns.values())} "
        f"FROM {table} WHERE rowid IN ({', '.join(str(rowid) for (rowid,) in rows)})"
    )
