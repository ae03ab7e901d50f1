"""Guards the home's disk. It watches whatever writes for a run, and stops the one that takes the reserve.

The guard looks at intervals, so on a small, fast disk other writers can meet a moment without room. It does
not see quotas or other disks. Without the sandbox, it misses a command that writes many small files outside
its own folders.
"""

import contextlib
import functools
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from loopwright.adapters.host import usage
from loopwright.adapters.host.ballast import Ballast
from loopwright.domain.common.errors import DiskFull, LoopwrightError
from loopwright.domain.workspace.disk import Reserve, Space, tells_of_a_full_disk
from loopwright.settings import load_settings

if TYPE_CHECKING:
    import psutil

_BUSY_POLL, _IDLE_POLL = 0.01, 0.2
_RECENT_SECONDS, _RETRY_SECONDS = 1.0, 60.0
_MARK = "filled-the-disk"
_LEAST_ROOM = Space(500_000, 2)
# On a full disk, git may say only this, or die of a signal and say nothing.
_GIVES_NO_CAUSE = re.compile(r"unable to write file|: exit status -\d")
_CLOCK_TICK = 0.02  # The times of files lag the clock by up to this.


@dataclass(eq=False)
class Writer:
    """A command, or a step of ours such as a checkout."""

    folder: Path
    processes: Callable[[], Iterable["psutil.Process"]]
    stop: Callable[[], object]
    """Another thread calls this."""
    since: float = field(default_factory=lambda: time.time() - _CLOCK_TICK)
    free: Space = field(default_factory=lambda: Space(0, 0))
    """It answers for the files changed from `since` on, when the disk had this much room."""
    began_short: bool = False
    shortage: str = ""
    """This is set once the writer has been stopped."""
    written: usage.Written = field(default_factory=dict)


