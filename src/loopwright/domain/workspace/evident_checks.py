"""The command with which a project evidently runs its tests, for a run that is given no check."""

import json
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from loopwright.domain.verify.guard.files import FileTree
from loopwright.domain.workspace.folders import in_folder

_PYTHON_MANIFESTS = (
    *("pyproject.toml", "setup.py", "setup.cfg", "pytest.ini", "pytest.toml", "tox.ini", "manage.py"),
    *("requirements.txt", "requirements-dev.txt", "requirements-test.txt", "Pipfile"),
)
_MANIFESTS = {*_PYTHON_MANIFESTS, "package.json", "Cargo.toml", "go.mod"}
_NODE_LOCKS = {
    "pnpm-lock.yaml": "pnpm",
    "pnpm-workspace.yaml": "pnpm",
    "yarn.lock": "yarn",
    "bun.lock": "bun",
}
_TASK_FILES = {"Makefile": "make", "GNUmakefile": "make", "justfile": "just", "Justfile": "just"}
_PYTHON_TEST = re.compile(r"(?:^|/)(?:test_[^/]*|[^/]*_test|tests?)\.py$")
_NEEDS_PYTEST = re.compile(r"^(?:(?:import|from) pytest\b|(?:async )?def test|class Test\w*:)", re.MULTILINE)
_NO_TEST_RUN = re.compile(r"no test specified|--watch(?:All)?(?![=\w])|^\s*(?:echo\b[^&;|]*|exit \d|true|)$")
_NOT_THE_PROJECT = re.compile(
    r"(?:^|/)(?:\.[^/]*|docs?|examples?|samples?|demos?|templates?|fixtures?|testdata|tests?|e2e|"
    r"bench(?:marks?)?|vendor|third[_-]party|node_modules)/"
)
_MOST_PROJECTS, _DEEPEST, _MOST_READ = 6, 2, 20


class EvidentCheck(NamedTuple):
    language: str
    command: str
    source: str
    """This file is the evidence."""


def evident_checks(tree: FileTree, folder: str = "") -> list[EvidentCheck]:
    """Return the checks of the projects that `folder` is in, or else of the few that lie under it."""
    above = [_Project(tree, each) for each in _at_and_above(folder)]
    under = [_Project(tree, each) for each in _projects_under(tree, folder)]
    if found := list(above[0].checks()):
        return found
    if 0 < len(found := [check for project in under for check in project.checks()]) <= _MOST_PROJECTS:
        return found
    declared = (list(project.checks()) or list(project.tasks()) for project in above)
    return next(filter(None, declared), None) or list(above[0].python(loose=True) or above[-1].python(True))


def _at_and_above(folder: str) -> list[str]:
    path = PurePosixPath(folder)
    return ["/".join(each.parts) for each in (path, *path.parents)]


def _projects_under(tree: FileTree, folder: str) -> list[str]:
    """Return the outermost folders with a manifest, since a workspace's own command covers its members."""
    inside = _Project(tree, folder).files()
    manifests = (path for path in inside if posixpath.basename(path) in _MANIFESTS)
    near = (path for path in manifests if 0 < path.count("/") <= _DEEPEST)
    folders = {posixpath.dirname(path) for path in near if not _NOT_THE_PROJECT.search(path)}
    return sorted(posixpath.join(folder, each) for each in folders if posixpath.dirname(each) not in folders)


@dataclass(frozen=True)
class _Project:
    tree: FileTree
    folder: str

    def checks(self) -> Iterator[EvidentCheck]:
        yield from self.python()
        yield from self._node()
        if self._has("Cargo.toml"):
            whole = re.search(r"^\[workspace[\].]", self._read("Cargo.toml"), re.MULTILINE)
            yield self._check("Rust", "cargo test --workspace" if whole else "cargo test", "Cargo.toml")
        if self._has("go.mod"):
            yield self._check("Go", "go test ./...", "go.mod")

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

    def files(self) -> list[str]:
        start = posixpath.join(self.folder, "")
        return [path.removeprefix(start) for path in self.tree.entries if path.startswith(start)]

    def _node(self) -> Iterator[EvidentCheck]:
        package = self._package()
        scripts, manager = package.get("scripts"), self._node_manager()
        script = scripts.get("test") if isinstance(scripts, dict) else None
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
        for project in (_Project(self.tree, each) for each in _at_and_above(self.folder)):
            if named := re.match("npm|pnpm|yarn|bun", str(project._package().get("packageManager"))):
                return named[0]
            if lock := next(filter(project._has, _NODE_LOCKS), None):
                return _NODE_LOCKS[lock]
        return "npm"

    def _package(self) -> dict[str, Any]:
        try:
            package = json.loads(self._read("package.json").encode())
        except (ValueError, RecursionError):
            return {}
        return package if isinstance(package, dict) else {}

    def _check(self, language: str, command: str, source: str) -> EvidentCheck:
        return EvidentCheck(language, in_folder(command, self.folder), posixpath.join(self.folder, source))

    def _has(self, name: str) -> bool:
        return posixpath.join(self.folder, name) in self.tree.entries

    def _read(self, name: str) -> str:
        return self.tree.read(posixpath.join(self.folder, name))
