"""How a maker's new dependencies are installed, and which files decide what `setup` installs."""

import posixpath
import re
import shlex
from dataclasses import dataclass
from fnmatch import fnmatchcase

from packaging.utils import canonicalize_name

from loopwright.domain.common.base import Record
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.names import StoredResult
from loopwright.domain.common.text import digest
from loopwright.domain.verify.guard.files import FileTree
from loopwright.domain.workspace.check_folders import upwards
from loopwright.domain.workspace.environment import CommandEnvironment
from loopwright.domain.workspace.install_requests import InstallRequest
from loopwright.domain.workspace.manifests.finding import languages_of, projects_near
from loopwright.domain.workspace.manifests.project import Dependency, Language, Project
from loopwright.domain.workspace.manifests.requirements import dependency_of

_COMMANDS: dict[str, tuple[Language, str]] = {
    "pip": ("python", "pip_install {}"),
    "uv": ("python", "uv add -- {}"),
    "poetry": ("python", "poetry_into .venv && poetry add -- {}"),
    "npm": ("node", "npm install --no-audit --no-fund -- {}"),
    "pnpm": ("node", "pnpm_add {}"),
    "yarn": ("node", "yarn_add {}"),
    "bun": ("node", "bun add -- {}"),
    "cargo": ("rust", "cargo add -- {} && cargo fetch"),
    "go": ("go", "go get -- {}"),
}
_DEPENDENCY_FILES = (
    *("*.lock", "*.lockb", "*-lock.*", "*.lockfile", "*requirements*", "*constraints*", "pyproject.toml"),
    *("setup.py", "setup.cfg", "Pipfile", "environment.y*ml", "package.json", "pnpm-workspace.yaml"),
    *(".npmrc", ".yarnrc*", "Cargo.toml", "go.mod", "go.sum", "Gemfile", "*.gemspec", "composer.json"),
    *("pom.xml", "*.gradle", "*.gradle.kts", "*.versions.toml", "mix.exs", "*.csproj", "Makefile"),
    *(".python-version", ".nvmrc", ".tool-versions", "rust-toolchain*"),
)
# Python packages may be declared in these too, of which only the words are read.
OTHER_MANIFESTS = re.compile(r"(^|/)(setup\.py|Pipfile|tox\.ini|noxfile\.py|environment\.ya?ml|[^/]*\.in)$")
_REGISTRY_NAME = re.compile(r"(@[^/@]+/)?[^/]+")
_GO_MODULE = re.compile(r"[\w-]+(\.[\w-]+)+/.+")


class GrantedPackage(Record):
    """A Python package that was installed for a run, and that its result must declare."""

    name: str
    manifest: str
    """It belongs in this file."""
    run: str
    """The maker of this run asked for it."""


class Installs(StoredResult):
    """The installs that a run was granted, in order, and the key of the layer that has them all."""

    stored_kind = "Installs"

    commands: list[str] = []
    key: str = ""
    packages: list[GrantedPackage] = []

    def plus(self, more: "Installs", run: str) -> "Installs":
        commands = list(dict.fromkeys([*self.commands, *more.commands]))
        packages = [*self.packages, *(each for each in more.packages if each not in self.packages)]
        return Installs(commands=commands, key=f"install-{digest(run, commands)}", packages=packages)


@dataclass(frozen=True)
class InstallPlan:
    command: str
    is_declared: bool = False
    """The base commit declares all the packages, so nobody need approve."""
    manifest: str = ""
    """If set, the command declares nothing, and the packages belong in this Python manifest."""
    starts_manifest: bool = False
    """The repository declares its Python packages nowhere yet."""

    def installs(self, request: InstallRequest, run: str) -> Installs:
        names = [dependency_of(text, "run").name for text in request.packages if self.manifest]
        packages = [GrantedPackage(name=name, manifest=self.manifest, run=run) for name in names if name]
        return Installs(commands=[self.command], packages=packages)


