"""What a goal does with work that cannot be saved, and with an install that is refused."""

from harness import FIX, reaches

from loopwright.testing import by_turn, call


async def test_work_that_cannot_reach_the_branch_is_kept_with_the_reason(flow):
    flow.fail("save_work", "The repository is gone.")
    result = await flow.run()

    (kept,) = flow.fakes.worktrees
    (warning,) = (event.text for event in result.events if event.kind == "warning")
    assert result.status == "error" and kept in warning and "The repository is gone." in warning
    assert flow.fakes.worktrees[kept]["answer.txt"] == "42\n"


async def test_a_rejected_install_goes_back_to_the_maker_who_goes_on(flow):
    flow.script(maker=by_turn(call("request_install", packages=["shiny"], reason="It helps"), FIX, "Done."))
    run = await flow.start()
    await reaches(run, "waiting")
    await run.reject(reason="Too heavy")

    assert (await run.result()).status == "verified"
    decision = flow.calls("use_tool")[1].decision
    assert (decision.answer, decision.note) == ("rejected", "Too heavy")
