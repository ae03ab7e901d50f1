"""Alembic's entry point. The caller owns the transaction, so a killed upgrade leaves no trace."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
context.run_migrations()
