"""The backup of PostgreSQL that docs/operations.md describes, restored."""

import subprocess

from sqlalchemy import select

from loopwright.adapters.store.database import Store
from loopwright.adapters.store.schema import metadata
from loopwright.domain.llm.accounts import Account, Payer
from loopwright.domain.llm.models import Usage


def run(*command):
    subprocess.run(command, check=True)


async def test_a_dump_of_postgresql_restores_the_store(new_database, postgres_bin, tmp_path):
    def charge(tx, effect):
        tx.ledger.reserve(Payer(effect, "root", "root", "today", "maker", "m"), 100, Usage(output=1), 7)
        tx.ledger.settle(effect, Usage(output=2), 30)
        tx.blobs.put_bytes(bytes(range(256)) + effect.encode())
        return tx.ledger.account("root")

    def everything(tx):
        rows = {name: set(map(repr, tx.db.execute(select(table)))) for name, table in metadata.tables.items()}
        return tx.hosts.store_id(), rows

    urls, dump = [new_database(), new_database()], tmp_path / "store.dump"
    original, restored = (Store(tmp_path, url) for url in urls)
    try:
        await original.migrate()
        await original.write(lambda tx: charge(tx, "before"))

        run(postgres_bin / "pg_dump", "--format=custom", f"--file={dump}", urls[0])
        run(postgres_bin / "pg_restore", "--no-owner", "--single-transaction", f"--dbname={urls[1]}", dump)

        await restored.migrate()  # as a worker does when it starts
        assert await restored.read(everything) == await original.read(everything)
        assert await restored.write(lambda tx: charge(tx, "after")) == Account(0, 60, 0)
    finally:
        original.close()
        restored.close()
