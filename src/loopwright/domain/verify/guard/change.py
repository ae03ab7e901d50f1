"""A result's changed files, sorted into source and tests."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from loopwright.domain.common.text import printable
from loopwright.domain.verify.guard.files import FileTree, changed_paths, is_test
from loopwright.domain.verify.guard.inline_tests import has_inline_tests, split_inline_tests
from loopwright.domain.verify.guard.originals import RestorePlan
from loopwright.domain.workspace.changes import MOST_FILES, is_generated, is_prose, reading_order

_NO_FILES = FileTree({}, lambda _: "")


class Edit(NamedTuple):
    path: str
    before: str
    after: str

    @property
    def added(self) -> list[str]:
        """Return the lines that the file has gained, without their indentation."""
        before, after = (Counter(map(str.strip, text.splitlines())) for text in (self.before, self.after))
        return [line for line in (after - before).elements() if line]


@dataclass(frozen=True)
class Change:
    base: FileTree = _NO_FILES
    new: FileTree = _NO_FILES
    guarded: frozenset[str] = frozenset()
    """These changed files hold tests, or settings of their runner."""

    @cached_property
    def paths(self) -> list[str]:
        return changed_paths(self.base, self.new)

    @property
    def touches_code(self) -> bool:
        return not all(map(is_prose, self.paths))

    @cached_property
    def source(self) -> list[str]:
        """List the changed files that hold more than tests."""
        return [path for path in self.paths if not self._is_guarded(path) or self._has_new_code(path)]

    @cached_property
    def source_edits(self) -> list[Edit]:
        written = [path for path in self.source if not (is_prose(path) or is_generated(path))]
        return [self._edit(path, tests=False) for path in reading_order(written)[:MOST_FILES]]

    @cached_property
    def test_edits(self) -> list[Edit]:
        paths = [path for path in self.paths if self._is_guarded(path) or has_inline_tests(path)]
        return [self._edit(path, tests=True) for path in reading_order(paths)[:MOST_FILES]]

    def without_source(self) -> RestorePlan | None:
        """Plan the base's code with the new tests. Return None if that is just the base, or the result."""
        if not (self.source and any(map(self._is_guarded, self.paths))):
            return None
        plan = RestorePlan(changed=self.source)
        for path in filter(self._is_guarded, self.source):
            plan.rewritten[path] = self._edit(path, tests=False).before + self._edit(path, tests=True).after
        return plan

    def _is_guarded(self, path: str) -> bool:
        return printable(path) in self.guarded or is_test(path)

    def _has_new_code(self, path: str) -> bool:
        if not has_inline_tests(path):
            return False
        code = self._edit(path, tests=False)
        return code.before.split() != code.after.split()

    def _edit(self, path: str, tests: bool) -> Edit:
        texts = self.base.read(path), self.new.read(path)
        if has_inline_tests(path):
            return Edit(path, *(split_inline_tests(text)[tests] for text in texts))
        return Edit(path, *texts)
