"""What a result changed: its diffstat, how much of its diff a model sees, and what is too large to commit."""

import posixpath
import re
from collections import Counter, defaultdict

from loopwright.domain.common.base import Record
from loopwright.domain.common.names import StoredResult
from loopwright.domain.common.text import one_line, plural

DIFF_ROOM = 70_000
MOST_FILES = 200
_LEAST_SHARE = 1500
_GENERATED_SHARE = 3000

_GENERATED = re.compile(
    r"(?:^|/)(?:dist|vendor|third_party|generated|__snapshots__)/|(?:^|/)go\.sum$|_pb2\.pyi?$"
    r"|[.-]lock(?:\.json|\.yaml)?$|\.(?:min\.\w+|map|snap|svg|csv|tsv|jsonl|log|pb\.go|generated\.\w+)$"
)
_PROSE = re.compile(r"\.(?:md|rst|adoc)$|(?:^|/)(?:README|CHANGELOG|CHANGES|NEWS|LICENSE)(?:\.txt)?$", re.I)
_RENORMALISES = re.compile(r"--renormalize\b|\bgit rm\b(?=[^;&|\n]*--cached)[^;&|\n]* \.(?![^\s;&|])")


class FileChange(Record):
    path: str
    added: int
    removed: int
    binary: bool = False
    """The lines of such a file are not counted."""
    renamed_from: str | None = None

    def __str__(self) -> str:
        path = f"{self.renamed_from} → {self.path}" if self.renamed_from else self.path
        return f"{one_line(path, 300)}  " + (
            "binary" if self.binary else f"+{self.added:,} -{self.removed:,}"
        )


class WorkSummary(StoredResult):
    """The stored row that describes one commit of a run."""

    stored_kind = "WorkSummary"

    changes: list[FileChange]
    closing_words: str = ""
    commit_message: str = ""
    unsigned: str = ""
    judged_as: str = ""
    """This draft has the same tree, and is the commit that the evidence names."""


def diffstat(changes: list[FileChange]) -> str:
    added, removed = sum(each.added for each in changes), sum(each.removed for each in changes)
    return f"{plural(len(changes), 'file')}, +{added:,} -{removed:,}"


def file_list(changes: list[FileChange], most: int) -> list[str]:
    """Return a line for each of the files that matter most, and one that counts the rest."""
    by_path = {each.path: each for each in changes}
    shown = sorted(reading_order(list(by_path))[:most])
    rest = [f"and {plural(len(changes) - most, 'more file')}"] if len(changes) > most else []
    return [*(str(by_path[path]) for path in shown), *rest]


def name_files(paths: list[str]) -> str:
    """Count the files and name the first, or return "" for none."""
    return f"{plural(len(paths), 'file')} ({one_line(', '.join(paths))})" if paths else ""


def is_generated(path: str) -> bool:
    """Tell whether a tool probably wrote the file, or it holds data."""
    return bool(_GENERATED.search(path))


def is_prose(path: str) -> bool:
    return bool(_PROSE.search(path))


def renormalises(command: str) -> bool:
    """Tell whether a command asks git to store files afresh. `git add -A` may do so too, but by chance."""
    return bool(_RENORMALISES.search(command))


def reading_order(paths: list[str]) -> list[str]:
    """Put generated files last, and the files of crowded folders after the others."""
    folders = [_folders(path) for path in paths]
    crowd = Counter(folder for each in folders for folder in each)
    size = {path: [crowd[folder] for folder in each] for path, each in zip(paths, folders, strict=True)}
    return sorted(paths, key=lambda path: (is_generated(path), size[path]))


def _folders(path: str) -> list[str]:
    """Name each folder above the file, outermost first, and then its siblings of the same type."""
    parts = path.split("/")[:-1]
    above = ["/".join(parts[: depth + 1]) for depth in range(len(parts))]
    return [*above, _similar_files(path)]


def _similar_files(path: str) -> str:
    return posixpath.join(posixpath.dirname(path), f"*{posixpath.splitext(path)[1]}")


def fit_diff(patches: dict[str, str], files: int, room: int = DIFF_ROOM) -> str:
    """Share the room among the files' patches, so that a long one cannot push out a short one.

    `files` counts the changed files, some of which may have no patch here.
    """
    wanted: dict[str, int] = {}
    needed = 0
    for path in reading_order(list(patches)):
        length = min(len(patches[path]), _GENERATED_SHARE if is_generated(path) else room)
        if (needed := needed + min(length, _LEAST_SHARE)) > room:
            break
        wanted[path] = length
    shares: dict[str, int] = {}
    for path in sorted(wanted, key=wanted.__getitem__):
        shares[path] = min(wanted[path], room // (len(wanted) - len(shares)))
        room -= shares[path]
    parts = [_clipped(patches[path], shares[path]) for path in wanted]
    if left_out := files - len(parts):
        parts.append(f"[… {plural(left_out, 'more file')} left out …]\n")
    return "".join(parts)


def _clipped(patch: str, limit: int) -> str:
    return patch if len(patch) <= limit else f"{patch[:limit]}\n[… the rest of this file is left out …]\n"


def too_large(growth: dict[str, int], limit: int) -> dict[str, list[str]]:
    """Choose what to leave out of a commit whose files would add more than `limit` bytes.

    Return the paths under each description. Similar small files go together, as a build's output does.
    The largest go first, until little is left, so that the change beside them is kept.
    """
    left = sum(growth.values())
    if left <= limit:
        return {}
    groups = defaultdict(list)
    for path, size in growth.items():
        groups[path if size > limit // 10 else _similar_files(path)].append(path)
    sizes = {name: sum(growth[path] for path in paths) for name, paths in groups.items()}
    chosen = {}
    for name in sorted(sizes, key=lambda name: -sizes[name]):
        if left <= limit // 10:
            break
        paths, left = groups[name], left - sizes[name]
        what = paths[0] if len(paths) == 1 else f"{name}, {len(paths):,} files"
        chosen[f"{one_line(what, 200)} ({sizes[name] / 1e6:,.3g} MB)"] = paths
    return chosen
