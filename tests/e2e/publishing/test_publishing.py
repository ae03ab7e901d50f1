"""Publishing as a run ends, with a scripted model and a fake GitHub."""

import os
import signal

import pytest
from fake_github import TOKEN, FakeGitHub
from harness import CHECK, FIX, commit, files_holding, history_bytes, reaches, until

from loopwright import Client
from loopwright.testing import bash, by_turn

PR = {"pull_request": True}


@pytest.fixture(scope="module")
def _github(_shared):
    with FakeGitHub() as github, github.serving(_shared):
        yield github


@pytest.fixture
def github(_github, world):
    _github.host(world.repo)
    return _github


def warnings(status):
    return " ".join(event.text for event in status.events if event.kind == "warning")


async def test_a_verified_goal_gets_a_draft_pull_request_and_nobody_sees_the_token(world, github):
    world.script(maker=by_turn(bash("env; echo 42 > answer.txt"), "Done."))
    github.faults = [(403, {"message": "Slow down"}, {"Retry-After": 0})]
    status = world.json("goal", "Make the answer 42", "--check", CHECK, "--pr")

    (pull,) = github.pulls
    assert (status["status"], status["pull_request"]) == ("verified", pull["html_url"])
    assert pull["draft"] and pull["body"].startswith("<!-- loopwright") and "the answer is 42" in pull["body"]
    assert "# verified" in pull["body"] and github.branches()[pull["head"]["ref"]] == status["commit"]
    seen = [history_bytes(history) for history in await world.histories(status["id"])]
    assert not files_holding(TOKEN, world.home)
    seen.append(repr([vars(request) for request in world.model.requests]).encode())
    assert not any(secret.encode() in data for data in seen for secret in (TOKEN, f"{github.url}/"))


def test_a_fan_out_gets_one_pull_request_for_all_its_pieces(world, github, tmp_path):
    plan = tmp_path / "plan.json"
    plan.write_text('{"pieces": [{"id": "answer", "goal": "Make the answer 42"}]}')
    world.script(maker=by_turn(FIX, "Done."))
    status = world.json("fanout", "Do it all", "--plan", plan, "--check", CHECK, "--pr")

    (pull,) = github.pulls
    assert status["pull_request"] == pull["html_url"]
    assert github.branches()[pull["head"]["ref"]] == status["commit"]


async def test_a_crash_after_posting_duplicates_nothing(world, github):
    worker, killed = world.stack.find().worker_pid, []

    def crash():
        if not killed:
            os.kill(worker, signal.SIGKILL)
            killed.append(worker)

    github.add_issue()
    github.after_writing = crash
    run = await world.start(publish=PR | {"comment_on": 1})
    await until(lambda: killed and not world.stack.find())
    world.stack.up()
    status = await run.result()

    assert [post.kind for post in status.published] == ["pull_request", "comment"] and not warnings(status)
    assert github.requests.count(("POST", "/repos/octo/widgets/pulls")) == len(github.comments) == 1


async def test_an_unverified_branch_is_not_pushed_but_the_comment_says_why(world, github):
    world.script(maker=by_turn(bash("echo 43 > answer.txt"), "Done."))
    github.add_issue()
    status = await world.run(max_iterations=1, publish=PR | {"comment_on": 1})

    assert status.branch and list(github.branches()) == ["main"] and not github.pulls
    assert "# max_iterations" in github.comments[0]["body"]


async def test_a_failure_to_publish_is_only_a_warning(world, github):
    github.faults = [(502, b"", {})] * 2 + [(403, {"message": "Resource not accessible"}, {})]
    status = await world.run(publish=PR)

    assert (status.status, status.pull_request) == ("verified", None)
    assert "Resource not accessible" in warnings(status) and "502" not in warnings(status)


async def test_a_closed_pull_request_stays_closed(world, github):
    github.pulls.append({"state": "closed", "head": {"label": "octo:loopwright/shut"}, "html_url": "its-url"})
    status = await world.run(id="shut", publish=PR)

    assert "is closed" in warnings(status) and len(github.pulls) == 1 and list(github.branches()) == ["main"]


async def test_a_cancel_ends_the_wait_for_a_rate_limit_and_keeps_the_result(world, github):
    github.faults = [(429, {"message": "Slow down"}, {"Retry-After": 3000})]
    run = await world.start(publish=PR)
    await reaches(run, lambda status: status.step.startswith("publish again in 50m"))
    status = await run.cancel()

    assert status.status == "verified" and "rate limit" in warnings(status) and len(github.requests) == 1


async def test_a_triage_proposes_each_fix_and_files_each_flake(world, github, as_shipped):
    world.script(maker=by_turn(FIX, "Done."))
    commit(world.repo, {"flaky.sh": "if [ -e seen ]; then rm seen; else touch seen; exit 1; fi\n"})
    run = await Client().triage(repo=world.repo, checks=[CHECK, "sh flaky.sh"], publish=PR | {"issues": True})
    status = await run.result()

    by_kind = {finding.kind: finding for finding in status.failures}
    assert [pull["head"]["ref"] for pull in github.pulls] == [by_kind["bug"].branch], status.answer
    assert [issue["title"] for issue in github.issues] == ["Flaky: `sh flaky.sh`"], status.answer


def test_with_no_token_nothing_is_spent(world, github):
    with github.serving(world, GITHUB_TOKEN=""):
        done = world.cli("goal", "Make the answer 42", "--check", CHECK, "--pr")
    assert done.returncode == 2 and "GITHUB_TOKEN" in done.stderr and not world.model.requests