class DiskGuard:
    """One thread looks at the disk while there are writers, or while a worker holds the ballast."""

    def __init__(self, home: Path, setting: int | None) -> None:
        self.home, self.setting = home, setting
        self._may_have_marks = True
        self._writers: set[Writer] = set()
        self._ballast: Ballast | None = None
        self._lock, self._looking, self._wake = threading.Lock(), threading.Lock(), threading.Event()
        self._thread: threading.Thread | None = None
        self._misfits: dict[tuple[Path, str], tuple[Space, float]] = {}
        self._short_since: float | None = None
        self._searched_at: Space | None = None

    def room(self) -> tuple[Reserve, Space]:
        """Return the reserve and the free room, which includes this process's ballast."""
        disk, free = usage.measure(self.home)
        held = ballast.size if (ballast := self._ballast) else 0
        return Reserve.of(disk, self.setting), Space(free.size + held, free.files)

    def shortage(self) -> str:
        """Say how the disk is short of room, or return "" if it is not."""
        reserve, free = self.room()
        return reserve.shortage(free) if reserve.is_short(free) else ""

    def is_full(self) -> bool:
        """Tell whether so little is free that any write may fail."""
        return _LEAST_ROOM.exceeds(usage.measure(self.home)[1])

    def notice(self) -> str:
        """Tell the user that the disk is short of room, or return "" if it is not."""
        return str(self.error()) if self.shortage() else ""

    def error(self) -> DiskFull:
        """The words stay the same while the room changes, so that a watcher prints them once."""
        reserve, free = self.room()
        lacks = "inodes" if free.files < reserve.space.files else "space"
        advice = " ".join(self._holders()) or "Free some; `loopwright gc` may help."
        return DiskFull(
            f"The disk of {self.home} is full, or too near its reserve of {lacks} (`disk_reserve`). "
            f"What needs room waits for it. {advice}"
        )

    def _holders(self) -> Iterator[str]:
        for mark in sorted(self.home.glob(f"worktrees/*/{_MARK}")):
            with contextlib.suppress(OSError, ValueError):
                who = f"The run {run_id}" if (run_id := mark.read_text()) else "A run"
                yield f"{who} filled it: end that run, or delete its large files in {mark.parent}."

    @contextlib.contextmanager
    def holding_ballast(self) -> Iterator[None]:
        with self._lock:
            self._ballast = ballast = Ballast(self.home)
            self._start()
        try:
            yield
        finally:
            with self._looking:
                self._ballast = None
                ballast.close()

    @contextlib.contextmanager
    def watching(self, writer: Writer) -> Iterator[None]:
        reserve, writer.free = self.room()
        writer.began_short = reserve.is_short(writer.free)
        with self._lock:
            self._writers.add(writer)
            self._start()
        try:
            yield
        finally:
            with self._lock:
                self._writers.discard(writer)

    @contextlib.contextmanager
    def writing(self, folder: Path, undo: Callable[[], None], what: str = "") -> Iterator[Callable[[], None]]:
        """Guard a step that fills `folder` with git, from this thread. `what` tells it from others there.

        If it does not fit, call `undo` and raise `DiskFull`. A step that copies files itself calls the
        yielded function between them.
        """

        def stop() -> None:
            import psutil

            for process in writer.processes():
                with contextlib.suppress(psutil.Error):
                    process.terminate()

        def check() -> None:
            if writer.shortage:
                raise self.error()

        self._await_more_room((folder, what))
        thread = threading.get_native_id()
        writer = Writer(folder, lambda: usage.children_of(thread), stop)
        try:
            with self.naming_a_full_disk(), self.watching(writer):
                yield check
                if self.shortage():
                    self.look(writer)
                check()
        except (LoopwrightError, OSError) as error:
            if not (writer.shortage or isinstance(error, DiskFull)):
                raise
            undo()
            self._misfits[folder, what] = (self.room()[1], time.monotonic())
            raise self.error() from error

    @contextlib.contextmanager
    def naming_a_full_disk(self) -> Iterator[None]:
        """Turn a failure for want of room into `DiskFull`, which runs wait out."""
        try:
            yield
        except (LoopwrightError, OSError) as error:
            was_full = tells_of_a_full_disk(str(error)) or self.is_full()
            # The ballast may have made some room since the failure.
            was_full = was_full or bool(_GIVES_NO_CAUSE.search(str(error)) and self.shortage())
            if was_full and not isinstance(error, DiskFull):
                raise self.error() from error
            raise

    def blame(self, worktree: Path, run_id: str = "") -> None:
        """Note that a command there took the disk into the reserve. The mark outlasts a restart."""
        self._may_have_marks = True
        with contextlib.suppress(OSError):
            (worktree / _MARK).write_text(run_id)

    def blames(self, run: str) -> bool:
        return any(self.home.glob(f"worktrees/{run}-*/{_MARK}"))

    def require(self, need: Space) -> None:
        """Raise `DiskFull` unless a write of this size may begin."""
        reserve, free = self.room()
        if need.exceeds(reserve.allowance(free)):
            raise self.error()

    def _await_more_room(self, step: tuple[Path, str]) -> None:
        """A step that did not fit is not repeated at every retry, since each would enter the reserve."""
        if misfit := self._misfits.get(step):
            (had, when), (reserve, free) = misfit, self.room()
            is_due = time.monotonic() - when > _RETRY_SECONDS and not reserve.is_short(free)
            if not (is_due or free.less(had).exceeds(reserve.margin)):
                raise self.error()
            del self._misfits[step]

    def look(self, ended: Writer | None = None) -> None:
        """Stop the writer that is taking the reserve, if any, and else see to the ballast. This blocks.

        A command can fill the disk and end between two looks, so one that has `ended` is looked at too.
        """
        with self._looking:
            reserve, free = self.room()
            if not reserve.is_short(free):
                self._short_since = self._searched_at = None
                for mark in self.home.glob(f"worktrees/*/{_MARK}") if self._may_have_marks else ():
                    mark.unlink(missing_ok=True)
                self._may_have_marks = False
            elif self._stop_culprit(reserve, free, ended) and not ended:
                return  # It would take what the ballast gives up.
            if self._ballast:
                self._ballast.adjust(usage.measure(self.home)[1], reserve)

    def _stop_culprit(self, reserve: Reserve, free: Space, ended: Writer | None) -> bool:
        self._short_since = self._short_since or time.time()
        with self._lock:
            writers = list(self._writers)
        if stopping := [writer for writer in writers if writer.shortage and writer is not ended]:
            for writer in stopping:
                writer.stop()  # A step may have started another git meanwhile.
        # A search reads whole worktrees, so it is repeated only once more room has gone.
        allowed, last = reserve.allowance(free), self._searched_at or free
        has_fallen = last.less(free).exceeds(Space(allowed.size // 2, allowed.files // 2))
        if self._searched_at and not has_fallen:
            self._searched_at = Space(max(last.size, free.size), max(last.files, free.files))
            return bool(stopping)
        self._searched_at = free
        writers = [writer for writer in writers if not writer.shortage]
        if not (culprit := self._find_culprit(reserve, writers, self._short_since - _RECENT_SECONDS)):
            return bool(stopping)
        culprit.shortage = reserve.shortage(free)
        culprit.stop()
        now = self.room()[1]
        for writer in writers:  # The room that has gone is accounted for.
            writer.since, writer.free = (
                (writer.since, writer.free) if writer is culprit else (time.time(), now)
            )
        return True

    def _find_culprit(self, reserve: Reserve, writers: list[Writer], recently: float) -> Writer | None:
        """Open files are quick to read, and mostly tell. The folders are searched only if they do not."""
        enough = 2 * reserve.allowance(self.room()[1]).files
        for is_thorough in (False, True):
            for writer in writers:
                since = max(writer.since, recently)
                if is_thorough:
                    writer.written |= usage.changed_files(writer.folder, since, enough)
                else:
                    writer.written = usage.open_files(writer.processes(), self.home.stat().st_dev, since)
            free = self.room()[1]
            # A line added to a huge file counts as the whole file, so the room that has gone caps it.
            used = [usage.total(writer.written).within(writer.free.less(free)) for writer in writers]
            if (index := reserve.culprit(free, used)) is not None:
                return writers[index]
        return None

    def _start(self) -> None:
        self._wake.set()
        if not (self._thread and self._thread.is_alive()):
            self._thread = threading.Thread(target=self._watch, name="disk", daemon=True)
            self._thread.start()

    def _watch(self) -> None:
        while True:
            self._wake.clear()
            with contextlib.suppress(OSError):  # The home may be away for a moment.
                self.look()
            with self._lock:
                if not (self._writers or self._ballast):
                    self._thread = None
                    return
            self._wake.wait(_BUSY_POLL if self._writers else _IDLE_POLL)


def disk_guard(home: Path) -> DiskGuard:
    """Return this process's one guard of the home, which must know all writers to tell them apart."""
    return _guard(home.resolve())


@functools.cache
def _guard(home: Path) -> DiskGuard:
    return DiskGuard(home, load_settings(home=home).disk_reserve)
