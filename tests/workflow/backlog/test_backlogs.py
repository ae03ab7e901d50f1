"""A backlog's tasks, with real branches and one ledger."""

import asyncio
import re

import pytest
from harness import git, reaches, with_an_identity
from owners_page import owner

from loopwright import Client, LoopwrightError
from loopwright.client.home import Home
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
        task("six") | {"title": "Touch six 修正"},
    ]
    result = await (await Client().backlog(tasks, repo=real_flow.repo, budget=6, id="night")).result()

    assert [(each.status, each.branch) for each in result.tasks] == [
        ("verified", "loopwright/touch-one"),
        ("verified", "loopwright/touch-two"),
        ("blocked", None),
        ("blocked", None),
        ("out_of_budget", None),
        ("verified", "loopwright/touch-six-修正"),
    ]
    _, two, vague, late, greedy, _ = result.tasks
    assert not result.succeeded and result.reason.startswith("3 of 6 tasks succeeded")
    assert "Which one?" in vague.reason and "after task 3" in late.reason and late.id is None
    assert 0.3 < greedy.cost_usd <= 1 and "budget of $1.00" in greedy.reason
    assert f"continue {greedy.id} --budget" in result.next_step
    assert vague.asks and "then loopwright continue night" in result.next_step
    log = git(real_flow.repo, "log", "--format=%cn: %s", "--first-parent", f"main..{two.branch}").split("\n")
    assert log == ["Owner: Touch two", "Owner: Merge loopwright/touch-six-修正", "Owner: Touch one"]
    assert [each.path for each in (await (await Client().get("night/task-2")).status()).changes] == ["two"]
    trend = await Home().reports().trend()
    assert (trend.whole.goals, trend.whole.verified, trend.cost_usd) == (5, 3, result.cost_usd)

    assert two.id in (await real_flow.cli("diff", "night")).stderr
    assert two.id in (await real_flow.cli("discard", "night/task-1", "--reason", "No")).stderr
    ready = (await Home().reports().inbox()).ready.items
    assert [each.id for each in ready if not each.can_land and "you discarded" in each.detail] == [two.id]
    assert "which you discarded" in (await real_flow.cli("status", two.id)).stdout
    async with owner() as client:
        page = (await client.get("run", params={"id": two.id})).text
    assert "which you discarded" in page and "Land anyway…" in page
    assert not any(offer in page for offer in (">Land<", "Pull request…", f"merge {two.branch}"))
    landed = await (await Client().land(["night"])).result()
    assert git(real_flow.repo, "diff", "--name-only", "main", landed.branch).split() == ["six"]


def makers(flow):
    return sorted(re.search(r"Touch (\w+)", each.text)[1] for each in flow.requests("maker") if not each.turn)


async def test_a_list_that_is_run_again_buys_only_what_an_answer_has_freed(real_flow, monkeypatch):
    real_flow.script(maker=make)
    tasks, client = [task("vague"), task("late", 1)], Client()
    runs = await asyncio.gather(*(client.backlog(tasks, repo=real_flow.repo, id=id) for id in "ab"))
    first, second = sorted([await run.result() for run in runs], key=lambda run: run.tasks[0].earlier)
    assert makers(real_flow) == ["vague"] and second.tasks[0].earlier and not second.succeeded

    night = await client.get(first.id)
    with pytest.raises(LoopwrightError, match="give that task's id"):
        await night.continue_("The blue one")
    monkeypatch.setattr("loopwright.features.reports.io.inbox._LIVE_SECONDS", 0)
    reports = Home().reports()
    assert "asks a question" in str((await reports.inbox()).failed)
    answered = await (await client.get(first.tasks[0].id)).continue_("The blue one")
    assert "asks a question" not in str((await reports.inbox()).failed)
    again = await (await night.continue_()).result()  # It waits for the revision.
    assert again.succeeded and [each.earlier for each in again.tasks] == [True, False]
    assert again.tasks[0].id == answered.id and real_flow.show(again.tasks[1], "vague") == "vague"
    assert (await (await client.get(f"{again.id}/task-1")).status()).id == first.tasks[0].id
    assert (await night.status()).status == "completed" and again.tasks[0].branch == "loopwright/touch-vague"
    assert again.tasks[0].cost_usd > (await answered.status()).cost_usd > 0
    assert {run.id for run in await client.runs(status="completed")} >= {"a", "b", again.id}
    digest = await Home().reports().digest()
    assert not digest.failed and not digest.waiting

    real_flow.log.clear()
    reordered = [task("late", 2), task("vague") | {"title": "touch   vague "}]
    last = await (await client.backlog(reordered, repo=real_flow.repo)).result()
    assert last.succeeded and not last.children and len(real_flow.calls("open_run")) == 1


