"""Commands, checkouts and commits on a small disk, whose reserve is a fifth of its 60 MB."""

import asyncio
import os

import pytest
from activity_harness import new_activities
from harness import commit, until
from small_disk import MB, fill, free, repeat_in_a_namespace, small_disk
from temporalio.exceptions import ApplicationError

from loopwright.adapters.git.remotes import Remote
from loopwright.adapters.host.disk import DiskGuard, disk_guard
from loopwright.adapters.store.database import Store
from loopwright.client.home import Home
from loopwright.domain.common.errors import DiskFull, LoopwrightError
from loopwright.domain.workspace.disk import Reserve, Space
from loopwright.testing import bash, by_turn


def take_all(file):
    """Return a command that takes all free room in one system call, between two of the guard's looks.

    The call gives everything back if it is killed, or if the store has written since `df`. So it is
    repeated, and the guard stops nothing until the command ends or deletes ~/unseen.
    """
    room = "$(df -B1 --output=avail . | tail -1)"
    return f"touch ~/unseen; until fallocate -l {room} {file} 2>/dev/null; do :; done"


@pytest.fixture(autouse=True)
def _looking_away(monkeypatch):
    stop_culprit = DiskGuard._stop_culprit

    def unless_unseen(guard, reserve, free, ended):
        for mark in guard.home.glob("worktrees/*/home/unseen"):
            if not ended:
                return False
            mark.unlink()
        return stop_culprit(guard, reserve, free, ended)

    monkeypatch.setattr(DiskGuard, "_stop_culprit", unless_unseen)


@pytest.fixture
def disk(tmp_path):
    with small_disk(tmp_path / "disk") as folder:
        yield folder


@pytest.fixture
def tight(either, disk):
    """A project in each sandbox mode, with its home on the small disk and the ballast held."""
    (disk / "home").mkdir()
    either.settle_in(disk / "home")
    with disk_guard(either.home).holding_ballast():
        disk_guard(either.home).look()
        yield either


@pytest.fixture
async def cramped(tmp_path, sandbox_mode, monkeypatch):
    """Real activities, whose home is the small disk."""
    with small_disk(tmp_path / "home é"):
        async with new_activities(tmp_path, sandbox_mode, monkeypatch) as activities:
            with disk_guard(activities.home).holding_ballast():
                disk_guard(activities.home).look()
                yield activities


def store_has_room(disk):
    (disk / "probe").write_bytes(bytes(500_000))
    (disk / "probe").unlink()
    return True


def test_the_same_in_a_user_namespace(tmp_path):
    repeat_in_a_namespace(__file__, tmp_path)


def test_the_reserve_is_a_fifth_of_a_small_disk_and_only_a_writer_over_its_allowance_is_blamed():
    assert Reserve.of(Space(10**12, 10**7), None).space == (500 * MB, 10_000)
    reserve = Reserve.of(Space(100 * MB, 5000), None)
    assert reserve.space == (20 * MB, 1000)
    assert reserve.culprit(Space(19 * MB, 4000), [Space(MB, 3000), Space(3 * MB, 1), Space(2 * MB, 1)]) == 1
    assert reserve.culprit(Space(19 * MB, 4000), [Space(MB, 3000)]) is None
    assert reserve.culprit(Space(90 * MB, 900), [Space(9 * MB, 1), Space(0, 300)]) == 1


async def test_each_way_to_fill_the_disk_is_stopped_and_can_be_undone(tight, disk, nap):
    ways = {
        "./big": "cat /dev/zero > big",
        "~/big": f"{take_all('~/big')}; rm ~/unseen",
        "./behind": "(yes > behind &)",
        "./many": "mkdir many; seq 9000 | (cd many; xargs touch 2>/dev/null)",
        "./parts": "mkdir parts; split -b 100k -a 5 /dev/zero parts/",
    }
    for where, command in ways.items():
        result = await tight.run(f"{command}; {nap}", timeout=20)
        assert result.lacked_room and not result.timed_out, command
        assert "The command was stopped, because the disk is nearly full" in result.output
        assert f"It wrote most to {where}" in result.output and store_has_room(disk)
        undone = await tight.run(f"rm -r {where}")
        assert (undone.exit_code, undone.no_room) == (0, None)


async def test_repeated_tries_do_not_use_the_ballast_up(tight, disk):
    first = await tight.run(take_all("0"))
    assert first.no_room.is_cause and "./0" in first.no_room.largest
    for number in range(1, 9):
        assert (await tight.run(f"cat /dev/zero > {number}")).lacked_room
    assert store_has_room(disk)


async def test_a_file_outside_the_worktree_or_with_no_name_is_found(project, disk, nap):
    project.settle_in(disk / "home")
    for command in (f"exec 3>{disk}/outside", 'exec 3>"$TMPDIR/gone"; rm "$TMPDIR/gone"'):
        result = await project.run(f"{command}; head -c 52000000 /dev/zero >&3; {nap}", timeout=20)
        assert result.lacked_room and not result.timed_out
        (disk / "outside").unlink(missing_ok=True)


async def test_only_the_writer_is_stopped_and_none_for_another_program(tight, disk, nap):
    site, other = tight.site, await tight.new_workspace()
    waits = "head -c 200000 /dev/zero > log; until [ -e go ]; do echo . >> log; sleep 0.02; done"
    innocent = asyncio.create_task(tight.worktrees.run(site, other, waits, 30))
    tree = disk / "home/worktrees" / other.key / "tree"
    await until((tree / "log").exists)

    writer = await tight.run(f"cat /dev/zero > big; {nap}", timeout=20)
    assert writer.lacked_room and not writer.timed_out
    await tight.sh("rm big")
    await asyncio.to_thread(disk_guard(tight.home).look)  # It would take its ballast back during `fill`.
    fill(disk, leaving=2 * MB)
    await asyncio.to_thread(disk_guard(tight.home).look)
    (tree / "go").touch()
    assert (await innocent).exit_code == 0


