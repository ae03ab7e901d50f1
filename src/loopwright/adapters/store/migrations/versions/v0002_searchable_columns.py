"""Give columns to the fields that queries search by, and fill them from the stored JSON."""

import json
from collections.abc import Callable
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("runs", sa.Column("branch", sa.Text()))
    op.add_column(
        "messages", sa.Column("calls_tools", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    op.add_column("memory_changes", sa.Column("run", sa.Text(), nullable=False, server_default=""))
    op.add_column(
        "memory_changes", sa.Column("touches_facts", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    _fill("runs", "key", "record", "branch", lambda record: record.get("branch"))
    _fill("memory_changes", "position", "change", "run", lambda change: change["run"])
    _fill("memory_changes", "position", "change", "touches_facts", _touches_facts)
    # Transcripts are too large to parse here. Quotes in a JSON string are escaped, so only a block matches.
    messages = sa.table("messages", sa.column("content", sa.Text()), sa.column("calls_tools", sa.Boolean()))
    has_a_call = messages.c.content.contains('"type": "tool_use"', autoescape=True)
    op.execute(messages.update().where(has_a_call).values(calls_tools=True))


def _touches_facts(change: dict[str, Any]) -> bool:
    return any(entry and entry["section"] == "facts" for entry in (change["before"], change["after"]))


def _fill(name: str, key: str, document: str, column: str, read: Callable[[dict[str, Any]], object]) -> None:
    db, table = op.get_bind(), sa.table(name, *map(sa.column, (key, document, column)))
    for row, text in db.execute(sa.select(table.c[key], table.c[document])).all():
        if value := read(json.loads(text)):
            db.execute(table.update().where(table.c[key] == row).values({column: value}))
