"""Bringing a store up to date. Only workers import this: Alembic is slow to load."""

from alembic import command
from alembic.config import Config

from loopwright.adapters.store.database import Store, Tx


async def migrate(store: Store) -> None:
    def upgrade(tx: Tx) -> None:
        config = Config(attributes={"connection": tx.db})
        config.set_main_option("script_location", "loopwright.adapters.store:migrations")
        command.upgrade(config, "head")

    await store.write(upgrade)
