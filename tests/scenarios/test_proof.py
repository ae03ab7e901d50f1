"""Rubrics, stages, several verifiers, receipts, and verifying on its own."""

import json
import threading

import pytest
from harness import CHECK, FIX, FIXER, commit, git, reaches

from loopwright import Client, LoopwrightError
from loopwright.client.home import Home
from loopwright.testing import Fault, answer, bash, by_turn, steps, verdict

STAGED = """\
---
staged: true
---
## Draft
- There is a draft (run: test -e draft)

## Final
- There is a final copy (run: test -e final)
"""


@pytest.fixture
def rubric(world):
    def write(text):
        commit(world.repo, {"done.md": text})
        return world.repo / "done.md"

    return write


async def test_checks_rubric_and_goal_each_give_criteria_with_their_own_evidence(world, rubric):
    goal = "Make it 42.\n\nDone when:\n- it has a 2 (run: grep -q 2 answer.txt)"
    path = rubric("- It is small (measured via: wc -c < answer.txt; exit 1)\n- The notes say why")
    world.script(
        maker=by_turn(FIX, "Done.", bash("touch NOTES"), "Done."),
        verifier=steps(lambda request: verdict(request, failing={"r2": "No notes"}), verdict),
    )
    run = await world.start(goal, rubric=path)
    path.write_text("- Changed after the start (run: false)")
    result = await run.result()

    assert (result.status, result.iterations) == ("verified", 2)
    assert [(c.id, c.met) for c in result.criteria] == [
        (id, True) for id in ("check-1", "r1", "r2", "g1", "goal")
    ]
    assert result.criteria[1].check.excerpt == "3\n" and "No notes" in world.requests("maker")[2].last
    assert "/done.md" in world.requests("maker")[0].text


async def test_groups_have_verifiers_of_their_own_in_parallel_and_all_must_pass(world, rubric):
    agents = {
        ".claude/agents/verifier.md": "---\nname: verifier\n---\nBe suspicious.",
        ".claude/agents/security.md": "---\nname: security\nmodel: sonnet\ntools: Read\n---\nInjection!",
    }
    commit(world.repo, agents)
    both = threading.Barrier(2, timeout=60)

    def judge(request):
        both.wait()
        return verdict(request, failing={"r1": "It leaks"} if "r1" in request.criteria else {})

    world.script(maker=FIXER, verifier=judge)
    path = rubric("## Security (verifier: security)\n- Nothing leaks\n\n## Docs\n- It is documented")
    result = await world.run(rubric=path, max_iterations=1)

    assert result.status == "max_iterations" and "It leaks" in result.reason
    assert [criterion.met for criterion in result.criteria] == [True, False, True, True]
    rest, security = sorted(world.requests("verifier"), key=lambda request: request.model)
    assert (security.criteria, rest.criteria) == (["r1"], ["check-1", "r2", "goal"])
    assert security.model == "claude-sonnet-5-6" and "bash" not in security.tools
    assert "Injection" in security.system and "Injection" not in rest.system and "suspicious" in rest.system


async def test_one_broken_verifier_among_several_leaves_it_unverified(world, rubric):
    world.script(
        maker=FIXER, verifier=lambda request: Fault(400) if "r1" in request.criteria else verdict(request)
    )
    result = await world.run(rubric=rubric("## Security (verifier)\n- Nothing leaks"))
    assert (result.status, result.criteria[1].met) == ("unverified", None)


async def test_stages_are_met_in_order_and_earlier_ones_must_hold(world, rubric):
    moves = (
        bash("touch draft"),
        "1",
        bash("mv draft final"),
        "2",
        bash("touch draft; echo 42 > answer.txt"),
        "3",
    )
    world.script(maker=by_turn(*moves))
    result = await world.run(rubric=rubric(STAGED))

    assert (result.status, result.iterations) == ("verified", 3)
    assert [stage.name for stage in result.stages] == ["Draft", "Final"]
    assert git(world.repo, "diff", "--name-only", "main", result.stages[0].commit) == "draft"
    assert world.requests("verifier")[0].criteria == ["r1"]
    assert (
        "stage 2 of 2" in world.requests("maker")[2].last
        and "There is a draft" in world.requests("maker")[4].last
    )


