"""Where a revision starts, and what it keeps of the runs before it."""

import pytest
from activity_steps import make
from harness import commit, git
from temporalio.exceptions import ApplicationError

from loopwright import Client, LoopwrightError
from loopwright.client.session import make_request
from loopwright.domain.runs.requests import GoalRequest, VerifyRequest
from loopwright.domain.runs.schema import FinishInput, Unfinished


@pytest.fixture
async def first(activities):
    run, _ = await make(activities, "echo 42 > answer.txt", context="The bug report")
    run.state.evidence = activities.no_evidence
    return await run.close("verified")


async def revise(activities, earlier, **options):
    """Open a revision, and end it as its workflow would if it were cancelled at once."""
    run = await activities.open("Ignored", continues=earlier.id, **options)
    status, start = run.state.status, run.opened.start
    status.base, status.commit, status.branch = (
        run.opened.start_base or run.run.base,
        start.commit,
        start.branch,
    )
    await run.close("cancelled")
    return await run.spec()


async def test_an_old_id_stands_for_the_newest_run_which_must_have_ended(activities, first):
    await revise(activities, first, feedback="One", context="A log")
    spec = await revise(activities, first, feedback="Two", checks=["false"])

    assert [each.id for each in spec.criteria] == ["check-1", "goal", "feedback-1", "feedback-2"]
    assert (spec.goal, spec.options.checks) == (first.goal, ["sh check.sh"])
    assert "`checks`, `goal`" in " ".join(spec.warnings)
    assert spec.request.context == "The bug report" and spec.request.continues != first.id
    assert [(each.status, each.feedback) for each in spec.legacy.runs] == [
        ("verified", "One"),
        ("cancelled", "Two"),
    ]
    key = await activities.store.find_run(first.id)
    assert await activities.store.revision_to_land(key) == key
    newest = await activities.store.status(await activities.store.newest_revision(key))
    assert f"status {newest.id}," in (await activities.store.status(key)).next_step

    live = await activities.open(continues=first.id)
    with pytest.raises(ApplicationError, match=f"{live.run.id} is still running"):
        await activities.open(continues=first.id)


async def test_a_revision_adds_to_the_exempt_tests_and_names_each_once(activities, first):
    await revise(activities, first, allow_failing=["test_a"])
    await revise(activities, first)
    spec = await revise(activities, first, allow_failing=["test_b"])
    assert sorted(spec.options.allow_failing) == ["test_a", "test_b"]


async def test_a_revision_from_temporal_may_use_the_id_again(activities, first):
    spec = await revise(activities, first, id=first.id, feedback="More")
    assert spec.adds_to.name == first.branch


async def test_a_round_that_fails_pushes_nothing_to_a_repository_given_as_a_url(activities):
    async def finished(command, ending, **options):
        run, work = await make(activities, command, repo=f"file://{activities.repo}", **options)
        status, work = run.state.status, Unfinished(id=run.run.id, commit=work.commit, status=ending)
        done = await activities.call("finish", FinishInput(run=run.key, work=work, may_ask=False))
        status.commit, status.branch = done.commit, done.branch
        return await run.close(ending)

    first = await finished("echo 42 > answer.txt", "verified")
    await finished("touch half", "stalled", continues=first.id, round="new")
    assert git(activities.repo, "rev-parse", first.branch) == first.commit


async def test_the_owners_commits_are_found_on_a_renamed_branch(activities, first):
    repo = activities.repo
    git(repo, "branch", "-m", first.branch, "fix/first")
    git(repo, "switch", "-q", "fix/first")
    git(repo, "branch", "-m", "fix/second")
    owners = commit(repo, {"mine": "kept"})
    spec = await revise(activities, first, feedback="More")
    assert (spec.start, spec.adds_to.name) == (owners, "fix/second")


