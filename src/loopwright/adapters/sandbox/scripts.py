"""Gives commands the scripts that a worktree's manifests declare now, with no install. Every call blocks.

A maker writes those manifests, so the scripts come last on PATH, where they hide no program. One comes first
only to replace a script that the owner's editable install of the same project made.

A new script is not in `.venv/bin`, so a check that names it there does not find it. Nor is it provided to a
check that appends to PATH.
"""

import contextlib
import os
import posixpath
import re
from importlib.metadata import PathDistribution
from pathlib import Path

from packaging.utils import canonicalize_name

from loopwright.adapters.sandbox.contract import Mount, WorktreeFolders
from loopwright.adapters.sandbox.dependencies import editable_installs
from loopwright.adapters.sandbox.environments import environment_to_activate, python_on_path
from loopwright.adapters.sandbox.installations import matches
from loopwright.adapters.sandbox.settings_files import keep
from loopwright.domain.common.text import digest
from loopwright.domain.verify.guard.files import FileTree
from loopwright.domain.workspace.check_folders import entered, plain, upwards
from loopwright.domain.workspace.environment import CommandEnvironment
from loopwright.domain.workspace.manifests import scripts
from loopwright.domain.workspace.manifests.node import node_projects, workspace_patterns
from loopwright.domain.workspace.manifests.python import MANIFESTS, declared_in

_INSIDE = Path("/loopwright/scripts")
_FILES = (*MANIFESTS, "package.json", "pnpm-workspace.yaml")
_LARGEST_MANIFEST = 1_000_000
_MOST_SCRIPTS = 500


def with_scripts(site: CommandEnvironment, folders: WorktreeFolders, path: str) -> tuple[str, list[Mount]]:
    """Return PATH with the scripts on it, and the mounts that show them."""
    if not (launchers := _launchers(site, folders)):
        return path, []
    # Another command may be using the last ones, so each set has its own folder.
    source = folders.tree.parent / "scripts" / digest(launchers)
    for name, text in launchers.items():
        keep(source / name, text).chmod(0o755)
    shown = _INSIDE if site.capabilities.mounts else source
    if os.pathsep in str(shown):
        return path, []
    first = [f"{shown}/first"] if (source / "first").exists() else []
    last = [] if any(map(scripts.appends_to_path, site.checks)) else [f"{shown}/last"]
    return os.pathsep.join([*first, path, *last]), [Mount(source, _INSIDE)]


def _launchers(site: CommandEnvironment, folders: WorktreeFolders) -> dict[str, str]:
    """Map `first/NAME` or `last/NAME` to the text of each launcher. The nearest project's script wins."""
    root = folders.checkout if site.capabilities.mounts else folders.tree
    installed = _installed_scripts(site, folders)
    starts = [site.folder, *(folder for check in site.checks for folder in entered(check))]
    places = list(dict.fromkeys([*(above for each in starts for above in upwards(each)), *installed]))
    if not (texts := _manifests(folders.tree, places)):
        return {}
    tree = _as_tree(texts)
    members = [each for place in places for each in _possible_members(folders.tree, tree, place)]
    tree = _as_tree(texts | _manifests(folders.tree, members))

    launchers, workspaces = {}, node_projects(tree)
    for member in (member for project in workspaces for member in project.members):
        for name, file in scripts.node_scripts(tree, member).items():
            launchers[f"last/{name}"] = scripts.node_launcher(str(root / file))
    for place in reversed(places):
        for name, target in scripts.python_scripts(tree, place).items():
            is_stale = installed.get(place, {}).get(name, target) != target
            launcher = scripts.python_launcher(target, str(root / place))
            launchers[f"{'first' if is_stale else 'last'}/{name}"] = launcher
    if not launchers:
        return {}
    declared = [each for project in workspaces for each in project.dependencies]
    declared += [each for place in places for each in declared_in(tree, place)]
    # A workspace's packages depend on each other by name.
    own = {scripts.package_name(tree, each) for each in (*places, *members)}
    taken = {canonicalize_name(each.name) for each in declared if each.name not in own}
    allowed = [path for path in launchers if not scripts.is_reserved(posixpath.basename(path), taken)]
    return {path: launchers[path] for path in allowed[-_MOST_SCRIPTS:]}


def _installed_scripts(site: CommandEnvironment, folders: WorktreeFolders) -> dict[str, dict[str, str]]:
    """Map each folder of the repository that is installed editable to the scripts that it had then."""
    mount = environment_to_activate(site, folders.dependencies)
    environment = mount.source if mount else python_on_path(site.toolchain)
    roots, found = (mount.owner if mount else folders.checkout, folders.checkout), {}
    for project, record in editable_installs(environment, folders.run).items() if environment else ():
        if root := next(filter(project.is_relative_to, roots), None):
            points = PathDistribution(record).entry_points
            lines = (f"{each.name}={each.value}" for each in points if each.group.endswith("_scripts"))
            found[plain(str(project.relative_to(root)))] = scripts.entry_points(lines)
    return dict(sorted(found.items()))


def _possible_members(root: Path, tree: FileTree, folder: str) -> list[str]:
    """`**` is read as one level, since it would lead through every node_modules."""
    patterns = (re.sub(r"\*+", "*", plain(each)) for each in workspace_patterns(tree, folder))
    inside = [
        f"{each}/package.json"
        for each in patterns
        if each[:1] not in "/!" and ".." not in each and each.isprintable()
    ]
    return sorted(str(file.parent.relative_to(root)) for file in matches(root / folder, inside))


def _manifests(root: Path, folders: list[str]) -> dict[str, str]:
    paths = (posixpath.join(folder, name) for folder in folders for name in _FILES)
    return {path: text for path in paths if (text := _text(root / path))}


def _as_tree(texts: dict[str, str]) -> FileTree:
    return FileTree(dict.fromkeys(texts, ""), texts.__getitem__)


def _text(file: Path) -> str:
    """A command may have left a link that leads out of the worktree, or a pipe that never ends."""
    with contextlib.suppress(OSError):
        if file.is_file() and os.path.realpath(file) == str(file):
            with os.fdopen(os.open(file, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as stream:
                return (stream.read(_LARGEST_MANIFEST) or b"").decode(errors="replace")
    return ""
