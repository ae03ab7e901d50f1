"""The tables. A change here needs a new migration and a new `REVISION`; tests compare the three.

Statements that every turn runs are built once, atop their modules, and run by `statements.py`.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from sqlalchemy import (
    Column,
    Connection,
    Index,
    MetaData,
    Select,
    Table,
    TextClause,
    UniqueConstraint,
    bindparam,
    false,
    func,
    select,
    text,
)
from sqlalchemy.types import JSON, BigInteger, Boolean, Double, Integer, LargeBinary, Text

if TYPE_CHECKING:
    from loopwright.adapters.store.database import Tx

REVISION = "0002"
REPORTED = "reported"  # This is the phase of a refused start. Only children have a phase otherwise.
STILL_ACTIVE = 1e12

metadata = MetaData()
_Serial = BigInteger().with_variant(Integer(), "sqlite")  # SQLite autoincrements only INTEGER keys.


def _index_of_present(name: str, column: str, *more: str) -> Index:
    """Leave out the rows without a value, or a search for those would use this and then sort them all."""
    # The migration does the same on PostgreSQL. Saying so here would load that dialect in every command.
    return Index(name, column, *more, sqlite_where=text(f"{column} IS NOT NULL"))


runs = Table(
    "runs",
    metadata,
    Column("key", Text, primary_key=True),
    Column("id", Text, nullable=False),
    Column("root", Text, nullable=False, index=True),
    Column("phase", Text, nullable=False),
    Column("execution", Text, nullable=False),
    Column("repo", Text, nullable=False),
    Column("goal", Text, nullable=False),  # This is shortened to one line.
    Column("status", Text, nullable=False, index=True),
    Column("started", Double, nullable=False, index=True),
    Column("updated", Double, nullable=False),
    Column("spec", Text, nullable=False),
    Column("revision", Integer, nullable=False),
    Column("record", Text, nullable=False),
    Column("activity", Text, nullable=False, default=""),
    Column("baseline", Text),
    Column("evidence", Text),
    Column("submission", Text),
    Column("branch", Text),
    Column("continued_by", Text),  # This is the key of the run that revises it.
    # These two repeat the spec, but for runs of 0.1.0, which did not always record them there.
    Column("untrusted", Boolean, nullable=False, server_default=false()),
    Column("strangers", Boolean, nullable=False, server_default=false()),
    # `Standings` derives these four from the rest of the store.
    Column("standing", Text, nullable=False, server_default=""),
    Column("active_until", Double, nullable=False, server_default="0"),  # Its tree ended then.
    Column("task", Text, nullable=False, server_default=""),  # Tries at one task share this.
    # If there are any, a run is found by these instead: as it is shown, and its tasks that never began.
    Column("other_statuses", Text, nullable=False, server_default=""),
    Index("ix_runs_id", "id", "started"),
    Index("ix_runs_standing", "standing", "active_until", "started", "repo", "root"),
    Index("ix_runs_repo", "repo", "started"),
    Index("ix_runs_task", "task", "started"),
    _index_of_present("ix_runs_continued_by", "continued_by"),
    _index_of_present("ix_runs_branch", "branch", "repo"),
)

events = Table(
    "events",
    metadata,
    Column("position", _Serial, primary_key=True),
    Column("run", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("text", Text, nullable=False),
    Column("at", Double, nullable=False),
    Index("ix_events_run", "run", "position"),
    Index("ix_events_kind", "kind", "at"),
)

results = Table(
    "results",
    metadata,
    Column("position", _Serial, primary_key=True),
    Column("run", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("content", Text, nullable=False),
    UniqueConstraint("run", "kind", "name", name="uq_results_name"),
)

refusals = Table(
    "refusals",
    metadata,
    Column("id", _Serial, primary_key=True),
    Column("subject", Text, nullable=False, index=True),
    Column("model", Text, nullable=False),
    Column("category", Text, nullable=False),
    Column("at", Double, nullable=False),
)

pulses = Table(
    "pulses", metadata, Column("since", Double, primary_key=True), Column("until", Double, nullable=False)
)

identity = Table("identity", metadata, Column("id", Text, primary_key=True))

hosts = Table(
    "hosts",
    metadata,
    Column("queue", Text, primary_key=True),
    Column("labels", JSON, nullable=False),
    Column("seen", Double, nullable=False),
    Column("draining", Boolean, nullable=False),
)

placements = Table(
    "placements",
    metadata,
    Column("run", Text, primary_key=True),
    Column("queue", Text, nullable=False),
    Column("label", Text),
    Column("epoch", Integer, nullable=False, default=0),
    Column("moved_at", Double, nullable=False, default=0),
)

proposals = Table(
    "proposals",
    metadata,
    Column("run", Text, primary_key=True),
    Column("source", Text, primary_key=True),
    Column("content", Text, nullable=False),
    Column("shown", Text, nullable=False),
)

controls = Table(
    "controls",
    metadata,
    Column("root", Text, primary_key=True),
    Column("paused", Boolean, nullable=False),
    Column("budget", BigInteger, nullable=False),
    Column("daily_budget", BigInteger, nullable=False),
    Column("more_iterations", Integer, nullable=False, default=0),
    Column("agents", Integer, nullable=False, default=0),
    Column("steering", JSON, nullable=False),
    Column("throttled_until", Double, nullable=False, default=0),
    Column("throttled_by", Text, nullable=False, default=""),
)

accounts = Table(
    "accounts",
    metadata,
    Column("name", Text, primary_key=True),  # This is a run's key, or a date.
    Column("spent", BigInteger, nullable=False, default=0),
    Column("reserved", BigInteger, nullable=False, default=0),
)

charges = Table(
    "charges",
    metadata,
    Column("id", _Serial, primary_key=True),
    Column("effect", Text, nullable=False),
    Column("root", Text, nullable=False, index=True),
    Column("run", Text, nullable=False),
    Column("day", Text, nullable=False),
    Column("host", Text, nullable=False),
    Column("role", Text, nullable=False),
    Column("model", Text, nullable=False),
    Column("state", Text, nullable=False),  # This is open, settled or estimated.
    Column("reserved", BigInteger, nullable=False),
    Column("cost", BigInteger, nullable=False),  # While open, this is the estimate for a lost call.
    Column("input", BigInteger, nullable=False),
    Column("output", BigInteger, nullable=False),
    Column("cache_read", BigInteger, nullable=False),
    Column("cache_write", BigInteger, nullable=False),
    Column("cache_write_1h", BigInteger, nullable=False),
    Column("searches", Integer, nullable=False),
    Index("ix_charges_state", "state", "effect"),
)

effects = Table("effects", metadata, Column("key", Text, primary_key=True), Column("result", Text))

conversations = Table(
    "conversations",
    metadata,
    Column("key", Text, primary_key=True),
    Column("root", Text, nullable=False, index=True),
    Column("run", Text, nullable=False, index=True),
    Column("role", Text, nullable=False),
    Column("preamble", Text, nullable=False),
    Column("steering", Integer, nullable=False, default=0),
    Column("known_tokens", Integer, nullable=False, default=0),
    Column("new_bytes", Integer, nullable=False),
)

messages = Table(
    "messages",
    metadata,
    Column("position", _Serial, primary_key=True),
    Column("conversation", Text, nullable=False),
    Column("source", Text, nullable=False),
    Column("role", Text, nullable=False),  # This is user, assistant or note. Notes are never sent.
    Column("content", Text, nullable=False),
    Column("at", Double, nullable=False),
    Column("calls_tools", Boolean, nullable=False, server_default=false()),
    UniqueConstraint("conversation", "source", name="uq_messages_source"),
    Index("ix_messages_conversation", "conversation", "position"),
)

tokens = Table(
    "tokens", metadata, Column("hash", Text, primary_key=True), Column("routine", Text, nullable=False)
)

blobs = Table(
    "blobs",
    metadata,
    Column("hash", Text, primary_key=True),
    Column("used", Double, nullable=False),
    Column("data", LargeBinary, nullable=False),
)

memory_changes = Table(
    "memory_changes",
    metadata,
    Column("position", _Serial, primary_key=True),
    Column("id", Text, nullable=False),
    Column("repo", Text, nullable=False, index=True),
    Column("state", Text, nullable=False),  # This is the change's state, or "writing".
    Column("section", Text, nullable=False),
    Column("change", Text, nullable=False),
    Column("request", Text),  # Edits that ask a person the same thing share this.
    Column("edit", Text),
    Column("run", Text, nullable=False, server_default=""),  # The run with this id made the change.
    Column("touches_facts", Boolean, nullable=False, server_default=false()),
    Column("learned", Double),  # A run made it then. A person's change and a session's note have none.
    UniqueConstraint("id", name="uq_memory_changes_id"),
    Index("ix_memory_changes_state", "state", "learned", "repo"),
)

memory_uses = Table(
    "memory_uses",
    metadata,
    Column("run", Text, primary_key=True),
    Column("kind", Text, primary_key=True),  # It is "given", "used" or "named".
    Column("entry", Text, primary_key=True),
    Column("repo", Text, nullable=False, index=True),
    Column("at", Double, nullable=False),
)

memory_dreams = Table(
    "memory_dreams",
    metadata,
    Column("repo", Text, primary_key=True),
    Column("sessions", Integer, nullable=False),  # This many had been logged by the last dream.
)

evidence_runs = Table(
    "evidence_runs",
    metadata,
    Column("tree", Text, primary_key=True),  # This is a digest of the files and the environment.
    Column("proof", Text, primary_key=True),
    Column("run", Text, nullable=False),
    Column("at", Double, nullable=False, index=True),
)

evidence_standings = Table(
    "evidence_standings",
    metadata,
    Column("repo", Text, primary_key=True),
    Column("proof", Text, primary_key=True),
    Column("problem", Text, nullable=False),
    Column("held_at", Double),
)

progress = Table(
    "progress",
    metadata,
    Column("key", Text, primary_key=True),
    Column("run", Text, nullable=False, index=True),
    Column("since", Double, nullable=False),
    Column("seen", Double, nullable=False),
    Column("shown", Text, nullable=False),
)

durations = Table(
    "durations",
    metadata,
    Column("repo", Text, primary_key=True),
    Column("command", Text, primary_key=True),  # This is a digest.
    Column("label", Text, primary_key=True),
    Column("seconds", Double, nullable=False),
    Column("at", Double, nullable=False, index=True),
)

routines = Table(
    "routines", metadata, Column("name", Text, primary_key=True), Column("applied", Text, nullable=False)
)

firings = Table(
    "firings",
    metadata,
    Column("id", Text, primary_key=True),
    Column("routine", Text, nullable=False),
    Column("source", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("work", Text, nullable=False),
    Column("at", Double, nullable=False),
    Column("admitted", Double),
    Column("firing", Text, nullable=False),
    Index("ix_firings_routine", "routine", "admitted"),
    Index("ix_firings_state", "state", "routine", "at"),
    Index("ix_firings_admitted", "admitted", "routine", "id"),
)


def upsert(table: Table, keys: Sequence[str], *changed: str, kept: Sequence[str] = ()) -> TextClause:
    """Insert a row, or else change some columns of the one with its keys. Both databases spell this alike."""
    names = [*keys, *changed, *kept]
    return text(
        f"INSERT INTO {table.name} ({', '.join(names)}) VALUES ({', '.join(f':{name}' for name in names)}) "
        f"ON CONFLICT ({', '.join(keys)}) DO UPDATE SET {', '.join(f'{n} = excluded.{n}' for n in changed)}"
    ).bindparams(*(bindparam(name, type_=table.c[name].type) for name in names))


def count_rows(db: Connection, query: Select[Any]) -> int:
    return db.scalar(select(func.count()).select_from(query.subquery())) or 0


class Rows:
    """The base of the classes that hold a table's operations. These block, and belong to one transaction."""

    def __init__(self, tx: "Tx") -> None:
        self._tx, self._db, self._sql, self._locks = tx, tx.db, tx.sql, tx.locks
