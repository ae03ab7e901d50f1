"""Whatever a release stored opens whole in this version. The runs in it had a scripted model."""

import tomllib
from contextlib import closing

import pytest
from sqlalchemy import MetaData, insert, select
from stored import HISTORIES, RELEASES, histories_in, load, query, reading, replay, unpack
from temporalio import activity
from temporalio.contrib.pydantic import pydantic_data_converter

from loopwright.adapters.store.database import Store
from loopwright.features.evals.io.learning_benchmark.shop import migrate
from loopwright.features.routines.io.files import names_in, path_of, read_routine
from loopwright.settings import Settings, load_settings
from loopwright.workers.wiring import WORKFLOWS, Wiring

EVERY_RELEASE = sorted(RELEASES.iterdir())
# Sentences that are made as they are read, and may be reworded.
NOT_STORED = {"next_step", "details", "finding", "summary", "problem"}


@pytest.fixture(params=EVERY_RELEASE, ids=lambda folder: folder.name)
def release(request, tmp_path):
    unpack(request.param, tmp_path)
    return request.param


def lost(then, now, path=""):
    """Where `now` lacks or alters something of `then`. It may have more fields."""
    if isinstance(then, dict) and isinstance(now, dict):
        for name, value in then.items():
            if name not in now:
                yield f"{path}.{name} is gone"
            elif name not in NOT_STORED:
                yield from lost(value, now[name], f"{path}.{name}")
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for index, pair in enumerate(zip(then, now, strict=True)):
            yield from lost(*pair, f"{path}[{index}]")
    elif then != (pytest.approx(now) if isinstance(now, float) else now):
        yield f"{path} was {then!r:.200}, and is {now!r:.200}"


def test_commands_read_from_its_store_and_memory_what_they_read_then(release, tmp_path):
    for command, then in load(release / "readings.json.gz"):
        assert list(lost(then, reading(tmp_path, *command))) == [], command


def test_its_settings_and_routines_open(release, tmp_path):
    settings = load_settings(tmp_path / "repo", home=tmp_path / "home")
    assert tomllib.loads((release / "config.toml").read_text()).keys() <= settings.model_fields_set
    assert (settings.timeout, settings.memory_limit) == (5400, 4_000_000_000)
    assert settings.lineup.tiers["grader"] == "my-model"

    (name,) = names_in(tmp_path / "repo")
    written = read_routine(path_of(tmp_path / "repo", name)).model_dump(mode="json", exclude_unset=True)
    assert "run" in written and list(lost(written, reading(tmp_path, "routine", "show", name))) == []


async def test_its_migrations_still_build_the_tables_that_it_had(release, tmp_path):
    kept, tables = tmp_path / "home/store.db", "SELECT name, sql FROM sqlite_master ORDER BY name"
    with closing(Store(tmp_path)) as store:
        await migrate(store, query(kept, "SELECT * FROM alembic_version")[0][0])
    assert query(tmp_path / "store.db", tables) == query(kept, tables)


async def test_its_store_reads_the_same_from_postgresql(release, tmp_path, new_database):
    def rows(tx):
        (tables := MetaData()).reflect(tx.db)
        names = tables.tables.keys() - {"alembic_version", "identity"}
        return {name: tx.db.execute(select(tables.tables[name])).mappings().all() for name in names}

    def fill(tx, rows):
        (tables := MetaData()).reflect(tx.db)
        for name in filter(rows.get, rows):
            tx.db.execute(insert(tables.tables[name]), rows[name])

    def receipts(tx):
        return [tx.records.receipt(key) for key in tx.records.latest(100)]

    home = tmp_path / "home"
    with closing(Store(home)) as sqlite, closing(Store(home, new_database())) as postgres:
        await migrate(postgres, query(home / "store.db", "SELECT * FROM alembic_version")[0][0])
        kept = await sqlite.read(rows)
        await postgres.write(lambda tx: fill(tx, kept))
        for store in (sqlite, postgres):
            await migrate(store)
        assert await postgres.read(receipts) == await sqlite.read(receipts) != []


@pytest.mark.parametrize("path", HISTORIES, ids=lambda path: f"{path.parts[-3]}-{path.name}")
async def test_a_history_replays(path):
    await replay(histories_in(path))


async def test_an_activity_that_a_release_scheduled_can_still_be_run(tmp_path):
    """Replay reads an activity's result, and never its input."""
    wiring = Wiring(None, Settings(home=tmp_path))
    known = {each.name: each for each in map(activity._Definition.from_callable, wiring.activities("queue"))}
    events = (event for path in HISTORIES for history in histories_in(path) for event in history.events)
    scheduled = [event.activity_task_scheduled_event_attributes for event in events]
    tasks = [(each.activity_type.name, each.input.payloads) for each in scheduled if each.activity_type.name]

    assert tasks and {name for name, _ in tasks} <= known.keys()
    for name, payloads in tasks:
        await pydantic_data_converter.decode(payloads, known[name].arg_types)


def test_every_workflow_has_a_history():
    first_events = [history.events[0] for path in HISTORIES for history in histories_in(path)]
    types = {event.workflow_execution_started_event_attributes.workflow_type.name for event in first_events}
    assert types == {definition.__name__ for definition in WORKFLOWS}
