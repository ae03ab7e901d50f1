"""A followed pull request with real rounds, a scripted model and a fake GitHub."""

import re

import pytest
from harness import CHECK, FIX, git, history_bytes, until

from loopwright import Client
from loopwright.testing import bash, by_turn, call

FOLLOW = {"pull_request": True, "follow": True}


@pytest.fixture(autouse=True)
def _quickly(real_flow, github, monkeypatch):
    monkeypatch.setenv("LOOPWRIGHT_BACKOFF", "0.03")
    github.roles["ann"] = "write"


async def following(run, holds):
    async def look():
        (found,) = (await run.status()).following
        return found if holds(found) else None

    return await until(look)


async def more_looks(flow, count):
    wanted = len(flow.calls("look_at_pull_request")) + count
    await until(lambda: len(flow.calls("look_at_pull_request")) >= wanted)


def replies(github):
    return [[each["body"].partition("\n\n")[2] for each in thread[1:]] for thread in github.threads(1)]


def maker(request):
    """It does what the newest comment says: the words after "Run:"."""
    asked = re.findall(r"\[(\d+)\] Run: ([^\n<]*)", request.text)
    if not asked:
        return by_turn(FIX, "Done.")(request)
    number, command = asked[-1]
    if "give up" in command:
        return by_turn(bash("touch half-done"), call("report_blocked", reason="Ask @ops first."))(request)
    return by_turn(bash(command), call("submit", answer=f"[{number}] Did it."))(request)


async def test_a_round_that_fails_says_why_and_does_not_spoil_the_next(real_flow, github):
    real_flow.script(maker=maker)
    run = await Client().goal("Make the answer 42", repo=real_flow.repo, checks=[CHECK], publish=FOLLOW)
    first = await run.result()
    github.review(1, "ann", comments=[("answer.txt", 1, "Run: give up")])
    await until(lambda: all(replies(github)))
    held = real_flow.hold("publish_results")
    github.review(1, "ann", comments=[("answer.txt", 1, "Run: touch notes")])
    await until(lambda: len(real_flow.calls("publish_results")) == 3)
    theirs = github.push(first.branch, {"theirs": "pushed during the round"})
    held.set()
    await until(lambda: all(replies(github)))

    head = github.sha(1)
    assert replies(github) == [
        ["The maker is blocked: Ask `@ops` first.\n\nNothing was changed: it needs a person's decision."],
        [f"Did it.\n\nThe verified revision is {head}."],
    ]
    assert git(github.bare, "diff", "--name-only", theirs, head) == "notes"
    assert git(github.bare, "rev-list", f"{first.commit}..{head}").split() == [head, theirs]
    assert git(real_flow.repo, "rev-parse", first.branch) == head
    *_, outrun, _ = (await run.status()).following[0].runs
    assert f"Loopwright-Run: {outrun}" in git(github.bare, "log", "-1", head)  # Its work was kept.
    assert "give up" not in real_flow.requests("verifier")[-1].text
    made, judged = (real_flow.requests(role)[-1].text for role in ("maker", "verifier"))
    assert re.search(r"is met: \[\d\] Run: touch notes", judged) and "sound reason" in judged
    assert "3,000 characters" in made and "3,000 characters" not in judged
    assert len(await Client().runs()) == 1

    real_flow.local_activities = False
    github.comment(1, "ann", "Run: echo half > done; touch begun; sleep 600")
    await until(lambda: list(real_flow.home.glob("worktrees/*/tree/begun")))
    github.merge(1, "squash")
    ended = await following(run, lambda it: not it.is_live)
    assert (ended.state, ended.rounds, (await run.status()).fate) == ("merged", 4, "merged")
    assert github.comments[-1]["body"].endswith("was merged first.") and github.sha(1) == head


async def test_it_waits_for_the_owners_revision_and_a_cancel_stops_it_and_its_round(real_flow, github):
    real_flow.script(maker=maker)
    assert "Give --pr too" in (await real_flow.cli("goal", "Make it 42", "--follow")).stderr
    await real_flow.run(id="it", publish={"pull_request": True})
    done = await real_flow.cli("continue", "it", "--follow")
    assert done.returncode == 0 and "goes on in the background" in done.stdout
    assert [each.id for each in await Client().runs()] == ["it"]
    run = await Client().get("it")

    real_flow.script(maker=by_turn(bash("touch mine"), "Done."))
    held = real_flow.hold("publish_results")
    own = await run.continue_("Add a file")
    await more_looks(real_flow, 1)  # One that began before the revision might yet see the review.
    github.review(1, "ann", comments=[("answer.txt", 1, "Run: true")])
    await more_looks(real_flow, 3)
    assert (await own.status()).following[0].rounds == 0

    real_flow.local_activities = False
    await until(lambda: len(real_flow.calls("publish_results")) == 2)
    real_flow.script(maker=bash("touch begun; sleep 600"))
    held.set()
    await until(lambda: list(real_flow.home.glob("worktrees/*/tree/begun")))
    (round_id,) = (await following(own, lambda it: it.rounds)).runs
    (stopped,) = (await real_flow.json("cancel", "it"))["following"]

    assert (stopped["state"], stopped["reason"]) == ("stopped", "A person cancelled it.")
    assert (await (await Client().get(round_id)).status()).status == "cancelled"
    assert replies(github) == [["Nothing was changed: the revision was cancelled."]]

    real_flow.script(maker=call("report_blocked", reason="No."))
    assert "goes on in the background" in (await real_flow.cli("resume", "it")).stdout
    await until(lambda: len(replies(github)[0]) == 2)  # The review is taken up again.
    await real_flow.client.get_workflow_handle(stopped["workflow_id"]).terminate(reason="enough")
    assert "terminated in Temporal (enough)" in (await real_flow.cli("status", "it")).stdout


async def test_a_triages_fix_is_followed_too(real_flow, github):
    real_flow.script(maker=maker)
    run = await Client().triage(repo=real_flow.repo, checks=[CHECK], reruns=1, publish=FOLLOW)
    (finding,) = (triage := await run.result()).failures
    assert triage.next_step == f"Review and merge {triage.published[0].url}"
    github.comment(1, "ann", "Run: touch notes")
    await until(lambda: len(github.comments) == 2)

    assert github.comments[1]["body"].endswith(f"The verified revision is {github.sha(finding.branch)}.")
    assert (await (await Client().get(finding.run)).status()).following[0].rounds == 1
    history = await real_flow.client.get_workflow_handle(f"follow/{run.id}/1").fetch_history()
    assert b"touch notes" not in history_bytes(history)
    await run.cancel()
