"""Whatever a release stored opens whole in this version. The runs in it had a scripted model."""

import ast
import json
import sqlite3
import sys
import tomllib
import zlib
from contextlib import closing

import pytest
from harness import CHECKOUT
from sqlalchemy import MetaData, insert, select
from stored import (
    HISTORIES,
    RELEASES,
    STORES,
    histories_in,
    load,
    query,
    reading,
    readings_of,
    replay,
    unpack,
)
from temporalio import activity, workflow
from temporalio.contrib.pydantic import pydantic_data_converter

from loopwright.adapters.store import database
from loopwright.adapters.store.database import Store
from loopwright.adapters.store.listing import Selection, known_repos
from loopwright.domain.common.base import CompactRecord
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.names import StoredResult
from loopwright.features.reports.io.digests import read_digest
from loopwright.features.routines.io.files import names_in, path_of, read_routine
from loopwright.settings import Settings, load_settings
from loopwright.workers.wiring import WORKFLOWS, Wiring

# A history leaves these values out, so a running workflow would read a changed default as its own.
OMITTED_DEFAULTS = {
    "Conversation": {
        "begun": False,
        "depth": 0,
        "fell_back": False,
        "follows": None,
        "full": False,
        "persona": "",
        "steering": 0,
        "summary": None,
    },
    "TurnResult": {
        "calls": [],
        "fallback": None,
        "full": False,
        "hold": None,
        "outage": False,
        "position": 0,
        "reason": "",
        "remedy": "",
        "seconds": 0,
        "steering": None,
        "text": None,
        "turns": 0,
    },
    "ToolCall": {
        "decision": None,
        "delegated": None,
        "depth": 0,
        "persona": "",
        "then": None,
        "turns_left": 0,
    },
    "ToolResult": {
        "blocked": None,
        "delegation": None,
        "later": [],
        "question": None,
        "reply": None,
        "submission": None,
    },
    "Turn": {"cuts": 0, "faults": 0, "message": None, "text_only": False, "waits": 0},
}
# Only 0.1.0's histories depend on the Python that wrote them, and its own folder is from 3.11.
OF_ANOTHER_PYTHON = "0.1.0-python3.13" if sys.version_info < (3, 12) else "0.1.0"
# Sentences that are made as they are read, and may be reworded.
NOT_STORED = {"next_step", "details", "finding", "summary", "problem"}
# No kept store can hold these kinds of result yet. Empty this set when a release is recorded.
NOT_YET_RELEASED = set()


@pytest.fixture(params=STORES, ids=lambda path: f"{path.parent.name}-{path.name}")
def kept_store(request, tmp_path):
    unpack(request.param, tmp_path)
    return request.param


@pytest.fixture(params=sorted({path.parent for path in STORES}), ids=lambda folder: folder.name)
def release(request, tmp_path):
    unpack(request.param / "store.db.gz", tmp_path)
    return request.param


@pytest.fixture
def first_release(tmp_path):
    unpack(RELEASES / "0.1.0/store.db.gz", tmp_path)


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


def test_commands_read_from_its_store_and_memory_what_they_read_then(kept_store, tmp_path):
    for command, then in load(readings_of(kept_store)):
        assert list(lost(then, reading(tmp_path, *command))) == [], command


async def test_a_stored_result_of_every_kind_is_found_and_read_whole(tmp_path):
    """Commands do not print every kind, so this reads the rows themselves."""

    def read(tx):
        return [tx.results.get(run, models[kind], name) for run, kind, name, _ in rows]

    kinds, models = set(), {each.stored_kind: each for each in StoredResult.__subclasses__()}
    for number, path in enumerate(STORES):
        unpack(path, root := tmp_path / str(number))
        rows = query(root / "home/store.db", "SELECT run, kind, name, content FROM results")
        with closing(Store(root / "home")) as store:
            await store.migrate()
            results = await store.read(read)
        for (_, kind, _, content), result in zip(rows, results, strict=True):
            assert result, f"a row of the kind {kind} is not found"
            assert list(lost(json.loads(content), result.model_dump(mode="json"), kind)) == []
            kinds.add(kind)
    assert kinds == models.keys() - NOT_YET_RELEASED


