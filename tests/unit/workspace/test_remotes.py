"""Two hosts publish one run's branch on a bare remote."""

import os
import socket

import pytest
from harness import commit, git, make_repo

from loopwright.adapters.git.landing import remove_branch, unmerged_tip
from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.git.remotes import Remote
from loopwright.client.cleanup import clean_up
from loopwright.client.session import Session
from loopwright.domain.commits.branches import ResultBranch
from loopwright.domain.common.errors import LoopwrightError, Moved, Unavailable
from loopwright.settings import load_settings

BRANCH = ResultBranch("loopwright/", "name")


@pytest.mark.parametrize("moves", ["before the fence", "after the fence"])
def test_a_late_push_cannot_replace_the_next_hosts_work(tmp_path, moves):
    repo = make_repo(tmp_path / "repo")
    git(tmp_path, "clone", "--bare", repo, "remote.git")
    remote, moved = Remote.at(tmp_path, (tmp_path / "remote.git").as_uri()), []
    first, newer, stale = (commit(repo, {"answer.txt": text}) for text in "123")

    def publish(work, fence=lambda: None):
        return remote.publish(repo / ".git", work, BRANCH, "run", fence)

    def fence():
        if moved:
            raise Moved("It has moved.")
        moved.append(publish(newer))

    branch = publish(first)
    if moves == "before the fence":
        fence()
    with pytest.raises(Moved):
        publish(stale, fence)

    assert moved == [branch] and git(tmp_path / "remote.git", "rev-parse", branch) == newer


def test_a_branch_in_the_way_is_gone_round_and_none_moves_back(tmp_path):
    repo = make_repo(tmp_path / "repo")
    git(repo, "branch", "loopwright")
    git(tmp_path, "clone", "--bare", repo, "remote.git")
    remote = Remote.at(tmp_path, (tmp_path / "remote.git").as_uri())
    remote.refresh()

    older, newer = (commit(repo, {"answer.txt": text}) for text in "12")

    branches = [remote.publish(repo / ".git", each, BRANCH, "run", lambda: None) for each in (newer, older)]

    assert branches == ["loopwright-name", "loopwright-name-2"]


def test_a_result_is_found_and_removed_whatever_the_users_git_settings(tmp_path, monkeypatch):
    repo = make_repo(tmp_path / "repo")
    git(tmp_path, "clone", "--bare", repo, "remote.git")
    work = commit(repo, {"answer.txt": "new"})
    (tmp_path / "config").write_text("[clone]\ndefaultRemoteName = up\n[push]\ngpgSign = true\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
    remote = Remote.at(tmp_path, (tmp_path / "remote.git").as_uri())
    branch = remote.publish(repo / ".git", work, BRANCH, "run", lambda: None)

    assert unmerged_tip(str(remote.refresh()), branch) == work
    remove_branch(str(remote.clone), branch, work)
    assert not git(tmp_path / "remote.git", "branch", "--list", branch)


def test_a_server_that_refuses_connections_is_waited_out(tmp_path, monkeypatch):
    monkeypatch.delenv("http_proxy", raising=False)
    repo = make_repo(tmp_path / "repo")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        remote = Remote(f"http://127.0.0.1:{closed.getsockname()[1]}/repo.git", repo)
        with pytest.raises(Unavailable):
            remote.share(repo / ".git", git(repo, "rev-parse", "HEAD"))


def test_a_refusal_that_reads_like_a_race_is_not_tried_for_ever(tmp_path):
    repo = make_repo(tmp_path / "repo")
    git(tmp_path, "clone", "--bare", repo, "remote.git")
    hook = tmp_path / "remote.git/hooks/pre-receive"
    hook.parent.mkdir(exist_ok=True)
    hook.write_text("#!/bin/sh\necho 'A review already exists'; exit 1\n")
    hook.chmod(0o755)
    remote = Remote.at(tmp_path, (tmp_path / "remote.git").as_uri())

    with pytest.raises(LoopwrightError, match="keeps refusing"):
        remote.publish(repo / ".git", git(repo, "rev-parse", "HEAD"), BRANCH, "run", lambda: None)


async def test_gc_prunes_only_this_homes_old_refs_and_a_branchs_commit_can_still_be_had(tmp_path):
    repo, home = make_repo(tmp_path / "repo"), tmp_path / "home"
    old, new = commit(repo, {"answer.txt": "old"}), commit(repo, {"answer.txt": "new"})
    git(tmp_path, "clone", "--bare", repo, "remote.git")
    url, mirrors = (tmp_path / "remote.git").as_uri(), Mirrors(home)
    clone = str(Remote.at(home, url).refresh())
    for each in (old, new):
        await mirrors.fetch(clone, each)
    os.utime(mirrors.path(clone) / "refs/kept" / old, (0, 0))
    await mirrors.publish(clone, new, "name", "anothers")
    session = Session(load_settings(home=home), print)
    await session.store.migrate()

    assert [(await clean_up(session, 3600, dry)).remote_refs for dry in (True, False, False)] == [1, 1, 0]
    assert set(Remote.at(home, url).shared().values()) == {new, "anothers"}
    assert await Mirrors(tmp_path / "other").read(url, old, "answer.txt") == b"old"

    (tmp_path / "remote.git").rename(tmp_path / "gone")
    assert "cannot use" in (await clean_up(session, 3600, False)).warnings[0]
