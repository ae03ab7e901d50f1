"""Give columns to the fields that queries search by, and fill them from the stored JSON."""

import json
import zlib
from collections.abc import Callable
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("runs", sa.Column("branch", sa.Text()))
    op.add_column("runs", sa.Column("continued_by", sa.Text()))
    op.add_column(
        "messages", sa.Column("calls_tools", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    op.add_column("memory_changes", sa.Column("run", sa.Text(), nullable=False, server_default=""))
    op.add_column(
        "memory_changes", sa.Column("touches_facts", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    for name in ("untrusted", "strangers"):
        op.add_column("runs", sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.false()))
    op.create_index("ix_firings_state", "firings", ["state", "routine", "at"])
    op.create_index("ix_firings_admitted", "firings", ["admitted", "routine", "id"])
    op.drop_index("ix_charges_state", "charges")
    op.create_index("ix_charges_state", "charges", ["state", "effect"])
    op.create_index("ix_events_kind", "events", ["kind", "at"])
    op.add_column("memory_changes", sa.Column("learned", sa.Double()))
    op.create_index("ix_memory_changes_state", "memory_changes", ["state", "learned", "repo"])
    _add_progress_tables()
    _add_standings()
    _add_evidence_tables()
    _mark_untrusted_runs()
    _fill("runs", "key", "record", "branch", lambda record: record.get("branch"))
    _fill("memory_changes", "position", "change", "run", lambda change: change["run"])
    _fill("memory_changes", "position", "change", "touches_facts", _touches_facts)
    _fill("memory_changes", "position", "change", "learned", _learned)
    # Transcripts are too large to parse here. Quotes in a JSON string are escaped, so only a block matches.
    messages = sa.table("messages", sa.column("content", sa.Text()), sa.column("calls_tools", sa.Boolean()))
    has_a_call = messages.c.content.contains('"type": "tool_use"', autoescape=True)
    op.execute(messages.update().where(has_a_call).values(calls_tools=True))


def _add_progress_tables() -> None:
    op.create_table(
        "progress",
        sa.Column("key", sa.Text(), primary_key=True),
        sa.Column("run", sa.Text(), nullable=False, index=True),
        sa.Column("since", sa.Double(), nullable=False),
        sa.Column("seen", sa.Double(), nullable=False),
        sa.Column("shown", sa.Text(), nullable=False),
    )
    op.create_table(
        "durations",
        sa.Column("repo", sa.Text(), primary_key=True),
        sa.Column("command", sa.Text(), primary_key=True),
        sa.Column("label", sa.Text(), primary_key=True),
        sa.Column("seconds", sa.Double(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False, index=True),
    )


def _add_standings() -> None:
    """The store fills these columns once it is up to date, since that takes today's rules."""
    for name in ("standing", "task", "other_statuses"):
        op.add_column("runs", sa.Column(name, sa.Text(), nullable=False, server_default=""))
    op.add_column("runs", sa.Column("active_until", sa.Double(), nullable=False, server_default="0"))
    op.create_index("ix_runs_standing", "runs", ["standing", "active_until", "started", "repo", "root"])
    op.create_index("ix_runs_repo", "runs", ["repo", "started"])
    op.create_index("ix_runs_task", "runs", ["task", "started"])
    for column, *more in (["continued_by"], ["branch", "repo"]):
        where = sa.text(f"{column} IS NOT NULL")
        name = f"ix_runs_{column}"
        op.create_index(name, "runs", [column, *more], sqlite_where=where, postgresql_where=where)


def _add_evidence_tables() -> None:
    op.create_table(
        "evidence_runs",
        sa.Column("tree", sa.Text(), primary_key=True),
        sa.Column("proof", sa.Text(), primary_key=True),
        sa.Column("run", sa.Text(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False, index=True),
    )
    op.create_table(
        "evidence_standings",
        sa.Column("repo", sa.Text(), primary_key=True),
        sa.Column("proof", sa.Text(), primary_key=True),
        sa.Column("problem", sa.Text(), nullable=False),
        sa.Column("held_at", sa.Double()),
    )


def _mark_untrusted_runs() -> None:
    """0.1.0 noted a fork only on its firing, and forgot distrust when a run went on from another."""
    db, keys = op.get_bind(), dict[str, str]()
    firings = db.execute(sa.text("SELECT id, firing FROM firings"))
    forks = {run_id for run_id, firing in firings if json.loads(firing)["trigger"]["fork"]}
    marked: dict[str, set[str]] = {"untrusted": set(), "strangers": set()}
    rows = "SELECT runs.key, id, root, data FROM runs JOIN blobs ON hash = spec ORDER BY started"
    for key, run_id, root, data in db.execute(sa.text(rows)):
        spec = json.loads(zlib.decompress(data))
        earlier = {root, spec["site"]["inherits"], *map(keys.get, spec["request"].get("lands", []))}
        is_a_fork = run_id in forks
        for name, own in (("strangers", is_a_fork), ("untrusted", is_a_fork or spec["untrusted"])):
            if own or not marked[name].isdisjoint(earlier):
                marked[name].add(key)
        keys[run_id] = key
    for name, found in marked.items():
        runs = sa.table("runs", sa.column("key"), sa.column(name, sa.Boolean()))
        for key in found:
            db.execute(runs.update().where(runs.c.key == key).values({name: True}))


def _touches_facts(change: dict[str, Any]) -> bool:
    return any(entry and entry["section"] == "facts" for entry in (change["before"], change["after"]))


def _learned(change: dict[str, Any]) -> float | None:
    is_a_note = any(entry and entry["section"] == "session" for entry in (change["before"], change["after"]))
    return datetime.fromisoformat(change["at"]).timestamp() if change["run"] and not is_a_note else None


def _fill(name: str, key: str, document: str, column: str, read: Callable[[dict[str, Any]], object]) -> None:
    db, table = op.get_bind(), sa.table(name, *map(sa.column, (key, document, column)))
    for row, text in db.execute(sa.select(table.c[key], table.c[document])).all():
        if value := read(json.loads(text)):
            db.execute(table.update().where(table.c[key] == row).values({column: value}))
