"""A run waits out an outage, but only until its deadline or a cancel."""

from datetime import timedelta

import pytest
from harness import until

from loopwright.domain.common.errors import Unavailable
from loopwright.domain.runs import outages
from loopwright.domain.runs.context import LAST_SNAPSHOT, Snapshot
from loopwright.domain.runs.requests import AgentRequest
from loopwright.workflows.runtime import calls

REMOTE = "git cannot use git://example.test/app."
STORE = "The store cannot be used."


@pytest.fixture(autouse=True)
def short_grace(monkeypatch):
    monkeypatch.setattr(outages, "GRACE", timedelta(seconds=0.2))


def away(flow, cause, *names):
    """Make these activities fail as in an outage, until the list that this returns is cleared."""
    is_away = [True]
    for name in names:
        flow.fail(name, Unavailable(cause), when=lambda _: is_away)
    return is_away


async def test_a_run_goes_on_when_the_remote_is_back(flow):
    is_away = away(flow, REMOTE, "save_work")
    run = await flow.start()
    await until(lambda: flow.calls("save_work"))
    is_away.clear()
    assert (await run.result()).status == "verified"
    assert not flow.calls("close_run")[0].unsaved


@pytest.mark.parametrize("ending", ["timed_out", "cancelled"])
async def test_saving_obeys_the_deadline_and_a_cancel(flow, ending):
    away(flow, REMOTE, "save_work", "note_session")
    flow.stop_the_clock(lambda _: not flow.calls("save_work"))
    run = await flow.start(timeout=1 if ending == "timed_out" else "1h", learn=True)
    await until(lambda: flow.calls("save_work"))
    result = await (run.cancel() if ending == "cancelled" else run.result())

    assert result.status == ending and REMOTE in result.reason
    assert flow.calls("close_run")[0].unsaved
    assert not any(each.key.endswith("-make") for each in flow.calls("release"))


async def test_an_agents_unsaved_worktree_is_kept(flow):
    away(flow, REMOTE, "save_work")
    flow.script(assistant="Done.")
    run = await flow.start(kind=AgentRequest, isolated=True)
    await until(lambda: flow.calls("save_work"))
    assert (await run.cancel()).status == "cancelled"
    assert flow.calls("close_run")[0].unsaved and not flow.calls("release")


async def test_a_winner_that_cannot_be_put_on_the_branch_is_still_the_result(real_flow):
    flow = real_flow
    away(flow, REMOTE, "adopt")
    run = await flow.start(attempts=2)
    await until(lambda: flow.calls("adopt"))
    result = await run.cancel()
    assert (result.commit, result.branch) == (flow.calls("adopt")[0].commit, None)
    assert flow.calls("close_run")[-1].unsaved


@pytest.mark.parametrize("ending", ["timed_out", "cancelled"])
async def test_a_run_ends_without_its_store_and_leaves_its_ending_in_the_memo(flow, ending):
    flow.hold("reply")
    flow.stop_the_clock()

    def is_steered(_=None):
        return any(snapshot.steering for snapshot in flow.calls("record"))

    for name in ("record", "save_work", "close_run"):
        flow.fail(name, Unavailable(STORE), when=is_steered)
    run = await flow.start(timeout=1 if ending == "timed_out" else "1h")
    await until(lambda: flow.calls("reply"))
    await run.handle.signal("steer", "Not to be lost")
    await until(is_steered)
    if ending == "cancelled":
        await run.handle.cancel()

    returned = await run.handle.result()
    assert returned.status == ending and STORE in returned.reason
    last = await (await run.handle.describe()).memo_value(LAST_SNAPSHOT, type_hint=Snapshot)
    assert (last.status.status, last.steering, last.unsaved) == (ending, ["Not to be lost"], True)


async def test_opening_obeys_the_deadline(flow):
    away(flow, REMOTE, "open_run")
    result = await (await flow.start(timeout=0.5)).result()
    assert result.status == "timed_out" and REMOTE in result.reason


async def test_opening_obeys_a_cancel(flow):
    flow.hold("open_run")
    run = await flow.start()
    await until(lambda: flow.calls("open_run"))
    assert (await run.cancel()).status == flow.calls("refuse_start")[0].ending.status == "cancelled"


async def test_a_run_whose_only_host_is_gone_can_be_cancelled(flow, monkeypatch):
    def on_a_dead_host(opening):
        opened = flow.fakes.open_run(opening)
        opened.run.queue = "gone"
        return opened

    monkeypatch.setattr(calls, "_ONLY_HOSTS_PATIENCE", 0.2)
    flow.fake(open_run=on_a_dead_host)
    run = await flow.start()
    await until(lambda: flow.calls("record"))
    result = await run.cancel()
    assert result.status == "cancelled" and "gone, does not answer" in result.reason
