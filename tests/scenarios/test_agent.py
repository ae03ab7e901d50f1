"""The agent's tools, and every way that a reply can stop."""

import json

import pytest
from harness import FIX, commit, files_holding, git, history_bytes

from loopwright.domain.agent.tools import EDITOR
from loopwright.testing import Reply, bash, by_turn, call, calls, say, steps


def _stopping(reply, reason):
    return Reply(reply.content, stop_reason=reason)


async def test_the_editor_views_creates_and_changes_files(world):
    world.script(
        maker=by_turn(
            calls(call(EDITOR, command="view", path="."), call(EDITOR, command="view", path="answer.txt")),
            call(EDITOR, command="str_replace", path=f"{world.repo}/answer.txt", old_str="41", new_str="42"),
            call(EDITOR, command="create", path="new/é.txt", file_text="b\n"),
            call(EDITOR, command="insert", path="new/é.txt", insert_line=0, insert_text="a"),
            "Done.",
        )
    )
    result = await world.run()

    assert "check.sh" in world.requests("maker")[1].last and "1\t41" in world.requests("maker")[1].last
    assert result.status == "verified" and world.show(result, "new/é.txt") == "a\nb"


async def test_a_mistaken_call_is_explained_to_the_model(world):
    mistakes = {
        "no tool": call("rm"),
        "`command` is missing": call("bash"),
        "matches 0 places": call(EDITOR, command="str_replace", path="answer.txt", old_str="7", new_str=""),
        "Nothing is stored": call("read_output", id="x"),
        "nowhere": call(EDITOR, command="view", path="nowhere"),
    }
    world.script(maker=by_turn(calls(*mistakes.values(), bash("echo \0")), FIX, "Done."))

    assert (await world.run()).status == "verified"
    results = world.requests("maker")[1].messages[-1]["content"]
    for words, result in zip(mistakes, results, strict=False):
        assert result["is_error"] and words in result["content"]


@pytest.mark.parametrize("reason", ["max_tokens", "schema_enforcement_failed", "something_new"])
async def test_an_unusable_reply_is_discarded_and_its_calls_never_run(world, reason):
    world.script(maker=steps(_stopping(bash("touch ran"), reason), FIX, "Done."))
    result = await world.run()

    first, retry, _ = world.requests("maker")
    assert git(world.repo, "diff", "--name-only", "main", result.branch) == "answer.txt"
    assert retry.messages == first.messages
    assert retry.max_tokens == first.max_tokens * (2 if reason == "max_tokens" else 1)


async def test_paused_and_empty_replies_leave_a_valid_conversation(world):
    world.script(
        maker=steps(say("Wait.", "pause_turn"), say(" "), Reply([]), FIX, say("Ok", "stop_sequence"))
    )
    result = await world.run()
    assert (result.status, result.iterations) == ("verified", 3)


async def test_the_earlier_models_get_requests_that_they_accept(world):
    result = await world.run(preset="earlier")
    assert [cost.model for cost in result.costs if cost.role == "verifier"] == ["claude-haiku-4-5"]
    assert result.status == "verified"


async def test_the_maker_reaches_neither_the_checkout_nor_the_key(world, bwrap):
    commit(world.repo, {"keep.txt": "mine\n"})
    prying = f"echo theirs > '{world.repo}/keep.txt'; env; cat /proc/*/environ; ls '{world.home}'"
    world.script(maker=by_turn(bash(prying), FIX, "Done."))
    result = await world.run()

    key = world.model.api_key
    assert (world.repo / "keep.txt").read_text() == "mine\n" and git(world.repo, "status", "-s") == ""
    assert "PATH=" in world.requests("maker")[1].last and "store.db" not in world.requests("maker")[1].last
    assert not any(key in json.dumps(request.body) for request in world.model.requests)
    assert not any(key.encode() in history_bytes(history) for history in await world.histories(result.id))
    assert files_holding(result.id, world.home) and not files_holding(key, world.home)
