"""Folders that hold memory's files. Every call blocks, except `locked`.

loopwright's writers take the lock but an editor does not, so a save in the instant of a write can be lost.
"""

import asyncio
import contextlib
import fcntl
import os
import stat
from collections.abc import AsyncIterator, Iterable, Mapping
from pathlib import Path
from typing import Protocol

from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.secrets import is_dotenv

MOST_FILE_BYTES = 8_000_000
_LOCK_TIMEOUT = 60
_LOCK_POLL = 0.02


class Folder(Protocol):
    """Paths are relative, with slashes. Errors leave out the path, which the caller adds."""

    def read(self, path: str) -> bytes | None:
        """Return None if there is no such file."""

    def files(self, folder: str) -> list[str]:
        """List the files that are not hidden, at any depth, relative to `folder`."""

    def children(self, folder: str) -> list[str]: ...

    def preload(self, paths: Iterable[str]) -> None:
        """Hint that these paths will be read."""

    def swap(self, path: str, old: bytes | None, new: bytes, message: str) -> bool:
        """Replace the file atomically. If it no longer holds `old`, change nothing and return False."""

    def remove(self, files: Mapping[str, bytes], message: str) -> bool:
        """Delete those of the files that still hold these bytes. Return False if it must be tried again."""

    def is_link(self, path: str) -> bool: ...


class Disk:
    """A local folder. If `confined`, no path may lead out of it, into .git or to a .env file."""

    def __init__(self, root: str | Path, confined: bool) -> None:
        self._root, self._confined = Path(os.path.realpath(root)), confined

    def read(self, path: str) -> bytes | None:
        real = self._locate(path)
        try:
            if not stat.S_ISREG(real.stat().st_mode):
                raise LoopwrightError("It is not a plain file. Put a text file in its place.")
            with real.open("rb") as file:
                data = file.read(MOST_FILE_BYTES + 1)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise LoopwrightError(f"It cannot be read: {error.strerror}. Check its rights.") from None
        check_size(len(data))
        return data

    def files(self, folder: str) -> list[str]:
        top, found = self._locate(folder), []
        for parent, folders, names in os.walk(top):
            folders[:] = [name for name in folders if not name.startswith(".")]
            found += [Path(parent, name).relative_to(top).as_posix() for name in names if name[0] != "."]
        return sorted(name for name in found if name.isprintable())

    def children(self, folder: str) -> list[str]:
        try:
            return sorted(path.name for path in self._locate(folder).iterdir() if path.name.isprintable())
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            raise LoopwrightError(f"It cannot be listed: {error.strerror}. Check its rights.") from None

    def preload(self, paths: Iterable[str]) -> None:
        pass

    def swap(self, path: str, old: bytes | None, new: bytes, message: str) -> bool:
        real = self._locate(path)
        try:
            real.parent.mkdir(parents=True, exist_ok=True)
            return _swap(real, old, new)
        except OSError as error:
            raise LoopwrightError(f"It cannot be written: {error.strerror}. Check its folder.") from None

    def remove(self, files: Mapping[str, bytes], message: str) -> bool:
        try:
            for path, old in files.items():
                if self.read(path) == old:
                    (self._root / path).unlink(missing_ok=True)
        except OSError as error:
            raise LoopwrightError(f"It cannot be deleted: {error.strerror}. Check its folder.") from None
        return True

    def is_link(self, path: str) -> bool:
        return os.path.islink(self._root / path)  # noqa: PTH114 (`is_symlink` can raise.)

    def _locate(self, path: str) -> Path:
        if "\0" in path:
            raise LoopwrightError("It is not a path. Correct the name.")
        real = Path(os.path.realpath(self._root / path))
        if not self._confined:
            return real
        if not real.is_relative_to(self._root):
            raise LoopwrightError("It leads outside the repository. Keep the files themselves inside.")
        if any(part.lower() == ".git" for part in real.relative_to(self._root).parts) or is_dotenv(real.name):
            raise LoopwrightError("It leads to git's own files or to a .env file. Point it elsewhere.")
        return real


def make_home(home: Path) -> None:
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise LoopwrightError(f"{home} cannot be made: {error.strerror}. Set LOOPWRIGHT_HOME.") from None


def check_size(size: int) -> None:
    if size > MOST_FILE_BYTES:
        raise LoopwrightError(f"It is larger than {MOST_FILE_BYTES:,} bytes. Shorten it.")


@contextlib.asynccontextmanager
async def locked(folder: str) -> AsyncIterator[None]:
    """Lock the folder itself, so that every home sees the lock and no file is left behind."""
    try:
        handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        raise LoopwrightError(f"{folder} cannot be opened: {error.strerror}. Put it back.") from None
    try:
        for _ in range(int(_LOCK_TIMEOUT / _LOCK_POLL)):
            try:
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:  # Waiting in a thread could leave the lock's holder without one.
                await asyncio.sleep(_LOCK_POLL)
        else:
            raise LoopwrightError(f"Another program holds a lock on {folder}. Let it finish, then try again.")
        yield
    finally:
        os.close(handle)


def _swap(path: Path, old: bytes | None, new: bytes) -> bool:
    draft = path.with_name(f".{path.name}.draft")
    try:
        _write_draft(draft, new, like=path)
        if old is None:
            if path.exists():
                return False
            draft.replace(path)
            return True
        with path.open("rb", buffering=0) as replaced:
            if replaced.read() != old or not os.path.samestat(os.fstat(replaced.fileno()), path.stat()):
                return False
            draft.replace(path)
            # An editor takes no lock, and may have saved into the old file at the last instant.
            replaced.seek(0)
            if (saved := replaced.read()) == old:
                return True
        _write_draft(draft, saved, like=path)
        draft.replace(path)
        return False
    except FileNotFoundError:
        return False
    finally:
        draft.unlink(missing_ok=True)


def _write_draft(draft: Path, data: bytes, like: Path) -> None:
    draft.unlink(missing_ok=True)
    with draft.open("xb") as file:
        with contextlib.suppress(FileNotFoundError):
            os.fchmod(file.fileno(), stat.S_IMODE(like.stat().st_mode))
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
