"""Writes the command that takes from a run's Python environments what a commit no longer declares."""

import asyncio
import shlex
from collections import defaultdict
from importlib.resources import files
from pathlib import Path

from loopwright.adapters.git.needs import Probe
from loopwright.adapters.sandbox.dependencies import DependencyMount
from loopwright.adapters.sandbox.environments import environment_to_activate
from loopwright.domain.common.base import Record
from loopwright.domain.verify.guard.files import FileTree
from loopwright.domain.workspace.check_folders import upwards
from loopwright.domain.workspace.dropped import Distribution, Redeclared, redeclared
from loopwright.domain.workspace.environment import CommandEnvironment
from loopwright.domain.workspace.manifests.finding import projects_for


class _Listing(Record):
    python: str
    installed: list[Distribution]


async def dropping(
    site: CommandEnvironment, old: FileTree, new: FileTree, mounts: list[DependencyMount], probe: Probe
) -> tuple[list[str], str]:
    """Return the packages that go, and the command, which is in terms of install.sh."""
    dropped, steps = set[str](), []
    for environment, change in (await asyncio.to_thread(_changes, site, old, new, mounts)).items():
        python = (
            shlex.quote(f"./{environment}/bin/python")
            if environment
            else "$(type -P python python3 | head -1)"
        )
        listed = await probe("", _packages(python))
        if listed.exit_code:  # There is no Python, or it is too old to say what it has.
            continue
        has = _Listing.model_validate_json(listed.output.splitlines()[-1])
        if unneeded := change.unneeded(has.installed, has.python, site.checks):
            dropped |= unneeded
            start = "" if environment else 'extend_python "$root/.venv" && '
            steps.append(start + _packages(python if environment else ".venv/bin/python", *sorted(unneeded)))
    return sorted(dropped), " &&\n".join(steps)


def _changes(
    site: CommandEnvironment, old: FileTree, new: FileTree, mounts: list[DependencyMount]
) -> dict[Path | None, Redeclared]:
    """Find the environments that lose a requirement. None stands for the shell's own Python."""
    folders = defaultdict[Path | None, set[str]](set)
    for project in (each for tree in (old, new) for each in projects_for(tree, site.folder, site.checks)):
        if project.language == "python":
            folder = site.folder if project.folder in upwards(site.folder) else project.folder
            mount = environment_to_activate(site.model_copy(update={"folder": folder}), mounts)
            folders[mount.path if mount else None].add(project.folder)
    changes = {environment: redeclared(old, new, each) for environment, each in folders.items()}
    return {environment: change for environment, change in changes.items() if change.drops_any}


def _packages(python: str, *names: str) -> str:
    """The checkout's folder is taken off the path, where a module could stand in for the library's."""
    source = files("loopwright.adapters.sandbox").joinpath("python_packages.py").read_text(encoding="utf-8")
    start = "import sys; sys.path[:] = filter(None, sys.path); exec(sys.argv[1])"
    return f"{python} -W ignore -c {shlex.join([start, source, *names])}"
