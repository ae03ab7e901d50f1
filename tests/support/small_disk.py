"""A small disk of a test's own. Mounting one takes root, or a user namespace."""

import contextlib
import os
import subprocess
import sys

import pytest

MB = 1_000_000


def can_mount(folder):
    with contextlib.suppress(subprocess.CalledProcessError, OSError), _mounted(folder, "size=1m"):
        return True
    return False


@contextlib.contextmanager
def small_disk(folder, size=60 * MB, inodes=5000):
    if not can_mount(folder):
        pytest.skip("only root can mount a disk; another test repeats this one in a user namespace")
    with _mounted(folder, f"size={size},nr_inodes={inodes}"):
        yield folder


def repeat_in_a_namespace(test_file, folder):
    """Run the file's other tests where they can mount, for a user who cannot."""
    if can_mount(folder):
        pytest.skip("the tests mount their disks themselves")
    as_root = ["unshare", "--user", "--map-root-user", "--mount"]
    if subprocess.run([*as_root, "mount", "-t", "tmpfs", "none", folder], capture_output=True).returncode:
        pytest.skip("this user can make no user namespace")
    line = [*as_root, sys.executable, "-m", "pytest", "-q", f"--basetemp={folder}/tests", test_file]
    done = subprocess.run(line, capture_output=True, text=True)
    assert done.returncode == 0 and " passed" in done.stdout, done.stdout + done.stderr


def free(disk):
    return os.statvfs(disk).f_bavail * os.statvfs(disk).f_frsize


def fill(disk, leaving=0):
    """Take the room, as another program would. Returns the file."""
    with (disk / "filler").open("ab") as file:
        if (size := free(disk) - leaving) > 0:
            os.posix_fallocate(file.fileno(), file.tell(), size)
    return disk / "filler"


@contextlib.contextmanager
def _mounted(folder, options):
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "none", folder], check=True, capture_output=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
