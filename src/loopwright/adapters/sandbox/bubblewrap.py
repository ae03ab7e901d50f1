"""The bubblewrap command line."""

import functools
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

ISOLATION = (
    *("--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL"),
    *("--as-pid-1", "--die-with-parent", "--new-session"),
)


@dataclass(frozen=True)
class Mount:
    source: Path
    target: Path
    access: Literal["read", "write", "throwaway", "hidden", "device"] = "read"
    """A throwaway mount takes writes and forgets them. A hidden one is an empty folder."""


def probe(bwrap: Path) -> str | None:
    """None if this bubblewrap can make our sandbox on this machine, else why not."""
    return _attempt(bwrap)


def command_line(bwrap: Path, mounts: Iterable[Mount], folder: Path) -> list[str]:
    """What to put before a program so that it starts in `folder` and sees only `mounts`."""
    line = [str(bwrap), *ISOLATION, "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
    # Outer folders go first, or they would cover the mounts inside them.
    for mount in sorted(mounts, key=lambda mount: len(mount.target.parts)):
        line += _flags(bwrap, mount)
    return [*line, "--chdir", str(folder)]


def _flags(bwrap: Path, mount: Mount) -> list[str]:
    source, target = str(mount.source), str(mount.target)
    if mount.access == "hidden":
        return ["--tmpfs", target]
    if mount.access == "device":
        return ["--dev-bind", source, target]
    if mount.access == "write":
        return ["--bind", source, target]
    if mount.access == "throwaway" and _can_overlay(bwrap, source):
        return ["--overlay-src", source, "--tmp-overlay", target]
    return ["--ro-bind-try", source, target]


@functools.lru_cache(maxsize=1024)
def _can_overlay(bwrap: Path, source: str) -> bool:
    """It depends on bubblewrap's version, the kernel and the source's file system."""
    return _attempt(bwrap, "--overlay-src", source, "--tmp-overlay", "/tmp") is None


def _attempt(bwrap: Path, *flags: str) -> str | None:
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
