"""Which commits could be cases, judged by their paths alone, and why the others are passed over."""

import posixpath
from dataclasses import dataclass
from typing import Literal

from loopwright.domain.verify.guard.files import ALWAYS_PROTECTED, is_test, protected
from loopwright.domain.workspace.changes import is_generated, is_prose
from loopwright.features.memory.schema.entries import is_memory

MOST_SOURCE_FILES, MOST_LINES, _MOST_FILES = 10, 1000, 200

Reason = Literal[
    "no_parent",
    "no_tests",
    "no_source",
    "too_large",
    "submodule",
    "merge",
    "duplicate",
    "untrusted",
    "already_a_case",
    "cannot_run",
    "fails_after",
    "passes_before",
    "flaky",
    "too_slow",
    "guard",
    "no_goal",
]
REASONS: dict[Reason, str] = {
    "no_parent": "it is the first commit, or the oldest of a shallow clone",
    "no_tests": "it adds or changes no test file",
    "no_source": "it changes no source",
    "too_large": f"it changes over {MOST_SOURCE_FILES} source files, or {MOST_LINES:,} of their lines",
    "submodule": "it moves a submodule",
    "merge": "it is a merge of commits that are tried by themselves",
    "duplicate": "another commit makes the same change",
    "untrusted": "it is the work of an untrusted run",
    "already_a_case": "it is in the suite already",
    "cannot_run": "its tests cannot run here",
    "fails_after": "its new tests fail with it",
    "passes_before": "its new tests pass without it",
    "flaky": "its tests gave another result the second time",
    "too_slow": "its tests hang or time out",
    "guard": "the guard would not pass the commit itself",
    "no_goal": "no goal could be written that keeps the fix out",
}


class PassedOver(Exception):
    def __init__(self, reason: Reason, detail: str = "") -> None:
        self.reason, self.detail = reason, detail


@dataclass(frozen=True)
class ChangedFile:
    path: str
    mode: str
    """Its mode afterwards, which is all zeros if it is deleted."""
    lines: int

    @property
    def is_deleted(self) -> bool:
        return not self.mode.strip("0")


@dataclass(frozen=True)
class SortedFiles:
    source: list[str]
    hidden: list[ChangedFile]
    """The tests and their data, and the files that no agent may change, such as CI's."""


def sort_files(files: list[ChangedFile], folder: str) -> SortedFiles:
    """Raise `PassedOver` unless the commit changes tests and a little source in the folder."""
    files = [file for file in files if not is_memory(file.path)]
    fixed = set(protected(list(ALWAYS_PROTECTED), [file.path for file in files]))
    hidden = [file for file in files if is_test(file.path) or file.path in fixed]
    rest = [file for file in files if not (is_test(file.path) or file.path in fixed)]
    source = [file for file in rest if not (is_prose(file.path) or is_generated(file.path))]
    inside = posixpath.join(folder, "")
    if not any(is_test(f.path) and f.path.startswith(inside) and not f.is_deleted for f in hidden):
        raise PassedOver("no_tests")
    if not any(file.path.startswith(inside) for file in source):
        raise PassedOver("no_source")
    if any(file.mode == "160000" for file in files):
        raise PassedOver("submodule")
    if (
        len(source) > MOST_SOURCE_FILES
        or len(files) > _MOST_FILES
        or sum(f.lines for f in source) > MOST_LINES
    ):
        raise PassedOver("too_large")
    return SortedFiles([file.path for file in source], hidden)
