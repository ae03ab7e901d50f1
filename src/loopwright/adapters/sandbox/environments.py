"""Python environments: where a checkout has them, and which one commands use. Every call blocks."""

import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from packaging.utils import canonicalize_name

from loopwright.adapters.sandbox.dependencies import DependencyMount, leads_to
from loopwright.adapters.sandbox.installations import matches, start_of
from loopwright.domain.workspace.check_folders import is_named, plain, upwards
from loopwright.domain.workspace.environment import CommandEnvironment, Toolchain
from loopwright.domain.workspace.needs import PythonPackages

VENV = ".venv"
_USUAL_NAMES = (VENV, "venv", ".env", "env", ".virtualenv", "virtualenv")


def is_environment(folder: Path) -> bool:
    return bool(matches(folder, ("pyvenv.cfg", "conda-meta")))


def environments_in(root: Path, folders: Iterable[Path]) -> list[Path]:
    """Return the virtual environments that lie directly in these folders, relative to `root`."""
    found = (file.parent for folder in folders for file in sorted(matches(root / folder, ["*/pyvenv.cfg"])))
    usable = (each for each in found if each.name == VENV or os.access(each / "bin/python", os.X_OK))
    return [each.relative_to(root) for each in usable]


def environments_on_path(toolchain: Toolchain, root: Path) -> list[Path]:
    """Return the environments on the shell's PATH that lie inside `root`, relative to it."""
    prefixes = dict.fromkeys(Path(entry).parent for entry in toolchain.path)
    return [each.relative_to(root) for each in prefixes if root in each.parents and is_environment(each)]


def python_on_path(toolchain: Toolchain) -> Path | None:
    """Return the prefix of the first Python on PATH."""
    folders = map(Path, toolchain.path)
    return next((folder.parent for folder in folders if matches(folder, ("python", "python3"))), None)


def activated_by_shell(toolchain: Toolchain, repo: Path) -> Path | None:
    """A conda environment outside the checkout does not count, since many shells always have one."""
    if named := toolchain.variables.get("VIRTUAL_ENV"):
        return Path(named)
    first = python_on_path(toolchain)
    return first if first and repo in first.parents and is_environment(first) else None


def meant_for_checks(site: CommandEnvironment, environments: Iterable[Path]) -> list[Path]:
    """Leave out those that may be for something else, such as `.venv-docs`, unless a check names them."""
    uses_conda = "/envs/" in site.toolchain.variables.get("CONDA_PREFIX", "")
    usual = (VENV,) if uses_conda else _USUAL_NAMES
    return [
        path
        for path in environments
        if path.name in usual or is_named(path.name, site.checks) or is_named(str(path), site.checks)
    ]


def nearest(environments: Collection[Path], folder: str) -> Path | None:
    """Return the environment in `folder` or else closest above it. `.venv` comes before other names."""
    ordered = sorted(environments, key=lambda path: (path.name != VENV, path))
    return next((path for above in upwards(folder) for path in ordered if path.parent == Path(above)), None)


def lent_environments(mounts: Iterable[DependencyMount]) -> dict[Path, DependencyMount]:
    in_tree = (each for each in mounts if each.place == "tree" and not each.read_only)
    return {each.path: each for each in in_tree if is_environment(each.source)}


def environment_to_activate(
    site: CommandEnvironment, mounts: Iterable[DependencyMount]
) -> DependencyMount | None:
    """Choose among a worktree's environments. None leaves the choice to the shell's PATH."""
    repo, lent = Path(site.repo), lent_environments(mounts)
    built = [path for path, each in lent.items() if each.owner != repo]
    meant = meant_for_checks(site, lent)
    below = [path for path in meant if site.folder in upwards(plain(str(path.parent)))]
    named = [path for path in below if is_named(str(path.parent), site.checks)]
    path = nearest(meant, site.folder) or next((each for each in (*named, *built) if each in below), None)
    if active := activated_by_shell(site.toolchain, repo):
        own = active.relative_to(repo) if active.is_relative_to(repo) else None
        # What was built for this commit takes the place of what the shell has activated.
        path = own if own in built or path not in built else path
    return lent.get(path) if path and os.pathsep not in str(repo / path) else None


def with_environments(toolchain: Toolchain, mounts: Iterable[DependencyMount]) -> Toolchain:
    """Add a worktree's environments to the end of PATH, so that their interpreters are mounted."""
    folders = [str(each.source / "bin") for each in lent_environments(mounts).values()]
    return toolchain.model_copy(update={"path": [*toolchain.path, *folders]})


def is_self_contained(prefix: Path) -> bool:
    """Tell whether this is a virtual environment that has no packages but its own."""
    return bool(re.search(rb"(?im)^include-system-site-packages *= *false", start_of(prefix / "pyvenv.cfg")))


def python_packages(
    prefix: Path | None, project: Path, version: str = "", search_path: Iterable[str] = ()
) -> PythonPackages:
    """List the packages in `prefix` and then on `search_path`, from the names of their records."""
    own = matches(prefix, ["lib/*/site-packages"]) if prefix else []
    folders = [*own, *(Path(entry) for entry in search_path if entry.startswith("/"))]
    versions: dict[str, str] = {}
    for record in (each for folder in folders for each in matches(folder, ("*.dist-info", "*.egg-info"))):
        name, *rest = record.stem.split("-")
        versions.setdefault(canonicalize_name(name), rest[0] if rest else "")
    hints = [
        version,
        start_of(prefix / "pyvenv.cfg").decode(errors="replace") if prefix else "",
        *map(str, own),
    ]
    found = re.search(r"(?m)(?:^|^version\w* *= *|/lib/python)(3\.\d+(?:\.\d+)?)", "\n".join(hints))
    has_project = any(leads_to(folder, project) for folder in folders if os.access(folder, os.R_OK))
    return PythonPackages(versions, found[1] if found else "", has_project)
