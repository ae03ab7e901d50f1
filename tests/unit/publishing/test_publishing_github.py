"""The adapters, against a fake GitHub on loopback."""

import subprocess
import time

import pytest
from fake_github import REPOSITORY, TOKEN, FakeGitHub
from harness import commit, git, make_repo

from loopwright import LoopwrightError
from loopwright.adapters.git.remotes import destination
from loopwright.domain.runs.requests import GoalRequest
from loopwright.domain.workspace.environment import CommandOptions
from loopwright.features.publishing.io.github import LONGEST_LOGS, GitHub
from loopwright.features.publishing.io.remote import push, require_private_token
from loopwright.features.publishing.logic import GitHubBusy, PostDraft

DRAFT = PostDraft(("tag",), "Title", "Text")
NEWER = PostDraft(("tag",), "Title", "Newer")


@pytest.fixture
def repo(tmp_path):
    return make_repo(tmp_path / "repo")


@pytest.fixture
def fake(monkeypatch, repo):
    with FakeGitHub() as fake:
        for name, value in fake.environ.items():
            monkeypatch.setenv(name, value)
        fake.host(repo)
        yield fake


@pytest.fixture
def github(fake):
    return GitHub(lambda: fake.url)


def push_head(repo, fake):
    push(str(repo), repo / ".git", git(repo, "rev-parse", "HEAD"), "result", fake.url)


async def propose(github, draft):
    found = await github.find_pull_request(REPOSITORY, "result")
    return await github.put_pull_request(REPOSITORY, "result", None, draft, found)


async def test_a_pull_request_is_updated_unless_a_person_rewrote_it(fake, github, repo):
    push_head(repo, fake)
    assert await propose(github, DRAFT) == await propose(github, NEWER)
    (pull,) = fake.pulls
    assert (pull["body"], pull["draft"], pull["base"]["ref"]) == (NEWER.body, True, "main")

    pull["body"] = "Mine"
    await propose(github, DRAFT)
    assert pull["body"] == "Mine"


async def test_a_repository_without_drafts_gets_a_plain_pull_request(fake, github, repo):
    push_head(repo, fake)
    fake.faults = [(422, {"message": "Draft pull requests are not supported in this repository."}, {})]
    await github.put_pull_request(REPOSITORY, "result", "main", DRAFT, None)
    assert [(pull["title"], pull.get("draft")) for pull in fake.pulls] == [("Draft: Title", None)]


@pytest.mark.parametrize(
    ("association", "role", "kind", "posts"),
    [("MEMBER", "triage", "User", 2), ("CONTRIBUTOR", "maintain", "User", 1), ("NONE", "read", "Bot", 1)],
)
async def test_a_strangers_marker_does_not_stand_for_our_post(fake, github, association, role, kind, posts):
    fake.roles["eve"] = role
    await github.put_issue(REPOSITORY, DRAFT)
    await github.put_comment(REPOSITORY, 1, DRAFT)
    for post in (*fake.issues, *fake.comments):
        post.update(user={"login": "eve", "type": kind}, author_association=association)

    await github.put_issue(REPOSITORY, DRAFT)
    await github.put_comment(REPOSITORY, 1, DRAFT)
    assert len(fake.issues) == len(fake.comments) == posts


async def test_an_issue_and_a_comment_are_found_again_on_a_later_page(fake, github):
    fake.page_size, issue = 2, await github.put_issue(REPOSITORY, DRAFT)
    for number in range(5):
        fake.add_issue()
        await github.put_comment(REPOSITORY, 1, PostDraft((str(number),), "", "Other"))
    comment = await github.put_comment(REPOSITORY, 1, DRAFT)

    assert await github.put_issue(REPOSITORY, NEWER) == issue
    assert await github.put_comment(REPOSITORY, 1, NEWER) == comment
    assert (len(fake.issues), len(fake.comments), fake.comments[-1]["body"]) == (6, 6, NEWER.body)


