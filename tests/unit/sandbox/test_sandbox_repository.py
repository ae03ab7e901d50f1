import os
from pathlib import Path

import pytest

from loopwright.adapters.git import branches
from loopwright.adapters.git.checkout import inspect_checkout, resolve
from loopwright.adapters.git.reading import file_changes
from loopwright.domain.common.errors import LoopwrightError

HOOKS = ("reference-transaction", "post-index-change", "pre-commit", "post-checkout", "pre-auto-gc")


def test_a_checkout_is_found_from_inside_and_left_alone(project, monkeypatch):
    project.put({"sub/new é": "", ".env": "", "a.txt": "two", "__pycache__/x": ""})
    os.utime(project.path / ".gitignore", (1, 1))  # a plain `git status` would now rewrite the index
    before = project.fingerprint()
    monkeypatch.setenv("GIT_DIR", "/nowhere")
    found = inspect_checkout(f"{project.repo}/sub")
    assert (found.root, found.head, found.dirty) == (project.repo, project.base, ["a.txt", "sub/new é"])
    assert project.fingerprint() == before


def test_bad_checkouts_are_named(project, tmp_path, monkeypatch):
    project.git("init", tmp_path / "empty")
    cases = {"nope": "no folder", ".": "not a git repository", "empty": "no commits"}
    for name, why in (cases | {"empty/.git": "no working copy"}).items():
        with pytest.raises(LoopwrightError, match=why):
            inspect_checkout(str(tmp_path / name))
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(LoopwrightError, match="Install git"):
        inspect_checkout(project.repo)


def test_refs_resolve_to_commits(project):
    project.git("tag", "-am", "Release", "v1")
    assert {resolve(project.repo, ref) for ref in ("v1", "main", ":/Change")} == {project.base}
    for ref in ("nope", "--all", "", "HEAD:a.txt", "HEAD..HEAD", "^HEAD", "f" * 40):
        with pytest.raises(LoopwrightError, match="not a commit"):
            resolve(project.repo, ref)


async def test_a_snapshot_has_the_edits_and_writes_nothing(project):
    project.commit_as_user({"gone": "", "hidden": "shared"})
    project.git("update-index", "--skip-worktree", "hidden")
    assert await project.mirrors.snapshot(project.repo, project.base) == project.base
    (Path.home() / ".config/git").mkdir(parents=True)
    (Path.home() / ".config/git/ignore").write_text("*.key\n")
    (project.path / "gone").unlink()
    project.put({"a.txt": "two", "staged": "s", "new": "", ".env": "", "my.key": "", "hidden": "mine"})
    project.git("add", "staged")
    before = project.fingerprint()
    commit = await project.mirrors.snapshot(project.repo, project.base)
    assert await project.changed(commit) == ["a.txt", "gone", "new", "staged"]
    assert await project.mirrors.read(project.repo, commit, "staged") == b"s"
    assert project.fingerprint() == before


async def test_reading_and_comparing_commits(project):
    commit = await project.commit(
        "echo two > a.txt; echo '* -diff' > .gitattributes; mkdir d; "
        "ln -s ../a.txt d/in; ln -s /etc/hosts out"
    )
    mirrors, repo = project.mirrors, project.repo
    assert await mirrors.read(repo, commit, "./d/in") == b"two\n"
    for path in ("out", "d", "nope", "../a.txt", "a.txt/x"):
        assert await mirrors.read(repo, commit, path) is None
    assert "-one\n+two\n" in await mirrors.diff(repo, project.base, commit)
    assert len(await mirrors.compare(repo, project.base, commit, file_changes)) == 4
    assert await mirrors.tree(repo, project.base) == project.git("rev-parse", "HEAD^{tree}")


