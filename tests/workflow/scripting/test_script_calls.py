"""What the functions of a script do, with real activities."""

from harness import CHECK, FIX, git, reaches

from loopwright import Client
from loopwright.client.home import Home
from loopwright.testing import answer, by_turn, steps


async def test_a_script_uses_commands_schemas_approval_and_ends_on_verified_work(real_flow, tmp_path):
    source = f"""
before = await run({CHECK!r})
number = {{"type": "object", "properties": {{"n": {{"type": "integer"}}}}, "required": ["n"]}}
data = await agent("Count", schema={{**number, "additionalProperties": False}})
lost = await agent("Hello", agent="nobody")
work = await agent("Fix it", isolated=True)
said = await approve("Take it?", on=work)
print(before.exit_code, before.output, data["n"] + 1, lost.status, said.reason, (await distill()).reason)
await verify(work, goal="The answer is 42")
"""
    fixer = by_turn(FIX, "Fixed.")
    real_flow.script(assistant=lambda request: answer({"n": 6}) if request.schema else fixer(request))
    (script := tmp_path / "script.py").write_text(source)
    run = await Client().run(script, repo=real_flow.repo, checks=[CHECK])
    waiting = await reaches(run, "waiting")
    assert waiting.requests[0].question == "Take it?"
    await run.approve(reason="Gladly")
    status = await run.result()
    assert (status.status, status.output["status"]) == ("verified", "verified"), status.reason
    assert real_flow.show(status, "answer.txt") == "42"
    assert status.criteria and all(criterion.met for criterion in status.criteria)
    printed = " ".join(event.text for event in status.events)
    assert "1 the answer is 41 7 error Gladly Learning is off." in printed
    assert real_flow.worktrees() == []


async def test_a_goal_is_held_to_its_own_budget(real_flow, tmp_path):
    (script := tmp_path / "script.py").write_text('(await goal("Fix it", budget=0.001)).reason')
    status = await (await Client().run(script, repo=real_flow.repo, checks=[CHECK])).result()
    assert "could exceed the budget of $0.001" in status.output and not status.cost_usd


async def test_a_loop_of_loops_leaves_one_branch(real_flow):
    args = {"goals": [{"goal": "Make the answer 42", "checks": [CHECK]}]}
    status = await (await Client().run("loop-of-loops", repo=real_flow.repo, args=args, id="loops")).result()
    assert (status.status, status.branch) == ("verified", "loopwright/loops"), status.reason
    assert [path.name for path in (real_flow.repo / ".git/refs/heads/loopwright").iterdir()] == ["loops"]


async def test_a_written_script_is_checked_shown_approved_and_saved(real_flow):
    good = "await agent('Say hello')"
    real_flow.script(
        scripter=steps(answer({"script": f"{good}\nagnet()"}), answer({"script": good})), assistant="Hi"
    )
    status = await real_flow.json("run", "--task", "Greet", "--save", "greet")
    assert (status["status"], status["answer"]) == ("waiting", good)
    assert "agnet" in real_flow.requests("scripter")[1].text
    assert real_flow.requests("assistant") == []
    assert (real_flow.repo / ".loopwright/workflows/greet.py").read_text() == f"{good}\n"
    run = await Client().get(status["id"])
    await run.approve()
    assert (await run.result()).output == "Hi"


async def test_a_typo_costs_nothing_and_a_failed_scripts_goal_can_be_landed(real_flow, tmp_path):
    first, script = "fix = await goal('Make the answer 42', branch=False)", tmp_path / "script.py"
    script.write_text(f"{first}\nprnit(fix)")
    refused = await real_flow.cli("run", str(script), "--check", CHECK)
    assert refused.returncode == 2 and "prnit" in refused.stderr and real_flow.model.requests == []

    script.write_text(f"{first}\nfix.gaps[7]")
    failed = await (await Client().run(script, repo=real_flow.repo, checks=[CHECK], id="s")).result()
    (goal,) = (child.id for child in failed.children)
    assert failed.status == "error" and goal in failed.reason and "`loopwright land s`" in failed.reason
    assert [run.id for run in await Home().unmerged()] == [goal]

    landed = await (await Client().land(["s"])).result()
    assert landed.status == "verified" and real_flow.show(landed, "answer.txt") == "42", landed.reason
    git(real_flow.repo, "merge", landed.branch)
    assert await Home().unmerged() == []


async def test_a_cancelled_script_names_its_verified_goal_which_can_be_discarded(real_flow, tmp_path):
    (script := tmp_path / "script.py").write_text(
        "await goal('Make the answer 42', branch=False)\nawait approve('More?')"
    )
    run = await Client().run(script, repo=real_flow.repo, checks=[CHECK])
    await reaches(run, "waiting")
    ended = await run.cancel()
    assert ". It had verified 1 goal" in ended.reason and ended.next_step.startswith("loopwright land ")
    (goal,) = await Home().unmerged()
    await (await Client().get(goal.id)).discard("Not needed")
    assert await Home().unmerged() == [] and "land" not in (await run.status()).reason
