"""Bringing a store up to date. Only workers import this: Alembic is slow to load."""

from alembic import command
from alembic.config import Config

from loopwright.adapters.store.database import Store, Tx
from loopwright.adapters.store.schema import REVISION


async def migrate(store: Store, revision: str = REVISION) -> None:
    def upgrade(tx: Tx) -> None:
        config = Config(attributes={"connection": tx.db})
        config.set_main_option("script_location", "loopwright.adapters.store:migrations")
        command.upgrade(config, revision)
        tx.hosts.name_the_store()

    await store.write(upgrade)
