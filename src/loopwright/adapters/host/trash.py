"""Takes a large folder away at once, and deletes its files afterwards."""

import itertools
import logging
import os
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from filelock import FileLock

from loopwright.adapters.host.files import delete

TRASH = "trash"
_FEW_ENTRIES = 300
_deleter = ThreadPoolExecutor(1, "trash")  # A process waits for it before it exits.

logger = logging.getLogger(__name__)


def discard(folder: Path, home: Path) -> None:
    """The folder is gone when this returns. Its room may come back later."""
    entries = (name for _, folders, files in os.walk(folder) for name in (*folders, *files))
    if next(itertools.islice(entries, _FEW_ENTRIES, None), None):
        try:
            (home / TRASH).mkdir(exist_ok=True)
            folder.rename(home / TRASH / uuid.uuid4().hex)
            _deleter.submit(empty_trash, home)
            return
        except (OSError, RuntimeError) as error:  # It may be on another disk, or the process may be exiting.
            logger.debug("%s is deleted in place: %s", folder, error)
    delete(folder)


def empty_trash(home: Path) -> None:
    """This also deletes what a process that was killed has left."""
    for folder in (home / TRASH).glob("*"):
        try:
            with FileLock(home / f"{TRASH}.lock"):
                delete(folder)
        except OSError as error:
            logger.warning("Could not delete %s: %s", folder, error)