async def test_the_owners_commits_are_found_on_the_branch_that_a_revision_had_to_leave(activities, first):
    repo = activities.repo
    git(repo, "switch", "-q", first.branch)
    run, _ = await make(activities, "touch more", continues=first.id, feedback="More")
    beside = await run.close("verified")
    assert beside.branch == f"{first.branch}-2" and not (await revise(activities, first)).merges

    owners = commit(repo, {"mine": "kept"})
    spec = await revise(activities, first, feedback="Again")
    assert (spec.start, [each.commit for each in spec.merges]) == (beside.commit, [owners])


async def test_land_takes_the_last_verified_work_if_a_revision_failed(activities, first):
    run, _ = await make(activities, "touch wrong", continues=first.id, feedback="More")
    await run.close("cancelled")
    landing = await activities.open("Land", kind=VerifyRequest, lands=[first.id], base="HEAD")
    assert landing.opened.start.commit == first.commit
    assert any(run.run.id in text for kind, text in landing.opened.notes if kind == "warning")


@pytest.mark.parametrize("update", [("merge", "-q", "--no-edit"), ("rebase", "-q")])
async def test_upstreams_commits_that_the_owner_took_in_are_not_part_of_the_change(activities, first, update):
    repo, tip = activities.repo, commit(activities.repo, {"upstream": "new"})
    git(repo, "switch", "-q", first.branch)
    git(repo, *update, "main")
    spec = await revise(activities, first, feedback="More")
    assert (spec.base, spec.start) == (tip, git(repo, "rev-parse", first.branch))


@pytest.mark.parametrize("edits", [{}, {"answer.txt": "42\nand more\n"}])
async def test_feedback_on_a_merged_result_is_a_new_result(activities, first, edits):
    git(activities.repo, "merge", "--squash", first.branch)
    tip = commit(activities.repo, edits, f"Squash\n\nLoopwright-Run: {first.id}")
    git(activities.repo, "branch", "-D", first.branch)
    assert (await (await Client().get(first.id)).status()).fate == ("edited" if edits else "merged")
    for asked in ({"continues": first.id, "rebase": True}, {"kind": VerifyRequest, "lands": [first.id]}):
        with pytest.raises(ApplicationError, match="merged already"):
            await activities.open(**asked, base="HEAD" if "lands" in asked else None)

    spec = await revise(activities, first, feedback="More")
    assert (spec.base, spec.start, spec.adds_to, spec.revises) == (tip, tip, None, "")
    assert spec.legacy.evidence is None


async def test_a_rebase_follows_the_branch_that_the_run_began_on_and_spares_what_is_shared(activities, first):
    repo = activities.repo
    with pytest.raises(ApplicationError, match="up to date already"):
        await activities.open(continues=first.id, rebase=True)
    tip = commit(repo, {"upstream": "new"})
    git(repo, "switch", "-qc", "elsewhere")
    commit(repo, {"unrelated": "work"})

    (private,) = (await revise(activities, first, rebase=True)).merges
    git(repo, "update-ref", f"refs/remotes/fork/{first.branch}", first.commit)
    (shared,) = (await revise(activities, first, rebase=True)).merges

    assert [(each.into, each.commit) for each in (private, shared)] == [(tip, first.commit), ("", tip)]


async def test_a_rebase_merges_the_tip_if_a_commit_of_the_owners_lies_under_a_revision(activities, first):
    git(activities.repo, "switch", "-q", first.branch)
    commit(activities.repo, {"mine": "kept"})
    git(activities.repo, "switch", "-q", "main")
    run, _ = await make(activities, "touch more", continues=first.id, feedback="More")
    await run.close("verified")
    tip = commit(activities.repo, {"upstream": "new"})

    (merge,) = (await revise(activities, first, rebase=True)).merges
    assert (merge.into, merge.commit, merge.label) == ("", tip, "main")


@pytest.mark.parametrize(
    ("fields", "named"),
    [({"feedback": "More"}, "need `continues`"), ({"continues": "a", "feedback": " "}, "is empty")],
)
def test_feedback_needs_words_and_a_run(fields, named):
    with pytest.raises(LoopwrightError, match=named):
        make_request(GoalRequest, goal="x", repo="/x", **fields)