async def test_each_task_has_its_pull_request_and_one_that_failed_to_open_is_not_bought_again(
    real_flow, github
):
    real_flow.script(maker=make)
    github.add_issue("Words of a stranger", "Touch one", login="eve")
    github.push("loopwright/touch-two", {"theirs": "1"})
    tasks = [{"issue": 1, "title": "Words of a stranger", "checks": ["test -e one"]}, task("two", 1)]
    options = {"repo": real_flow.repo, "publish": {"pull_request": True, "base": "nowhere"}}
    night = await Client().backlog(tasks, **options)
    failed = await night.result()
    assert failed.status == "error" and "could not be published" in failed.reason
    assert all(each.status == "verified" and each.unpublished for each in failed.tasks)
    assert "stranger" not in failed.goal + failed.id + failed.tasks[0].branch

    follow = {"pull_request": True, "follow": True}
    preview = await Home().backlogs().preview(tasks, **options | {"publish": follow})
    assert preview.most_usd == 40 and "pull request that it lacks" in preview.tasks[0].reason
    again = await (await night.continue_(publish={"pull_request": True})).result()
    assert again.succeeded and makers(real_flow) == ["one", "two"] and (await night.status()).succeeded
    one, two = github.pulls
    assert [each.pull_request for each in again.tasks] == [one["html_url"], two["html_url"]]
    assert "Closes #1" in one["body"] and "Closes" not in two["body"]
    assert "It builds on `loopwright/resolve-issue-1`" in two["body"]
    assert again.tasks[1].branch == "loopwright/touch-two-2"


async def test_a_live_backlog_takes_tasks_and_works_on_while_one_waits_for_approval(real_flow):
    real_flow.script(maker=make)
    real_flow.local_activities, client = False, Client()
    options = {"require_approval": True, "agents_at_once": 1, "budget": 4}
    night = await client.backlog([task("one")], repo=real_flow.repo, **options)
    await reaches(night, "waiting")
    await night.pause()
    await night.add_task(task("two"))
    await night.resume()
    assert len((await night.add_task(task("two"))).tasks) == 2
    for bad, why in [(task("three", 9), "`after` names 9"), ("Touch two", "other text"), (" ", "empty")]:
        with pytest.raises(LoopwrightError, match=why):
            await night.add_task(bad)
    asking = await reaches(night, lambda run: len(run.requests) == 2)
    one, two = asking.tasks
    assert asking.next_step.startswith(
        f"loopwright diff {one.id}, then loopwright approve {night.id} {one.request}"
    )
    await night.steer("Be brief")
    assert (await (await client.get(one.id)).cancel()).status == "cancelled"

    closing = real_flow.hold("notify", lambda _: len(real_flow.calls("tally_tasks")) > 0)
    await night.approve(two.request)
    await night.result()
    workflow = real_flow.client.get_workflow_handle(night.id)
    await workflow.signal("add_task", "Touch three")
    closing.set()
    await workflow.result()
    ended = await night.status()
    assert [each.status for each in ended.tasks] == ["cancelled", "verified", "blocked"]
    assert "added as the backlog ended" in ended.tasks[2].reason

    real_flow.local_activities = True
    again = await (await client.backlog([task("one"), "Touch three"], repo=real_flow.repo)).result()
    ended = await night.status()
    assert ended.tasks[0].retried_by == again.tasks[0].id and "continue" not in ended.next_step
    (failed,) = (await Home().reports().digest(status=["cancelled"])).failed
    assert [each.details[-1] for each in failed.tasks] == ["Next: Nothing. It was tried again, or settled."]
