"""Tags, branch names, submodules and the kinds of clone, as commands see them."""

import shutil
import subprocess

import pytest
from harness import commit, git, make_repo

from loopwright.adapters.git.remotes import Remote
from loopwright.adapters.git.submodules import absolute_url, is_beside
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.workspace.refs import refs_named

ASKED = (
    "git describe; git describe --tags --long; git tag; git branch --show-current; git log --format=%H; "
    "git diff --stat main; git diff --stat origin/main...HEAD; git rev-parse origin/HEAD @{u}; git status -s"
)
LOCAL = ("-c", "protocol.file.allow=always")


def in_the_shell(project, command):
    done = subprocess.run(
        ["sh", "-ec", command], cwd=project.path, capture_output=True, text=True, check=True
    )
    return done.stdout


def clone(project, *options):
    other = project.path.with_name("clone")
    project.git("config", "uploadpack.allowFilter", "true")
    project.git("clone", *options, project.path.as_uri(), other)
    project.move_to(other)
    project.base = project.git("rev-parse", "HEAD")


async def test_tags_and_branches_are_as_in_the_shell(boxed):
    boxed.git("tag", "-am", "Release", "v1.0")
    boxed.commit_as_user({"b": ""})
    clone(boxed)
    boxed.git("remote", "set-url", "origin", "https://me:hunter2@example.invalid/repo")
    boxed.git("tag", "light-é")
    boxed.commit_as_user({"only-on-main": ""})
    boxed.git("switch", "-c", "other")
    boxed.commit_as_user({"private": ""})
    private = boxed.base
    boxed.git("switch", "-c", "fix/é", "--track", "origin/main")
    boxed.commit_as_user({"c": "c\n"})

    assert await boxed.sh(ASKED) == in_the_shell(boxed, ASKED)
    await boxed.sh(f"! git cat-file -e {private} && ! grep -r hunter2 .git")
    await boxed.afresh(await boxed.commit("touch d"))
    boxed.configure(base=boxed.base)
    assert (await boxed.sh("git branch --show-current; git describe")).startswith("fix/é\nv1.0-3-g")


async def test_the_refs_that_checks_name_are_supplied_but_not_to_a_stranger(boxed):
    boxed.commit_as_user({"check.sh": "git diff --stat v1.5...HEAD"})
    base = boxed.base
    boxed.git("switch", "-c", "release/1")
    boxed.commit_as_user({"released": ""})
    boxed.git("tag", "-am", "Release", "v1.5")
    for name in ("staging", "test", "release/10"):
        boxed.git("branch", name)
    boxed.git("switch", "main")
    boxed.base, checks = base, ["git diff --stat release/1 staging~1 && test -d .", "sh check.sh"]
    boxed.configure(base=base, checks=checks)
    asked, listing = "; ".join(checks), "git for-each-ref --format='%(refname:short)'"
    assert await boxed.sh(asked) == in_the_shell(boxed, asked)

    boxed.git("branch", "-f", "staging", "main")
    await boxed.afresh(await boxed.commit("touch new"))
    assert (await boxed.sh(listing)).split() == ["main", "release/1", "staging", "work", "v1.5"]
    await boxed.sh("git cat-file -e staging:released")
    boxed.configure(stranger_run="fork")
    await boxed.afresh(base)
    assert await boxed.sh(listing) == "work\n"


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("diff-cover --compare-branch=origin/next", ["refs/remotes/origin/next"]),
        ("nx affected --base next", ["refs/heads/next"]),
        ("BASE ?= v2.0\ndocs:\n\tgit log $(BASE)..next^{commit}", ["refs/heads/next", "refs/tags/v2.0"]),
        ("git show refs/heads/docs:a heads/next", ["refs/heads/docs", "refs/heads/next"]),
        ("git status; make docs && next build v2.0.1", []),
    ],
)
def test_a_plain_word_names_a_ref_only_where_one_is_expected(text, named):
    refs = ["refs/heads/docs", "refs/heads/next", "refs/remotes/origin/next", "refs/tags/v2.0"]
    assert refs_named(text, refs) == named


async def test_a_result_still_differs_from_main(project):
    project.configure(base=project.base)
    assert await project.sh("git branch --show-current") == "main\n"
    await project.afresh(await project.commit("touch new"))
    assert await project.sh("git diff --name-only main") == "new\n"


async def test_a_tag_made_since_the_last_run_is_seen(project):
    await project.sh("! git describe")
    project.git("tag", "-am", "Release", "v2")
    await project.afresh()
    assert await project.sh("git describe") == "v2\n"


async def test_a_run_from_an_old_commit_sees_nothing_later(project):
    old = project.base
    project.commit_as_user({"answer": ""})
    project.git("tag", "-am", "Later", "v2")
    later, project.base = project.base, old
    assert (
        await project.sh(f"! git cat-file -e {later} 2>/dev/null; git tag; git rev-parse main") == f"{old}\n"
    )


async def test_uncommitted_edits_keep_the_branch_and_tags(project):
    project.git("tag", "-am", "Release", "v1")
    project.git("switch", "-c", "fix")
    project.put({"a.txt": "two"})
    await project.afresh(await project.mirrors.snapshot(project.repo, project.base))
    seen = await project.sh("git branch --show-current; git describe --abbrev=0; git diff --name-only main")
    assert seen.split() == ["fix", "v1", "a.txt"]


