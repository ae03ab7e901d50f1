"""The commits that whole runs leave on their branches."""

import pytest
from harness import FIX, commit, git

from loopwright import Client
from loopwright.testing import bash, by_turn

QUICK = {"flaky_reruns": 0}


def told(message):
    return f"Done.\n\n```commit\n{message}\n```"


def log(repo, run, form="%s"):
    return git(repo, "log", "--reverse", f"--format={form}", f"{run.base}..{run.branch}").split("\n")


@pytest.fixture
def repo(real_flow):
    git(real_flow.repo, "config", "user.name", "Ada Owner")
    git(real_flow.repo, "config", "user.email", "ada@example.org")
    return real_flow.repo


async def test_two_iterations_become_one_commit_of_the_owners(real_flow, repo):
    commit(repo, {"CONTRIBUTING.md": "# Style\nTabs.\n# Commits\nName the area.\n"}, "core: add a guide")
    wrong, right = told("core: try 43"), told("core: answer 42\n\nIt was one short. Fixes #7")
    real_flow.script(maker=by_turn(bash("echo 43 > answer.txt"), wrong, FIX, right))

    run = await real_flow.run(id="one", sign_off=True, branch_prefix="ada/", **QUICK)

    assert (run.status, run.branch, run.closing_words) == ("verified", "ada/one", "Done.")
    assert log(repo, run, "%H %P %ae %ce") == [f"{run.commit} {run.base} ada@example.org ada@example.org"]
    assert run.commit_message == "core: answer 42\n\nIt was one short. See #7"
    trailers = "Loopwright-Run: one\nSigned-off-by: Ada Owner <ada@example.org>"
    assert git(repo, "log", "-1", "--format=%B", run.branch) == f"{run.commit_message}\n\n{trailers}"
    assert (run.judged_commit, run.proof.level, len(run.changes)) == (run.commit, "tested", 1)
    shown = real_flow.requests("maker")[0].system
    assert "core: add a guide" in shown and "Name the area." in shown and "Tabs." not in shown
    assert "-43\n+42" in (await real_flow.json("diff", "one", "--iteration", "2"))["diff"]
    assert "It has 1 to 2." in (await real_flow.cli("diff", "one", "--iteration", "3")).stderr
    first, _ = (await real_flow.json("report", "one"))["drafts"]
    assert "+43" in first["diff"]["files"][0]["lines"]


async def test_a_failed_run_is_marked_and_its_revision_takes_it_in(real_flow, repo, monkeypatch):
    monkeypatch.setenv("LOOPWRIGHT_DESCRIBE_COMMITS", "true")
    tries = (bash("echo 43 > answer.txt"), "Done.", bash("echo 44 > answer.txt; touch new"), told("Try 44"))
    real_flow.script(maker=by_turn(*tries))
    failed = await real_flow.run(id="fails", max_iterations=2, **QUICK)
    assert (log(repo, failed), failed.commit_message, failed.caveat) == (["Unverified: Try 44"], "", "")

    real_flow.script(maker=by_turn(FIX, "Done."), describer=told("Answer 42"))
    mended = await (await (await Client().get("fails")).continue_()).result()

    assert (mended.status, mended.branch, log(repo, mended)) == ("verified", failed.branch, ["Answer 42"])
    (asked,) = real_flow.requests("describer")
    assert "haiku" in asked.model and "-41\n+42" in asked.text and "b/new" in asked.text
