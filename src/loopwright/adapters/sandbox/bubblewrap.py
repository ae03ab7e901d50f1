"""The bubblewrap command line."""

import functools
import subprocess
from collections.abc import Iterable
from pathlib import Path

from loopwright.adapters.sandbox.contract import Mount

ISOLATION = (
    *("--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL"),
    *("--as-pid-1", "--die-with-parent", "--new-session"),
)


def command_line(bwrap: Path, mounts: Iterable[Mount], folder: Path) -> list[str]:
    """Return what to put before a program so that it starts in `folder` and sees only `mounts`."""
    line = [str(bwrap), *ISOLATION, "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
    # Outer folders go first, or they would cover the mounts inside them.
    for mount in sorted(mounts, key=lambda mount: len(mount.target.parts)):
        line += _flags(bwrap, mount)
    return [*line, "--chdir", str(folder)]


def _flags(bwrap: Path, mount: Mount) -> list[str]:
    source, target = str(mount.source), str(mount.target)
    if mount.access == "hidden":
        return ["--tmpfs", target]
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
    mounts = ["--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev"]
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