@pytest.mark.parametrize(
    ("fault", "seconds"),
    [
        ((403, {"message": "Slow down"}, {"Retry-After": 7}), 8),
        ((403, {"message": "Used up"}, {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": 1}), 1),
        ((429, {"message": "Used up"}, {"X-RateLimit-Remaining": 0}), 61),
        ((403, {"message": "Forbidden"}, {"X-RateLimit-Remaining": 9, "X-RateLimit-Reset": 1}), None),
        ((403, {"message": "You have exceeded a secondary rate limit"}, {}), 60),
        ((502, b"<html>", {}), 0),
        ((401, {"message": f"Bad credentials {TOKEN}"}, {}), None),
        ((200, b"<html>", {}), None),
    ],
)
async def test_faults_say_whether_to_wait_and_give_nothing_away(fake, github, fault, seconds):
    fake.faults = [fault]
    with pytest.raises(LoopwrightError) as caught:
        await github.put_issue(REPOSITORY, DRAFT)

    assert (caught.value.seconds if isinstance(caught.value, GitHubBusy) else None) == seconds
    assert TOKEN not in str(caught.value) and fake.url not in str(caught.value) and not fake.issues


async def test_a_used_up_rate_limit_is_waited_out_until_its_reset(fake, github):
    fake.faults = [(403, {}, {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": int(time.time()) + 900})]
    with pytest.raises(GitHubBusy) as caught:
        await github.put_issue(REPOSITORY, DRAFT)
    assert 800 < caught.value.seconds <= 901


async def test_the_logs_of_failed_jobs_are_fetched_and_bounded(fake, github):
    fake.page_size = 2
    fake.add_job(7, "lint", "success", "all fine")
    fake.add_job(7, "old", "failure")
    fake.add_job(7, "big", "timed_out", "noise\n" * 200_000 + "the end")
    fake.add_job(7, "tests", "failure", f"2026-01-02T03:04:05.6Z \x1b[31mFAILED\x1b[0m with {TOKEN}\r\n")
    logs = await github.job_logs(REPOSITORY, 7)

    assert "== Job tests ==\nFAILED with [masked]\n" in logs and "the end" in logs and "410" in logs
    assert "all fine" not in logs and len(logs) <= LONGEST_LOGS and fake.storage.logins == [None, None]


def test_a_push_keeps_the_token_off_command_lines_runs_no_hook_and_never_forces(fake, repo, monkeypatch):
    (repo / ".git/hooks/pre-push").write_text("#!/bin/sh\nexit 1\n")
    (repo / ".git/hooks/pre-push").chmod(0o755)
    first, lines, start = commit(repo, {"a": "1"}), [], subprocess.Popen.__init__

    def spy(process, line, *more, **options):
        lines.append(str(line))
        start(process, line, *more, **options)

    monkeypatch.setattr(subprocess.Popen, "__init__", spy)
    push_head(repo, fake)
    assert "push" in str(lines) and TOKEN not in str(lines) and "Authorization" not in str(lines)

    git(repo, "commit", "-q", "--amend", "-m", "Other")
    with pytest.raises(LoopwrightError, match="never pushes by force"):
        push_head(repo, fake)
    assert fake.branches()["result"] == first


def test_a_wrong_token_is_not_tried_again(fake, repo, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "wrong")
    with pytest.raises(LoopwrightError, match="push failed") as caught:
        push_head(repo, fake)
    assert not isinstance(caught.value, GitHubBusy) and fake.url not in str(caught.value)


def test_the_token_that_publishes_is_not_passed_to_agents(fake):
    with pytest.raises(LoopwrightError, match="gives agents GITHUB_TOKEN"):
        require_private_token(CommandOptions(pass_env=["GITHUB_TOKEN"]))


def test_a_pull_request_is_against_the_branch_that_the_run_began_on(fake, repo):
    def where(**options):
        request = GoalRequest(goal="Go", repo=str(repo), publish={"pull_request": True}, **options)
        found = destination(request, repo, fake.url)
        return found.repository, found.base

    assert where() == where(base="origin/main") == (REPOSITORY, "main")
    git(repo, "checkout", "-qb", "never-pushed")
    assert where() == (REPOSITORY, None)
    with pytest.raises(LoopwrightError, match="uncommitted"):
        where(include_uncommitted=True)
    git(repo, "remote", "remove", "origin")
    with pytest.raises(LoopwrightError, match="no remote"):
        where()


@pytest.mark.parametrize("detail", ["locked", {"code": "locked"}, {"field": "body", "code": "locked"}])
async def test_each_shape_of_githubs_errors_is_passed_on(fake, github, detail):
    fake.faults = [(422, {"message": "Validation Failed", "errors": [detail]}, {})]
    with pytest.raises(LoopwrightError, match=r"Validation Failed; (body )?locked"):
        await github.put_issue(REPOSITORY, DRAFT)
