"""Noticing what became of a result."""

import pytest
from harness import commit, git, make_repo

from loopwright import LoopwrightError
from loopwright.adapters.git.landing import is_merged, remove_branch, unmerged_tip

LINES = "".join(f"{n}\n" for n in range(20))


@pytest.fixture
def repo(tmp_path):
    """`result` has two commits, and `main` has moved on in the same file."""
    repo = make_repo(tmp_path / "a:b", {"lines": LINES})
    git(repo, "tag", "base")
    git(repo, "checkout", "-qb", "result")
    commit(repo, {"lines": LINES.replace("17", "seventeen")})
    commit(repo, {"n*w é": "new"})
    git(repo, "checkout", "-q", "main")
    commit(repo, {"lines": f"top\n{LINES}"})
    return repo


@pytest.mark.parametrize(
    ("commands", "merged"),
    [
        ([], False),
        (["cherry-pick result~"], False),
        (["merge -q result"], True),
        (["cherry-pick base..result"], True),
        (["merge -q --squash result", "commit -qm Squash"], True),
    ],
)
def test_merges_rebases_and_squashes_are_noticed_even_after_later_edits(repo, commands, merged):
    for command in commands:
        git(repo, *command.split())
    objects = git(repo, "count-objects")
    assert is_merged(str(repo), "base", "result") == merged and git(repo, "count-objects") == objects
    commit(repo, {"lines": "rewritten"})
    assert is_merged(str(repo), "base", "result") == merged


def test_a_commit_that_is_gone_is_not_merged(repo):
    assert not is_merged(str(repo), "base", "1" * 40)


def test_a_branch_that_is_checked_out_or_added_to_is_open_and_stays(repo):
    result = git(repo, "rev-parse", "result")
    git(repo, "checkout", "-q", "result")
    assert unmerged_tip(str(repo), "result", ("HEAD", "main")) == result
    with pytest.raises(LoopwrightError, match="checked out"):
        remove_branch(str(repo), "result", result)

    mine = commit(repo, {"mine": "1"})
    git(repo, "checkout", "-q", "main")
    with pytest.raises(LoopwrightError, match="has changed"):
        remove_branch(str(repo), "result", result)
    assert unmerged_tip(str(repo), "result") == mine