def plan_install(request: InstallRequest, base: FileTree, site: CommandEnvironment) -> InstallPlan:
    """Choose the project, and the command that installs into it. The base commit's files decide."""
    folder = site.folder if request.folder == "." else request.folder
    languages = [_COMMANDS[request.manager][0]] if request.manager else languages_of(site.checks)
    projects = projects_near(base, folder, site.checks, languages) or projects_near(base, folder, site.checks)
    for project in () if site.stranger_run else projects:
        if command := _declared_command(request, project):
            return InstallPlan(_in_folder(project.folder, command), is_declared=True)

    own = next((each for each in projects if not request.manager or each.language in languages), None)
    if request.folder == ".":  # The nearest member of a workspace declares what the started folder needs.
        folder = next((each for each in upwards(folder) if each in own.folders), own.folder) if own else ""
    manager, packages = request.manager or (own.manager if own else "pip"), shlex.join(request.packages)
    if manager == "pip" and own and own.language == "python":
        manager = own.manager  # pip would leave the project's lock file behind.
    manifest = (
        own.manifest if own and own.language == "python" else posixpath.join(folder, "requirements.txt")
    )
    is_first = manifest not in base.entries and not any(map(OTHER_MANIFESTS.search, base.entries))
    if site.install and not request.manager:
        by_pip = re.search(r"\bpip3? install", site.install)
        command = _in_folder(request.folder, setup_script(f"{site.install} {packages}"))
        return InstallPlan(command, False, manifest if by_pip else "", is_first)
    pattern = _GO_MODULE if manager == "go" else _REGISTRY_NAME
    if odd := [name for name in request.packages if not pattern.fullmatch(name)]:
        raise LoopwrightError(f"{odd[0]} is a path or a repository. Name a package of the registry.")
    command = _COMMANDS[manager][1].format(packages)
    if own and own.manager == manager and own.manager_version:
        command = f"{shlex.join(['pin_manager', manager, own.manager_version])} && {command}"
    return InstallPlan(_in_folder(folder, command), False, manifest if manager == "pip" else "", is_first)


def _declared_command(request: InstallRequest, project: Project) -> str:
    """If the project declares every package as it is asked for, return what installs them as declared."""
    among = project.dependencies if project.language == "python" else project.wanted

    def declared(text: str) -> Dependency | None:
        asked = dependency_of(text, "run").text.lower() if project.language == "python" else text
        forms = (asked, canonicalize_name(asked)) if project.language == "python" else (asked,)
        return next(
            (each for each in among if each.by_name and {each.name, each.text.lower()} & {*forms}), None
        )

    found = [each for each in map(declared, request.packages) if each]
    if len(found) < len(request.packages):
        return ""
    if project.language == "node":
        return project.command
    return f"pip_install {shlex.join(_as_locked(each, project) for each in found)}"


def _as_locked(dependency: Dependency, project: Project) -> str:
    versions = project.locked.get(dependency.name, set())
    return f"{dependency.name}=={min(versions)}" if len(versions) == 1 else dependency.text.partition(";")[0]


def _in_folder(folder: str, command: str) -> str:
    return f"(cd {shlex.quote('./' + (folder or '.'))} && {command})"


def setup_script(setup: str) -> str:
    """A bare `pip install` would aim at the user's own Python, so it is given a .venv first."""
    bare_pip = re.search(r"\bpip3? install", setup) and not re.search("venv|uv sync|poetry", setup)
    if "poetry" in setup:  # Poetry would take the owner's conda environment for the project's.
        return f"unset CONDA_PREFIX\n{setup}"
    return f"own_python || exit\n{setup}" if bare_pip else setup


def decides_setup(path: str, setup: str) -> bool:
    """Tell whether a change to this file makes `setup` run again."""
    name = posixpath.basename(path)
    known = any(fnmatchcase(name, pattern) for pattern in _DEPENDENCY_FILES)
    return known or path in setup or path.startswith(("requirements/", "patches/"))
