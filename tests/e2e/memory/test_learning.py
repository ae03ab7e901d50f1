"""Consult, distill, recheck. The model is scripted: this shows the plumbing, and no learning."""

from activity_steps import proposing
from harness import FIX, STRUGGLE, git, with_an_identity
from in_process import run_here
from memory_entries import FACT, entries

from loopwright.testing import by_turn, verdict


async def test_a_run_leaves_checked_facts_and_a_recheck_needs_no_key(world):
    of_the_branch = FACT | {"text": "The answer is 42.", "command": "cat answer.txt", "shows": "42"}
    lesson = {"kind": "lesson", "text": "Read a check before running it."}
    world.script(
        maker=by_turn(STRUGGLE, FIX, "Done."),
        distiller=proposing(FACT, of_the_branch, lesson),
        confirmer=verdict,
    )
    with_an_identity(world.repo)
    result = await world.run()

    (fact, other), (lesson,), (session,) = (entries(world.repo, s) for s in ("facts", "lessons", "session"))
    assert (fact.proof.command, fact.run, fact.only_on) == ("cat check.sh", result.id, None)
    assert (other.only_on, lesson.cites) == (result.branch, [result.id])
    assert result.id in session.text and "= 42" in world.requests("confirmer")[0].text
    assert "the answer is 41" in world.requests("distiller")[0].text
    assert [cost.role for cost in result.costs] == ["maker", "verifier", "distiller", "confirmer"]
    assert not any(event.kind == "warning" for event in result.events)
    assert result.id in run_here(world.repo, "memory", "why", fact.id).stdout

    git(world.repo, "merge", "-q", result.branch)
    assert run_here(world.repo, "memory", "recheck", env={"ANTHROPIC_API_KEY": ""}).returncode == 0
    assert [entry.only_on for entry in entries(world.repo, "facts")] == [None, None]
