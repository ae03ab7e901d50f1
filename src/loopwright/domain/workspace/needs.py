"""Decides whether an environment serves a commit, and writes the script that installs what it lacks."""

import contextlib
import json
import posixpath
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from loopwright.domain.common.base import Record
from loopwright.domain.common.text import clip, digest, one_line
from loopwright.domain.workspace.check_folders import plain
from loopwright.domain.workspace.manifests.project import Dependency, Project
from loopwright.domain.workspace.manifests.requirements import requirement_of

# An environment that lacks only these still runs the tests.
_TOOLS = re.compile(
    r"(ruff|black|isort|mypy|pyright|ty|flake8|pylint|bandit|codespell|pre-commit|tox|nox|build|twine|wheel|pip"
    r"|ipython|ipdb|jupyter\w*|sphinx\w*|mkdocs\w*|furo|towncrier|bump\w*|types|coveralls|codecov)(-.*)?"
    r"|.*-stubs"
)
_NOT_FOUND = re.compile(
    r"No module named '?\w+(?![\w.])|PackageNotFoundError|Cannot find (module|package) '[^./]|Failed to spawn"
    r"|: not found|Command \S+ not found|[Cc]ommand not found|failed to get|ERR_PNPM_META_FETCH_FAIL"
    r"|node_modules (missing|state file)|running an install|fixture '\w+' not found|unrecognized arguments"
    r"|no matching package|failed to download|offline mode|missing go.sum|go: downloading|GOPROXY=off"
)
_STEP = "loopwright: setting up "


@dataclass(frozen=True)
class PythonPackages:
    """What one Python can import."""

    versions: Mapping[str, str] = field(default_factory=dict)
    python: str = ""
    """This is its own version, such as 3.12.1."""
    has_project: bool = False
    """An editable install leads to the project's folder."""


class UnmetNeed(Record):
    """An install that failed. The run goes on without it, unless a check shows that it was needed."""

    warning: str
    error: str
    missing: list[str] | None = None
    """The owner's environment lacks only these. With None, there is no environment."""
    is_outdated: bool = False
    """The owner's environment is for other declarations, so no failure in it says anything of the code."""

    def error_for(self, output: str) -> str:
        """Return the error, if a command with this output may have failed for want of the install."""
        if self.is_outdated:
            return self.error
        for line in filter(_NOT_FOUND.search, output.splitlines()):
            words = line.lower().replace("_", "-")
            if self.missing is None or any(name in words for name in self.missing):
                return f"{self.error}\nWithout them, a command failed: {one_line(line, 300)}"
        return ""


@dataclass
class Need:
    """A project whose dependencies must be installed."""

    project: Project
    lacks: list[str]
    """Each says what is wrong with the owner's environment, and begins with the package's name, if any."""
    has_environment: bool = False
    has_changed: bool = False
    """The commit's declarations differ from the checkout's."""
    environment: str = ".venv"
    """A Python project installs into this folder, which is relative to its own."""
    is_in_checkout: bool = False
    """The owner has that folder, and the install works on a copy."""
    only_manager: bool = False
    """The owner's node_modules will do, and only the package manager is lacking."""
    extends: str = ""
    """This is a digest of the owner's packages, which the install adds to."""

    @property
    def key(self) -> str:
        project = self.project
        return digest(project.folder, project.command, project.declarations, project.layout, self.extends)

    @property
    def environment_path(self) -> str:
        """Return the owner's Python environment to copy first, if any, relative to the root."""
        is_copied = self.project.language == "python" and self.is_in_checkout
        return plain(posixpath.join(self.project.folder, self.environment)) if is_copied else ""

    @property
    def replaces(self) -> list[str]:
        folders = self.project.folders if self.project.language == "node" and not self.only_manager else []
        return [posixpath.join(folder, "node_modules") for folder in folders]

    @property
    def announcement(self) -> str:
        command = one_line(self.project.command, 200)
        return f"Installing the dependencies of {self.project.manifest} with `{command}`: {self._reason}."

    def unmet(self, how: str, output: str, checks: Sequence[str]) -> UnmetNeed:
        project, setting = self.project, json.dumps(setup_setting([self.project], checks), ensure_ascii=False)
        failure = f"`{one_line(project.command, 200)}` {how}"
        if absent := re.search(r"([\w.-]+): command not found\s*$", output):
            failure = (
                f"it needs `{absent[1]}`, which was not found. Install it in the shell that starts the run"
            )
        start = f"The dependencies of {project.manifest} could not be installed ({self._reason}): {failure}."
        errors = re.findall(r"(?im)^\W*(?:npm )?err(?:or|_).*", output)
        last = one_line(errors[0] if errors else output.rpartition("\n")[2], 200)
        return UnmetNeed(
            warning=f"{start} Going on with what your checkout has. {last}".strip(),
            error=f"{start} To install them another way, correct this line and put it in loopwright.toml: "
            f'setup = {setting}. With setup = "", nothing is installed. It printed:\n{clip(output, 1500)}',
            missing=[text.split()[0].lower() for text in self.lacks] if self.has_environment else None,
            is_outdated=self.has_environment and self.has_changed and bool(self.lacks),
        )

    @property
    def _reason(self) -> str:
        more = f", and {len(self.lacks) - 3} more" * (len(self.lacks) > 3)
        return ", ".join(self.lacks[:3]) + more or "the commit declares others than your checkout does"


