"""Removes the mirrors and clones of repositories that are gone. Every call blocks.

Once a repository is gone, nothing can tell whether it had the commits of discarded results. So each cleanup
notes the settled ones in the mirror while it is there.
"""

import contextlib
import os
import shlex
import time
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote, urlparse

from filelock import FileLock

from loopwright.adapters.git.command import Git
from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.git.remotes import Remote
from loopwright.adapters.host.files import delete, write_atomically
from loopwright.adapters.store.results import Repository, Work
from loopwright.domain.common.base import Record
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import clip, is_url
from loopwright.domain.runs.fates import TAKEN, Fate

_DRIVES = ("/mnt", "/media", "/media/*", "/run/media", "/run/media/*", "/Volumes", "/net")


class LostMirror(Record):
    mirror: str
    repo: str
    removed: bool
    reason: str


class _Notes(Record):
    settled: list[str] = []
    """The user has merged these commits, or deleted their branches."""
    missing_since: float | None = None


class LostRepositories:
    def __init__(
        self, home: Path, before: float, dry_run: bool, asked: bool, fates: Mapping[str, Fate]
    ) -> None:
        """`fates` are by the run's key."""
        self._fates = fates
        self._home, self._before, self._dry_run, self._asked = home, before, dry_run, asked
        self._mirrors = Mirrors(home)

    def tidy(self, known: list[Repository], left: list[Work], forget: str | None) -> list[LostMirror]:
        mirrored = [each for each in known if self._mirror(each.name).exists()]
        found = [
            self._tidy(each, [work for work in left if work.repo == each.name], each.name == forget)
            for each in mirrored
        ]
        lost = [each for each in found if each]
        if forget and forget not in (each.repo for each in lost):
            raise LoopwrightError(
                f"{forget} is not a repository that is gone and has a mirror. `loopwright gc` names those."
            )
        return lost

    def awaiting(self, left: list[Work]) -> list[Work]:
        """Return the work that may still wait for its owner. `tidy` has just noted what does not."""

        def waits(work: Work) -> bool:
            if (mirror := self._mirror(work.repo)).exists():
                return work.run.commit not in self._notes(mirror).settled
            return not (self._is_gone(work.repo) or _is_settled(self._folder(work.repo), work, self._fates))

        return list(filter(waits, left))

    def drop_unowned(self, known: list[Repository], idle_since: float) -> list[LostMirror]:
        """Remove the old mirrors that `doctor`, a refused start or a broken-off trial made."""
        owned, dropped = {self._mirror(each.name) for each in known}, []
        for mirror in sorted(set(self._home.glob("mirrors/*.git")) - owned):
            with contextlib.suppress(FileNotFoundError):
                used = max(path.stat().st_mtime for path in (mirror, *mirror.glob("refs/*")))
                is_old = used < min(self._before, idle_since)
                # One that published a branch was a run's, in a store that has been replaced.
                if is_old and not (mirror.name.startswith("stranger-") or (mirror / "published").exists()):
                    self._remove(mirror)
                    dropped.append(
                        LostMirror(mirror=str(mirror), repo="", removed=True, reason="No run used it.")
                    )
        return dropped

    def _tidy(self, repo: Repository, left: list[Work], forget: bool) -> LostMirror | None:
        mirror, name = self._mirror(repo.name), repo.name
        notes = self._notes(mirror)
        left = [work for work in left if work.run.commit not in notes.settled]
        unmerged = [work for work in left if self._fates.get(work.key) not in TAKEN]
        if not self._is_gone(name):
            settled = [
                work.run.commit or "" for work in left if _is_settled(self._folder(name), work, self._fates)
            ]
            was_seen = self._asked or _path_of(name)
            missing_since = None if was_seen else notes.missing_since
            self._save(mirror, _Notes(settled=notes.settled + settled, missing_since=missing_since))
            return None
        if not notes.missing_since or notes.missing_since < repo.last_started:
            notes.missing_since = time.time()
            self._save(mirror, notes)
        worktrees = [
            each for each in self._home.glob("worktrees/*") if each.name.partition("-")[0] in repo.keys
        ]
        holders = [work.run.id for work in unmerged] + [f"worktrees/{folder.name}" for folder in worktrees]
        way_out = f"`loopwright gc --forget {shlex.quote(name)}` deletes it."
        why_kept = ""
        if repo.live_since:
            why_kept = "A run of it is unfinished, so its mirror stays."
        elif holders and not forget:
            why_kept = (
                f"The mirror may have the only copy of unmerged work: {clip(', '.join(holders), 500)}. "
                f"`loopwright diff ID` prints a run's work, and {way_out}"
            )
        elif not (forget or notes.missing_since < self._before or (self._asked and _was_deleted(name))):
            why_kept = f"It may only be unmounted or out of reach, so the mirror stays for now. {way_out}"
        if not why_kept:
            clone = [self._folder(name), f"{self._folder(name)}.url"] if is_url(name) else []
            self._remove(mirror, *worktrees, *map(Path, clone))
        reason = f"{name} {'is gone' if _path_of(name) else 'cannot be reached'}. {why_kept}".strip()
        return LostMirror(mirror=str(mirror), repo=name, removed=not why_kept, reason=reason)

    def _is_gone(self, name: str) -> bool:
        if path := _path_of(name):
            return not os.path.lexists(path if is_url(name) else path / ".git")
        try:
            if self._asked:
                Remote.at(self._home, name).shared()
        except LoopwrightError:
            return True
        return False

    def _folder(self, name: str) -> str:
        return str(Remote.at(self._home, name).clone) if is_url(name) else name

    def _mirror(self, name: str) -> Path:
        return self._mirrors.path(self._folder(name))

    def _notes(self, mirror: Path) -> _Notes:
        try:
            return _Notes.model_validate_json((mirror / "gc.json").read_bytes())
        except (OSError, ValueError):
            return _Notes()

    def _save(self, mirror: Path, notes: _Notes) -> None:
        if not self._dry_run and notes != self._notes(mirror):
            with contextlib.suppress(OSError):  # On a full disk, the rest of the cleanup matters more.
                write_atomically(mirror / "gc.json", notes.model_dump_json())

    def _remove(self, mirror: Path, *others: Path) -> None:
        if self._dry_run:
            return
        with FileLock(mirror.with_suffix(".lock")):
            for path in (*others, mirror):
                draft = path.with_name(
                    f"{path.stem}.draft"
                )  # Rename first, so that half of one is never used.
                delete(draft)
                delete(path.rename(draft) if path.exists() else path)


def _is_settled(folder: str, work: Work, fates: Mapping[str, Fate]) -> bool:
    """A repository that lacks the commit, such as a new clone in the same place, has discarded nothing."""
    if (fate := fates.get(work.key, "open")) != "discarded":
        return fate in TAKEN
    try:
        return Git.as_user(Path(folder)).attempt("cat-file", "-e", work.run.commit or "") is not None
    except LoopwrightError:
        return False


def _path_of(name: str) -> Path | None:
    if not is_url(name):
        return Path(name)
    return Path(unquote(urlparse(name).path)) if name.startswith("file://") else None


def _was_deleted(name: str) -> bool:
    """An unmounted drive leaves an empty folder, or nothing in a folder of drives."""
    if not (path := _path_of(name)):
        return False
    try:
        nearest = next(folder for folder in (path, *path.parents) if folder.exists())
        return any(nearest.iterdir()) and not any(map(nearest.match, _DRIVES))
    except OSError:
        return False