async def test_a_sparse_file_larger_than_the_disk_is_no_fault(tight):
    assert (await tight.run("truncate -s 5G sparse")).exit_code == 0


async def test_a_setup_that_fills_the_disk_says_so_and_gives_the_room_back(tight, disk):
    tight.configure(setup="cat /dev/zero > big")
    with pytest.raises(LoopwrightError, match="`setup` command was stopped, because it left the disk with"):
        await tight.run("true")
    assert free(disk) > 40 * MB


async def test_a_mirror_a_clone_a_checkout_and_a_commit_wait_for_room(project, disk):
    project.settle_in(disk / "home")
    project.base = commit(project.path, {f"{n}.bin": os.urandom(40_000) for n in range(150)})
    remote = Remote.at(project.home, project.path.as_uri())

    async def waits(step):
        filler = fill(disk, leaving=13 * MB)
        for _ in range(2):
            with pytest.raises(DiskFull, match="is full"):
                await step()
        assert free(disk) > 7 * MB
        filler.unlink()
        await step()

    await waits(lambda: asyncio.to_thread(remote.refresh))
    await waits(project.handle)
    await waits(lambda: project.run("true"))
    await project.sh("head -c 5000000 /dev/urandom > new")
    await waits(project.commit)


async def test_the_store_gets_the_ballast_and_names_a_disk_that_stays_full(disk):
    store = Store(disk)
    await store.migrate()
    with disk_guard(disk).holding_ballast():
        disk_guard(disk).look()
        fill(disk)
        assert await store.put(os.urandom(100_000).hex())
    fill(disk)
    with pytest.raises(DiskFull, match=f"The disk of {disk} is full"):
        await store.put(os.urandom(100_000).hex())
    store.close()


@pytest.mark.parametrize("said", ["error: unable to write file check.sh", "exit status -7"])
def test_a_write_that_git_gives_no_cause_for_is_a_lack_of_room_only_inside_the_reserve(disk, said):
    """The ballast may have been given up since, so the disk need no longer be full."""
    for leaving, kind in ((30 * MB, LoopwrightError), (4 * MB, DiskFull)):
        fill(disk, leaving)
        with pytest.raises(LoopwrightError) as failure, disk_guard(disk).naming_a_full_disk():
            raise LoopwrightError(f"git read-tree failed in tree: {said}")
        assert failure.type is kind


async def test_the_maker_is_told_and_a_stopped_check_says_so(cramped):
    cramped.script(maker=by_turn(bash(take_all("big")), bash("rm big; echo 42 > answer.txt"), "Done."))
    run = await cramped.open(checks=["grep -q 42 answer.txt && cat /dev/zero > log"])
    await run.converse()
    told = cramped.requests("maker")[1].text
    assert "The disk is nearly full" in told and "./big" in told and "`rm`" in told

    evidence = await run.evidence(await run.check((await run.save()).commit))
    check = evidence.criteria[0].check
    assert check.outcome == "stopped, because the disk is nearly full" and "./log" in check.excerpt


async def test_a_run_that_leaves_the_disk_full_gets_a_verdict_and_does_not_wait_for_itself(cramped):
    commit(cramped.repo, {"bulk": b"x" * 3 * MB})
    fills = f"head -c 2000000 /dev/urandom > some; {take_all('~/big')}"
    cramped.script(maker=by_turn(bash(fills), "Done."))
    run = await cramped.open()
    await run.baseline()
    await run.converse()
    work = await run.save()
    assert "some" in work.left_out[0]
    assert (await run.evidence(await run.check(work.commit))).criteria[0].check.lacked_room


async def test_a_check_waits_for_the_room_that_another_program_took(cramped):
    run = await cramped.open(checks=["head -c 3000000 /dev/zero > out"], flaky_reruns=0)
    filler = fill(cramped.home, leaving=4 * MB)
    with pytest.raises(ApplicationError, match="is full") as failure:
        await run.baseline()
    assert failure.value.type == "Unavailable"
    assert "is full" in (await (await Home().get(run.run.id)).status()).reason

    filler.unlink()
    assert (await run.evidence(await run.baseline())).criteria[0].check.passed


async def test_a_cancel_names_the_full_disk(disk, monkeypatch):
    monkeypatch.setenv("LOOPWRIGHT_HOME", str(disk))
    fill(disk)
    with pytest.raises(DiskFull, match="is full, so Temporal can take nothing for 'run'"):
        await Home()._session.temporal.cancel("run")


async def test_a_command_that_frees_the_disk_is_told_of_the_limit_that_it_began_with(tight, disk):
    await tight.sh("true")
    fill(disk, leaving=2 * MB).rename(f"{tight.worktrees.folder(tight.workspace)}/big")
    result = await tight.run("rm big; fallocate -l 5M other")
    assert result.lacked_room and "There is room now, so run it again" in result.output
    await tight.sh("fallocate -l 5M other")


async def test_a_run_that_waits_for_room_names_the_run_that_holds_it(cramped):
    cramped.script(maker=by_turn(bash(take_all("big")), "Done."))
    holder, other = await cramped.open(id="holder"), await cramped.open(id="other")
    await holder.converse()
    assert "The run holder filled it" in (await (await Home().get(other.run.id)).status()).reason
