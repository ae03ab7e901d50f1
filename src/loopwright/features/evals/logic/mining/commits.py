"""Which commits could be cases, judged by their files, and why the others are passed over.

Rust tests inside a source file cannot be hidden from an agent, so they make no case.
"""

import posixpath
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from loopwright.domain.verify.guard.files import ALWAYS_PROTECTED, is_test, protected
from loopwright.domain.workspace.changes import is_generated
from loopwright.features.evals.logic.mining.files import is_upkeep, lies_with_tests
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
    "corrected",
    "already_a_case",
    "cannot_run",
    "fails_after",
    "passes_before",
    "already_failing",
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
    "corrected": "it is the work of a run that its owner corrected",
    "already_a_case": "it is in the suite already",
    "cannot_run": "its tests cannot run here",
    "fails_after": "its new tests fail with it",
    "passes_before": "its new tests pass without it",
    "already_failing": "the check failed before it too, and does not say which tests fail",
    "flaky": "its tests gave another result when they ran again",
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
    tests: list[ChangedFile]
    """These include the data that only tests read."""
    given: list[str]
    """Grading takes these from the commit too: the tests' own settings, and what no agent may change."""


def sort_files(
    files: list[ChangedFile], folder: str, data_among: Callable[[list[str]], list[str]] = lambda _: []
) -> SortedFiles:
    """Raise `PassedOver` unless the commit changes tests and a little source in the folder."""
    files, inside = [file for file in files if not is_memory(file.path)], posixpath.join(folder, "")
    fixed = protected(list(ALWAYS_PROTECTED), [file.path for file in files])
    free = [file for file in files if file.path not in fixed]
    work = [file for file in free if not is_upkeep(file.path, folder)]
    tests = [file for file in work if is_test(file.path)]
    if not any(file.path.startswith(inside) and not file.is_deleted for file in tests):
        raise PassedOver("no_tests")
    data = data_among([file.path for file in free]) if len(files) <= _MOST_FILES else []
    tests += [file for file in free if file.path in data]
    source = [file for file in work if not (file in tests or is_generated(file.path))]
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
    settings = [file.path for file in free if lies_with_tests(file.path) and file not in tests]
    return SortedFiles([file.path for file in source], tests, [*settings, *fixed])
