"""A result's fate in all that a user reads, from the real store, git and an imitation of GitHub."""

import shutil

import pytest
from activity_steps import distill_task, make
from fake_github import FakeGitHub
from harness import commit, git
from in_process import json_here, run_here

from loopwright import Client, LoopwrightError
from loopwright.client.home import Home
from loopwright.domain.runs.requests import VerifyRequest
from loopwright.domain.runs.schema import AdoptInput
from loopwright.domain.runs.status import Ending
from loopwright.features.memory.logic.briefing import consult
from loopwright.features.memory.schema.entries import Memory, MemoryEntry
from loopwright.features.publishing.schema.workflow import PublishInput
from loopwright.features.triage.logic.digest import after_rollback, digest_of
from loopwright.features.triage.schema.findings import TriageFinding
from loopwright.features.triage.schema.workflow import TriageRequest
from loopwright.settings import load_settings
from loopwright.workers.fates import FateWatcher


async def result(activities, command="echo 42 > answer.txt", **options):
    run, _ = await make(activities, command, **options)
    return await run.close("verified")


async def status(run):
    return await (await Client().get(run.id)).status()


def squash(repo, branch, files=None):
    git(repo, "merge", "-q", "--squash", branch)
    commit(repo, files or {}, "Squash")


@pytest.fixture
def hub(activities, monkeypatch):
    with FakeGitHub() as fake:
        for name, value in fake.environ.items():
            monkeypatch.setenv(name, value)
        fake.host(activities.repo)
        yield fake


async def proposed(activities):
    run, _ = await make(activities, "echo 42 > answer.txt", publish={"pull_request": True})
    await run.record()
    asked = PublishInput(run=run.key, ending=Ending(status="verified", reason=""), attempt=1)
    (post,) = run.state.status.published = (await activities.call("publish_results", asked)).posts
    run.state.status.pull_request = post.url
    return await run.close("verified")


async def test_nothing_says_to_merge_a_result_that_is_merged_and_its_edits_outlive_the_repository(activities):
    repo, (opened, _) = activities.repo, await make(activities, "echo 42 > answer.txt")
    assert (await opened.status()).fate is None
    run = await opened.close("verified")
    await activities.call("note_session", distill_task(opened))
    assert run.fate == "open" and run.next_step.endswith(f"merge {run.branch}")
    assert run.branch in (state := (repo / "STATE.md").read_text()) and "merge" not in state

    squash(repo, run.branch, {"mine": "by hand\n"})
    views = [("receipt", run.id), ("status", run.id), ("wait", run.id), ("list", "--json"), ("digest",)]
    for view in [*views, ("report", run.id), ("report", run.id, "--format", "markdown")]:
        shown = run_here(repo, *view).stdout
        assert "edit" in shown.lower() and f"merge {run.branch}" not in shown, view
    with pytest.raises(LoopwrightError, match="is merged, so it cannot be discarded"):
        await (await Client().get(run.id)).discard("No")

    shutil.rmtree(repo)
    assert json_here(activities.home, "status", run.id)["fate"] == "edited"
    patch = run_here(activities.home, "diff", run.id, "--edits").stdout
    assert "+by hand" in patch and "answer.txt" not in patch


def test_an_older_note_does_not_tell_the_next_maker_to_merge():
    note = MemoryEntry(section="session", text="Run a ended. Next: merge loopwright/a.", ours=True)
    told = consult(Memory(entries=[note]), "A goal").model_dump_json()
    assert "Run a ended." in told and "merge" not in told


async def test_a_chain_is_one_result_whose_cost_is_the_sum(activities):
    first = await result(activities)
    second = await result(activities, "echo 1 > more", continues=first.id, feedback="More")
    assert second.id in (await status(first)).next_step
    assert [each.id for each in await Home().unmerged()] == [second.id]

    squash(activities.repo, second.branch)
    assert [(await status(each)).fate for each in (first, second)] == ["merged", "merged"]
    digest, trend = await Home().reports().digest(), await Home().reports().trend()
    spend = pytest.approx(first.cost_usd + second.cost_usd)
    assert [(each.id, each.cost_usd) for each in digest.verified] == [(second.id, spend)]
    assert (digest.cost_usd, trend.results.cost_per_merged_usd, trend.results.merged) == (spend, spend, 1)


