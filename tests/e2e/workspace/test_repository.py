"""What a run does to the user's repository."""

import json

from harness import FIX, files_holding, git, history_bytes

from loopwright.testing import bash, by_turn


async def test_only_a_branch_and_memory_are_written_and_the_maker_reaches_neither_the_checkout_nor_the_key(
    world, bwrap, tmp_path
):
    (world.repo / "answer.txt").write_text("STASHED-SECRET\n")
    git(world.repo, "stash")
    (world.repo / "draft.txt").write_text("mine\n")
    for hook in ("pre-commit", "post-checkout", "reference-transaction", "post-receive"):
        path = world.repo / ".git/hooks" / hook
        path.write_text(f"#!/bin/sh\ntouch {tmp_path}/hook-ran\n")
        path.chmod(0o755)
    prying = "git stash show -p; git cat-file --batch-all-objects --batch | tr -d '\\0'; ls"
    outside = f"echo theirs > '{world.repo}/draft.txt'; env; cat /proc/*/environ; ls '{world.home}'"
    world.script(maker=by_turn(bash(prying), bash(outside), FIX, "Done."))
    result = await world.run()

    seen = world.requests("maker")[1].last
    assert "check.sh" in seen and "STASHED-SECRET" not in seen and "draft.txt" not in seen
    assert not (tmp_path / "hook-ran").exists()
    assert git(world.repo, "status", "-s") == "?? STATE.md\n?? draft.txt" and git(world.repo, "stash", "list")
    assert any("draft.txt" in event.text for event in result.events if event.kind == "warning")
    assert result.status == "verified" and world.worktrees() == []

    key, seen = world.model.api_key, world.requests("maker")[2].last
    assert (world.repo / "draft.txt").read_text() == "mine\n"
    assert "PATH=" in seen and "store.db" not in seen
    assert not any(key in json.dumps(request.body) for request in world.model.requests)
    assert not any(key.encode() in history_bytes(history) for history in await world.histories(result.id))
    assert files_holding(result.id, world.home) and not files_holding(key, world.home)
