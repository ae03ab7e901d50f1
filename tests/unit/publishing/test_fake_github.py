"""The fake GitHub, whose every request and answer is checked against GitHub's description."""

import httpx2
import pytest
from fake_github import REPOSITORY, TOKEN, FakeGitHub
from harness import git, make_repo


@pytest.fixture
def hub(tmp_path):
    with FakeGitHub() as hub:
        hub.host(make_repo(tmp_path / "repo"))
        hub.push("fix", {"a": "1"})
        hub.add_pull("fix")
        yield hub


@pytest.fixture
def api(hub):
    headers = {"Authorization": f"token {TOKEN}"}
    with httpx2.Client(base_url=f"{hub.url}/repos/{REPOSITORY}", headers=headers) as client:
        yield client


def test_what_the_description_does_not_allow_fails_the_test(hub, api):
    hub.add_issue(titel="Misspelt")
    hub.add_issue(title=7)
    for method, path, options, fault in [
        ("POST", "/pulls", {"json": {"head": "fix", "base": "main", "drafted": True}}, "drafted"),
        ("POST", "/issues/1/comments", {"json": {}}, "'body' is a required"),
        ("GET", "/pulls", {"params": {"state": "merged"}}, "merged"),
        ("GET", "/pulls/1/reviews", {"params": {"since": "2020"}}, "since"),
        ("GET", "/pulls/one", {}, "integer"),
        ("PUT", "/pulls/1/merge", {}, "No PUT"),
        ("GET", "/issues/2", {}, "titel"),
        ("GET", "/issues/3", {}, "7 is not of type"),
    ]:
        api.request(method, path, **options)
        with pytest.raises(AssertionError, match=fault):
            hub.reset()


def test_a_conflict_shows_on_the_second_ask_and_no_change_costs_a_304(hub, api):
    assert [api.get("/pulls/1").json()["mergeable"] for _ in range(2)] == [None, True]
    seen = {"If-None-Match": api.get("/pulls/1").headers["etag"]}
    assert api.get("/pulls/1", headers=seen).status_code == 304
    hub.push("main", {"a": "2"})
    assert [api.get("/pulls/1", headers=seen).json()["mergeable"] for _ in range(2)] == [None, False]


@pytest.mark.parametrize(("method", "parents"), [("merge", 2), ("squash", 1), ("rebase", 1)])
def test_a_merge_leaves_the_head_readable(hub, api, method, parents):
    head, merge = hub.sha(1), hub.merge(1, method, delete_branch=True)
    pull = api.get("/pulls/1").json()
    assert (pull["merged"], pull["merge_commit_sha"], hub.branches()) == (True, merge, {"main": merge})
    assert git(hub.bare, "rev-parse", "refs/pull/1/head") == head != merge
    assert len(git(hub.bare, "log", "-1", "--format=%P", merge).split()) == parents


def test_a_reply_joins_its_thread(hub, api):
    hub.page_size = 2
    hub.review(1, "ann", "Nearly", [("a", 1, "Why?"), ("a", 2, "And this?")])
    hub.review(1, "bob", comments=[("a", 1, "Unsent")], state="PENDING")
    first = api.get("/pulls/1/comments").json()[0]["id"]
    reply = api.post(f"/pulls/1/comments/{first}/replies", json={"body": "Because"}).json()

    assert api.get(api.get("/pulls/1/comments").links["next"]["url"]).json() == [reply]
    assert [each["body"] for each in hub.threads(1)[0]] == ["Why?", "Because"]
    assert [each["state"] for each in api.get("/pulls/1/reviews").json()] == [
        "CHANGES_REQUESTED",
        "COMMENTED",
    ]


def test_ci_shows_as_runs_checks_and_statuses_and_can_be_run_again(hub, api):
    run, sha, hub.on_rerun = hub.ci(1, "failure", "Boom")["id"], hub.sha(1), "success"
    hub.add_check(1, "cover", "neutral")
    hub.set_status(1, "error")
    check, _ = api.get(f"/commits/{sha}/check-runs").json()["check_runs"]
    assert api.get(f"/actions/jobs/{check['id']}/logs", follow_redirects=True).text == "Boom"
    assert api.get(f"/commits/{sha}/status").json()["state"] == "failure"

    assert api.post(f"/actions/runs/{run}/rerun-failed-jobs").status_code == 201
    (again,) = api.get("/actions/runs", params={"head_sha": sha}).json()["workflow_runs"]
    assert (again["run_attempt"], again["conclusion"]) == (2, "success")
