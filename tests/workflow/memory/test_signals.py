"""Which runs buy a distiller, and on which tier. The model is scripted."""

import json

from activity_steps import proposing
from harness import CHECK, FIX, git
from memory_entries import FACT, entries

from loopwright.testing import Fault, bash, by_turn, call, verdict


def learners(result):
    """Name each learning role with its model's family."""
    return {it.role: it.model.split("-")[1] for it in result.costs if it.role in ("distiller", "confirmer")}


async def test_a_smooth_run_buys_only_the_check_of_its_makers_proposals(real_flow):
    real_flow.script(maker=by_turn(FIX, "Done."))
    smooth = await real_flow.run(learn=True)
    assert learners(smooth) == {} and real_flow.calls("compile_dossier") == []
    assert smooth.id in entries(real_flow.repo, "session")[0].text

    real_flow.script(maker=by_turn(FIX, call("remember", **FACT), "Done."), confirmer=verdict)
    assert learners(await real_flow.run(learn=True)) == {"confirmer": "haiku"}
    assert [fact.text for fact in entries(real_flow.repo, "facts")] == [FACT["text"]]


async def test_a_gap_buys_a_cheap_distiller_and_a_hard_failure_the_top(real_flow):
    real_flow.script(
        maker=by_turn(bash("echo 43 > answer.txt"), "Done.", FIX, "Done."), distiller=proposing()
    )
    assert learners(await real_flow.run(learn=True)) == {"distiller": "haiku"}
    assert "1 iteration did not pass" in real_flow.requests("distiller")[0].text

    real_flow.script(
        maker=by_turn(bash("echo 43 > answer.txt"), "Done.", bash("echo 4 > answer.txt"), "Done.")
    )
    assert learners(await real_flow.run(learn=True, max_iterations=2)) == {"distiller": "fable"}


async def test_a_failed_run_exits_1_and_no_learn_leaves_memory_alone(real_flow):
    real_flow.script(maker="Done.")
    flags = "--check", CHECK, "--max-iterations", "1", "--no-learn", "--json"
    done = await real_flow.cli("goal", "Make it 42", *flags, env={"LOOPWRIGHT_LEARN": "true"})
    assert (done.returncode, json.loads(done.stdout)["status"]) == (1, "max_iterations")
    assert git(real_flow.repo, "status", "-s") == "" and real_flow.requests("distiller") == []


async def test_a_run_whose_maker_never_answered_writes_nothing(real_flow):
    real_flow.script(maker=Fault(400))
    result = await real_flow.run(learn=True)
    assert result.status == "error" and not (real_flow.repo / "STATE.md").exists()
