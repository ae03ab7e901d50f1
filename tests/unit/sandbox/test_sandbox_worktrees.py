import asyncio

import pytest

from loopwright.domain.common.errors import LoopwrightError


async def test_commits_build_on_each_other(either):
    assert await either.commit() == either.base
    first = await either.commit("echo two > a.txt; echo x > .env; echo b > 'b é'")
    assert await either.changed(first) == ["a.txt", "b é"]
    assert await either.commit() == first
    second = await either.commit("rm a.txt")
    await either.worktrees.remove(either.workspace)
    either.workspace = await either.new_workspace(second)
    assert (await either.sh("git rev-list HEAD; ls")).splitlines() == [second, first, either.base, "b é"]


@pytest.mark.parametrize(
    "meddling",
    [
        "git add -A; git commit -qm mine",
        "git stash -u; git stash pop",
        "rm -rf .git",
        "rm -rf .git; echo 'gitdir: /nowhere' > .git",
        "echo b >> .git/info/exclude; touch .git/index.lock",
    ],
)
async def test_the_scratch_git_does_not_affect_the_commit(either, meddling):
    assert await either.changed(await either.commit(f"echo b > b; {meddling}")) == ["b"]


async def test_nested_repositories_give_their_files_and_run_nothing(either, tmp_path):
    script = f"""
    rm a.txt
    for d in . new new/deeper a.txt; do
      git init -q $d; echo x > $d/f; echo x > $d/.env; git -C $d add f
      git -C $d -c user.name=n -c user.email=e commit -qm m
      git -C $d config core.fsmonitor 'touch {tmp_path}/ran'
      git -C $d config filter.x.clean 'touch {tmp_path}/ran'
    done
    git init -q uncommitted; echo x > uncommitted/f; echo '* filter=x' > .gitattributes
    """
    files = [".gitattributes", "a.txt", "a.txt/f", "f", "new/deeper/f", "new/f", "uncommitted/f"]
    assert await either.changed(await either.commit(script)) == files
    assert await either.mirrors.read(either.repo, await either.commit("echo y > new/f"), "new/f") == b"y\n"
    assert not (tmp_path / "ran").exists()


async def test_files_may_change_kind(either):
    either.commit_as_user({"d/f": "", "e/f": "", "p": ""})
    commit = await either.commit("rm -r d e p a.txt; ln -s /usr d; touch e; mkfifo p q; ln -s e a.txt")
    assert await either.changed(commit) == ["a.txt", "d", "d/f", "e", "e/f", "p"]


async def test_unreadable_files_are_committed(boxed):
    commit = await boxed.commit("mkdir d; echo x > d/f; chmod 0 d/f d")
    assert await boxed.mirrors.read(boxed.repo, commit, "d/f") == b"x\n"
    await boxed.worktrees.remove(boxed.workspace)


async def test_a_submodule_is_left_as_it_was(either):
    either.git("update-index", "--add", "--cacheinfo", f"160000,{either.base},sub")
    (either.path / "sub").mkdir()
    either.commit_as_user({})
    assert await either.changed(await either.commit("touch b")) == ["b"]


async def test_caches_are_never_committed(either):
    script = "for d in .venv p/node_modules p/__pycache__ .pytest_cache; do mkdir -p $d; touch $d/f; done"
    commit = await either.commit(f"{script}; echo '!*' > .gitignore")
    assert await either.changed(commit) == [".gitignore"]


async def test_the_users_stash_and_later_commits_are_unreadable(either):
    await either.handle()
    either.commit_as_user({"later": "x"})
    either.put({"a.txt": "stashed"})
    either.git("stash")
    for name in ("stash", "HEAD"):
        assert (await either.run(f"git cat-file -e {either.git('rev-parse', name)}")).exit_code != 0


async def test_many_runs_start_at_once(project):
    async def one(number):
        workspace = await project.new_workspace()
        await project.worktrees.write(project.site, workspace, "n", b"%d" % number)
        commit = await project.worktrees.commit(project.site, workspace, "Work")
        branch = await project.mirrors.publish(project.repo, commit, "same", workspace.run)
        await project.worktrees.remove(workspace)
        return branch

    branches = await asyncio.gather(*map(one, range(12)))
    assert [project.git("show", f"{branch}:n") for branch in branches] == [str(n) for n in range(12)]
    assert len(project.git("for-each-ref").splitlines()) == 13
    assert not list((project.home / "worktrees").iterdir())


async def test_what_a_crash_leaves_is_cleared(either):
    mirror = either.mirrors.path(either.repo)
    (mirror.with_suffix(".draft") / "HEAD").mkdir(parents=True)
    _, workspace = await either.handle()
    folder = either.home / "worktrees" / workspace.key
    (folder / "tree/half").mkdir(parents=True)
    assert not either.worktrees.exists(workspace)
    assert await either.sh("ls") == "a.txt\n"
    (folder / "index.lock").touch()
    assert await either.changed(await either.commit("touch b")) == ["b"]
    either.commit_as_user({"c": ""})
    (mirror / f"refs/kept/{either.base}.lock").touch()
    await either.mirrors.fetch(either.repo, either.base)
    assert await either.mirrors.read(either.repo, either.base, "c") == b""


async def test_removal_takes_read_only_folders_and_follows_no_link(either):
    await either.sh(f"mkdir -p d/e; touch d/e/f; ln -s '{either.repo}' d/out; chmod 0 d/e; chmod 500 d .")
    before = either.fingerprint(), either.path.stat().st_mode
    assert either.worktrees.exists(either.workspace)
    for _ in range(2):
        await either.worktrees.remove(either.workspace)
    assert not list((either.home / "worktrees").iterdir())
    assert (either.fingerprint(), either.path.stat().st_mode) == before
    with pytest.raises(LoopwrightError, match="cannot name"):
        await either.worktrees.remove(either.workspace.model_copy(update={"key": ".."}))
