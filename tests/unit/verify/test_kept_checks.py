"""A base's results are kept for later runs, while nothing that they rest on has changed."""

import asyncio
import os
import time

import pytest
from activity_steps import make
from harness import CHECK, commit, git, until

from loopwright.activities.verify.check_runner import CheckRunner
from loopwright.adapters.git.worktrees import Worktrees


@pytest.fixture
def runs(activities, bwrap, monkeypatch):
    """Lists the worktree of each check that really runs."""
    seen, run = [], Worktrees.run

    def noted(self, site, workspace, command, *more, **options):
        if "LOOPWRIGHT_REPORTS" in command:
            seen.append(workspace.key)
        return run(self, site, workspace, command, *more, **options)

    monkeypatch.setattr(Worktrees, "run", noted)
    return seen


async def is_reused(activities, **options):
    run = await activities.open(**{"flaky_reruns": 0} | options)
    return (await run.baseline()).reused


async def test_goals_at_once_run_their_base_three_times_in_all_and_each_result_anew(activities, runs):
    opened = [await activities.open() for _ in range(4)]
    verdicts = await asyncio.gather(*(run.baseline() for run in opened))
    assert len(runs) == 3
    for run, verdict in zip(opened, verdicts, strict=True):
        check = (await run.evidence(verdict)).criteria[0].check
        assert (check.passed, check.reruns) == (False, [False, False])

    run, work = await make(activities, "true")
    assert not (await run.check(work.commit)).reused and len(runs) == 6
    assert "An earlier run measured" in verdicts[-1].notes[0] + verdicts[0].notes[0]


async def test_a_result_is_kept_by_its_tree_commands_and_dependencies(activities, runs):
    commit(activities.repo, {"package.json": "{}", ".gitignore": "node_modules\n"})
    (package := activities.repo / "node_modules/left-pad").mkdir(parents=True)
    assert [await is_reused(activities), await is_reused(activities)] == [False, True]
    git(activities.repo, "commit", "--allow-empty", "-m", "The same files")
    assert await is_reused(activities)

    assert not await is_reused(activities, checks=[CHECK, "true"])
    assert not await is_reused(activities, memory_limit="2GB")
    os.utime(package, (1, 1))
    assert not await is_reused(activities)
    commit(activities.repo, {"answer.txt": "40\n"})
    assert not await is_reused(activities)


async def test_an_edit_deep_in_an_installed_package_is_noticed_but_a_cache_or_a_link_is_not(activities, runs):
    commit(activities.repo, {"package.json": "{}", ".gitignore": "node_modules\n"})
    (folder := activities.repo / "node_modules/left-pad/lib/deep").mkdir(parents=True)
    (file := folder / "pad.js").write_text("1")
    assert not await is_reused(activities)
    (folder / ".cache").mkdir()
    (folder / ".cache/pad").write_text("1")
    (activities.repo.parent / "elsewhere.js").hardlink_to(file)
    assert await is_reused(activities)

    file.write_text("2")
    assert [await is_reused(activities), await is_reused(activities)] == [False, True]
    file.unlink()
    assert not await is_reused(activities)


@pytest.mark.parametrize(
    "options",
    [
        {"network": True},
        {"forward_ports": [9]},
        {"sandbox": "none"},
        {"mounts": ["answer.txt"]},
        {"checks": [f"git log -1 && {CHECK}"]},
        {"checks": ["kill -9 $$"]},
    ],
    ids=str,
)
async def test_a_result_that_may_rest_on_more_is_never_kept(activities, runs, options):
    assert not await is_reused(activities, **options)
    assert len(runs) == 1 and not list(activities.home.glob("checks/*"))


async def test_an_old_or_damaged_file_is_measured_again(activities, runs):
    await is_reused(activities)
    [file] = activities.home.glob("checks/*")
    file.write_text('{"run": ')
    assert not await is_reused(activities)
    os.utime(file, (time.time() - 8 * 86_400,) * 2)
    assert [await is_reused(activities), await is_reused(activities)] == [False, True]


async def test_a_version_managers_packages_and_choice_are_noticed(activities, runs, tmp_path, monkeypatch):
    (packages := tmp_path / "pyenv/versions/3.12/lib/python3.12/site-packages").mkdir(parents=True)
    monkeypatch.setenv("PYENV_ROOT", str(tmp_path / "pyenv"))
    (choice := activities.repo.parent / ".python-version").write_text("3.12\n")
    assert [await is_reused(activities), await is_reused(activities)] == [False, True]

    (packages / "six").mkdir()
    assert not await is_reused(activities)
    choice.write_text("3.13\n")
    assert not await is_reused(activities)


async def test_one_goal_takes_over_if_the_one_that_measures_is_stopped(activities, runs, monkeypatch):
    first, *others = [await activities.open(flaky_reruns=0) for _ in range(3)]
    shown, showing, measure = [], CheckRunner.showing, CheckRunner.run

    async def held(self, spec, checking, name):
        if checking.workspace.run == first.key:
            shown.append(name)
            await asyncio.Event().wait()
        return await measure(self, spec, checking, name)

    monkeypatch.setattr(CheckRunner, "run", held)
    monkeypatch.setattr(CheckRunner, "showing", lambda *given: shown.append(given) or showing(*given))
    stopped = asyncio.create_task(first.baseline())
    await until(lambda: shown)
    waiting = asyncio.gather(*(run.baseline() for run in others))
    await until(lambda: len(shown) == 3)
    stopped.cancel()

    assert sorted(verdict.reused for verdict in await waiting) == [False, True] and len(runs) == 1
