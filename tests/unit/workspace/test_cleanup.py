"""What `gc` and the worker remove, and what they keep."""

import asyncio
import os
import re
import shutil
from pathlib import Path

import pytest
from fake_secrets import TOKEN
from harness import FIX, commit, git, make_repo, until
from in_process import run_here

from loopwright import LoopwrightError
from loopwright.adapters.git.worktrees import Worktrees
from loopwright.adapters.host import caches
from loopwright.adapters.host.cleanup import Cleaner
from loopwright.adapters.host.disk import disk_guard
from loopwright.client.home import Home
from loopwright.domain.workspace.disk import NoRoom
from loopwright.settings import load_settings
from loopwright.telemetry.logs import LOG_BYTES
from loopwright.testing import bash, by_turn
from loopwright.workers.upkeep import keep_up


async def ended_run(activities, **options):
    """A run that left its work on a branch, and no worktree."""
    run = await activities.open(**options)
    await run.converse()
    work = await run.save()
    await activities.call("release", run.workspace)
    await run.close()
    return run, work


def unasked(activities, older_than=3600.0):
    return Cleaner(load_settings(gc_interval=0.001), activities.store, older_than, asked=False)


def mirrors(activities):
    return list(activities.home.glob("mirrors/*.git"))


async def test_a_deleted_repositorys_mirror_goes_once_its_work_was_seen_merged(activities):
    _, work = await ended_run(activities)
    git(activities.repo, "merge", work.branch)
    assert (await unasked(activities).run()).mirrors == []
    shutil.rmtree(activities.repo)

    assert not (await unasked(activities).run()).mirrors[0].removed
    assert (await Home().gc(dry_run=True)).mirrors[0].removed and mirrors(activities)
    assert f"{activities.repo} is gone" in run_here(activities.home, "gc").stdout
    assert mirrors(activities) == []


@pytest.mark.parametrize("branch", ["kept", None])
async def test_the_only_copy_of_unmerged_work_stays_until_it_is_forgotten(activities, branch):
    run, work = await ended_run(activities, id="only")
    if not branch:
        await activities.store.amend_run(run.key, branch=None)
        git(activities.repo, "branch", "-D", work.branch)
    assert [each.id for each in await Home().unmerged()] == ["only"]
    with pytest.raises(LoopwrightError, match="is not a repository that is gone"):
        await Home().gc(forget=str(activities.repo))
    shutil.rmtree(activities.repo)

    for _ in range(2):
        (lost,) = (await Home().gc(older_than=0.001)).mirrors
    assert not lost.removed and "unmerged work: only" in lost.reason and "gc --forget" in lost.reason
    assert "+42" in await (await Home().get("only")).diff()
    run_here(activities.home, "gc", "--forget", str(activities.repo))
    assert mirrors(activities) == []
    with pytest.raises(LoopwrightError, match="no longer has a copy"):
        await (await Home().get("only")).diff()


async def test_a_repository_that_may_be_unmounted_keeps_its_mirror_for_a_while(activities, tmp_path):
    await (await activities.open(repo=str(make_repo(tmp_path / "drive/repo")))).close()
    (tmp_path / "drive/repo").rename(tmp_path / "away")

    (lost,) = (await Home().gc()).mirrors
    assert not lost.removed and "unmounted" in lost.reason
    assert (await unasked(activities, older_than=0.001).run()).mirrors[0].removed


async def test_a_lost_remotes_clone_goes_with_its_mirror_but_not_under_a_live_run(activities, tmp_path):
    git(tmp_path, "clone", "--bare", activities.repo, "remote.git")
    run = await activities.open(repo=(tmp_path / "remote.git").as_uri())
    shutil.rmtree(tmp_path / "remote.git")
    assert "unfinished" in (await Home().gc()).mirrors[0].reason

    await run.close()
    await Home().gc()
    assert mirrors(activities) == [] and {path.suffix for path in activities.home.glob("clones/*")} == {
        ".lock"
    }


async def test_the_worker_cleans_up_beside_a_live_run_and_keeps_what_no_commit_holds(activities):
    activities.script(maker=by_turn(FIX, "Done."))
    live, dead = [await activities.open(setup=f"mkdir {name}") for name in ("used", "unused")]
    await live.converse()
    await dead.converse()
    activities.script(maker=by_turn(bash("head -c 200000 /dev/zero > large"), "Done."))
    partial = await activities.open(max_commit_size=100_000)
    await partial.converse()
    for run in (dead, partial):
        await run.close("error")
    for record in activities.home.glob("environments/*/layer.json"):
        os.utime(record, (0, 0))

    settings = load_settings(gc_interval=0.05, gc_older_than=0.01)
    upkeep = asyncio.create_task(keep_up(settings, activities.store))
    try:
        await until(lambda: not list(activities.home.glob("environments/*/tree/unused")))
        git(activities.repo, "merge", (await dead.status()).branch)
        await until(lambda: _has_no_transcript(activities, dead))
    finally:
        upkeep.cancel()
        await asyncio.gather(upkeep, return_exceptions=True)

    assert activities.show(await dead.status(), "answer.txt") == "42"
    left = {path.name for path in activities.home.glob("worktrees/*")}
    assert left == {live.workspace.key, partial.workspace.key}
    assert list(activities.home.glob("environments/*/tree/used"))
    assert not (await _has_no_transcript(activities, live) or await _has_no_transcript(activities, partial))


