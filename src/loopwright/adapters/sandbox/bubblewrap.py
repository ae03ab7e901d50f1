"""The bubblewrap command line."""

import subprocess
from pathlib import Path

ISOLATION = (
    *("--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL"),
    *("--as-pid-1", "--die-with-parent", "--new-session"),
)


def probe(bwrap: Path) -> str | None:
    """None if this bubblewrap can make our sandbox on this machine, else why not."""
    mounts = ["--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev"]
    try:
        done = subprocess.run(
            [bwrap, *ISOLATION, *mounts, "/bin/sh", "-c", ":"],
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
