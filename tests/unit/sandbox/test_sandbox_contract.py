"""The contract of `Sandbox`. A test that takes `either` runs against every implementation."""

import asyncio
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopwright.adapters.sandbox.bubblewrap import probe
from loopwright.adapters.sandbox.contract import OUTPUT_LIMIT, Mount
from loopwright.adapters.sandbox.process import CappedOutput
from loopwright.domain.common.errors import LoopwrightError

WORKER = """
import asyncio, sys
from pathlib import Path
from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.git.worktrees import Worktrees
from loopwright.adapters.sandbox.backends import sandboxes
from loopwright.settings import Settings
from loopwright.domain.workspace.environment import CommandEnvironment, Workspace
home, bwrap, site, workspace, command = sys.argv[1:]
worktrees = Worktrees(Path(home), Mirrors(Path(home)), sandboxes(Settings(bwrap_path=bwrap)))
handle = CommandEnvironment.model_validate_json(site), Workspace.model_validate_json(workspace)
asyncio.run(worktrees.run(*handle, command, 99))
"""


def running(nap):
    return sum(each.info["cmdline"] == nap.split() for each in psutil.process_iter(["cmdline"]))


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.02)


def family(nap):
    """A child, an orphan in a session of its own, and one with an empty environment."""
    return f"{nap} & (perl -MPOSIX -e 'setsid; exec @ARGV' {nap} &); (env -i {nap} &); "


async def test_output_and_status_are_reported(either):
    result = await either.run(r"cat a.txt; echo two >&2; printf 'a\0b\377'; cat; read x; exit 7")
    assert (result.exit_code, result.output, result.timed_out) == (7, "one\ntwo\na\ufffdb\ufffd", False)


@pytest.mark.parametrize(("signal", "status"), [("-KILL $$", 137), ("-TERM 0", 143)])
async def test_a_signal_is_a_status_without_shell_chatter(either, signal, status):
    result = await either.run(f"kill {signal}")
    assert (result.exit_code, result.output) == (status, "")


async def test_programs_can_be_interrupted(either):
    assert await either.sh("""sh -c 'trap "echo caught" INT; kill -INT $$'""") == "caught\n"


async def test_odd_commands(either):
    assert await either.sh(f"echo {'x' * 300_000} | wc -c | tr -d ' '") == "300001\n"
    assert (await either.run("echo a\0b")).exit_code == 2


async def test_a_flood_keeps_both_ends(either):
    output = await either.sh("echo first; yes | head -c 20000000; echo last")
    assert output.startswith("first\n") and output.endswith("last\n") and "left out" in output
    assert len(output) < OUTPUT_LIMIT + 100


async def test_endless_output_times_out(either):
    result = await either.run("yes", timeout=0.3)
    assert result.timed_out and result.exit_code != 0


@given(st.lists(st.binary(max_size=12)), st.integers(1, 10))
def test_output_is_whole_or_cut_in_the_middle(chunks, half):
    output, whole = CappedOutput(2 * half), b"".join(chunks)
    for chunk in chunks:
        output.add(chunk)
    mark = b"\n[... %d bytes of output left out ...]\n" % (len(whole) - 2 * half)
    assert output.data() == (whole if len(whole) <= 2 * half else whole[:half] + mark + whole[-half:])


@pytest.mark.parametrize("ending", ["exit", "cancel"])
async def test_no_process_outlives_its_command(either, nap, ending):
    task = asyncio.create_task(either.run(family(nap) + "until [ -e stop ]; do sleep 0.02; done"))
    await until(lambda: running(nap) == 3)
    if ending == "exit":
        await either.write("stop", b"")
        assert (await task).exit_code == 0
    else:
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
    await until(lambda: running(nap) == 0)


async def test_no_process_outlives_the_time_limit(either, nap):
    assert (await either.run(f"trap '' TERM; {family(nap)} wait", timeout=0.5)).timed_out
    await until(lambda: running(nap) == 0)


async def test_no_process_outlives_the_worker(either, nap):
    handle = [part.model_dump_json() for part in await either.handle()]
    arguments = [either.home, str(either.bwrap), *handle, family(nap) + "wait"]
    worker = await asyncio.create_subprocess_exec(sys.executable, "-c", WORKER, *arguments)
    try:
        await until(lambda: running(nap) == 3)
    finally:
        worker.kill()
        await worker.wait()
    await until(lambda: running(nap) == 0)


