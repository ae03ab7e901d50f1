"""What verifiers and makers are told of a rubric, and what its stages leave behind."""

from activity_steps import make
from harness import commit, git
from in_process import run_here

from loopwright.domain.agent.schema import Prompt
from loopwright.domain.runs.requests import VerifyRequest
from loopwright.domain.runs.status import Stage
from loopwright.testing import bash, by_turn

STAGED = """\
---
staged: true
---
## Draft
- There is a draft (run: test -e draft)

## Final
- There is a final copy (run: test -e final)
"""


async def test_a_groups_verifier_has_its_own_criteria_model_tools_and_prompt(activities):
    agents = {
        ".claude/agents/verifier.md": "---\nname: verifier\n---\nBe suspicious.",
        ".claude/agents/security.md": "---\nname: security\nmodel: sonnet\ntools: Read\n---\nInjection!",
    }
    commit(activities.repo, agents)
    rubric = "## Security (verifier: security)\n- Nothing leaks\n\n## Docs\n- It is documented"
    run = await activities.open(rubric_text=rubric, checks=["true"], flaky_reruns=0)
    evidence = (await run.baseline()).evidence
    texts = dict.fromkeys(["files", "diff", "answer", "proposals"])
    for name, (_, model) in sorted(run.opened.verifiers.items()):
        values = {"verifier": name, "stage": 0}
        task = run.agent("verifier", Prompt(template="judge", values=values, texts=texts, evidence=evidence))
        task.conversation.persona, task.conversation.model = name, model
        await run.turn(task)

    rest, security = activities.requests("verifier")
    assert (security.criteria, rest.criteria) == (["r1"], ["check-1", "r2", "goal"])
    assert security.model == "claude-sonnet-5-6" and "bash" not in security.tools
    assert "Injection" in security.system and "Injection" not in rest.system and "suspicious" in rest.system


async def test_the_maker_hears_of_its_stage_and_the_last_good_one_stays_in_reach(activities):
    run, good = await make(activities, "touch draft", rubric_text=STAGED, checks=[], flaky_reruns=0)
    activities.script(maker=by_turn(bash("mv draft final"), "Done."))
    await run.converse()
    spoiled = await run.save()
    verdict, task = await run.check(spoiled.commit), run.agent()
    values = {"iteration": 3, "stage": 2, "stalls": 0, "cut_short": ""}
    task.message = Prompt(template="gaps", values=values, evidence=verdict.evidence)
    await run.turn(task)
    run.state.status.stages = [Stage(name="Draft", commit=good.commit)]
    await run.close("max_iterations")

    told = activities.requests("maker")[-1].last
    assert "stage 2 of 2" in told and "Not met: There is a draft" in told
    assert git(activities.repo, "rev-parse", f"{spoiled.branch}~1") == good.commit
    assert good.commit[:12] in run_here(activities.repo, "status", run.run.id).stdout


async def test_only_a_result_that_was_accepted_is_checked_again_as_accepted(activities):
    for status, accepted in (("max_iterations", False), ("verified", True)):
        earlier = await activities.open()
        await earlier.close(status)
        again = await activities.open(kind=VerifyRequest, rerun=earlier.run.id)
        assert (again.opened.rerun, again.opened.accepted) == (True, accepted)