async def test_a_stranger_and_a_trial_see_nothing_private(project):
    project.git("tag", "-am", "PRIVATE words", "v1.0")
    project.git("tag", "PRIVATE-name")
    clone(project)
    base = project.base
    project.commit_as_user({"unpushed": "PRIVATE"})
    project.git("switch", "-c", "PRIVATE-branch", base)
    project.put({".git/info/exclude": "PRIVATE"})
    project.base = base
    everything = "git for-each-ref; git cat-file --batch-all-objects --batch; cat .git/config .git/info/*"
    project.configure(stranger_run="fork")
    assert await project.sh("git describe; git diff main origin/main") == "v1.0\n"
    assert "PRIVATE" not in await project.sh(f"{everything} || true")

    project.mirrors.seal(project.repo, "sealed:trial", base)
    project.configure(stranger_run="", sealed="sealed:trial")
    await project.afresh()
    assert (
        await project.sh("git for-each-ref --format='%(refname) %(objectname)'")
        == f"refs/heads/main {base}\n"
    )


@pytest.mark.parametrize("kind", ["--filter=blob:none", "--filter=tree:0", "--depth=1"])
async def test_a_partial_or_deepened_clone_has_its_history_and_merges(project, kind):
    project.git("tag", "-am", "Release", "v1")
    project.commit_as_user({"a.txt": "two\n"})
    clone(project, kind)
    if kind == "--depth=1":
        assert await project.sh("git rev-list --count HEAD") == "1\n"
        project.git("fetch", "--unshallow", "--tags")
        await project.afresh()
    asked = "git describe; git log --format=%H; git rev-parse --is-shallow-repository"
    assert await project.sh(asked) == in_the_shell(project, asked)

    work = await project.commit("touch ours")
    await project.mirrors.publish(project.repo, work, "x", "x")
    for name in ("theirs", "more"):
        project.commit_as_user({name: ""})
    await project.mirrors.fetch(project.repo, project.base)
    merged, conflicts = await project.mirrors.merge(project.repo, project.base, work, "Land")
    branch = await project.mirrors.publish(project.repo, merged, "y", "y")
    assert not conflicts and project.git("diff", "--name-only", "HEAD", branch) == "ours"


async def test_a_sparse_checkout_stays_sparse_and_loses_no_file(project):
    project.commit_as_user({"near/a": "a", "far/b": "b", "far/c": "c"})
    clone(project, "--sparse", "--filter=blob:none")
    project.git("sparse-checkout", "set", "near")
    project.configure(base=project.base)
    assert await project.sh("ls; git status -s") == "a.txt\nnear\n"
    assert await project.changed(await project.commit("echo x > near/a")) == ["near/a"]
    work = await project.commit("git sparse-checkout add far; echo new > far/b; echo new > far/d")
    assert await project.changed(work) == ["far/b", "far/d", "near/a"]
    await project.afresh(work)
    assert await project.sh("cat far/*; git status -s") == "new\nnew\n"


async def test_a_partial_clone_without_its_remote_names_the_remedy(project):
    project.commit_as_user({"far/b": "b"})
    origin = project.path
    clone(project, "--sparse", "--filter=blob:none")
    shutil.rmtree(origin)
    with pytest.raises(LoopwrightError, match=r"partial clone.*`git fetch origin`"):
        await project.handle()


@pytest.fixture
def nested(project, tmp_path):
    make_repo(tmp_path / "inner", {"name": "inner"})
    middle = make_repo(tmp_path / "middle", {"m": ""})
    git(middle, *LOCAL, "submodule", "add", "-q", "../inner")
    commit(middle, {"name": "middle"})
    git(middle, "tag", "-am", "Release", "v3")
    project.git(*LOCAL, "submodule", "add", "../middle", "lib/middle")
    project.git(*LOCAL, "submodule", "add", "../inner", "unused")
    project.git(*LOCAL, "submodule", "update", "--init", "--recursive")
    project.commit_as_user({})
    return project


async def test_submodules_answer_git_as_in_the_shell(nested):
    nested.git("submodule", "deinit", "unused")
    asked = "git submodule status --recursive; git -C lib/middle describe; ls unused; git status -s"
    assert await nested.sh(asked) == in_the_shell(nested, asked)
    work = await nested.commit(
        "git submodule update lib/middle; git -C lib/middle commit --allow-empty -qm x; touch b"
    )
    assert await nested.changed(work) == ["b"]


@pytest.mark.parametrize("start", ["linked worktree", "URL", "behind"])
async def test_submodules_are_found_elsewhere(nested, tmp_path, start):
    if start == "URL":
        nested.move_to(Remote.at(nested.home, nested.path.as_uri()).refresh())
    elif start == "behind":
        moved = commit(tmp_path / "middle", {"later": ""})
        nested.git("update-index", "--cacheinfo", f"160000,{moved},lib/middle")
        nested.git("commit", "-m", "Move the submodule")
        nested.base = nested.git("rev-parse", "HEAD")
    else:
        nested.git("worktree", "add", tmp_path / "linked")
        nested.move_to(tmp_path / "linked")
    assert await nested.sh("cat lib/middle/{,inner/}name; git status -s") == "middleinner"


@pytest.mark.parametrize(
    ("parent", "given", "gets_the_login"),
    [
        ("https://host/team/app.git", "../lib.git", True),
        ("git@host:team/app.git", "../lib.git", True),
        ("https://host/team/app", "git@host:team/lib", True),
        ("https://host/team/app", "../../other/private", False),
        ("https://host/team/app", "https://host/team/../other/private", False),
        ("https://host/team/app", "https://host.evil/team/lib", False),
        ("https://host/team/app", "/home/me/private", False),
        ("https://host/team/app", "ext::sh -c x@host:team/lib", False),
        ("file:///srv/git/app", "file:///srv/private", False),
    ],
)
def test_only_a_neighbouring_submodule_is_fetched_with_the_owners_login(parent, given, gets_the_login):
    assert is_beside(absolute_url(given, parent), parent) == gets_the_login
