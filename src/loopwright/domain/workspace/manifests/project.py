"""What the manifests and lock files in one folder declare."""

import contextlib
import functools
import json
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from loopwright.domain.verify.guard.files import FileTree

Language = Literal["python", "node", "rust", "go"]
Purpose = Literal["run", "test", "develop", "other"]
"""Setup installs all but "other", which covers documentation, linting and optional features."""


@dataclass(frozen=True)
class Dependency:
    name: str
    text: str
    """This is the whole requirement, in the form that an installer takes."""
    purpose: Purpose = "run"
    folder: str = ""
    """This member of the workspace declares it."""
    by_name: bool = True
    """The usual index has it under this name. It is not a path, a URL or a package of a special index."""


@dataclass
class Project:
    """A folder whose dependencies one command installs. A workspace and its members are one project."""

    language: Language
    folder: str
    manager: str
    manifest: str
    command: str = ""
    """This installs the dependencies in `folder`, and rewrites no lock file."""
    members: list[str] = field(default_factory=list)
    dependencies: list[Dependency] = field(default_factory=list)
    locked: dict[str, set[str]] = field(default_factory=dict)
    """Each name has the versions that the lock file allows."""
    pins: list[object] = field(default_factory=list)
    """These decide what is installed too, though they are only compared and not understood."""
    layout: list[object] = field(default_factory=list)
    """These decide how the project itself is installed, such as its scripts and compiled sources."""
    name: str = ""
    needs_installing: bool = False
    """Python cannot import the project's own code until the project is installed."""
    is_opaque: bool = False
    """It has dependencies that only its own tools can list, as when `setup.py` computes them."""
    manager_version: str = ""

    @property
    def folders(self) -> list[str]:
        return [self.folder, *self.members]

    @property
    def wanted(self) -> list[Dependency]:
        return [each for each in self.dependencies if each.purpose != "other"]

    @property
    def declarations(self) -> object:
        """Return all that decides the dependencies. A new version or a tool's setting changes none of it."""
        locked = sorted((name, sorted(versions)) for name, versions in self.locked.items())
        return self.manager, sorted({each.text for each in self.wanted}), locked, self.pins


def text_of(tree: FileTree, path: str) -> str:
    return tree.read(path).removeprefix("\ufeff").replace("\r\n", "\n") if path in tree.entries else ""


def data_of(tree: FileTree, path: str) -> dict[str, Any]:
    """Read JSON or TOML. A broken file declares nothing, since mending it may be the goal."""
    with contextlib.suppress(ValueError, RecursionError):
        return table(_parsed(text_of(tree, path), path.endswith(".json")))
    return {}


@functools.lru_cache(maxsize=16)
def _parsed(text: str, is_json: bool) -> object:
    """A lock file is slow to parse, and the checkout's is usually the commit's."""
    return json.loads(text) if is_json else tomllib.loads(text)


def table(data: object, *keys: str) -> dict[str, Any]:
    """Follow keys through nested tables. Anything of another shape reads as empty."""
    for key in keys:
        data = data.get(key) if isinstance(data, Mapping) else None
    return dict(data) if isinstance(data, Mapping) else {}


def array(value: object) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else []


def strings(value: object) -> list[str]:
    return [each for each in array(value) if isinstance(each, str)]