async def test_the_migration_fills_the_columns_that_queries_search_by(kept_store, tmp_path):
    with closing(Store(tmp_path / "home")) as store:
        await store.migrate()

    def rows(columns, table):
        found = query(tmp_path / "home/store.db", f"SELECT {columns} FROM {table}")
        return [(json.loads(document), *rest) for document, *rest in found]

    runs, messages = rows("record, branch", "runs"), rows("content, calls_tools", "messages")
    assert any(branch for _, branch in runs) and any(calls for _, calls in messages)
    assert all(record["branch"] == branch for record, branch in runs)
    assert all(any(block["type"] == "tool_use" for block in blocks) == calls for blocks, calls in messages)
    changes = rows("change, run, touches_facts", "memory_changes")
    assert changes
    for change, run, touches_facts in changes:
        sections = {entry["section"] for entry in (change["before"], change["after"]) if entry}
        assert (run, touches_facts) == (change["run"], "facts" in sections)


@pytest.mark.parametrize("cause", ["a fork", "text from outside"])
async def test_distrust_of_a_stored_run_reaches_the_runs_that_went_on_from_it(first_release, tmp_path, cause):
    path = tmp_path / "home/store.db"
    rows = query(
        path, "SELECT key, id, data FROM runs JOIN blobs ON hash = spec WHERE key = root ORDER BY started"
    )
    specs = {key: json.loads(zlib.decompress(data)) for key, _, data in rows}
    (first, name), (second, _), (third, _) = [row[:2] for row in rows if not specs[row[0]]["untrusted"]][:3]
    specs[first]["untrusted"], specs[second]["site"]["inherits"] = cause != "a fork", first
    with closing(sqlite3.connect(path)) as db, db:
        for key in (first, second):
            data = zlib.compress(json.dumps(specs[key]).encode())
            db.execute(
                "UPDATE blobs SET data = ? WHERE hash = (SELECT spec FROM runs WHERE key = ?)", (data, key)
            )
        firing = json.dumps({"trigger": {"fork": cause == "a fork"}})
        db.execute(
            "REPLACE INTO firings VALUES (?, 'review', 'github', 'ended', '', 0, 0, ?)", (name, firing)
        )

    with closing(Store(tmp_path / "home")) as store:
        await store.migrate()
        found = [
            ((await store.spec(key)).untrusted, await store.is_strangers(key))
            for key in (first, second, third)
        ]
    assert found == [(True, cause == "a fork")] * 2 + [(False, False)]


async def test_a_client_migrates_no_store_that_an_older_worker_is_using(first_release, tmp_path, monkeypatch):
    path, revision = tmp_path / "home/store.db", "SELECT * FROM alembic_version"
    before = query(path, revision)

    async def a_heartbeat_arrives(_seconds):
        query(path, "UPDATE hosts SET seen = seen + 1")

    with closing(Store(tmp_path / "home")) as store:
        with monkeypatch.context() as patch, pytest.raises(LoopwrightError, match="up --restart"):
            patch.setattr(database.asyncio, "sleep", a_heartbeat_arrives)
            await store.exists()
        assert query(path, revision) == before
        assert await store.exists() and query(path, revision) != before


def test_the_defaults_that_histories_leave_out_are_unchanged():
    today = {
        model.__name__: {
            name: each.default for name, each in model.model_fields.items() if not each.is_required()
        }
        for model in CompactRecord.__subclasses__()
    }
    assert today == OMITTED_DEFAULTS, "add a new field to the list, but never change a value"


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
        await store.migrate(query(kept, "SELECT * FROM alembic_version")[0][0])
    assert query(tmp_path / "store.db", tables) == query(kept, tables)


