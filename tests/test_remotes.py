"""Two hosts publish one run's branch on a bare remote."""

import pytest
from harness import commit, git, make_repo

from loopwright.adapters.git.remotes import Remote
from loopwright.domain.errors import LoopwrightError, Moved, Unavailable


@pytest.mark.parametrize("moves", ["before the fence", "after the fence"])
def test_a_late_push_cannot_replace_the_next_hosts_work(tmp_path, moves):
    repo = make_repo(tmp_path / "repo")
    git(tmp_path, "clone", "--bare", repo, "remote.git")
    remote, moved = Remote.at(tmp_path, (tmp_path / "remote.git").as_uri()), []
    first, newer, stale = (commit(repo, {"answer.txt": text}) for text in "123")

    def publish(work, fence=lambda: None):
        return remote.publish(repo / ".git", work, "name", "run", fence)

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


def test_a_branch_in_the_way_is_not_waited_out(tmp_path):
    repo = make_repo(tmp_path / "repo")
    git(repo, "branch", "loopwright")
    git(tmp_path, "clone", "--bare", repo, "remote.git")
    remote = Remote.at(tmp_path, (tmp_path / "remote.git").as_uri())
    remote.refresh()

    with pytest.raises(LoopwrightError) as caught:
        remote.publish(repo / ".git", git(repo, "rev-parse", "HEAD"), "name", "run", lambda: None)
    assert not isinstance(caught.value, Unavailable)
