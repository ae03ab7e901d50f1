"""Node projects, for npm, pnpm, Yarn and Bun."""

import contextlib
import posixpath
import re
from collections.abc import Iterator

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from loopwright.domain.verify.guard.files import FileTree
from loopwright.domain.workspace.manifests.project import (
    Dependency,
    Project,
    Purpose,
    data_of,
    strings,
    table,
    text_of,
)
from loopwright.domain.workspace.manifests.workspaces import members_of

_LOCKS = {
    "pnpm-lock.yaml": "pnpm",
    "yarn.lock": "yarn",
    "npm-shrinkwrap.json": "npm",
    "package-lock.json": "npm",
    "bun.lock": "bun",
    "bun.lockb": "bun",
}
_SECTIONS: dict[str, Purpose] = {
    "dependencies": "run",
    "devDependencies": "develop",
    "optionalDependencies": "other",
    "peerDependencies": "other",
}
_OVERRIDES = ("optionalDependencies", "overrides", "resolutions", "pnpm")
_PINNED = re.compile(r"(npm|pnpm|yarn|bun)@(\d[\w.-]*)")
# These two are read by pattern, since one is not YAML and the other can take seconds to parse.
_IN_YARN = re.compile(r'^"?(@?[^@\s"]+)@(?!.*workspace:).*:\n +version:? "?([^"\n]+)', re.MULTILINE)
_IN_PNPM = re.compile(r"^  '?/?((?:@[^/\s]+/)?[^@/\s]+)[@/](\d[^(:'_\s]*)", re.MULTILINE)


def node_projects(tree: FileTree) -> list[Project]:
    paths = (path for path in tree.entries if "node_modules" not in path.split("/"))
    marks = ("package.json", "pnpm-workspace.yaml")
    folders = sorted({posixpath.dirname(path) for path in paths if posixpath.basename(path) in marks})
    projects, taken = [], set[str]()
    for folder in folders:
        if folder not in taken:
            projects.append(_project(tree, folder, folders))
            taken.update(projects[-1].members)
    return projects


def node_manager(tree: FileTree, folder: str) -> str | None:
    """Name the package manager that this folder's own files show, if any."""
    named = data_of(tree, posixpath.join(folder, "package.json")).get("packageManager")
    if found := re.match("npm|pnpm|yarn|bun", str(named)):
        return found[0]
    marks = _LOCKS | {"pnpm-workspace.yaml": "pnpm"}
    return next((marks[name] for name in marks if posixpath.join(folder, name) in tree.entries), None)


def workspace_patterns(tree: FileTree, folder: str) -> list[str]:
    workspaces = data_of(tree, posixpath.join(folder, "package.json")).get("workspaces")
    for_pnpm = strings(_pnpm_settings(tree, folder).get("packages"))
    return for_pnpm or strings(workspaces) or strings(table(workspaces).get("packages"))


def _pnpm_settings(tree: FileTree, folder: str) -> dict[str, object]:
    text = text_of(tree, posixpath.join(folder, "pnpm-workspace.yaml"))
    with contextlib.suppress(YAMLError, ValueError, RecursionError):
        return table(YAML(typ="safe", pure=True).load(text)) if text else {}
    return {}


def _project(tree: FileTree, folder: str, folders: list[str]) -> Project:
    def path(name: str) -> str:
        return posixpath.join(folder, name)

    package, pnpm = data_of(tree, path("package.json")), _pnpm_settings(tree, folder)
    pinned = _PINNED.match(str(package.get("packageManager")))
    manager = node_manager(tree, folder) or "npm"
    lock = next((path(name) for name in _LOCKS if _LOCKS[name] == manager and path(name) in tree.entries), "")

    project = Project("node", folder, manager, path("package.json"))
    project.manager_version = pinned[2] if pinned else ""
    project.members = members_of(folder, workspace_patterns(tree, folder), folders)
    manifests = {each: data_of(tree, posixpath.join(each, "package.json")) for each in project.folders}
    for member, manifest in manifests.items():
        project.dependencies += _declared(manifest, member)
        project.layout.append((member, manifest.get("name"), manifest.get("bin")))
    for name, version in _locked(tree, lock):
        project.locked.setdefault(name, set()).add(version)
    patches = [blob for name, blob in sorted(tree.entries.items()) if name.startswith(path("patches/"))]
    project.pins = [[package.get(key) for key in _OVERRIDES], pnpm, patches, project.manager_version]
    project.pins += [] if project.locked else [text_of(tree, lock)]
    project.layout += [text_of(tree, path(name)) for name in (".npmrc", ".yarnrc", ".yarnrc.yml", ".nvmrc")]
    is_berry = "\n__metadata:" in f"\n{text_of(tree, lock)}" or not re.match(
        r"1\.|$", project.manager_version
    )
    # A project that commits Yarn's cache has nothing to install.
    if (
        not any(name.startswith(path(".yarn/cache/")) for name in tree.entries)
        or path(".pnp.cjs") not in tree.entries
    ):
        project.command = _command(manager, bool(lock), is_berry)
    return project


def _command(manager: str, has_lock: bool, is_berry: bool) -> str:
    if manager == "npm":
        return "npm ci" if has_lock else "npm install --no-package-lock"
    frozen = "--immutable" if manager == "yarn" and is_berry else "--frozen-lockfile"
    return f"{manager} install {frozen}" if has_lock else f"{manager} install"


def _declared(manifest: object, folder: str) -> Iterator[Dependency]:
    optional = table(manifest, "optionalDependencies")
    for section, purpose in _SECTIONS.items():
        for name, version in table(manifest, section).items():
            by_name = not re.search("[:/]", str(version))
            yield Dependency(
                name, f"{name}@{version}", "other" if name in optional else purpose, folder, by_name
            )


def _locked(tree: FileTree, lock: str) -> list[tuple[str, str]]:
    if not lock.endswith(".json"):
        return (_IN_YARN if lock.endswith("yarn.lock") else _IN_PNPM).findall(text_of(tree, lock))
    data = data_of(tree, lock)
    installed = {k: v for k, v in table(data, "packages").items() if "node_modules/" in k}
    return [
        (path.rpartition("node_modules/")[2], str(package["version"]))
        for path, package in (installed or table(data, "dependencies")).items()
        if "version" in table(package)
    ]
