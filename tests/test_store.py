import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from loopwright.adapters.store.database import Store
from loopwright.adapters.store.migrate import migrate
from loopwright.adapters.store.schema import metadata
from loopwright.domain.budget import Account, Payer
from loopwright.domain.models import Usage


@pytest.fixture(params=["sqlite", "postgresql"])
async def store(tmp_path, request):
    url = request.getfixturevalue("new_database")() if request.param == "postgresql" else None
    store = Store(tmp_path, url)
    await migrate(store)
    yield store
    store.close()


async def test_the_migrations_build_the_schema(store):
    assert await store.read(lambda tx: compare_metadata(MigrationContext.configure(tx.db), metadata)) == []


async def test_a_charge_is_settled_once_and_a_lost_one_at_its_estimate(store):
    def spend(tx):
        for effect in ("answered", "lost"):
            tx.ledger.reserve(Payer(effect, "root", "root", "today", "maker", "m"), 100, Usage(output=1), 7)
        during = tx.ledger.account("root")
        tx.ledger.settle("answered", Usage(output=2), 30)
        tx.ledger.settle("answered", Usage(output=2), 30)
        tx.ledger.abandon()
        return during, tx.ledger.account("root"), tx.ledger.account("today")

    assert await store.write(spend) == (Account(0, 0, 200), Account(0, 37, 0), Account(0, 37, 0))


async def test_a_failed_transaction_leaves_nothing(store):
    def claim_and_fail(tx):
        tx.effects.claim("key")
        raise OSError

    with pytest.raises(OSError):
        await store.write(claim_and_fail)
    assert not (await store.write(lambda tx: tx.effects.claim("key"))).begun_before
