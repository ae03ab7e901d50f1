"""The one place where tests know how a worker is put together."""

import contextlib
import functools
import tempfile
import typing

from temporalio.worker import PollerBehaviorSimpleMaximum

from loopwright.domain.common.names import ACTIVITY_PREFIX
from loopwright.features import feature_modules
from loopwright.settings import Settings
from loopwright.workers.process import run_worker
from loopwright.workers.wiring import _TUNING, WORKFLOWS, Wiring

WORKER_MODULE = "loopwright.workers"
WORKER_LIBRARIES = [
    run_worker.__module__,
    # A worker loads these as it starts, or when it first needs them.
    *(each.__name__ for each in feature_modules("loopwright.activities.{}")),
    *(each.__name__ for each in feature_modules("loopwright.features.{}.kind")),
    *("alembic.command", "alembic.config", "sqlalchemy.dialects.sqlite", "sqlite3", "psycopg"),
    *("httpcore2", "chardet"),
]


def poll_little():
    """Each poll that a frozen worker has open swallows a task for five seconds."""
    _TUNING["activity_task_poller_behavior"] = PollerBehaviorSimpleMaximum(1)
    _TUNING["workflow_task_poller_behavior"] = PollerBehaviorSimpleMaximum(2)


def workflows():
    return list(WORKFLOWS)


@contextlib.asynccontextmanager
async def real_activities(client, settings, queue):
    """Yields a worker's activities by name, and the store that they use."""
    wiring = Wiring(client, settings)
    if await wiring.store.exists():  # Alembic is slow to find that it has nothing to do.
        await wiring.store.write(lambda tx: tx.hosts.ensure_store_id())
    else:
        await wiring.store.migrate()
    await wiring.store.beat()
    try:
        by_name = _by_name(wiring, queue)
        wiring.recovery._owns_server = False  # Tests open runs that no workflow stands behind.
        yield by_name, wiring.store
    finally:
        await wiring._effects.stop()
        await wiring._exits.aclose()
        await wiring._providers.close()
        wiring.store.close()


@functools.cache
def argument_types():
    """The type of each activity's one argument, by the activity's name."""
    with tempfile.TemporaryDirectory() as home:
        wiring = Wiring(None, Settings(home=home))
        return {name: _argument_type(method) for name, method in _by_name(wiring).items()}


def _argument_type(method):
    return next(iter(typing.get_type_hints(method, include_extras=True).values()))


def _by_name(wiring, queue="tests"):
    return {
        getattr(method, "__temporal_activity_definition").name.removeprefix(ACTIVITY_PREFIX): method
        for method in wiring.activities(queue)
    }
