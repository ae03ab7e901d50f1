"""How much of the home's disk is kept for the store, and which writer must stop so that it stays free."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from loopwright.domain.common.base import Record
from loopwright.domain.common.text import one_line, plural

_DEFAULT_BYTES, _DEFAULT_FILES = 500_000_000, 10_000
_MOST_HELD = 64_000_000
_SIGNS = ("No space left on device", "Disk quota exceeded", "database or disk is full", "Out of diskspace")
_LIMIT_SIGNS = ("File size limit exceeded", "File too large")
TMP_IS_FULL = "The disk has room, so the space probably ran out in /tmp"


class Space(NamedTuple):
    size: int
    files: int
    """This counts inodes."""

    def exceeds(self, other: "Space") -> bool:
        return self.size > other.size or self.files > other.files

    def less(self, other: "Space") -> "Space":
        return Space(self.size - other.size, self.files - other.files)

    def within(self, other: "Space") -> "Space":
        return Space(min(self.size, other.size), min(self.files, other.files))


@dataclass(frozen=True)
class Reserve:
    """The room that runs leave free. Inside it, a writer may still use a little, so that it can tidy up."""

    space: Space

    @classmethod
    def of(cls, disk: Space, setting: int | None) -> "Reserve":
        return cls(
            Space(setting or min(_DEFAULT_BYTES, disk.size // 5), min(_DEFAULT_FILES, disk.files // 5))
        )

    @property
    def held(self) -> int:
        """Return the bytes that the worker keeps in a file, since one system call can take all the rest."""
        return min(self.space.size // 2, _MOST_HELD)

    @property
    def margin(self) -> Space:
        """Return how far one writer may go into the reserve."""
        return Space(self.held // 8, max(self.space.files // 10, 20))

    def is_short(self, free: Space) -> bool:
        return self.space.exceeds(free)

    def allowance(self, free: Space) -> Space:
        """Return what one writer may still use. Of whichever is not short, that is all above the reserve."""
        size = self.margin.size if free.size > self.held // 2 else self.margin.size // 16
        spare = free.less(self.space)
        return Space(max(spare.size, size), max(spare.files, self.margin.files))

    def culprit(self, free: Space, used: list[Space]) -> int | None:
        """Return the index of the writer that is furthest over the allowance, if any is over."""
        allowed = self.allowance(free)
        shares = [
            max(
                each.size / allowed.size if free.size < self.space.size else 0,
                each.files / allowed.files if free.files < self.space.files else 0,
            )
            for each in used
        ]
        return shares.index(max(shares)) if shares and max(shares) >= 1 else None

    def shortage(self, free: Space) -> str:
        if free.size < self.space.size:
            return f"{megabytes(free.size)} free, and `disk_reserve` is {megabytes(self.space.size)}"
        return f"room for {free.files:,} more files (inodes), and {self.space.files:,} are reserved"


class NoRoom(Record):
    """The disk was short of room when a command ended."""

    shortage: str
    allowance: int
    cut_short: bool = False
    """The command was stopped, or failed, for want of room."""
    is_cause: bool = False
    """The command itself took the disk into the reserve."""
    largest: str = ""
    has_passed: bool = False
    """There is room again, but the command met the limit on a file's size that it began with."""

    def __str__(self) -> str:
        if self.has_passed:
            return (
                f"The command began while the disk was nearly full, so no file could grow past "
                f"{megabytes(self.allowance)}. There is room now, so run it again."
            )
        stopped = "The command was stopped, because the" if self.cut_short else "The"
        wrote = f" It wrote most to {self.largest}." if self.largest else ""
        return (
            f"{stopped} disk is nearly full: it has {self.shortage}.{wrote} "
            "If you made large files or very many, delete them with `rm`, and write less; "
            "`du -ah . ~ $TMPDIR | sort -h | tail` finds them. "
            f"Until there is room, a command may write {megabytes(self.allowance)}."
        )


def full_tmp_advice(size: int) -> str:
    return (
        f"{TMP_IS_FULL}. That and all else outside the repository and $HOME is in memory, and holds "
        f"{megabytes(size)} (`tmp_size`). Write less there, or use the disk, as with `TMPDIR=$HOME`."
    )


def largest(files: Iterable[tuple[str, int]], roots: dict[str, str]) -> str:
    """Name the large files, and the folders of many small ones. `roots` renames the outer folders."""
    sizes, counts = Counter[str](), Counter[str]()
    for path, size in files:
        for root in (root for root in roots if path.startswith(f"{root}/")):
            parts = path.removeprefix(f"{root}/").split("/")
            name = "/".join([roots[root], *(parts if size >= 1_000_000 else parts[:-1][:2])])
            sizes[name] += max(size, 4096)
            counts[name] += 1
    return ", ".join(
        f"{one_line(name, 200)} ({plural(counts[name], 'file') if counts[name] > 1 else megabytes(size)})"
        for name, size in sizes.most_common(3)
        if size >= max(sizes.values()) / 20
    )


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.0f} MB" if size >= 10_000_000 else f"{size / 1e6:.1f} MB"


def tells_of_a_full_disk(text: str) -> bool:
    return _has_any(text, _SIGNS)


def tells_of_a_file_limit(text: str) -> bool:
    return _has_any(text, _LIMIT_SIGNS)


def _has_any(text: str, signs: Iterable[str]) -> bool:
    text = text.lower()
    return any(sign.lower() in text for sign in signs)
