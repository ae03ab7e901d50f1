"""Finds a commit's projects, and chooses those that a run's checks need."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import get_args

from loopwright.domain.verify.guard.files import FileTree
from loopwright.domain.workspace.check_folders import entered, is_auxiliary, is_named, upwards
from loopwright.domain.workspace.manifests.node import node_projects
from loopwright.domain.workspace.manifests.project import Language, Project, data_of, strings, table, text_of
from loopwright.domain.workspace.manifests.python import python_projects
from loopwright.domain.workspace.manifests.workspaces import members_of

_PROGRAMS: dict[Language, str] = {
    "python": r"python[\d.]*|py\.?test|uv|poetry|tox|nox|mypy|ruff|coverage|django-admin|manage\.py",
    "node": r"node|npm|npx|pnpm|yarn|bun|corepack|vitest|jest|mocha|tsc|eslint|turbo|nx",
    "rust": "cargo",
    "go": "go|gotestsum",
}
_WRAPPERS = r"make|just|task|mise|sh|bash|[\w.-]+\.sh"
_MOST_UNNAMED = 8


def find_projects(tree: FileTree, languages: Sequence[Language] = get_args(Language)) -> list[Project]:
    readers = {"python": python_projects, "node": node_projects, "rust": _crates, "go": _modules}
    return [project for language in languages for project in readers[language](tree)]


def languages_of(checks: Sequence[str]) -> list[Language]:
    """Tell which languages the checks run. A script may run any, and so may an agent that has no checks."""

    def runs(programs: str, check: str) -> bool:
        return bool(re.search(rf"(?<![\w.-])(?:{programs})(?![\w./-])", check))

    found = [[name for name, programs in _PROGRAMS.items() if runs(programs, check)] for check in checks]
    if not checks or not all(found) or any(runs(_WRAPPERS, check) for check in checks):
        return list(_PROGRAMS)
    return [name for name in _PROGRAMS if any(name in each for each in found)]


def is_toolchain_program(name: str) -> bool:
    return any(re.fullmatch(programs, name) for programs in (*_PROGRAMS.values(), _WRAPPERS))


def projects_for(tree: FileTree, started_in: str, checks: Sequence[str]) -> list[Project]:
    """Choose, in each language, the projects around the folders where checks work, or else those below."""
    chosen: list[Project] = []
    for language in languages_of(checks):
        projects = find_projects(tree, [language])
        own = [check for check in checks if language in languages_of([check])]
        places = [folder for check in own for folder in entered(check) or [started_in]] or [started_in]
        named = [each for each in projects if any(is_named(folder, own) for folder in each.folders)]
        # `pytest tests/fixtures/app` names some data, and `cd examples/app` names a project.
        found = [each for each in named if not is_auxiliary(each.folder)]
        for place in places:
            found += _around(projects, place) or ([] if found else _below(projects, place))
        chosen += {each.folder: each for each in found}.values()
    return chosen


def projects_near(
    tree: FileTree, folder: str, checks: Sequence[str], languages: Sequence[Language] = get_args(Language)
) -> list[Project]:
    """List the projects that an install in `folder` may be meant for, the likeliest first."""
    around = [each for name in languages for each in _around(find_projects(tree, [name]), folder)]
    around.sort(key=lambda each: -len(each.folder))
    below = (each for each in projects_for(tree, folder, checks) if each.language in languages)
    return [*around, *(each for each in below if each not in around)]


def _around(projects: list[Project], place: str) -> list[Project]:
    return [each for folder in upwards(place) for each in projects if folder in each.folders][:1]


def _below(projects: list[Project], place: str) -> list[Project]:
    inside = (each for each in projects if place in upwards(each.folder))
    real = (each for each in inside if not is_auxiliary(each.folder.removeprefix(place)))
    return sorted(real, key=lambda each: each.folder.count("/"))[:_MOST_UNNAMED]


def _folders_with(tree: FileTree, name: str) -> list[str]:
    return sorted(posixpath.dirname(path) for path in tree.entries if posixpath.basename(path) == name)


def _crates(tree: FileTree) -> Iterator[Project]:
    folders, taken = _folders_with(tree, "Cargo.toml"), set[str]()
    for folder in (folder for folder in folders if folder not in taken):
        manifest, lock = (posixpath.join(folder, name) for name in ("Cargo.toml", "Cargo.lock"))
        members = members_of(
            folder, strings(table(data_of(tree, manifest), "workspace").get("members")), folders
        )
        taken.update(members)
        texts = [text_of(tree, posixpath.join(each, "Cargo.toml")) for each in (folder, *members)]
        command = "cargo fetch --locked" if lock in tree.entries else "cargo fetch"
        project = Project("rust", folder, "cargo", manifest, command, members)
        # A lock file names a source for each package that must be downloaded.
        project.pins = [text_of(tree, lock) or texts]
        project.is_opaque = (
            "\nsource = " in text_of(tree, lock)
            if lock in tree.entries
            else any(re.search(r"dependencies(\.[\w-]+)?\]\s*[^\s\[]", text) for text in texts)
        )
        yield project


def _modules(tree: FileTree) -> Iterator[Project]:
    for folder in _folders_with(tree, "go.mod"):
        manifest = posixpath.join(folder, "go.mod")
        project = Project("go", folder, "go", manifest, "go mod download")
        project.pins = [text_of(tree, manifest), text_of(tree, posixpath.join(folder, "go.sum"))]
        project.is_opaque = bool(re.search(r"^\s*require\b", text_of(tree, manifest), re.MULTILINE))
        yield project
