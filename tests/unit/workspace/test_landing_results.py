"""Results that are landed together, discarded, or sent in a digest."""

import pytest
from activity_steps import make
from fake_github import FakeSlack
from harness import commit, git
from in_process import json_here, run_here
from temporalio.exceptions import ApplicationError

from loopwright import Client, LoopwrightError
from loopwright.client.home import Home
from loopwright.domain.runs.requests import VerifyRequest
from loopwright.domain.runs.schema import AdoptInput
from loopwright.features.reports.schema import DigestRequest


async def result(activities, command, check):
    run, _ = await make(activities, command, f"Do {command}", checks=[check])
    return await run.close("verified")


async def land(activities, *results):
    """Opens the run that lands them, and gives it its branch."""
    options = {"lands": [each.id for each in results], "base": "HEAD", "checks": [], "flaky_reruns": 0}
    run = await activities.open("Land them", kind=VerifyRequest, **options)
    merged = run.state.status.commit = run.opened.start.commit
    run.state.status.branch = (await activities.call("adopt", AdoptInput(run=run.run, commit=merged))).branch
    return run


async def test_results_land_together_on_todays_tip_and_a_squash_is_noticed(activities):
    repo = activities.repo
    one = await result(activities, "echo 1 > one", "test -e one")
    two = await result(activities, "echo 2 > two", "test -e two")
    tip = commit(repo, {"today": "new"})
    landing = await land(activities, one, two)
    await landing.check(landing.opened.start.commit)
    landed = await landing.close("verified")

    assert (landed.base, git(repo, "rev-parse", "HEAD")) == (tip, tip)
    assert [(each.id, each.met) for each in (await landing.status()).criteria] == [
        ("r1-check-1", True),
        ("r1-goal", None),
        ("r2-check-1", True),
        ("r2-goal", None),
    ]
    assert {"one", "two", "today"} <= set(git(repo, "ls-tree", "--name-only", landed.branch).split())
    assert {run["id"] for run in json_here(repo, "list", "--unmerged")["runs"]} == {one.id, two.id, landed.id}

    git(repo, "merge", "--squash", landed.branch)
    git(repo, "commit", "-qm", "Squash")
    assert await Home().unmerged() == []
    with pytest.raises(ApplicationError, match="merged already"):
        await land(activities, one)


async def test_results_that_clash_do_not_land_until_they_are_repaired(activities):
    one = await result(activities, "echo 1 > one", "test -e one && test ! -e two")
    commit(activities.repo, {"two": "2\n"})
    landing = await land(activities, one)
    assert (await landing.check(landing.opened.start.commit)).outcome == "gaps"
    await landing.close("unverified")

    repair, work = await make(activities, "rm two", continues=landing.run.id, checks=[], flaky_reruns=0)
    evidence = await repair.evidence(await repair.check(work.commit))
    assert (evidence.criteria[0].met, activities.show(work, "one")) == (True, "1")


async def test_a_discarded_result_goes_and_memory_learns_why(activities):
    repo, status = activities.repo, await result(activities, "echo 1 > one", "test -e one")
    git(repo, "checkout", "-q", status.branch)
    with pytest.raises(LoopwrightError, match="checked out"):
        await (await Client().get(status.id)).discard("Too early")
    git(repo, "checkout", "-q", "main")
    assert "Say why, with --reason" in run_here(repo, "discard", status.id).stderr
    assert json_here(repo, "discard", status.id, "--reason", "We never add files")["discarded"]

    (lesson,) = (await Home().memory(repo).read()).entries
    assert lesson.source == f"discard of run {status.id}" and "We never add files" in lesson.text
    assert git(repo, "branch", "--list", "loopwright/*") == "" and await Home().unmerged() == []
    with pytest.raises(LoopwrightError, match="was discarded"):
        await Client().land([status.id])


async def test_a_failure_with_no_result_is_dismissed_with_no_reason(activities):
    failed = await (await activities.open()).close("stalled")
    assert json_here(activities.repo, "discard", failed.id)["dismissed"]


async def test_the_digest_is_sent_once_and_a_failed_delivery_is_shown(activities):
    status = await (await activities.open("Tell <!channel>")).close("verified")

    async def send(key):
        request = DigestRequest(key=key, runs=[status.id, "lost"], title="Morning")
        return (await activities.call("send_digest", request)).problems

    with FakeSlack() as slack:
        (activities.home / "config.toml").write_text(f'notify = ["{slack.target}"]')
        assert await send("a") == await send("a") == []
        (message,) = slack.messages
        slack.failures = 6
        await send("b")
        done = run_here(activities.repo, "digest", "--since", "1h", "--send")

    assert f"Verified (1)\n- {status.id}" in message["text"] and "never started" in message["text"]
    assert "<!channel>" not in message["text"] and slack.failures == 0
    assert done.returncode == 1 and f"{status.id}: Could not notify" in done.stdout
    assert status.id not in (await Home().reports().digest(0.001)).model_dump_json()
