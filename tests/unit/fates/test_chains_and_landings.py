"""Results that were revised, landed or added to by their owner, as the commands show and discard them."""

import contextlib
from unittest import mock

import pytest
from activity_steps import make
from harness import commit, git
from in_process import run_here

from loopwright import Client, LoopwrightError
from loopwright.client.home import Home
from loopwright.client.session import Session
from loopwright.domain.runs.context import run_key
from loopwright.domain.runs.landing import check_landable
from loopwright.domain.runs.requests import GoalRequest, VerifyRequest
from loopwright.domain.runs.schema import AdoptInput
from loopwright.domain.runs.status import Ending, RunStatus


async def result(activities, command="echo 42 > answer.txt", **options):
    run, _ = await make(activities, command, **options)
    return await run.close("verified")


async def status(run):
    return await (await Client().get(run.id)).status()


async def land(activities, landed, ending="verified"):
    run = await activities.open("Land", kind=VerifyRequest, lands=[landed.id], base="HEAD", checks=[])
    merged = run.state.status.commit = run.opened.start.commit
    run.state.status.branch = (await activities.call("adopt", AdoptInput(run=run.run, commit=merged))).branch
    return await run.close(ending)


async def with_the_owners_commit(activities):
    run = await result(activities)
    git(activities.repo, "checkout", "-q", run.branch)
    commit(activities.repo, {"mine": "by hand\n"}, "My own work")
    git(activities.repo, "checkout", "-q", "main")
    await status(run)  # The client looks before it lands or revises.
    return run


@pytest.mark.parametrize("how", ["revised", "landed"])
async def test_the_owners_commit_is_not_discarded_and_counts_as_an_edit(activities, how):
    repo, first = activities.repo, await with_the_owners_commit(activities)
    if how == "revised":
        last = await result(activities, "echo 1 > more", continues=first.id, feedback="More")
    else:
        last = await land(activities, first)
        git(repo, "branch", "-D", first.branch)

    with pytest.raises(LoopwrightError, match="My own work"):
        await (await Client().get(last.id)).discard("No")
    assert not (await Home().memory(repo).read()).entries

    git(repo, "merge", "-q", last.branch)
    assert (await status(first)).fate == "edited"
    assert b"+by hand" in await (await Client().get(first.id)).edits()


async def test_a_chain_is_shown_by_its_newest_run_and_discarded_whole(activities):
    repo, first = activities.repo, await result(activities)
    git(repo, "checkout", "-q", first.branch)
    second = await result(activities, "echo 1 > more", continues=first.id, feedback="More")
    git(repo, "checkout", "-q", "main")
    assert second.branch != first.branch

    shown = run_here(repo, "diff", first.id)
    assert "b/more" in shown.stdout and second.id in shown.stderr
    for view in (("receipt",), ("report",), ("report", "--format", "markdown")):
        assert second.id in run_here(repo, *view, first.id).stdout.partition("newer revision")[2][:80], view
    with mock.patch.object(Session, "start", side_effect=lambda run_id, _: (run_id, "")):
        assert (await (await Client().get(second.id)).continue_("Again")).id == f"{first.id}-rev3"

    said = run_here(repo, "discard", first.id, "--reason", "No").stderr
    assert git(repo, "branch", "--list", "loopwright/*") == "" and f"{first.branch}." in said


async def test_a_landed_result_points_at_a_landing_that_passed_or_that_alone_holds_it(activities):
    one = await result(activities)
    failed = await land(activities, one, "unverified")
    assert (await status(one)).next_step.endswith(f"merge {one.branch}")
    git(activities.repo, "branch", "-D", one.branch)
    assert f"continue {failed.id}" in (await status(one)).next_step
    git(activities.repo, "branch", one.branch, one.commit)
    landing = await land(activities, one)
    assert (await status(one)).next_step.endswith(f"merge {landing.branch}")


async def test_a_refusal_that_the_client_reported_leaves_no_failure_and_none_is_a_goal(activities):
    store, request = activities.store, GoalRequest(goal="Go", repo=str(activities.repo))

    async def refuse(_workflow, run_id, *_):
        await store.create_unpinned(run_id, run_id, request)
        await store.force_ending(run_key(run_id), Ending(status="error", reason="It is up to date."))
        return run_id

    await refuse("Goal", "from-temporal")
    session = Home()._session
    session.temporal = mock.AsyncMock(start=refuse, describe=mock.AsyncMock(return_value=None))
    session.admit = mock.AsyncMock(return_value=contextlib.nullcontext())  # The real one starts a stack.
    with pytest.raises(LoopwrightError, match="up to date"):
        await session.start("told", VerifyRequest(goal="Go", repo=request.repo, base="HEAD", checks=["true"]))

    assert [each.id for each in await Home().runs()] == ["from-temporal"]
    assert [each.id for each in (await Home().reports().digest()).failed] == ["from-temporal"]
    assert (await Home().reports().trend()).whole.goals == 0


@pytest.mark.parametrize(("state", "said"), [("max_iterations", "ended as"), ("paused", "is still")])
def test_a_run_that_cannot_land_is_told_why(state, said):
    with pytest.raises(LoopwrightError, match=f"{said} {state}"):
        check_landable(RunStatus(id="g2", status=state), "")
