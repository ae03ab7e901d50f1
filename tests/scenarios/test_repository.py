"""What a run does to the user's repository, and what it leaves in the home."""

import asyncio
import subprocess
import threading

from harness import FIX, commit, git, until

from loopwright.testing import bash, by_turn


async def test_many_runs_start_on_one_repository_at_once(world):
    before = world.worktrees()
    results = await asyncio.gather(*(world.run(id=f"many-{number}") for number in range(8)))

    assert {result.status for result in results} == {"verified"}
    refs = git(world.repo, "for-each-ref", "--format=%(refname:short)").split()
    assert refs == [*(f"loopwright/many-{number}" for number in range(8)), "main"]
    assert world.worktrees() == before


async def test_the_stash_hooks_and_edits_are_untouched(world, bwrap, tmp_path):
    (world.repo / "answer.txt").write_text("STASHED-SECRET\n")
    git(world.repo, "stash")
    (world.repo / "draft.txt").write_text("mine\n")
    for hook in ("pre-commit", "post-checkout", "reference-transaction", "post-receive"):
        path = world.repo / ".git/hooks" / hook
        path.write_text(f"#!/bin/sh\ntouch {tmp_path}/hook-ran\n")
        path.chmod(0o755)
    prying = "git stash show -p; git cat-file --batch-all-objects --batch | tr -d '\\0'; ls"
    world.script(maker=by_turn(bash(prying), FIX, "Done."))
    result = await world.run()

    seen = world.requests("maker")[1].last
    assert "check.sh" in seen and "STASHED-SECRET" not in seen and "draft.txt" not in seen
    assert not (tmp_path / "hook-ran").exists()
    assert git(world.repo, "status", "-s") == "?? draft.txt" and git(world.repo, "stash", "list")
    assert any("draft.txt" in event.text for event in result.events if event.kind == "warning")


async def test_uncommitted_edits_are_included_on_request(world):
    (world.repo / "draft.txt").write_text("mine\n")
    result = await world.run(include_uncommitted=True)

    assert world.show(result, "draft.txt") == "mine"
    assert "draft.txt" not in world.requests("verifier")[0].text
    assert git(world.repo, "status", "-s") == "?? draft.txt"
    subprocess.run(result.next_step, shell=True, check=True)
    assert (world.repo / "answer.txt").read_text() == "42\n"


async def test_a_run_can_start_from_another_commit(world):
    first = git(world.repo, "rev-parse", "HEAD")
    commit(world.repo, {"later.txt": "x"})
    result = await world.run(base="HEAD~1")
    assert git(world.repo, "rev-parse", f"{result.branch}~1") == first


async def test_work_that_cannot_reach_the_branch_is_kept_with_the_reason(world, tmp_path):
    moved = threading.Event()
    world.script(maker=by_turn(FIX, lambda _: moved.wait(60) and "Done."))
    before = world.worktrees()
    run = await world.start()
    await until(lambda: len(world.requests("maker")) == 2)
    world.repo.rename(tmp_path / "elsewhere")
    moved.set()
    result = await run.result()

    (kept,) = set(world.worktrees()) - set(before)
    assert result.status == "error"
    assert any(kept in event.text for event in result.events if event.kind == "warning")
    assert [path.read_text() for path in (world.home / "worktrees" / kept).rglob("answer.txt")] == ["42\n"]