async def test_publishing_writes_one_branch_and_runs_no_hook(project, tmp_path):
    project.put({f".git/hooks/{name}": f"#!/bin/sh\ntouch {tmp_path}/ran" for name in HOOKS}, mode=0o755)
    before = project.fingerprint()
    for command in ("touch b", "touch c", ":"):
        commit = await project.commit(command)
        assert await project.mirrors.publish(project.repo, commit, "fix", "aa") == "loopwright/fix"
        assert project.git("rev-parse", "loopwright/fix") == commit
    written = {path for path, data in project.fingerprint().items() if before.get(path) != data}
    names = {str(path.relative_to(project.path / ".git")) for path in written if "objects" not in path.parts}
    assert names == {"refs/heads/loopwright/fix", "logs/refs/heads/loopwright/fix"}
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("taken", ["moved", "checked out", "linked worktree", "another run", "locked"])
async def test_a_branch_that_is_not_ours_to_move_is_left(project, tmp_path, taken):
    first = await project.commit("touch b")
    await project.mirrors.publish(project.repo, first, "fix", "bb" if taken == "another run" else "aa")
    if taken == "moved":
        project.git("branch", "-f", "loopwright/fix", "main")
    elif taken == "checked out":
        project.git("switch", "loopwright/fix")
    elif taken == "linked worktree":
        project.git("worktree", "add", tmp_path / "linked", "loopwright/fix")
    elif taken == "locked":
        project.put({".git/refs/heads/loopwright/fix.lock": ""})
    theirs = project.git("rev-parse", "loopwright/fix")
    for command in ("touch c", "touch d"):
        commit = await project.commit(command)
        assert await project.mirrors.publish(project.repo, commit, "fix", "aa") == "loopwright/fix-2"
        project.git("switch", "main")
    assert project.git("rev-parse", "loopwright/fix", "loopwright/fix-2").split() == [theirs, commit]


@pytest.mark.parametrize(
    ("theirs", "ours"), [("loopwright", "loopwright-fix"), ("loopwright/fix/x", "loopwright/fix-2")]
)
async def test_clashing_branch_names_are_avoided(project, theirs, ours):
    project.git("branch", theirs)
    assert await project.mirrors.publish(project.repo, await project.commit("touch b"), "fix", "aa") == ours


@pytest.mark.parametrize("crash_at", ["before the move", "during the move", "after the move"])
async def test_publishing_again_after_a_crash_keeps_the_branch(project, monkeypatch, crash_at):
    commit, save, calls = await project.commit("touch b"), branches._save, []

    def crash(*arguments):
        calls.append(arguments)
        if len(calls) == 1:
            save(*arguments)
        if len(calls) == 2 or crash_at != "after the move":
            raise InterruptedError

    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(branches, "_save", crash)
        await project.mirrors.publish(project.repo, commit, "fix", "aa")
    if crash_at == "during the move":
        project.put({".git/refs/heads/loopwright/fix.lock": f"{commit}\n"})
    assert await project.mirrors.publish(project.repo, commit, "fix", "aa") == "loopwright/fix"
    assert project.git("rev-parse", "loopwright/fix") == commit


@pytest.mark.parametrize("kind", ["shallow", "partial", "sparse", "linked", "sha256"])
async def test_other_kinds_of_checkout(either, tmp_path, kind):
    either.commit_as_user({"a.txt": "two\n", "far/away": ""})
    other = tmp_path / "other"
    either.git("config", "uploadpack.allowFilter", "true")
    option = {"shallow": "--depth=1", "partial": "--filter=blob:none", "sparse": "--sparse"}.get(kind)
    if option:
        either.git("clone", option, either.path.as_uri(), other)
    else:
        either.git(*(("worktree", "add") if kind == "linked" else ("init", "--object-format=sha256")), other)
    either.move_to(other)
    either.commit_as_user({"own": ""})
    either.put({"edit": ""})
    shallow = either.git("rev-parse", "--is-shallow-repository")
    snapshot = await either.mirrors.snapshot(either.repo, inspect_checkout(str(other)).head)
    either.workspace = await either.new_workspace(snapshot)
    branch = await either.mirrors.publish(either.repo, await either.commit("git log; touch b"), "fix", "aa")
    assert either.git("diff", "--name-only", "HEAD", branch).split() == ["b", "edit"]
    assert either.git("rev-parse", "--is-shallow-repository") == shallow
    either.git("fsck")
