"""A backlog's tasks, with real branches and one ledger."""

import re

from harness import git, with_an_identity

from loopwright import Client
from loopwright.testing import Reply, bash, call


def make(request):
    """Touch the file that the task names. `vague` asks a question, and `greedy` never stops."""
    name = re.search(r"Touch (\w+)", request.text)[1]
    if name == "greedy":
        usage = {"output_tokens": request.max_tokens}
        return Reply(bash(f"echo {request.turn}").content, "tool_use", usage=usage)
    if name == "vague" and "The blue one" not in request.text:
        return call("report_blocked", reason="Which one?")
    return "Done." if request.turn else bash(f"echo {name} > {name}")


def task(name, *after):
    return {"title": f"Touch {name}", "checks": [f"test -e {name}"], "after": list(after)}


async def test_each_task_has_a_branch_and_a_share_and_holds_up_only_those_after_it(real_flow):
    real_flow.script(maker=make)
    with_an_identity(real_flow.repo)
    tasks = [
        task("one"),
        task("two", "touch  ONE", 6),
        task("vague"),
        task("late", 3),
        task("greedy"),
        task("six"),
    ]
    result = await (await Client().backlog(tasks, repo=real_flow.repo, budget=6, id="night")).result()

    assert [(each.status, each.branch) for each in result.tasks] == [
        ("verified", "loopwright/touch-one"),
        ("verified", "loopwright/touch-two"),
        ("blocked", None),
        ("blocked", None),
        ("out_of_budget", None),
        ("verified", "loopwright/touch-six"),
    ]
    _, two, vague, late, greedy, _ = result.tasks
    assert not result.succeeded and result.reason.startswith("3 of 6 tasks succeeded")
    assert "Which one?" in vague.reason and "after task 3" in late.reason and late.id is None
    assert 0.3 < greedy.cost_usd <= 1 and "budget of $1.00" in greedy.reason
    log = git(real_flow.repo, "log", "--format=%cn: %s", "--first-parent", f"main..{two.branch}").split("\n")
    assert log == ["Owner: Touch two", "Owner: Merge loopwright/touch-six", "Owner: Touch one"]
    assert [each.path for each in (await (await Client().get(two.id)).status()).changes] == ["two"]

    answered = await (await (await Client().get(vague.id)).continue_("The blue one")).result()
    shown = (await (await Client().get("night")).status()).tasks[2]
    assert (shown.id, shown.status) == (answered.id, "verified")

    assert two.id in (await real_flow.cli("diff", "night")).stderr
    landed = await (await Client().land(["night"])).result()
    assert git(real_flow.repo, "diff", "--name-only", "main", landed.branch).split() == [
        "one",
        "six",
        "two",
        "vague",
    ]