async def test_landed_results_share_the_fate_of_their_landing(activities):
    repo, one = activities.repo, await result(activities, "echo 1 > one")
    two = await result(activities, "echo 2 > two")
    run = await activities.open("Land", kind=VerifyRequest, lands=[one.id, two.id], base="HEAD", checks=[])
    merged = run.state.status.commit = run.opened.start.commit
    run.state.status.branch = (await activities.call("adopt", AdoptInput(run=run.run, commit=merged))).branch
    landing = await run.close("verified")

    git(repo, "branch", "-D", one.branch)
    assert (await status(one)).next_step.endswith(f"merge {landing.branch}")
    squash(repo, landing.branch, {"one": "rewritten"})
    assert [(await status(each)).fate for each in (one, two, landing)] == ["edited"] * 3
    assert b"+rewritten" in await (await Client().get(one.id)).edits()
    assert (await Home().reports().trend()).results.edited == 2


async def test_a_triage_stops_asking_for_fixes_that_are_merged_or_gone(activities):
    repo, fix = activities.repo, await result(activities)
    git(repo, "checkout", "-qb", "rollback")
    commit(repo, {"old": "1"})
    git(repo, "checkout", "-q", "main")
    texts = {"cause": "", "error": "", "next_step": "", "repro": None}
    found = TriageFinding(tests=["t"], kind="bug", action="fixed", evidence=[], **texts)
    run = await activities.open("Triage", kind=TriageRequest)
    findings = [after_rollback(found, branch) for branch in (fix.branch, "rollback")]
    run.state.submission = await run.put(digest_of(findings, []))
    triage = await run.close("completed")
    assert (await status(triage)).next_step == f"Review and merge {fix.branch}, rollback"

    squash(repo, fix.branch)
    assert (await status(triage)).next_step == "Review and merge rollback"
    git(repo, "branch", "-D", "rollback")
    after = await status(triage)
    assert after.fate is None and "merge" not in after.model_dump_json(
        include={"answer", "failures", "next_step"}
    )


async def test_a_pull_request_decides_though_the_checkout_is_never_pulled(activities, hub):
    run, watcher = await proposed(activities), FateWatcher(activities.store)
    git(activities.repo, "branch", "-D", run.branch)
    asked = len(hub.requests)
    assert (await status(run)).fate == "open" and await Home().unmerged() and len(hub.requests) == asked

    hub.close(1)
    await watcher.look(load_settings())
    assert (await status(run)).fate == "discarded" and "Review" not in (await status(run)).next_step
    hub.reopen(1)
    assert (await Home().reports().digest()).verified[0].fate == "open"

    hub.push(run.branch, {"mine": "by hand\n"})
    hub.push("main", {"upstream": "1\n"})
    hub.merge(1, "rebase", delete_branch=True)
    assert (await Home().reports().trend()).results.edited == 1
    patch = await (await Client().get(run.id)).edits()
    assert b"+by hand" in patch and b"upstream" not in patch


async def test_a_squashed_pull_request_is_merged_even_if_nothing_can_be_fetched(activities, hub):
    run = await proposed(activities)
    hub.merge(1, "squash")
    shutil.rmtree(activities.repo)
    await FateWatcher(activities.store).look(load_settings())
    assert (await status(run)).fate == "merged"


async def test_a_repository_given_as_a_url_is_not_fetched_for_a_status(activities, hub, monkeypatch):
    opened, work = await make(activities, "echo 42 > answer.txt", repo=f"file://{hub.bare}")
    git(hub.bare, "branch", "result", work.commit)
    opened.state.status.branch = "result"
    run = await opened.close("verified")
    with monkeypatch.context() as patch:
        patch.setattr("loopwright.adapters.host.fates.refresh_fates.__defaults__", (None, lambda _: False))
        assert (await status(run)).fate == "open"  # The clone has never had the branch.
    hub.delete_branch(run.branch)
    assert (await status(run)).fate == "discarded"
    git(hub.bare, "update-ref", "refs/heads/main", run.commit)
    assert (await status(run)).fate == "merged"
