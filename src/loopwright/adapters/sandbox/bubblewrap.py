"""The bubblewrap command line.

An overlay keeps a command's writes to `.venv` or `node_modules` in memory until the command ends. It takes no
size, so only the kernel bounds them, at half the RAM.
"""

import functools
import subprocess
from collections.abc import Iterable
from pathlib import Path

import psutil

from loopwright.adapters.sandbox.contract import Mount

ISOLATION = (
    *("--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL"),
    *("--as-pid-1", "--die-with-parent", "--new-session"),
)
_DEFAULT_TMP_SIZE = 4_000_000_000


@functools.cache
def tmp_size(setting: int | None) -> int:
    return setting or min(_DEFAULT_TMP_SIZE, psutil.virtual_memory().total // 4)


def command_line(bwrap: Path, mounts: Iterable[Mount], folder: Path, size: int) -> list[str]:
    """Return what to put before a program so that it starts in `folder` and sees only `mounts`.

    Each file system in memory holds `size` bytes. /tmp is a folder of the root, so that the two share them.
    """
    line = [str(bwrap), *ISOLATION, *_in_memory("/", size), "--dir", "/tmp", "--proc", "/proc"]
    line += ["--dev", "/dev", *_in_memory("/dev/shm", size)]
    # Outer folders go first, or they would cover the mounts inside them.
    for mount in sorted(mounts, key=lambda mount: len(mount.target.parts)):
        line += _flags(bwrap, mount, size)
    return [*line, "--remount-ro", "/dev", "--chdir", str(folder)]  # /dev is in memory, and takes no size.


def _in_memory(target: str, size: int) -> list[str]:
    """`--size` is older than `--disable-userns`, so every bubblewrap that passes `probe` has it."""
    return ["--size", str(size), "--tmpfs", target]


def _flags(bwrap: Path, mount: Mount, size: int) -> list[str]:
    source, target = str(mount.source), str(mount.target)
    if mount.access == "hidden":
        return _in_memory(target, size)
    if mount.access == "link":
        return ["--symlink", source, target]
    if mount.access == "device":
        return ["--dev-bind", source, target]
    if mount.access == "write":
        return ["--bind", source, target]
    if mount.access == "throwaway" and _can_overlay(bwrap, source):
        return ["--overlay-src", source, "--tmp-overlay", target]
    return ["--ro-bind-try", source, target]


@functools.lru_cache(maxsize=1024)
def _can_overlay(bwrap: Path, source: str) -> bool:
    """Try an overlay, since support depends on bubblewrap's version, the kernel and the file system."""
    return probe(bwrap, "--overlay-src", source, "--tmp-overlay", "/tmp") is None


def probe(bwrap: Path, *flags: str) -> str | None:
    """Return why this bubblewrap cannot make our sandbox here with `flags`, or None if it can."""
    mounts = ["--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev", *_in_memory("/dev/shm", 4096)]
    try:
        done = subprocess.run(
            [bwrap, *ISOLATION, *mounts, *flags, "/bin/sh", "-c", ":"],
            env={},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=30,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    if done.returncode == 0:
        return None
    return done.stderr.decode(errors="replace").strip() or f"{bwrap} exited with status {done.returncode}"
