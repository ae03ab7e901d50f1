"""The command with which a project evidently runs its tests, for a run that is given no check."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from loopwright.domain.verify.guard.files import FileTree
from loopwright.domain.verify.runners import RUNNERS
from loopwright.domain.workspace.check_folders import in_folder, is_auxiliary, upwards
from loopwright.domain.workspace.manifests.node import node_manager
from loopwright.domain.workspace.manifests.project import data_of, table

_PYTHON_MANIFESTS = (
    *("pyproject.toml", "setup.py", "setup.cfg", "pytest.ini", "pytest.toml", "tox.ini", "manage.py"),
    *("requirements.txt", "requirements-dev.txt", "requirements-test.txt", "Pipfile"),
)
_MANIFESTS = {*_PYTHON_MANIFESTS, "package.json", *(runner.marker for runner in RUNNERS)}
_TASK_FILES = {"Makefile": "make", "GNUmakefile": "make", "justfile": "just", "Justfile": "just"}
_PYTHON_TEST = re.compile(r"(?:^|/)(?:test_[^/]*|[^/]*_test|tests?)\.py$")
_NEEDS_PYTEST = re.compile(r"^(?:(?:import|from) pytest\b|(?:async )?def test|class Test\w*:)", re.MULTILINE)
_NO_TEST_RUN = re.compile(r"no test specified|--watch(?:All)?(?![=\w])|^\s*(?:echo\b[^&;|]*|exit \d|true|)$")
_MOST_PROJECTS, _DEEPEST, _MOST_READ = 6, 2, 20


class EvidentCheck(NamedTuple):
    language: str
    command: str
    source: str
    """This file is the evidence."""


def evident_checks(tree: FileTree, folder: str = "") -> list[EvidentCheck]:
    """Return the checks of the projects that `folder` is in, or else of the few that lie under it."""
    above = [_Project(tree, each) for each in upwards(folder)]
    under = [_Project(tree, each) for each in _projects_under(tree, folder)]
    if found := list(above[0].checks()):
        return found
    if 0 < len(found := [check for project in under for check in project.checks()]) <= _MOST_PROJECTS:
        return found
    declared = (list(project.checks()) or list(project.tasks()) for project in above)
    return next(filter(None, declared), None) or above[0].python(loose=True) or above[-1].python(loose=True)


def evident_build(tree: FileTree, path: str) -> str | None:
    """Return the command that builds this file. The outermost is taken, since it builds the others too."""
    for folder in reversed(upwards(posixpath.dirname(path))):
        if command := _Project(tree, folder).build():
            return f"({in_folder(command, folder)})" if folder else command
    return None


def _projects_under(tree: FileTree, folder: str) -> list[str]:
    """Return the outermost folders with a manifest, since a workspace's own command covers its members."""
    inside = _Project(tree, folder).files()
    manifests = (path for path in inside if posixpath.basename(path) in _MANIFESTS)
    near = (path for path in manifests if 0 < path.count("/") <= _DEEPEST)
    folders = {posixpath.dirname(path) for path in near if not is_auxiliary(posixpath.dirname(path))}
    return sorted(posixpath.join(folder, each) for each in folders if posixpath.dirname(each) not in folders)


@dataclass(frozen=True)
class _Project:
    tree: FileTree
    folder: str

    def checks(self) -> Iterator[EvidentCheck]:
        yield from self.python()
        yield from self._node()
        for runner in (each for each in RUNNERS if each.marker and self._has(each.marker)):
            is_workspace = re.search(r"^\[workspace[\].]", self._read(runner.marker), re.MULTILINE)
            command = runner.usual_check + " --workspace" * bool(is_workspace)
            yield self._check(runner.language, command, runner.marker)

    def tasks(self) -> Iterator[EvidentCheck]:
        """A `test` target comes second to a language's own runner, since it often installs or deploys too."""
        for name, program in _TASK_FILES.items():
            if re.search(r"^test *:(?!=)", self._read(name), re.MULTILINE):
                yield self._check(program.title(), f"{program} test", name)

    def python(self, loose: bool = False) -> list[EvidentCheck]:
        """With `loose`, test files near the top are evidence enough, as in a project that has no manifest."""
        manifests = [name for name in _PYTHON_MANIFESTS if self._has(name)]
        tests = [path for path in self.files() if _PYTHON_TEST.search(path)] if manifests or loose else []
        if not manifests:
            tests = [path for path in tests if posixpath.dirname(path) in ("", "test", "tests")]
        if not tests:
            return []
        source = (manifests or tests)[0]
        named = [name for name in manifests if "pytest" in name + self._read(name)]
        if "manage.py" in manifests and not named:
            return [self._check("Python", "python3 manage.py test", "manage.py")]
        texts = [self._read(path) for path in tests[:_MOST_READ]]
        if named or any(map(_NEEDS_PYTEST.search, texts)):
            return [self._check("Python", "python3 -m pytest", (*named, source)[0])]
        if not any("unittest" in text for text in texts):
            return []
        top = tests[0].rpartition("/")[0]
        found_alone = not top or self._has(f"{top}/__init__.py")  # Discovery enters only packages.
        is_usual = found_alone or top in ("test", "tests")
        command = "python3 -m unittest" + ("" if found_alone else f" discover -s {top}")
        return [self._check("Python", command if is_usual else "python3 -m pytest", source)]

    def build(self) -> str | None:
        if "build" in table(self._package(), "scripts"):
            return f"{self._node_manager()} run build"
        targets = (
            name for name in _TASK_FILES if re.search(r"^build *:(?!=)", self._read(name), re.MULTILINE)
        )
        return next((f"{_TASK_FILES[name]} build" for name in targets), None)

    def files(self) -> list[str]:
        start = posixpath.join(self.folder, "")
        return [path.removeprefix(start) for path in self.tree.entries if path.startswith(start)]

    def _node(self) -> Iterator[EvidentCheck]:
        package = self._package()
        script, manager = table(package, "scripts").get("test"), self._node_manager()
        if isinstance(script, str) and not _NO_TEST_RUN.search(script):
            once = "CI=true " if "react-scripts" in script else ""  # Otherwise it waits for edits.
            command = f"{once}{manager} {'run test' if manager == 'bun' else 'test'}"
            yield self._check("Node", command, "package.json")
        elif self._has("pnpm-workspace.yaml"):
            yield self._check("Node", "pnpm -r test", "pnpm-workspace.yaml")
        elif package.get("workspaces"):
            yield self._check("Node", "npm test --workspaces --if-present", "package.json")
        elif package and any("node:test" in self._read(path) for path in self._node_tests()[:_MOST_READ]):
            yield self._check("Node", "node --test", "package.json")

    def _node_tests(self) -> list[str]:
        return [path for path in self.files() if "test" in path and path.endswith((".js", ".mjs", ".cjs"))]

    def _node_manager(self) -> str:
        return next(filter(None, (node_manager(self.tree, each) for each in upwards(self.folder))), "npm")

    def _package(self) -> dict[str, Any]:
        return data_of(self.tree, posixpath.join(self.folder, "package.json"))

    def _check(self, language: str, command: str, source: str) -> EvidentCheck:
        return EvidentCheck(language, in_folder(command, self.folder), posixpath.join(self.folder, source))

    def _has(self, name: str) -> bool:
        return posixpath.join(self.folder, name) in self.tree.entries

    def _read(self, name: str) -> str:
        return self.tree.read(posixpath.join(self.folder, name))
