"""Reading a commit's files, which is done once for the commits that a run keeps coming back to."""

from harness import commit, git, make_repo

from loopwright.adapters.git.command import Git
from loopwright.adapters.git.reading import file_tree


def test_a_commit_is_read_once_and_a_name_that_can_move_each_time(tmp_path):
    repo = make_repo(tmp_path / "repo", {"a": "1"})
    mirror, first = Git.private(repo / ".git"), git(repo, "rev-parse", "HEAD")
    assert file_tree(mirror, first) is file_tree(Git.private(repo / ".git"), first)
    assert file_tree(mirror, "HEAD").read("a") == "1"

    second = commit(repo, {"a": "2"})
    assert [file_tree(mirror, each).read("a") for each in (first, second, "HEAD")] == ["1", "2", "2"]
