"""A sandbox that is started before its command is known."""

import asyncio
import contextlib
import os
import time
from types import SimpleNamespace

import psutil
import pytest
from harness import is_running, processes, until

from loopwright.adapters.sandbox import process, standby

NAMESPACE = "readlink /proc/self/ns/pid"


@pytest.fixture(autouse=True)
def _patient(monkeypatch):
    monkeypatch.setattr(standby, "_LINGER_SECONDS", 600)


async def supervisor(project):
    """Wait until the project's one sandbox is set up, and return its first process."""

    def waiting():
        with contextlib.suppress(psutil.NoSuchProcess):  # Git comes and goes while the worktree is made.
            found = [each for wrapper in processes(str(project.home)) for each in wrapper.children()]
            return next((each for each in found if each.name() == "bash"), None)

    return await until(waiting)


async def stand_by(project, timeout=60):
    async with project.worktrees.standing_by(*await project.handle(), timeout):
        return await supervisor(project)


async def test_it_serves_one_command_and_ends_with_it(boxed, nap):
    first = await stand_by(boxed)
    namespace = os.readlink(f"/proc/{first.pid}/ns/pid")  # noqa: PTH115

    assert await boxed.sh(f"{nap} & {NAMESPACE}; touch /tmp/mark") == f"{namespace}\n"
    assert not is_running(first.pid) and not processes(nap)
    assert await boxed.sh("ls /tmp/mark 2>&- || echo gone") == "gone\n"


async def test_the_command_sees_what_it_would_in_a_new_sandbox(boxed):
    look = "env | grep -v ^LOOPWRIGHT_COMMAND= | sort; echo $$; cut -d' ' -f5,6 /proc/self/mountinfo"
    usual = await boxed.sh(look)
    await stand_by(boxed)
    assert await boxed.sh(look) == usual


async def test_the_wait_is_no_part_of_the_commands_time(boxed, monkeypatch):
    await stand_by(boxed)
    monkeypatch.setattr(process, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + 1000))
    assert (await boxed.run("true")).seconds < 1000


async def test_it_is_not_used_once_a_mounted_file_is_replaced(boxed, tmp_path):
    (data := tmp_path / "data").write_text("old")
    boxed.configure(mounts=[str(data)])
    stale = await stand_by(boxed)
    (tmp_path / "draft").write_text("new")
    (tmp_path / "draft").rename(data)

    assert await boxed.sh(f"cat {data}") == "new" and not is_running(stale.pid)


async def test_it_is_not_used_once_a_variable_has_changed(boxed, monkeypatch):
    monkeypatch.setenv("COLOUR", "red")
    boxed.configure(pass_env=["COLOUR"])
    await stand_by(boxed)
    monkeypatch.setenv("COLOUR", "yellow")
    assert await boxed.sh("echo ${#COLOUR}") == "6\n"


async def test_one_that_was_killed_is_replaced(boxed):
    wrapper = (first := await stand_by(boxed)).parent()
    first.kill()
    await until(lambda: not psutil.pid_exists(wrapper.pid))
    await until(lambda: not any("Sandbox.run" in repr(task) for task in asyncio.all_tasks()))
    assert await boxed.sh("echo ran") == "ran\n"


@pytest.mark.parametrize("why", ["cancel", "write", "remove", "time"])
async def test_one_that_is_not_used_ends(boxed, why, monkeypatch):
    if why == "cancel":
        with pytest.raises(asyncio.CancelledError):
            async with boxed.worktrees.standing_by(*await boxed.handle(), 60):
                first = await supervisor(boxed)
                raise asyncio.CancelledError
    elif why == "time":
        monkeypatch.setattr(standby, "_LINGER_SECONDS", 0)
        first = await stand_by(boxed)
        await until(lambda: not processes(str(boxed.home)))
    else:
        first = await stand_by(boxed)
        await (boxed.write("a.txt", b"two") if why == "write" else boxed.worktrees.remove(boxed.workspace))
    assert not is_running(first.pid)


async def test_a_cancel_ends_the_command_that_it_serves(boxed, nap):
    await stand_by(boxed)
    running = asyncio.create_task(boxed.run(nap))
    await until(lambda: processes(nap))
    running.cancel()
    await asyncio.wait([running])
    assert not processes(nap)