async def test_the_environment_is_clean(either, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy-secret")
    output = await either.sh("env; touch ~/kept")
    assert "dummy-secret" not in output and f"HOME={Path.home()}\n" not in output
    assert await either.sh("ls ~") == "kept\n"


async def test_the_checkout_and_home_are_out_of_reach(boxed, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy-secret")
    boxed.put({".env": "dummy-secret"})
    (Path.home() / "key").write_text("dummy-secret")
    before = boxed.fingerprint()
    result = await boxed.run(
        f"pwd; echo mine > '{boxed.repo}/a.txt'; "
        f"cat .env {Path.home()}/key /proc/*/environ; ls '{boxed.home}'"
    )
    assert result.output.startswith(f"{boxed.repo}\n") and "dummy-secret" not in result.output
    assert "mirrors" not in result.output
    assert boxed.fingerprint() == before
    assert await boxed.read("a.txt") == b"mine\n"
    await boxed.sh("test ! -e /etc/shadow; test ! -w /usr; test ! -w /loopwright/objects")


async def test_the_network_is_blocked_as_stated(either):
    with socket.create_server(("127.0.0.1", 0)) as server:
        result = await either.run(f": > /dev/tcp/127.0.0.1/{server.getsockname()[1]}")
    assert (result.exit_code == 0) == (not either.site.capabilities.blocks_network)


async def test_other_files_are_hidden_as_stated(either, tmp_path):
    (tmp_path / "other").touch()
    result = await either.run(f"cat {tmp_path}/other")
    assert (result.exit_code != 0) == either.site.capabilities.hides_files


async def test_mounts_are_made_as_stated(either):
    extra = Mount(either.path / "a.txt", Path("/loopwright/extra"))
    sandbox, launch = await either.worktrees.enter(*await either.handle(), [extra])
    done = await sandbox.run(launch, ["sh", "-c", "pwd; cat - /loopwright/extra 2>&-"], b"input\n", 60)
    mounted, unmounted = f"{either.repo}\ninput\none\n", f"{launch.folders.tree}\ninput\n"
    assert done.output.decode() == (mounted if either.site.capabilities.mounts else unmounted)


def test_a_confined_program_sees_other_files_as_stated(either, tmp_path):
    (tmp_path / "other").write_text("other")
    cat, sandbox = Path(shutil.which("cat")), either.sandboxes[either.site.sandbox]
    wrapper = sandbox.confine(cat, [Mount(either.path, either.path)], either.path)
    done = subprocess.run([*wrapper, cat, "a.txt", tmp_path / "other"], cwd=either.path, capture_output=True)
    assert done.stdout == (b"one\n" if either.site.capabilities.hides_files else b"one\nother")


def test_a_probe_describes_a_working_sandbox(either):
    assert str(either.bwrap or "commands run as you") in either.sandboxes[either.site.sandbox].probe()


async def test_a_broken_sandbox_is_an_error_not_a_failed_command(boxed, tmp_path):
    boxed.bwrap = tmp_path / "bwrap"
    boxed.bwrap.write_text("#!/bin/sh\n")
    boxed.bwrap.chmod(0o755)
    boxed.settle_in(boxed.home)
    boxed.sandboxes["bubblewrap"].probe()
    boxed.bwrap.write_text("#!/bin/sh\necho 'no user namespaces' >&2; exit 1")
    assert probe(boxed.bwrap) == "no user namespaces"
    assert "No such file" in probe(tmp_path / "missing")
    with pytest.raises(LoopwrightError, match="cannot start: no user namespaces"):
        await boxed.run("true")
    boxed.settle_in(boxed.home)
    with pytest.raises(LoopwrightError, match=r"(?s)no user namespaces.*Take the remedy"):
        boxed.sandboxes["bubblewrap"].probe()


async def test_files_round_trip(either):
    data = bytes(range(256))
    await either.write(f"{either.repo}/new dir/-é $(x)", data)
    assert await either.read("new dir/-é $(x)") == data
    await either.sh("chmod +x a.txt; ln -s a.txt link")
    await either.write("link", b"two")
    assert await either.sh("test -x a.txt; test -L link; cat a.txt") == "two"
    with pytest.raises(IsADirectoryError):
        await either.read(".")


async def test_file_errors_say_why(either, tmp_path):
    (tmp_path / "secret").write_text("secret")
    await either.sh(f"ln -s {tmp_path} out; mkfifo pipe; head -c 9000000 /dev/zero > big")
    both = {"out/secret": "outside", "../x": "outside", f"{tmp_path}/secret": "outside"}
    both |= {"pipe": "not a regular", "a\0": "not a valid"}
    for path, why in (both | {"nope": "does not exist", "big": "over 8 MB"}).items():
        with pytest.raises(LoopwrightError, match=why):
            await either.read(path)
    for path, why in (both | {".": "folder", "a.txt/x": "Cannot write"}).items():
        with pytest.raises(LoopwrightError, match=why):
            await either.write(path, b"x")
    with pytest.raises(LoopwrightError, match="over 8 MB"):
        await either.write("big", bytes(OUTPUT_LIMIT))
    assert (tmp_path / "secret").read_text() == "secret"
