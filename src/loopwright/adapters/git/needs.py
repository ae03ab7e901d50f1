"""Compares what a commit declares with the environments that the owner has.

Yarn's Plug'n'Play, and a Poetry environment outside the checkout that is not activated, do not count as such
environments, so their projects are installed anew.
"""

import asyncio
import codecs
import contextlib
import functools
import json
import os
import posixpath
import re
import shutil
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from pathlib import Path

from loopwright.adapters.git.command import Git
from loopwright.adapters.git.reading import file_tree
from loopwright.adapters.git.staging import is_never_added
from loopwright.adapters.sandbox.dependencies import DependencyMount
from loopwright.adapters.sandbox.environments import (
    activated_by_shell,
    environments_in,
    is_self_contained,
    lent_environments,
    meant_for_checks,
    nearest,
    python_on_path,
    python_packages,
)
from loopwright.domain.common.text import digest
from loopwright.domain.verify.guard.files import FileTree
from loopwright.domain.workspace.check_folders import upwards
from loopwright.domain.workspace.environment import CommandEnvironment, CommandResult
from loopwright.domain.workspace.manifests.finding import find_projects, projects_for
from loopwright.domain.workspace.manifests.project import Dependency, Project
from loopwright.domain.workspace.needs import (
    Need,
    PythonPackages,
    has_changed,
    node_lacks,
    python_lacks,
    versions_tell_all,
)

_LONGEST_MANIFEST = 32_000_000
_ASK_PYTHON = """"$(command -v python || command -v python3)" -c '
import sys; print("%d.%d.%d" % sys.version_info[:3], *sys.path, sep="\\n")' 2>/dev/null"""
# These succeed if the owner's downloads hold all that this machine needs for the tests.
_HAS_DOWNLOADS = {
    "rust": "cargo tree --offline --workspace >/dev/null",
    "go": "GOPROXY=off go list -deps -test ./... >/dev/null",
}

Probe = Callable[[str, str], Awaitable[CommandResult]]
"""Runs a command in a folder of the commit, with the owner's environments and no network."""


def manifests_at(git: Git, commit: str) -> FileTree:
    """Read a commit's manifests. Lock files are often longer than `file_tree` allows."""
    entries = file_tree(git, commit).entries

    @functools.cache
    def read(path: str) -> str:
        mode, blob = entries[path].split()
        if not mode.startswith("10"):
            return ""
        with git.stream("cat-file", "blob", blob) as output:
            return _text(output.read(_LONGEST_MANIFEST))

    return FileTree(entries, read)


def working_files(root: Path, like: FileTree) -> FileTree:
    """Read the same paths from a checkout, as they are now."""

    @functools.cache
    def read(path: str) -> str:
        with contextlib.suppress(OSError):
            if (root / path).is_file() and not (root / path).is_symlink():
                with (root / path).open("rb") as file:
                    return _text(file.read(_LONGEST_MANIFEST))
        return ""

    return FileTree(like.entries, read)


def checkout_files(root: Path) -> FileTree:
    """Read the files that a checkout has or is about to commit."""
    names = Git.as_user(root).entries("ls-files", "-z", "--cached", "--others", "--exclude-standard")
    paths = (path for path in map(os.fsdecode, names) if not is_never_added(path))
    return working_files(root, FileTree(dict.fromkeys(paths, ""), str))


def has_environments(root: Path, files: FileTree, checks: list[str]) -> bool:
    """Tell whether the checkout has an environment for each project that these checks need."""

    def has_one(project: Project) -> bool:
        if project.language == "python":
            return bool(environments_in(root, map(Path, upwards(project.folder))))
        return project.language == "node" and (root / project.folder / "node_modules").is_dir()

    projects = projects_for(files, "", checks)
    return bool(projects) and all(map(has_one, projects))


def _text(data: bytes) -> str:
    """`pip freeze > requirements.txt` writes UTF-16 in PowerShell."""
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_wide else "utf-8", errors="replace")


