"""What to put back so that the base commit's tests and runner judge the new code."""

import posixpath
import re
from dataclasses import dataclass, field

from loopwright.domain.common.base import Record
from loopwright.domain.common.text import printable
from loopwright.domain.verify.guard.files import (
    FileTree,
    Wrappers,
    changed_paths,
    is_test,
    shadows_a_runner,
    words_of,
)
from loopwright.domain.verify.guard.inline_tests import has_inline_tests, split_inline_tests
from loopwright.domain.verify.guard.manifests import is_manifest, runner_part, with_old_runner
from loopwright.domain.verify.guard.results import ExecutedTests, file_of

IMPORT = re.compile(r"\s*(?:(?:import|from|use)\b|(?:const|let|var) .*\brequire\(|$)")
_TEST_NAME = re.compile(r"test\w|\wtest", re.IGNORECASE)
DEFINES = re.compile(
    r"^\s*(?:(?:async |pub )?(?:def|class|fn|func|function) \w+|(?:it|test|describe)\(.*)", re.M
)
_GENERIC = re.compile(r"(?:py|unit|vi|doc|nex|c|nose)?(?:tests?|testing)$", re.IGNORECASE)


class BaseTestsOverlay(Record):
    """A commit of the new code with the old tests and runner."""

    commit: str
    changed: list[str]
    added: list[str]
    only_adds: bool
    """Tests gained files or lines and lost none, and the runner is as it was."""
    new_names: list[str]
    """The checks name these new tests."""


@dataclass
class RestorePlan:
    changed: list[str] = field(default_factory=list)
    """These go back to how the base had them, or go away, unless they are `rewritten`."""
    rewritten: dict[str, str] = field(default_factory=dict)
    added: list[str] = field(default_factory=list)
    only_adds: bool = True
    new_names: set[str] = field(default_factory=set)

    def made(self, commit: str) -> BaseTestsOverlay:
        return BaseTestsOverlay(
            commit=commit,
            changed=[printable(path) for path in self.changed],
            added=[printable(path) for path in self.added],
            only_adds=self.only_adds,
            new_names=sorted(self.new_names),
        )


def reported_files(executed: ExecutedTests) -> set[str]:
    """Return the files that the runner reported. One with doctests is source too, and is left out."""
    tests = executed.outcomes
    return {file_of(test) for test in tests if ".py::" not in test or "::test" in test.lower()} - set(tests)


def plan_originals(base: FileTree, new: FileTree, commands: list[str], reported: list[str]) -> RestorePlan:
    plan, wrappers, known = RestorePlan(), Wrappers.find(commands, base), set(reported)
    for path in changed_paths(base, new):
        if is_manifest(path) and not is_test(path):
            _plan_manifest(plan, path, base.read(path), new.read(path), wrappers)
        elif wrappers.include(path) or any(shadows_a_runner(path, base, each) for each in wrappers.folders):
            plan.changed.append(path)
            plan.only_adds = False
        elif has_inline_tests(path):
            _plan_inline_tests(plan, path, base, new, wrappers)
        elif is_test(path) or path in known:
            plan.changed.append(path)
            _plan_test(plan, path, base, new, wrappers)
    return plan


def _plan_manifest(plan: RestorePlan, path: str, old: str, new: str, wrappers: Wrappers) -> None:
    if runner_part(path, old, wrappers.words) != runner_part(path, new, wrappers.words):
        plan.changed.append(path)
        plan.only_adds = False
        if merged := with_old_runner(path, old, new):
            plan.rewritten[path] = merged


def _plan_test(plan: RestorePlan, path: str, base: FileTree, new: FileTree, wrappers: Wrappers) -> None:
    if path not in base.entries:
        # New tests go too, since one can patch the code for the rest. One that a check names is left empty.
        plan.added.append(path)
        name = posixpath.basename(path)
        stem = name.partition(".")[0]
        if name in wrappers.text or (stem in wrappers.words and _TEST_NAME.search(stem)):
            plan.rewritten[path] = ""
            plan.new_names.add(stem)
    else:
        plan.only_adds &= path in new.entries
        _note_additions(plan, base.read(path), new.read(path), wrappers)


def _plan_inline_tests(
    plan: RestorePlan, path: str, base: FileTree, new: FileTree, wrappers: Wrappers
) -> None:
    if path in base.entries and path in new.entries:
        (_, before), (code, after) = (split_inline_tests(tree.read(path)) for tree in (base, new))
        if before != after:
            plan.changed.append(path)
            plan.rewritten[path] = code + before
            _note_additions(plan, before, after, wrappers)


def _note_additions(plan: RestorePlan, before: str, after: str, wrappers: Wrappers) -> None:
    if plan.only_adds:
        plan.only_adds = _keeps_every_line(before, after)
        defined = words_of(" ".join(DEFINES.findall(after)))
        gained = (defined - words_of(before)) & wrappers.words
        plan.new_names.update(name for name in gained if _TEST_NAME.search(name) and not _GENERIC.match(name))


def _keeps_every_line(before: str, after: str) -> bool:
    """Ignore imports, which a new test may have to extend."""
    remaining = iter(after.splitlines())
    return all(line in remaining for line in before.splitlines() if not IMPORT.match(line))
