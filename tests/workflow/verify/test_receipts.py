"""Rubrics, receipts, and verifying on its own."""

import json

from harness import CHECK, FIX, commit

from loopwright import Client
from loopwright.testing import after_trying, bash, by_turn, steps, verdict


async def test_each_criterion_has_evidence_and_a_receipt_and_is_checked_again_with_no_model_or_key(real_flow):
    goal = "Make it 42.\n\nDone when:\n- it has a 2 (run: grep -q 2 answer.txt)"
    rubric = real_flow.repo / "done.md"
    commit(
        real_flow.repo,
        {"done.md": "- It is small (measured via: wc -c < answer.txt; exit 1)\n- The notes say why"},
    )
    real_flow.script(
        maker=by_turn(FIX, "Done.", bash("touch NOTES"), "Done."),
        verifier=steps(lambda request: verdict(request, failing={"r2": "No notes"}), after_trying(verdict)),
    )
    run = await Client().goal(goal, repo=real_flow.repo, checks=[CHECK], rubric=rubric)
    rubric.write_text("- Changed after the start (run: false)")
    result = await run.result()

    assert (result.status, result.iterations) == ("verified", 2)
    assert [(c.id, c.met) for c in result.criteria] == [
        (id, True) for id in ("check-1", "r1", "r2", "g1", "goal")
    ]
    assert result.criteria[1].check.excerpt == "3\n" and "No notes" in real_flow.requests("maker")[2].last
    assert "/done.md" in real_flow.requests("maker")[0].text

    receipt = (await real_flow.cli("receipt", result.id)).stdout
    for words in (
        result.base,
        result.commit,
        "the answer is 42",
        "exit status 1",
        "claude-haiku-5-5",
        "Cost",
    ):
        assert words in receipt

    real_flow.model.requests.clear()
    done = await real_flow.cli("verify", result.id, "--json", env={"ANTHROPIC_API_KEY": ""})
    again = json.loads(done.stdout)
    assert (done.returncode, again["commit"], again["cost_usd"]) == (0, result.commit, 0)
    assert real_flow.model.requests == []
