"""Decides which installed Python packages a commit has lost its claim to, by declaring less than its base."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from loopwright.domain.common.base import Record
from loopwright.domain.verify.guard.files import FileTree
from loopwright.domain.workspace.installs import OTHER_MANIFESTS
from loopwright.domain.workspace.manifests.project import Dependency, Project, text_of
from loopwright.domain.workspace.manifests.python import python_projects
from loopwright.domain.workspace.manifests.requirements import requirement_of
from loopwright.domain.workspace.needs import applies

_USUAL_TOOLS = ("pip", "pytest")


class Distribution(Record):
    """An installed package."""

    name: str
    requires: list[str] = []
    is_imported: bool = False
    """The repository's code imports it, or pytest does as a plugin."""


@dataclass(frozen=True)
class Redeclared:
    """The requirements of the projects that share an environment, before and after a change."""

    before: frozenset[str]
    after: frozenset[str]
    own: frozenset[str]
    """These name the repository's own packages, whose installed metadata is out of date."""

    @property
    def drops_any(self) -> bool:
        """Another version of the same package is no drop."""

        def claims(texts: Iterable[str]) -> set[object]:
            parsed = filter(None, map(requirement_of, texts))
            return {(canonicalize_name(each.name), frozenset(each.extras), each.marker) for each in parsed}

        return bool(claims(self.before) - claims(self.after))

    def unneeded(self, installed: Sequence[Distribution], python: str, checks: Sequence[str]) -> set[str]:
        """Name the packages to which only the dropped requirements led, as their metadata spells them.

        One that the owner added by hand keeps what it requires, if the checks use it.
        """
        by_name: dict[str, Distribution] = {canonicalize_name(e.name): e for e in reversed(installed)}
        requires = {name: each.requires for name, each in by_name.items() if name not in self.own}
        had, words = _closure(self.before, requires, python), _words([*checks, *_USUAL_TOOLS])
        by_hand = (name for name in requires.keys() - had if by_name[name].is_imported or name in words)
        gone = had - _closure([*self.after, *by_hand], requires, python)
        return {each.name for each in installed if canonicalize_name(each.name) in gone}


def redeclared(old: FileTree, new: FileTree, folders: Collection[str]) -> Redeclared:
    """Compare what the two commits declare for the projects in these folders."""
    every = python_projects(old), python_projects(new)
    earlier, later = (_with_siblings(projects, folders) for projects in every)
    if not later:  # The manifests may have moved.
        later = [each for each in every[1] if each.folder not in {project.folder for project in every[0]}]
    before, declared = _dependencies(earlier), _dependencies(later)
    # A package that the code needed to run is not installed once only an optional extra names it.
    ran_with = {each.name for each in before if each.purpose == "run"}
    after = {each.text for each in declared if each.purpose != "other" or each.name not in ran_with}
    if _locked(later) != _locked(earlier):  # A lock file that was left as it was may be out of date.
        after |= _locked(later)
    moved = _other_words(new) - _other_words(old)
    is_opaque = any(each.is_opaque for each in later) and not any(each.is_opaque for each in earlier)
    after |= {each.text for each in before if is_opaque or each.name in moved}
    own = {each.name for projects in every for each in projects}
    return Redeclared(frozenset(each.text for each in before), frozenset(after), frozenset(own))


def dropped_note(packages: list[str]) -> str:
    """Explain a check's failure to a maker, whose own commands still have the packages."""
    names = ", ".join(packages)
    return f"\n[The sandbox hid what this commit's manifests no longer lead to: {names}.]\n" if names else ""


def _with_siblings(projects: list[Project], folders: Collection[str]) -> list[Project]:
    """Choose the projects in these folders, and those of the repository that they require."""
    chosen = [each for each in projects if any(folder in folders for folder in each.folders)]
    for project in chosen:
        names = {each.name for each in project.wanted if each.name}
        chosen += [each for each in projects if each.name in names and each not in chosen]
    return chosen


def _dependencies(projects: list[Project]) -> list[Dependency]:
    return [each for project in projects for each in project.dependencies if each.name]


def _locked(projects: list[Project]) -> set[str]:
    return {name for project in projects for name in project.locked}


def _other_words(tree: FileTree) -> set[str]:
    paths = (path for path in tree.entries if OTHER_MANIFESTS.search(path) and not path.endswith("setup.py"))
    return _words(re.sub("#.*", "", text_of(tree, path)) for path in paths)


def _words(texts: Iterable[str]) -> set[str]:
    return {canonicalize_name(word) for text in texts for word in re.findall(r"[\w.-]+", text)}


def _closure(texts: Iterable[str], requires: Mapping[str, list[str]], python: str) -> set[str]:
    """Name the installed packages that these requirements lead to."""
    # The reader of Poetry's manifests gives this extra to a requirement whose condition it cannot express.
    pending, reached = [(text, "conditional") for text in texts], set[tuple[str, str]]()
    while pending:
        text, asked_with = pending.pop()
        if (wanted := requirement_of(text)) and applies(wanted, python, asked_with):
            name = canonicalize_name(wanted.name)
            for extra in ("", *wanted.extras) if name in requires else ():
                if (name, extra) not in reached:
                    reached.add((name, extra))
                    pending += [(each, extra) for each in requires[name]]
    return {name for name, _ in reached}
