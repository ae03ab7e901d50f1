"""The sandbox's folders that are in memory have a size."""

import pytest

from loopwright.adapters.git.worktrees import Worktrees
from loopwright.adapters.sandbox.backends import sandboxes
from loopwright.settings import Settings

# This ends by itself, so that a missing bound cannot take the machine's memory.
WRITE = "head -c 20000000 /dev/zero >"


@pytest.fixture
def small(boxed):
    boxes = sandboxes(Settings(bwrap_path=boxed.bwrap, tmp_size="10MB"))
    boxed.worktrees = Worktrees(boxed.home, boxed.mirrors, boxes)
    return boxed


async def test_a_command_that_fills_a_folder_in_memory_is_told_the_bound(small):
    for path in ("/tmp/x", "/x", "/dev/shm/x", "${TMPDIR:?}/x"):
        result = await small.run(f"{WRITE} {path}")
        assert result.exit_code and "10 MB (`tmp_size`)" in result.output, path
    assert "Read-only" in (await small.run(f"{WRITE} /dev/x")).output
    assert await small.sh(f"{WRITE} x; {WRITE} ~/x; echo > /tmp/x > /dev/null") == ""
    assert (await small.run("false")).output == ""


async def test_every_folder_in_memory_is_bounded(small):
    sizes = await small.sh("df -a -B1 --output=fstype,size,target | awk '$1 == \"tmpfs\" {print $2, $3}'")
    large = [line.split()[1] for line in sizes.splitlines() if int(line.split()[0]) > 11_000_000]
    assert await small.sh(f"for f in {' '.join(large)}; do [ ! -d $f -o ! -w $f ] || echo $f; done") == ""


async def test_a_checks_outcome_names_the_full_folder(bwrap, activities, monkeypatch):
    monkeypatch.setattr("loopwright.adapters.sandbox.backends.tmp_size", lambda _: 10_000_000)
    run = await activities.open(checks=[f"{WRITE} /tmp/x"], flaky_reruns=0)
    check = (await run.evidence(await run.baseline())).criteria[0].check
    assert check.outcome == "exit status 1; probably for want of room in /tmp" and "$HOME" in check.excerpt
