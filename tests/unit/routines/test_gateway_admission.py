"""What the gateway takes and refuses, with a real store and no Temporal."""

import asyncio
from datetime import UTC, datetime, timedelta
from unittest.mock import AsyncMock

import pytest
from webhooks import comment, deliver, in_process, on

from loopwright.client.home import Home
from loopwright.domain.runs.options import Options
from loopwright.domain.runs.status import Ending
from loopwright.domain.workspace.environment import Toolchain
from loopwright.features.reports.logic.digest_text import as_text
from loopwright.features.routines.logic.firings import count
from loopwright.features.routines.logic.queue import admit, front
from loopwright.features.routines.schema.definitions import AppliedRoutine, Routine, Trigger
from loopwright.features.routines.service import Routines
from loopwright.settings import Settings


@pytest.fixture
def apply(monkeypatch, tmp_path):
    monkeypatch.setenv("LOOPWRIGHT_HOME", str(tmp_path))
    for name in ("_schedules", "_dispatcher"):
        monkeypatch.setattr(Routines, name, AsyncMock())

    async def apply(paused=False, failures=0, **fields):
        applied = AppliedRoutine(
            name="review",
            repo="/repo",
            routine=Routine(run={"goal": "Mend it"}, github=on("issue_comment"), **fields),
            branch="main",
            timezone="UTC",
            options=Options(),
            toolchain=Toolchain(),
            active_since=datetime.now(UTC),
            paused=paused,
        )
        for _ in range(failures):
            count(applied, Trigger(source="api"), Ending(status="error", reason="It broke."))
        store = Home().routines()._store
        await store.migrate()
        await store.put_routine(applied)
        return store

    return apply


async def codes(keys, **settings):
    async with in_process(**settings) as http:
        return [(await deliver(http, comment(), key)).status_code for key in keys]


async def test_a_burst_fills_every_place_of_the_default_queue_and_leaves_it_in_order(apply):
    def drain(tx):
        now, applied, order = datetime.now(UTC), tx.routines.get("review"), []
        while (queue := tx.routines.queue("review", now)).working:
            order += queue.working
            (done,) = tx.routines.firings(queue.working)
            tx.routines.save(done.model_copy(update={"state": "ended"}))
            now += timedelta(hours=1)
            queue = tx.routines.queue("review", now)
            for firing in tx.routines.firings(front(applied, queue)):
                admit(applied, firing, queue, now)
                tx.routines.save(firing)
        return order

    store = await apply()
    async with in_process() as http:
        first, *queued, last = [(await deliver(http, comment(), f"d{n}")).json() for n in range(102)]
    assert "max_queued" in last["detail"] and "behind 99 other" in queued[-1]["queued"][0]["reason"]
    assert await store.write(drain) == [first["started"][0]["id"], *(e["queued"][0]["id"] for e in queued)]


async def test_a_routine_that_paused_itself_queues_up_to_its_bound_and_the_digest_says_so(apply):
    await apply(failures=3, max_queued=2)
    assert await codes("abc") == [202, 202, 429]
    text = as_text(await Home().reports().digest())
    assert all(part in text for part in ("paused itself", "It broke.", "`loopwright routine resume review`"))


async def test_an_owners_pause_fails_the_delivery_which_can_be_sent_again(apply):
    await apply(paused=True)
    assert await codes("a") == [409]
    assert not (await Home().reports().digest()).paused
    await apply()
    assert await codes("ab") == [202, 202]
    await apply(paused=True)
    assert await codes("abc") == [202, 202, 409]
    assert "`loopwright routine resume review`" in as_text(await Home().reports().digest())


async def test_refusals_and_repeats_use_up_none_of_the_rate(apply):
    await apply(max_queued=0)
    assert await codes("aabc", fires_per_hour=2) == [202, 202, 429, 429]
    await apply()
    assert await codes("adea", fires_per_hour=2) == [202, 202, 429, 202]


async def test_the_rate_holds_in_a_burst_for_an_hour_and_for_one_source(apply):
    store = await apply()
    async with in_process(fires_per_hour=2) as http:
        answers = await asyncio.gather(*(deliver(http, comment(), key) for key in "abc"))
    (refused,) = (answer for answer in answers if answer.status_code == 429)
    assert 3500 < int(refused.headers["Retry-After"]) <= 3600
    assert (await Home().routines().submit("review", Trigger(source="api"), 2)).is_live
    for firing in await store.firings("review", 9):
        firing.at -= timedelta(hours=1)
        await store.write(lambda tx, old: tx.routines.save(old), firing)
    assert await codes("def", fires_per_hour=2) == [202, 202, 429]


def test_the_default_rate_takes_all_that_the_default_queue_can():
    routine = Routine(run={})
    assert Settings.model_fields["fires_per_hour"].default >= routine.max_queued + routine.max_per_hour