async def test_its_store_reads_the_same_from_postgresql(kept_store, tmp_path, new_database):
    def rows(tx):
        (tables := MetaData()).reflect(tx.db)
        names = tables.tables.keys() - {"alembic_version", "identity"}
        return {name: tx.db.execute(select(tables.tables[name])).mappings().all() for name in names}

    def fill(tx, rows):
        (tables := MetaData()).reflect(tx.db)
        for name in filter(rows.get, rows):
            tx.db.execute(insert(tables.tables[name]), rows[name])

    def receipts(tx):
        found = [tx.records.receipt(key) for key in tx.records.latest(100)]
        filtered = Selection(repos=known_repos(tx), statuses=["verified", "blocked"])
        digests = [read_digest(tx, among, 1, {}) for among in (Selection(), filtered)]
        assert digests[0].undelivered and digests[1].left_out and tx.records.latest(1, None, ["verified"])
        return found, digests, tx.memory.pending_counts()

    home = tmp_path / "home"
    with closing(Store(home)) as sqlite, closing(Store(home, new_database())) as postgres:
        await postgres.migrate(query(home / "store.db", "SELECT * FROM alembic_version")[0][0])
        query(home / "store.db", "UPDATE events SET kind = 'warning', text = 'Could not notify anyone'")
        kept = await sqlite.read(rows)
        await postgres.write(lambda tx: fill(tx, kept))
        for store in (sqlite, postgres):
            await store.migrate()
        assert await postgres.read(receipts) == await sqlite.read(receipts)


@pytest.mark.parametrize("path", HISTORIES, ids=lambda path: f"{path.parts[-3]}-{path.name}")
async def test_a_history_replays(path):
    failures = await replay(histories := histories_in(path))
    if failures and path.parts[-3] == OF_ANOTHER_PYTHON:
        failures = await replay([each for each in histories if each.run_id in failures])  # As a worker does.
    assert failures == {}


def test_no_workflow_waits_in_a_way_that_depends_on_the_python():
    sources = {path: ast.parse(path.read_text()) for path in (CHECKOUT / "workflows").rglob("*.py")}
    timed = [
        f"{path.name}:{node.lineno}"
        for path, tree in sources.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Call)
        and ast.unparse(node.func).endswith(("wait_condition", "wait_for"))
        and len(node.args) + len(node.keywords) > 1
    ]
    assert sources and timed == [], "use `wait_until`"


@pytest.fixture
def activities(tmp_path):
    """The definitions that a worker registers, by name."""
    registered = Wiring(None, Settings(home=tmp_path)).activities("queue")
    return {each.name: each for each in map(activity._Definition.must_from_callable, registered)}


@pytest.fixture(scope="module")
def recorded_events():
    return [event for path in HISTORIES for history in histories_in(path) for event in history.events]


def attributes(events, field):
    return [getattr(event, field) for event in events if event.HasField(field)]


async def test_an_activity_that_a_release_scheduled_can_still_be_run(activities, recorded_events):
    """Replay reads an activity's result, and never its input."""
    tasks = attributes(recorded_events, "activity_task_scheduled_event_attributes")
    assert tasks and {task.activity_type.name for task in tasks} <= activities.keys()
    for task in tasks:
        await pydantic_data_converter.decode(
            task.input.payloads, activities[task.activity_type.name].arg_types
        )


def test_every_activity_has_a_history(activities, recorded_events):
    tasks = attributes(recorded_events, "activity_task_scheduled_event_attributes")
    missing = sorted(activities.keys() - {task.activity_type.name for task in tasks})
    assert missing == [], "add a scenario to tour.py, and run `infra/test -m record -k new_scenarios`"


def test_every_workflow_has_a_history(recorded_events):
    starts = attributes(recorded_events, "workflow_execution_started_event_attributes")
    types = {workflow._Definition.must_from_class(each).name for each in WORKFLOWS}
    assert {start.workflow_type.name for start in starts} == types