def python_lacks(project: Project, has: PythonPackages, checks: Sequence[str], strict: bool) -> list[str]:
    """Describe what a Python lacks. Unless `strict`, it may lack what tests hardly need."""
    lacks = []
    for each in _required(project, checks, strict):
        wanted = requirement_of(each.text)
        if not (wanted and applies(wanted, has.python)):
            continue
        if each.name not in has.versions:
            lacks.append(f"{each.name} is missing")
        elif not _allows(wanted, has.versions[each.name]):
            lacks.append(f"{each.name} is {has.versions[each.name]}, not {wanted.specifier}")
    for name, version in has.versions.items():
        lacks += _unlocked(project, name, version) if version and _matters(name, checks) else []
    return _once_each(lacks)


def node_lacks(project: Project, version_of: Callable[[Dependency], str | None]) -> list[str]:
    lacks = []
    for each in project.wanted:
        if (version := version_of(each)) is None:
            lacks.append(f"{each.name} is missing")
        elif each.by_name and version:
            exact = re.fullmatch(r".+@(\d+\.\d+\.\d+)", each.text)
            lacks += _unlocked(project, each.name, version)
            lacks += [f"{each.name} is {version}, not {exact[1]}"] if exact and exact[1] != version else []
    return _once_each(lacks)


def has_changed(project: Project, checkouts: Project | None) -> bool:
    return not checkouts or project.declarations != checkouts.declarations


def versions_tell_all(project: Project, checkouts: Project | None) -> bool:
    """Tell whether the installed versions show if a Python meets all that differs from the checkout."""
    known = {each.text for each in checkouts.wanted} if checkouts else set()
    new = [requirement_of(each.text) for each in project.wanted if each.text not in known]
    same_pins = project.pins == checkouts.pins if checkouts else not any(project.pins)
    return (
        project.manager == "pip" and same_pins and all(each and not (each.url or each.extras) for each in new)
    )


def _required(project: Project, checks: Sequence[str], strict: bool) -> Iterator[Dependency]:
    """Someone who uses pip may well have installed the packages for tests, and not those for development."""
    skips_dev = project.manager == "pip" and any(each.purpose == "test" for each in project.dependencies)
    for each in project.wanted:
        is_optional = each.purpose == "develop" and skips_dev and not strict
        if each.purpose == "run" or (_matters(each.name, checks) and not is_optional):
            yield each


def _matters(name: str, checks: Sequence[str]) -> bool:
    return not _TOOLS.fullmatch(name) or any(re.search(rf"\b{re.escape(name)}\b", check) for check in checks)


def applies(requirement: Requirement, python: str, extra: str = "") -> bool:
    versions = {"python_full_version": python, "python_version": ".".join(python.split(".")[:2])}
    known = {"extra": extra} | (versions if python else {})
    with contextlib.suppress(UndefinedComparison, UndefinedEnvironmentName):
        return not requirement.marker or requirement.marker.evaluate(known)
    return False


def _allows(requirement: Requirement, version: str) -> bool:
    """Some system packages record no version, or one in a form of their own."""
    with contextlib.suppress(InvalidVersion):
        return requirement.specifier.contains(Version(version), prereleases=True)
    return True


def _unlocked(project: Project, name: str, version: str) -> list[str]:
    """A local label, as in 2.1+cpu, is the owner's choice of build and not another version."""
    locked = sorted(project.locked.get(name, ()))
    if not locked or version.partition("+")[0] in (each.partition("+")[0] for each in locked):
        return []
    return [f"{name} is {version}, not {' or '.join(locked)}"]


def _once_each(lacks: list[str]) -> list[str]:
    return list({text.split()[0]: text for text in lacks}.values())


def needs_pytest(project: Project, checks: Sequence[str]) -> bool:
    is_run = any(re.search(r"\bpy\.?test\b", check) for check in checks)
    return project.language == "python" and is_run and all(each.name != "pytest" for each in project.wanted)


def install_script(needs: Sequence[Need], checks: Sequence[str]) -> str:
    """Write the script for these needs, in terms of install.sh. It stops at the first that fails."""
    lines = [
        "unattended",
        *["copy_corepack"] * any(each.project.manager in ("pnpm", "yarn") for each in needs),
    ]
    for need in needs:
        project = need.project
        steps = [f"cd {shlex.quote('./' + project.folder)}"]
        if project.language == "python":
            steps.append(shlex.join([f"{project.manager}_into", need.environment]))
        elif project.manager_version:
            steps.append(shlex.join(["pin_manager", project.manager, project.manager_version]))
        steps += filter(None, [project.command])
        steps += ["ensure_pytest"] if needs_pytest(project, checks) else []
        lines += [f"echo {_STEP}{need.key}", f"({' && '.join(steps)}) || exit"]
    return "\n".join(lines)


def failed_step(needs: Sequence[Need], output: str) -> tuple[Need, str]:
    """Return the need at which the script stopped, and what its commands printed."""
    need = next((each for each in reversed(needs) if f"{_STEP}{each.key}" in output), needs[0])
    return need, output.rpartition(f"{_STEP}{need.key}")[2].strip()


def setup_setting(projects: Sequence[Project], checks: Sequence[str]) -> str:
    """Write a `setup` command for these projects, as a person would."""
    steps, pythons = [], [each for each in projects if each.language == "python"]
    for project in projects:
        command = project.command
        if needs_pytest(project, checks):
            pip = {"uv": "uv pip", "poetry": "poetry run pip", "pip": "pip"}[project.manager]
            is_open = project.manager == "pip" and command and "-r " not in command.rpartition("&&")[2]
            command = f"{command} pytest" if is_open else f"{command} && {pip} install pytest".lstrip(" &")
        if project.manager == "pip" and command and (project.folder or len(pythons) > 1):
            command = f"python3 -m venv .venv && . .venv/bin/activate && {command}"
        is_apart = project.folder or "activate" in command
        steps += [f"(cd {shlex.quote(project.folder or '.')} && {command})" if is_apart else command] * bool(
            command
        )
    return " && ".join(steps)
