"""Publishing as a run ends, with a scripted model and a fake GitHub."""

import os
import signal

import pytest
from fake_github import TOKEN, FakeGitHub
from forking import forked_workers
from harness import CHECK, files_holding, history_bytes, until, with_an_identity

from loopwright.testing import bash, by_turn


@pytest.fixture(scope="module")
def _github(_shared):
    with FakeGitHub() as github, forked_workers(), github.serving(_shared):
        yield github


@pytest.fixture
def github(_github, world):
    _github.host(world.repo)
    return _github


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


async def test_a_crash_after_posting_duplicates_nothing(world, github, lean):
    worker, killed = world.stack.find().worker_pid, []

    def crash():
        if not killed:
            os.kill(worker, signal.SIGKILL)
            killed.append(worker)

    github.add_issue()
    github.after_writing = crash
    with_an_identity(world.repo)
    run = await world.start(publish={"pull_request": True, "comment_on": 1})
    await until(lambda: killed and not world.stack.find())
    world.stack.up()
    status = await run.result()

    assert [post.kind for post in status.published] == ["pull_request", "comment"]
    assert "warning" not in [event.kind for event in status.events]
    assert github.requests.count(("POST", "/repos/octo/widgets/pulls")) == len(github.comments) == 1