@pytest.mark.parametrize("on_a_branch", [True, False])
async def test_a_result_that_waits_keeps_its_transcript_and_pins_no_other_blob(activities, on_a_branch):
    activities.script(maker=by_turn(bash("seq 100000"), FIX, "Done."))
    run, work = await ended_run(activities)
    store = activities.store
    if not on_a_branch:
        await store.amend_run(run.key, branch=None)
        git(activities.repo, "branch", "-D", work.branch)
    (output,) = set(re.findall(r"\b[0-9a-f]{24}\b", activities.requests("maker")[1].text))
    later = await activities.open(id="later")
    await later.converse()
    await activities.call("release", later.workspace)
    await later.close()
    stray = await store.put("Nothing names this.")

    assert (await unasked(activities, older_than=0).run()).transcripts == ["later"]
    assert not await _has_no_transcript(activities, run) and "99999" in await store.text(output)
    with pytest.raises(LoopwrightError, match="Nothing is stored"):
        await store.text(stray)

    git(activities.repo, "merge", work.commit)
    assert (await unasked(activities, older_than=0).run()).transcripts == [run.run.id]


async def test_the_warning_of_a_large_file_gives_a_step_that_outlasts_the_run(activities):
    activities.script(maker=by_turn(bash("head -c 200000 /dev/zero > large"), "Done."))
    run, _ = await ended_run(activities, max_commit_size=100_000)
    (warning,) = [each.text for each in (await run.status()).events if "Left out" in each.text]
    assert "run again with a higher limit" in warning and run.workspace.key not in warning


async def test_a_makers_ignored_files_outlast_the_run_until_its_work_is_done_with(activities):
    commit(activities.repo, {".gitignore": "lib/\n"})
    files = f"echo 1 | tee lib/fix.py lib/.env new; echo {TOKEN} > lib/key.py; seq 99999 > lib/large.py"
    activities.script(maker=by_turn(bash(f"mkdir lib; {files}"), "Done."))
    run, work = await ended_run(activities, max_commit_size=100_000)
    (warning,) = [each.text for each in (await run.status()).events if "Left out" in each.text]
    folder = Path(re.search(r"A copy of lib/fix.py is in (.+) until", warning)[1])
    assert [(each.name, each.read_text()) for each in folder.glob("lib/*")] == [("fix.py", "1\n")]

    assert not (await unasked(activities, older_than=0).run()).left_out
    git(activities.repo, "merge", work.commit)
    assert not (await unasked(activities).run()).left_out
    assert (await Cleaner(load_settings(), activities.store, 0, dry_run=True).run()).left_out == [
        str(folder)
    ] and folder.exists()
    assert (await unasked(activities, older_than=0).run()).left_out == [str(folder)] and not folder.exists()


async def test_files_that_filled_the_disk_do_not_outlast_their_run(activities, monkeypatch):
    activities.script(maker=by_turn(bash("head -c 200000 /dev/zero > large; echo half > work"), "Done."))
    run = await activities.open(max_commit_size=100_000)
    await run.converse()
    await run.close("error")
    monkeypatch.setattr(Worktrees, "filled_by", lambda *_: NoRoom(shortage="little", allowance=10**6))

    assert [each.removed for each in (await unasked(activities).run()).worktrees] == [True]
    status = await run.status()
    assert activities.show(status, "work") == "half" and "filled the disk" in status.events[-1].text


async def _has_no_transcript(activities, run):
    return not await activities.store.transcript_since(run.key, 0)


async def test_a_lack_of_room_brings_the_cleanup_forward_and_spares_transcripts(activities, monkeypatch):
    run, _ = await ended_run(activities, setup="mkdir built")
    monkeypatch.setattr("loopwright.workers.upkeep._POLL_SECONDS", 0.01)
    upkeep = asyncio.create_task(keep_up(load_settings(disk_reserve="1000TB"), activities.store))
    try:
        await until(lambda: not list(activities.home.glob("environments/*/")))
    finally:
        upkeep.cancel()
        await asyncio.gather(upkeep, return_exceptions=True)
    assert disk_guard(activities.home).notice() and not await _has_no_transcript(activities, run)


def test_old_copies_of_etc_go_but_for_the_newest_and_those_of_live_runs(tmp_path):
    old, newest = tmp_path / "etc/b", tmp_path / "etc/a"
    for made, copy in ((1, old), (5, newest)):
        copy.mkdir(parents=True)
        os.utime(copy, (made, made))

    assert caches.drop_etc_copies(tmp_path, before=0, live_since=9, dry_run=False) == []
    assert caches.drop_etc_copies(tmp_path, before=9, live_since=3, dry_run=False) == []
    assert (
        caches.drop_etc_copies(tmp_path, before=9, live_since=9, dry_run=True) == [str(old)] and old.exists()
    )
    assert caches.drop_etc_copies(tmp_path, before=9, live_since=9, dry_run=False) == [str(old)]
    assert list(newest.parent.iterdir()) == [newest]


def test_old_logs_go_and_the_servers_is_rotated_in_place(tmp_path):
    (tmp_path / "logs").mkdir()
    old, server = tmp_path / "logs/worker.log.2", tmp_path / "logs/server.log"
    old.touch()
    os.utime(old, (0, 0))
    with server.open("ab", buffering=0) as log:
        log.write(bytes(LOG_BYTES) + b"last words")
        assert caches.trim_logs(tmp_path, before=9, dry_run=False) == [str(old)]
        log.write(b"new")
    assert server.read_text() == "new" and Path(f"{server}.1").read_bytes().endswith(b"last words")
    assert not old.exists()
