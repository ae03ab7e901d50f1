"""Rubrics, receipts, and verifying on its own."""

import json

from harness import FIX, commit
from in_process import run_here

from loopwright.testing import after_trying, bash, by_turn, steps, verdict


async def test_each_criterion_has_evidence_and_a_receipt_and_is_checked_again_with_no_model_or_key(world):
    goal = "Make it 42.\n\nDone when:\n- it has a 2 (run: grep -q 2 answer.txt)"
    rubric = world.repo / "done.md"
    commit(
        world.repo,
        {"done.md": "- It is small (measured via: wc -c < answer.txt; exit 1)\n- The notes say why"},
    )
    world.script(
        maker=by_turn(FIX, "Done.", bash("touch NOTES"), "Done."),
        verifier=steps(lambda request: verdict(request, failing={"r2": "No notes"}), after_trying(verdict)),
    )
    run = await world.start(goal, rubric=rubric)
    rubric.write_text("- Changed after the start (run: false)")
    result = await run.result()

    assert (result.status, result.iterations) == ("verified", 2)
    assert [(c.id, c.met) for c in result.criteria] == [
        (id, True) for id in ("check-1", "r1", "r2", "g1", "goal")
    ]
    assert result.criteria[1].check.excerpt == "3\n" and "No notes" in world.requests("maker")[2].last
    assert "/done.md" in world.requests("maker")[0].text

    receipt = run_here(world.repo, "receipt", result.id).stdout
    for words in (
        result.base,
        result.commit,
        "the answer is 42",
        "exit status 1",
        "claude-haiku-5-5",
        "Cost",
    ):
        assert words in receipt

    world.model.requests.clear()
    done = run_here(world.repo, "verify", result.id, "--json", env={"ANTHROPIC_API_KEY": ""})
    again = json.loads(done.stdout)
    assert (done.returncode, again["commit"], again["cost_usd"]) == (0, result.commit, 0)
    assert world.model.requests == []