@dataclass(frozen=True)
class Survey:
    site: CommandEnvironment
    tree: FileTree
    mounts: list[DependencyMount]
    """The owner's checkouts have these."""
    probe: Probe

    async def need_of(self, project: Project) -> Need | None:
        """Say why the project's dependencies must be installed, or return None if the owner's will do."""
        if not project.command:
            return None
        if project.language == "python":
            return await self._python(project)
        if project.language == "node":
            return await asyncio.to_thread(self._node, project) or await self._manager(project)
        if project.is_opaque and not await self._succeeds(project, _HAS_DOWNLOADS[project.language]):
            return Need(project, ["they are not all among your downloads"])
        return None

    async def _succeeds(self, project: Project, command: str) -> bool:
        return not (await self.probe(project.folder, command)).exit_code

    async def _python(self, project: Project) -> Need | None:
        site, repo = self.site, Path(self.site.repo)
        mount, prefix, is_chosen = await asyncio.to_thread(self._environment_of, project)
        checkouts = await asyncio.to_thread(self._in_checkout, project, mount.owner if mount else repo)
        changed = bool(project.wanted or project.is_opaque) and has_changed(project, checkouts)

        is_on_path = any("PYTHONPATH" in check for check in site.checks)
        needs_itself = (project.needs_installing and not is_on_path) or (project.is_opaque and not is_chosen)

        def lacks_of(has: PythonPackages) -> list[str]:
            lacks = python_lacks(project, has, site.checks, strict=changed)
            if needs_itself and not (mount or has.has_project):
                lacks.append("the project itself is not installed")
            return lacks

        has = await asyncio.to_thread(python_packages, prefix, repo / project.folder)
        if prefix and lacks_of(has) and not is_self_contained(prefix):
            # Only the interpreter can tell where a version manager's or a system's Python has its packages.
            said = (await self.probe(project.folder, _ASK_PYTHON)).output.splitlines() or [""]
            has = await asyncio.to_thread(python_packages, prefix, repo / project.folder, said[0], said[1:])
        lacks = lacks_of(has) if prefix else ["the checkout has no environment for it"]
        if not lacks and not (changed and not versions_tell_all(project, checkouts)):
            return None
        need = Need(project, lacks, has_environment=is_chosen, has_changed=changed)
        if mount:
            need.is_in_checkout = True
            need.environment = posixpath.relpath(f"/{mount.path}", f"/{project.folder}")
        need.extends = digest(prefix, sorted(has.versions.items()))
        return need

    def _environment_of(self, project: Project) -> tuple[DependencyMount | None, Path | None, bool]:
        """Return the project's Python: its mount, its prefix, and whether the owner set it up on purpose."""
        site, lent = self.site, lent_environments(self.mounts)
        runs_with = {word for check in site.checks for word in re.findall(r"\b(uv|poetry) +run\b", check)}
        active = None if "uv" in runs_with else activated_by_shell(site.toolchain, Path(site.repo))
        if active:
            return next((each for each in lent.values() if each.source == active), None), active, True
        folder = site.folder if project.folder in upwards(site.folder) else project.folder
        if path := nearest(meant_for_checks(site, lent), folder):
            return lent[path], lent[path].source, True
        # These tools would make an empty environment, whatever the shell's Python has.
        return None, None if runs_with else python_on_path(site.toolchain) or Path("/usr"), False

    def _node(self, project: Project) -> Need | None:
        lent = {each.path: each for each in self.mounts if each.path.name == "node_modules"}

        def around(folder: str) -> list[DependencyMount]:
            return [lent[path] for each in upwards(folder) if (path := Path(each, "node_modules")) in lent]

        def version_of(dependency: Dependency) -> str | None:
            folders = (each.source / dependency.name for each in around(dependency.folder))
            return next((_installed_version(folder) for folder in folders if os.path.lexists(folder)), None)

        if not project.wanted:
            return None
        if not (own := [each for folder in project.folders for each in around(folder)]):
            return Need(project, ["the checkout has no node_modules for it"])
        lacks = node_lacks(project, version_of)
        changed = has_changed(project, self._in_checkout(project, own[0].owner))
        return Need(project, lacks, has_environment=True, has_changed=changed) if lacks or changed else None

    async def _manager(self, project: Project) -> Need | None:
        """pnpm and Corepack download the version that package.json names, and commands have no network."""
        name, version = project.manager, project.manager_version
        program = shutil.which(name, path=os.pathsep.join(self.site.toolchain.path))
        if name == "npm" or not (version and program):
            return None
        if _version_in(Path(program).resolve().parent.parent) == version:
            return None
        command = f"{name} --version"
        if await self._succeeds(project, f"npm_config_fetch_retries=0 {command}"):
            return None
        lacks = [f"{name} {version} must be downloaded"]
        return Need(replace(project, command=command), lacks, has_environment=True, only_manager=True)

    def _in_checkout(self, project: Project, root: Path) -> Project | None:
        found = find_projects(working_files(root, self.tree), [project.language])
        return next((each for each in found if each.folder == project.folder), None)


def _installed_version(package: Path) -> str:
    """A link to a workspace's member, or one from `npm link`, has no version that a lock file decides."""
    return _version_in(package) if "node_modules" in package.resolve().parts else ""


def _version_in(package: Path) -> str:
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        return str(json.loads((package / "package.json").read_bytes())["version"])
    return ""
