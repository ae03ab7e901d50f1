"""What the agent's tools do, and what the model is told of it."""

import uuid

from harness import FIX, processes

from loopwright.domain.common.names import EDITOR
from loopwright.testing import bash, by_turn, call, calls


async def test_the_editor_views_creates_and_changes_files(activities):
    answer = f"{activities.repo}/answer.txt"
    activities.script(
        maker=by_turn(
            calls(call(EDITOR, command="view", path="."), call(EDITOR, command="view", path="answer.txt")),
            call(EDITOR, command="str_replace", path=answer, old_str="41", new_str="42"),
            call(EDITOR, command="create", path="new/é.txt", file_text="b\n"),
            call(EDITOR, command="insert", path="new/é.txt", insert_line=0, insert_text="a"),
            "Done.",
        )
    )
    run = await activities.open()
    await run.converse()
    work = await run.save()

    viewed = activities.requests("maker")[1].last
    assert "check.sh" in viewed and "1\t41" in viewed
    assert (activities.show(work, "answer.txt"), activities.show(work, "new/é.txt")) == ("42", "a\nb")


async def test_a_mistaken_call_is_explained_to_the_model(activities):
    mistakes = {
        "no tool": call("rm"),
        "`command` is missing": call("bash"),
        "matches 0 places": call(EDITOR, command="str_replace", path="answer.txt", old_str="7", new_str=""),
        "Nothing is stored": call("read_output", id="x"),
        "nowhere": call(EDITOR, command="view", path="nowhere"),
    }
    activities.script(maker=by_turn(calls(*mistakes.values(), bash("echo \0")), FIX, "Done."))
    run = await activities.open()

    assert (await run.converse()).stop == "done" and activities.show(await run.save(), "answer.txt") == "42"
    results = activities.requests("maker")[1].messages[-1]["content"]
    for words, result in zip(mistakes, results, strict=False):
        assert result["is_error"] and words in result["content"]


async def test_unruly_commands_return_on_time(activities):
    marker = f"sleep 600.{uuid.uuid4().int % 10**9}"
    activities.script(maker=by_turn(bash("yes"), bash("cat"), bash(f"{marker} & echo left"), FIX, "Done."))
    run = await activities.open(command_timeout=2)

    assert (await run.converse()).stop == "done" and activities.show(await run.save(), "answer.txt") == "42"
    _, endless, waiting, forked, _ = activities.requests("maker")
    assert "time limit" in endless.last and len(endless.last) < 17_000
    assert "no output" in waiting.last and "left" in forked.last
    assert processes(marker) == []


async def test_the_same_call_with_the_same_result_is_a_loop(activities):
    activities.script(maker=bash("ls"))
    assert (await (await activities.open()).converse()).stop == "looping"
    assert len(activities.requests("maker")) == 5
