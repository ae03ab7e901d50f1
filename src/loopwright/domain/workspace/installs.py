"""A maker's request for new dependencies, and which files decide what `setup` installs."""

import posixpath
import re
import shlex
from collections.abc import Collection
from fnmatch import fnmatchcase
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from loopwright.domain.common.base import NonBlank, Record
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.names import StoredResult
from loopwright.domain.common.text import digest, one_line

Manager = Literal["pip", "uv", "npm", "pnpm", "cargo"]

_MARKS: dict[str, Manager] = {
    "uv.lock": "uv",
    "pyproject.toml": "pip",
    "requirements.txt": "pip",
    "pnpm-lock.yaml": "pnpm",
    "package.json": "npm",
    "Cargo.toml": "cargo",
}
_COMMANDS: dict[Manager, str] = {
    "pip": "pip_install {}",
    "uv": "uv add -- {}",
    "npm": "npm install --no-audit --no-fund -- {}",
    "pnpm": "pnpm_add {}",
    "cargo": "cargo add -- {} && cargo fetch",
}
_DEPENDENCY_FILES = (
    *("*.lock", "*.lockb", "*-lock.*", "*.lockfile", "*requirements*", "*constraints*", "pyproject.toml"),
    *("setup.py", "setup.cfg", "Pipfile", "environment.y*ml", "package.json", "pnpm-workspace.yaml"),
    *(".npmrc", ".yarnrc*", "Cargo.toml", "go.mod", "go.sum", "Gemfile", "*.gemspec", "composer.json"),
    *("pom.xml", "*.gradle", "*.gradle.kts", "*.versions.toml", "mix.exs", "*.csproj", "Makefile"),
    *(".python-version", ".nvmrc", ".tool-versions", "rust-toolchain*"),
)
_PACKAGE = re.compile(r"@?[A-Za-z0-9][A-Za-z0-9_./@\[\],=<>!~^*+-]{0,199}")
_REGISTRY_NAME = re.compile(r"(@[^/@]+/)?[^/]+")


def _package(name: str) -> str:
    if not _PACKAGE.fullmatch(name) or ".." in name:
        raise ValueError(f"{name[:80]!r} is not a package; give a name, and a version if need be")
    return name


def _folder(path: str) -> str:
    path = posixpath.normpath(path)
    if path.split("/")[0] in ("", "..") or len(path) > 200 or not path.isprintable():
        raise ValueError("give a folder of the repository, relative to its root")
    return path


class InstallRequest(Record):
    packages: Annotated[list[Annotated[str, AfterValidator(_package)]], Field(min_length=1, max_length=20)]
    reason: NonBlank
    manager: Manager | None = None
    folder: Annotated[str, AfterValidator(_folder)] = "."

    @property
    def question(self) -> str:
        """Name every package in full, since the person approves exactly these."""
        how = f" with {self.manager}" if self.manager else ""
        where = f" in {self.folder}" if self.folder != "." else ""
        return (
            f"Install {' '.join(self.packages)}{how}{where}, for this run only? "
            f"The maker's reason: {one_line(self.reason, 200)}"
        )

    def command(self, files: Collection[str], configured: str | None) -> str:
        """`files` are the base commit's, and `configured` is the setting `install`."""
        if configured and not self.manager:
            command = f"{configured} {shlex.join(self.packages)}"
        elif odd := [name for name in self.packages if not _REGISTRY_NAME.fullmatch(name)]:
            raise LoopwrightError(f"{odd[0]} is a path or a repository. Name a package of the registry.")
        else:
            usual: Manager = next((manager for mark, manager in _MARKS.items() if mark in files), "pip")
            command = _COMMANDS[self.manager or usual].format(shlex.join(self.packages))
        return f"(cd {shlex.quote('./' + self.folder)} && {command})"


class Installs(StoredResult):
    """The installs that a run was granted, in order, and the key of the layer that has them all."""

    stored_kind = "Installs"

    commands: list[str] = []
    key: str = ""

    def plus(self, command: str, run: str) -> "Installs":
        commands = list(dict.fromkeys([*self.commands, command]))
        return Installs(commands=commands, key=f"install-{digest(run, commands)}")


def setup_script(setup: str) -> str:
    """A bare `pip install` would aim at the user's own Python, so it is given a .venv first."""
    bare_pip = re.search(r"\bpip3? install", setup) and not re.search("venv|uv sync|poetry", setup)
    return f"own_python || exit\n{setup}" if bare_pip else setup


def decides_setup(path: str, setup: str) -> bool:
    """Tell whether a change to this file makes `setup` run again."""
    name = posixpath.basename(path)
    known = any(fnmatchcase(name, pattern) for pattern in _DEPENDENCY_FILES)
    return known or path in setup or path.startswith(("requirements/", "patches/"))
