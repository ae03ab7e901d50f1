"""Python's requirements, as strings, in requirements files, and in `setup.py` and `setup.cfg`."""

import ast
import configparser
import contextlib
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from loopwright.domain.verify.guard.files import FileTree
from loopwright.domain.workspace.check_folders import plain
from loopwright.domain.workspace.manifests.project import Dependency, Purpose, strings, table, text_of

_TEST = {"test", "tests", "testing", "unittest", "unittests", "pytest"}
_DEVELOP = {"dev", "devel", "develop", "development", "local"}
_RUN = {"", "base", "common", "main", "default"}
_FILLER = {"requirements", "requirement", "reqs", "deps", "dependencies", "for"}
_INCLUDE = re.compile(r"(-r|--requirement|-c|--constraint)[ =]*(\S+)")
_INDEX = re.compile(r"-i|-f|--(?:extra-)?index-url|--find-links|--no-index")


def purpose_of(name: str) -> Purpose:
    """Tell what an extra, a group or a requirements file is for, from its name."""
    bare = "-".join(word for word in re.split(r"[-_.]", name.lower()) if word not in _FILLER)
    return "test" if bare in _TEST else "develop" if bare in _DEVELOP else "other"


def requirement_of(text: str) -> Requirement | None:
    with contextlib.suppress(InvalidRequirement):
        return Requirement(text)
    return None


def dependency_of(text: str, purpose: Purpose) -> Dependency:
    """What is not a requirement, such as a bare path or URL, has no name."""
    if parsed := requirement_of(text):
        name = canonicalize_name(parsed.name)
        return Dependency(name, str(parsed), purpose, by_name=not parsed.url)
    return Dependency("", text, purpose, by_name=False)


def requirement_file(path: str) -> tuple[str, Purpose] | None:
    """If this is a requirements file, return its project's folder and its purpose."""
    folder, name = posixpath.split(path)
    stem, is_text = name.removesuffix(".txt"), name.endswith(".txt")
    if not is_text or not ("requirements" in stem or posixpath.basename(folder) == "requirements"):
        return None
    if posixpath.basename(folder) == "requirements":
        folder = posixpath.dirname(folder)
    elif posixpath.basename(folder) in ("test", "tests") and stem == "requirements":
        return posixpath.dirname(folder), "test"
    return folder, "run" if stem.replace("requirements", "").strip("-_.") in _RUN else purpose_of(stem)


@dataclass
class RequirementFiles:
    """The lines of some requirements files, and of those that they include."""

    tree: FileTree
    dependencies: list[Dependency] = field(default_factory=list)
    options: list[str] = field(default_factory=list)
    """These are pip's options and constraints."""
    _seen: set[tuple[str, Purpose | None]] = field(default_factory=set)

    @property
    def name_an_index(self) -> bool:
        return any(map(_INDEX.match, self.options))

    def read(self, path: str, purpose: Purpose | None) -> None:
        """A file of constraints has no purpose."""
        if (path, purpose) in self._seen:
            return
        self._seen.add((path, purpose))
        for line in _lines(text_of(self.tree, path)):
            if include := _INCLUDE.match(line):
                other = plain(posixpath.join(posixpath.dirname(path), include[2]))
                self.read(other, purpose if include[1] in ("-r", "--requirement") else None)
            elif not purpose or (line.startswith("-") and not line.startswith(("-e", "--editable"))):
                self.options.append(line)
            else:
                self.dependencies.append(dependency_of(line.partition(" --hash")[0].strip(), purpose))


def _lines(text: str) -> Iterator[str]:
    for line in text.replace("\\\n", " ").expandtabs().splitlines():
        if line := re.sub(r"(^|\s)#.*", "", line).strip():
            yield line


@dataclass
class SetupArguments:
    """What `setup.cfg` and `setup.py` give to setuptools, as far as it can be read without running them."""

    name: str = ""
    requires: list[str] = field(default_factory=list)
    extras: dict[str, list[str]] = field(default_factory=dict)
    scripts: list[str] = field(default_factory=list)
    """Each has the form `name = module:function`."""
    is_opaque: bool = False

    def read_cfg(self, text: str) -> None:
        parser = configparser.ConfigParser(interpolation=None, strict=False)
        with contextlib.suppress(configparser.Error):
            parser.read_string(text)
            self.name = parser.get("metadata", "name", fallback="")
            self.requires += _lines(parser.get("options", "install_requires", fallback=""))
            self.scripts += _lines(parser.get("options.entry_points", "console_scripts", fallback=""))
            if parser.has_section("options.extras_require"):
                self.extras |= {k: list(_lines(v)) for k, v in parser.items("options.extras_require")}

    def read_py(self, text: str) -> None:
        try:
            nodes = list(ast.walk(ast.parse(text)))
        except (SyntaxError, ValueError, RecursionError):
            return
        assignments = (node for node in nodes if isinstance(node, ast.Assign))
        names = {ast.unparse(node.targets[0]): node.value for node in assignments}
        given = {node.arg: node.value for node in nodes if isinstance(node, ast.keyword)}

        def value(node: ast.expr | None, depth: int = 0) -> Any:
            match node:
                case None:
                    return None
                case ast.Name(id=name) if name in names and depth < 5:
                    return value(names[name], depth + 1)
                case ast.Dict(keys=keys, values=values):
                    return {str(value(k, depth)): value(v, depth) for k, v in zip(keys, values, strict=True)}
                case ast.List(elts=items) | ast.Tuple(elts=items):
                    return [value(each, depth) for each in items]
                case ast.Constant(value=constant):
                    return constant
            self.is_opaque = True
            return None

        if isinstance(name := given.get("name"), ast.Constant):
            self.name = str(name.value)
        requires = value(given.get("install_requires"))
        self.requires += _lines(requires) if isinstance(requires, str) else strings(requires)
        self.extras |= {k: strings(v) for k, v in table(value(given.get("extras_require"))).items()}
        is_opaque = self.is_opaque  # Entry points that are computed hide no dependency.
        self.scripts += strings(table(value(given.get("entry_points"))).get("console_scripts"))
        self.is_opaque = is_opaque
