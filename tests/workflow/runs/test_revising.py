"""Sending an ended goal back, bringing it up to date, and landing it over a conflict."""

import pytest
from harness import FIX, commit, git

from loopwright import Client, LoopwrightError
from loopwright.domain.runs.status import RunStatus
from loopwright.testing import bash, by_turn, call

QUICK = {"flaky_reruns": 0}


def making(command, words="Done."):
    """The maker runs the command, unless its goal is a conflict, which it resolves with both sides."""

    def first(request):
        return bash("sed -i '/^[<=>]\\{7\\}/d' notes" if "left conflicts in" in request.text else command)

    return by_turn(first, words)


async def noted(real_flow, name, **options):
    """Return a verified result that adds its name to the notes."""
    real_flow.script(maker=making(f"echo 42 > answer.txt; echo {name} >> notes", f"I noted {name}."))
    return await real_flow.run(id=name, **QUICK | options)


async def sent_back(name, *feedback, **options):
    return await (await (await Client().get(name)).continue_(*feedback, **options)).result()


def history(repo, status):
    return git(repo, "rev-list", f"{status.base}..{status.branch}").split()


async def test_feedback_adds_to_the_same_branch_and_lists_show_the_newest_run(real_flow):
    repo, first = real_flow.repo, await noted(real_flow, "one")
    git(repo, "switch", "-q", first.branch)
    owners = commit(repo, {"mine": "kept"})
    git(repo, "switch", "-q", "main")
    with pytest.raises(LoopwrightError, match='loopwright continue one "FEEDBACK"'):
        await (await Client().get("one")).steer("Too late")

    real_flow.script(maker=making("cp mine copy"))
    second = RunStatus(**await real_flow.json("continue", "one", "Copy my file (run: false)"))

    assert (second.status, second.branch, second.goal) == ("verified", first.branch, first.goal)
    assert history(repo, second) == [second.commit, owners, first.commit]
    assert real_flow.show(second, "copy") == "kept"
    assert [(each.id, each.command) for each in second.criteria][1:] == [("goal", None), ("feedback-1", None)]
    assert "I noted one." in real_flow.requests("maker")[-1].text
    assert "feedback-1" in real_flow.requests("verifier")[-1].criteria
    assert "I noted one." not in real_flow.requests("verifier")[-1].text
    assert [run.id for run in await Client().runs()] == [second.id]
    assert (second.continues, (await real_flow.json("status", "one"))["continued_by"]) == ("one", second.id)


async def test_plain_json_answers_a_makers_question(real_flow):
    real_flow.script(maker=call("report_blocked", reason="Is it 42 or 43?"))
    asked = await real_flow.run(id="asks", **QUICK)
    assert asked.status == "blocked" and 'loopwright continue asks "' in asked.next_step

    real_flow.script(maker=by_turn(FIX, "Done."))
    given = {"continues": "asks", "feedback": "The first"}
    done = await real_flow.client.execute_workflow(
        "Goal", given, id="answered", task_queue=real_flow.queue, result_type=RunStatus
    )

    assert (done.status, done.goal, real_flow.show(done, "answer.txt")) == ("verified", asked.goal, "42")
    for role in ("maker", "verifier"):
        assert all(words in real_flow.requests(role)[-1].text for words in ("Is it 42 or 43?", "The first"))


async def test_a_rebase_needs_a_maker_only_for_a_conflict_and_leaves_one_commit(real_flow):
    repo, first = real_flow.repo, await noted(real_flow, "one")
    tip, bought = commit(repo, {"other": "new"}), len(real_flow.requests("maker"))
    clean = await sent_back("one", rebase=True)
    assert (clean.status, clean.base, clean.branch) == ("verified", tip, first.branch)
    assert history(repo, clean) == [clean.commit] and len(real_flow.requests("maker")) == bought

    (repo / "answer.txt").unlink()
    commit(repo, {})  # This conflict leaves no markers, so every check passes on it.
    real_flow.script(maker=call("report_blocked", reason="They contradict each other."))
    failed = await sent_back("one", rebase=True)
    assert failed.status == "blocked" and "in answer.txt were not resolved" in failed.reason
    assert (failed.base, failed.commit) == (clean.base, clean.commit) and history(repo, failed) == [
        clean.commit
    ]

    tip = commit(repo, {"answer.txt": "41\n", "notes": "theirs\n"})
    real_flow.script(maker=making("true"))
    resolved = await sent_back("one", rebase=True)
    assert (resolved.status, resolved.base, history(repo, resolved)) == ("verified", tip, [resolved.commit])
    assert sorted(real_flow.show(resolved, "notes").split()) == ["one", "theirs"]
    assert {each.path for each in resolved.changes} == {"answer.txt", "notes"}


async def test_a_pull_request_gets_the_revision_on_top_of_what_was_pushed_to_it(real_flow, github):
    repo, first = real_flow.repo, await noted(real_flow, "one", publish={"pull_request": True})
    theirs = github.push(first.branch, {"suggested": "by a reviewer"})
    upstream = github.push("main", {"notes": "upstream\n"})

    real_flow.script(maker=making("touch more"))
    second = await sent_back("one", "Add more", rebase=True)

    assert (second.status, second.base, second.pull_request) == ("verified", upstream, first.pull_request)
    assert len(github.pulls) == 1 and github.branches()[first.branch] == second.commit
    assert {first.commit, theirs} < set(history(repo, second))
    assert {each.path for each in second.changes} == {"answer.txt", "notes", "suggested", "more"}


async def test_land_resolves_conflicts_with_the_tip_and_between_results(real_flow):
    repo = real_flow.repo
    await noted(real_flow, "one")
    await noted(real_flow, "two")
    tip = commit(repo, {"notes": "theirs\n"})
    landed = await (await Client().land(["one", "two"], **QUICK)).result()

    assert (landed.status, landed.base, landed.judged_commit is not None) == ("verified", tip, True)
    assert [child.phase for child in landed.children] == ["merge", "merge"]
    notes = [git(repo, "show", f"{each}:notes").split() for each in history(repo, landed)]
    assert list(map(sorted, notes)) == [["one", "theirs", "two"], ["one", "theirs"]]
    assert {each.id for each in landed.criteria if each.met} == {"r1-check-1", "r1-goal"}
