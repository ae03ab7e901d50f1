"""What git does at its edges, and what we make of it."""

import os

import pytest
from harness import commit, git, make_repo

from loopwright.adapters.git.command import Git, check_version
from loopwright.adapters.git.merging import merge
from loopwright.adapters.git.reading import file_changes, short_diff
from loopwright.adapters.git.remotes import Remote
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.verify.guard.files import ALWAYS_PROTECTED, protected
from loopwright.features.routines.io.upstream import Upstream


@pytest.fixture
def stub(tmp_path, monkeypatch):
    """Puts a shell script first on PATH."""
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def write(name, text):
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)

    return write


def test_git_gets_only_its_own_variables_and_none_on_a_command_line(tmp_path, stub, monkeypatch):
    stub("git", 'echo "$@" > line; echo "$https_proxy,$GIT_DIR"')
    monkeypatch.setenv("GIT_DIR", "elsewhere")

    assert Git(tmp_path, {"https_proxy": "hunter2"})("status") == "hunter2,"
    assert "hunter2" not in (tmp_path / "line").read_text()


def test_a_git_that_cannot_start_is_not_taken_for_a_no(tmp_path, stub):
    stub("git", "")
    (tmp_path / "git").write_bytes(b"\0damaged")
    with pytest.raises(LoopwrightError, match="git does not work"):
        Git(tmp_path).attempt("status")


def test_an_old_git_is_named(stub):
    for version in ("2.38.0", "2.39.5 (Apple Git-154)", "3.0.0.rc1"):
        stub("git", f"echo 'git version {version}'")
        assert version in check_version()
    stub("git", "echo git version 2.9.5")
    with pytest.raises(LoopwrightError, match=r"2\.9\.5 .* 2\.38 or later"):
        check_version()


@pytest.mark.parametrize("own", ["", "ssh -i key"])
def test_ssh_neither_prompts_nor_waits_for_ever(tmp_path, stub, monkeypatch, own):
    stub("ssh", 'echo "$@" >&2; exit 255')
    monkeypatch.delenv("GIT_SSH_COMMAND", raising=False)
    repo = make_repo(tmp_path / "repo")
    git(repo, "remote", "add", "origin", "git@127.0.0.1:repo")
    if own:
        git(repo, "config", "core.sshCommand", own)

    with pytest.raises(LoopwrightError, match=f"the remote origin.*{own[4:]} -o BatchMode=yes -o ConnectT"):
        Upstream(str(repo), "main").tip(unpushed=False)


def test_a_remote_with_no_default_branch_is_explained(tmp_path):
    git(tmp_path, "init", "--bare", "remote.git")
    with pytest.raises(LoopwrightError, match="no default branch"):
        Remote.at(tmp_path, (tmp_path / "remote.git").as_uri()).refresh()


def test_a_diff_is_remembered_only_between_ids(tmp_path, stub):
    repo = make_repo(tmp_path / "repo")
    base, mirror = git(repo, "rev-parse", "HEAD"), Git.private(repo / ".git")

    def read(end):
        return [each.path for each in file_changes(mirror, base, end)], short_diff(mirror, base, end)

    first = commit(repo, {"a": "one\n"})
    by_id = read(first)
    assert read("main") == by_id
    commit(repo, {"b": "two\n"})
    paths, diff = read("main")
    assert paths == ["a", "b"] and "+two" in diff
    stub("git", "exit 1")
    assert read(first) == by_id


def test_a_conflict_that_lists_no_file_is_still_a_conflict(tmp_path):
    repo = make_repo(tmp_path / "repo")
    base = commit(repo, {"old/a": "a\n", "old/b": "b\n"})
    added = commit(repo, {"old/c": "c\n"})
    git(repo, "reset", "--hard", base)
    for name in "ab":
        (repo / f"old/{name}").unlink()
    split = commit(repo, {"one/a": "a\n", "two/b": "b\n"})

    assert merge(repo / ".git", split, added, "Merge")[1] == ["old"]


def test_a_merge_follows_the_attributes(tmp_path):
    repo = make_repo(tmp_path / "repo")
    base = commit(repo, {".gitattributes": "NEWS merge=union", "NEWS": ""})
    one = commit(repo, {"NEWS": "one\n"})
    git(repo, "reset", "--hard", base)
    other = commit(repo, {"NEWS": "other\n"})
    git(tmp_path, "clone", "--bare", "--shared", repo, "bare")

    merged, conflicts = merge(tmp_path / "bare", one, other, "Merge")
    assert not conflicts and git(tmp_path / "bare", "show", f"{merged}:NEWS") == "one\nother"


def test_unrelated_commits_are_explained(tmp_path):
    repo = make_repo(tmp_path / "repo")
    stranger = git(repo, "commit-tree", "HEAD^{tree}", "-m", "Another root")
    with pytest.raises(LoopwrightError, match="no history in common"):
        merge(repo / ".git", git(repo, "rev-parse", "HEAD"), stranger, "Merge")


def test_a_newline_in_a_folders_name_does_not_free_a_protected_file():
    assert protected(list(ALWAYS_PROTECTED), ["a\nb/CLAUDE.md", "a\nb/c"]) == ["a\nb/CLAUDE.md"]