async def test_a_failed_stage_leaves_the_last_good_one_intact(world, rubric):
    world.script(maker=by_turn(bash("touch draft"), "1", bash("rm draft; touch mess"), "2"))
    result = await world.run(rubric=rubric(STAGED), max_iterations=2)

    (good,) = result.stages
    assert (
        result.status == "max_iterations"
        and git(world.repo, "rev-parse", f"{result.branch}~1") == good.commit
    )
    assert good.commit[:12] in world.cli("status", result.id).stdout


async def test_a_result_has_a_receipt_and_is_checked_again_with_no_model_or_key(world):
    result = await world.run()
    receipt = world.cli("receipt", result.id).stdout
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

    done = world.cli("verify", result.id, "--json", env={"ANTHROPIC_API_KEY": ""})
    again = json.loads(done.stdout)
    assert (done.returncode, again["commit"], again["cost_usd"]) == (0, result.commit, 0)
    assert world.model.requests == []


async def test_checking_again_does_not_accept_what_was_never_accepted(world):
    world.script(maker=FIXER, verifier=lambda request: verdict(request, failing={"goal": "No"}))
    run = await world.start(max_iterations=1)
    await run.result()
    assert (await (await run.recheck()).result()).status == "unverified"


async def test_anyones_branch_can_be_judged(world, rubric):
    path = rubric(f"- The check passes (run: {CHECK})\n- Only the answer changed")
    for branch, text in (("right", "42\n"), ("wrong", "43\n")):
        git(world.repo, "checkout", "-qb", branch, "main")
        commit(world.repo, {"answer.txt": text})
    git(world.repo, "checkout", "-q", "main")
    commit(world.repo, {"unrelated": "x"})

    assert world.cli("verify", "--ref", "right", "--rubric", path).returncode == 0
    assert world.cli("verify", "--ref", "wrong", "--rubric", path).returncode == 1
    (judged,) = world.model.requests
    assert judged.criteria == ["r1", "r2"] and "+42" in judged.text and "unrelated" not in judged.text
    with pytest.raises(LoopwrightError, match="nothing to judge"):
        await Client().verify("right", repo=world.repo)
    with pytest.raises(LoopwrightError, match="--base"):
        await Client().verify("main", repo=world.repo, checks=[CHECK])


@pytest.mark.parametrize("form", ["./answer.txt", "{repo}/answer.txt"])
async def test_a_path_is_protected_as_the_shell_completes_it(world, form):
    result = await world.run(protect=[form.format(repo=world.repo)], max_iterations=1)
    assert result.status == "max_iterations" and result.guard.concerns[0].subject == "answer.txt"
    with pytest.raises(LoopwrightError, match="not a pattern"):
        await world.start(protect=["!"])


def test_a_drafted_rubric_reads_back(world, tmp_path):
    criteria = [
        {"group": "Works", "text": "The check passes", "command": "test $(cat answer.txt) = 42"},
        {"group": "Docs", "text": "README.md names\nthe answer", "command": None},
    ]
    world.script(drafter=by_turn(bash("ls"), answer({"criteria": criteria})))
    (tmp_path / "draft.md").write_text(world.cli("rubric", "draft", "Make it 42").stdout)

    read = world.json("rubric", "check", tmp_path / "draft.md")["criteria"]
    assert [criterion["command"] for criterion in read] == ["test $(cat answer.txt) = 42", None]
    assert "check.sh" in world.requests("drafter")[1].last


async def test_gc_saves_dirty_work_keeps_running_work_and_forgets_only_transcripts(own_world):
    world = own_world
    done = await world.start()
    await done.result()
    world.script(maker=by_turn(bash("echo half > work"), bash("sleep 600")))
    live, dead = await world.start(), await world.start()
    for run in (live, dead):
        await reaches(run, lambda status: "sleep" in status.activity)
    await (await world.temporal()).get_workflow_handle(dead.id).terminate()
    await dead.result()

    before = world.worktrees()
    assert "Would remove 1 worktree" in world.cli("gc", "--dry-run", "--older-than", "0.01").stdout
    assert world.worktrees() == before and world.json("logs", done.id)["messages"]
    assert (await Home().gc()).transcripts == []
    report = await Home().gc(older_than=0.01)

    assert [(each.removed, each.reason) for each in report.worktrees] == [(False, f"{live.id} is running.")]
    assert world.show(await dead.status(), "work") == "half"
    assert world.json("logs", done.id)["messages"] == [] and world.json("logs", live.id)["messages"]
    assert (await done.receipt()).outputs == {"check-1": "the answer is 42\n"}
