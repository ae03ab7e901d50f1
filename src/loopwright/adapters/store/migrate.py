"""Bringing a store up to date. Only workers import this: Alembic is slow to load."""

from alembic import command
from alembic.config import Config
from alembic.util import CommandError

from loopwright.adapters.store.database import Store, Tx
from loopwright.domain.errors import LoopwrightError


async def migrate(store: Store) -> None:
    def upgrade(tx: Tx) -> None:
        config = Config(attributes={"connection": tx.db})
        config.set_main_option("script_location", "loopwright.adapters.store:migrations")
        try:
            command.upgrade(config, "head")
        except CommandError as error:
            if "Can't locate revision" not in str(error):
                raise
            raise LoopwrightError(
                "A newer version of loopwright wrote this store. Upgrade loopwright."
            ) from None
        tx.hosts.name_the_store()

    await store.write(upgrade)
