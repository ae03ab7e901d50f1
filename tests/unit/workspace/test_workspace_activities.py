"""Where a run starts, what it does to the user's repository, and what it leaves in the home."""

import asyncio
import subprocess

import pytest
from activity_steps import make
from harness import commit, git
from in_process import json_here, run_here
from temporalio.exceptions import ApplicationError

from loopwright import Client
from loopwright.client.home import Home
from loopwright.testing import bash, by_turn

MEND = "echo 42 > answer.txt"


def worktrees(activities):
    return sorted((activities.home / "worktrees").glob("*"))


async def test_many_runs_start_on_one_repository_at_once(activities):
    async def work(number):
        run, saved = await make(activities, MEND, id=f"many-{number}")
        await activities.call("release", run.workspace)
        return activities.show(saved, "answer.txt")

    assert await asyncio.gather(*map(work, range(8))) == ["42"] * 8
    refs = git(activities.repo, "for-each-ref", "--format=%(refname:short)").split()
    assert refs == [*(f"loopwright/many-{number}" for number in range(8)), "main"]
    assert worktrees(activities) == []


async def test_uncommitted_edits_are_included_on_request(activities):
    (activities.repo / "draft.txt").write_text("mine\n")
    run, work = await make(activities, MEND, include_uncommitted=True)
    for_the_verifier = await activities.call("read_changes", run.run.workspace("judge", work.commit))
    result = await run.close("verified")

    assert activities.show(work, "draft.txt") == "mine"
    shown = await run.text(for_the_verifier.files) + await run.text(for_the_verifier.diff)
    assert "answer.txt" in shown and "draft.txt" not in shown
    assert git(activities.repo, "status", "-s") == "?? draft.txt"
    subprocess.run(result.next_step, shell=True, check=True)
    assert (activities.repo / "answer.txt").read_text() == "42\n"


async def test_a_run_can_start_from_another_commit(activities):
    first = git(activities.repo, "rev-parse", "HEAD")
    commit(activities.repo, {"later.txt": "x"})
    _, work = await make(activities, MEND, base="HEAD~1")
    assert git(activities.repo, "rev-parse", f"{work.branch}~1") == first


async def test_work_that_cannot_reach_the_branch_stays_in_its_worktree(activities, tmp_path):
    run = await activities.open()
    await run.converse()
    activities.repo.rename(tmp_path / "elsewhere")

    with pytest.raises(ApplicationError) as failure:
        await run.save()
    (kept,) = worktrees(activities)
    assert failure.value.non_retryable and kept.name == run.workspace.key
    assert [path.read_text() for path in kept.rglob("answer.txt")] == ["42\n"]


async def test_gc_saves_dirty_work_keeps_running_work_and_forgets_only_transcripts(activities):
    repo = activities.repo
    done, work = await make(activities, MEND, flaky_reruns=0)
    await done.check(work.commit)
    await done.close("verified")
    for folder in worktrees(activities):
        await activities.call("release", done.workspace.model_copy(update={"key": folder.name}))
    activities.script(maker=by_turn(bash("echo half > work"), "Not yet."))
    live, dead = await activities.open(id="live"), await activities.open(id="dead")
    for run in (live, dead):
        await run.converse()
    await dead.close("error")

    before = worktrees(activities)
    assert "Would remove 1 worktree" in run_here(repo, "gc", "--dry-run", "--older-than", "0.001").stdout
    assert worktrees(activities) == before and json_here(repo, "logs", done.run.id)["messages"]
    assert (await Home().gc()).transcripts == []
    report = await Home().gc(older_than=0.001)

    assert [(each.removed, each.reason) for each in report.worktrees] == [(False, "live is running.")]
    assert activities.show(await dead.status(), "work") == "half"
    assert json_here(repo, "logs", done.run.id)["messages"] == []
    assert json_here(repo, "logs", "live")["messages"]
    receipt = await (await Client().get(done.run.id)).receipt()
    assert receipt.outputs == {"check-1": "the answer is 42\n"}
