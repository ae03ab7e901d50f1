"""The user that this process runs as. In a container it may have no entry in /etc/passwd, and no HOME."""

import contextlib
import os
import pwd
import stat
from collections.abc import Callable
from pathlib import Path

_NO_HOME, _SPARE = Path("/nonexistent"), Path("/var/tmp")


def is_listed() -> bool:
    try:
        pwd.getpwuid(os.geteuid())
    except KeyError:
        return False
    return True


def user_name() -> str:
    return pwd.getpwuid(os.geteuid()).pw_name if is_listed() else f"uid{os.geteuid()}"


def user_home() -> Path:
    """Return the home folder, or the conventional stand-in for a user who has none."""
    try:
        return Path.home()
    except RuntimeError:
        return _NO_HOME


def own_folder(usual: Callable[[str], Path], name: str) -> Path:
    """Return loopwright's `usual` folder, or, for an unlisted user who cannot make that, one in /var/tmp."""
    try:
        folder = usual("loopwright")
        nearest = next((each for each in (folder, *folder.parents) if os.path.exists(each)), folder)  # noqa: PTH110
        if is_listed() or (folder.is_absolute() and (nearest == folder or os.access(nearest, os.W_OK))):
            return folder
    except RuntimeError:  # There is no home folder.
        pass
    spare = _SPARE / f"loopwright-{os.geteuid()}"
    with contextlib.suppress(OSError):
        spare.mkdir(mode=0o700, exist_ok=True)
        # Anyone may create this name, and whoever owns the folder can put commands in its settings.
        if (found := spare.lstat()).st_uid == os.geteuid() and found.st_mode & 0o170077 == stat.S_IFDIR:
            return spare / name
    return _NO_HOME / name  # Whatever needs the folder then fails, and names the setting that moves it.
