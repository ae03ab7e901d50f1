"""Python projects, for uv, Poetry and pip."""

import posixpath
import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from packaging.utils import canonicalize_name

from loopwright.domain.verify.guard.files import FileTree
from loopwright.domain.workspace.check_folders import is_auxiliary
from loopwright.domain.workspace.manifests.project import (
    Dependency,
    Project,
    Purpose,
    array,
    data_of,
    strings,
    table,
    text_of,
)
from loopwright.domain.workspace.manifests.requirements import (
    RequirementFiles,
    SetupArguments,
    dependency_of,
    purpose_of,
    requirement_file,
    requirement_of,
)
from loopwright.domain.workspace.manifests.workspaces import members_of

MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg")
_COMPILED = (".c", ".cc", ".cpp", ".h", ".hpp", ".pyx", ".pxd", ".rs")
_LOCAL_SOURCES = ("editable", "virtual", "directory")
_NOT_A_PLAIN_VERSION = ("path", "git", "url", "source")


def is_python_manifest(name: str) -> bool:
    return name in (*MANIFESTS, "Pipfile", "manage.py") or bool(requirement_file(name))


def python_projects(tree: FileTree) -> list[Project]:
    files: dict[str, dict[str, Purpose]] = defaultdict(dict)
    for path in sorted(tree.entries):
        if posixpath.basename(path) in MANIFESTS:
            files.setdefault(posixpath.dirname(path), {})
        elif found := requirement_file(path):
            files[found[0]][path] = found[1]
    readers = {folder: _Reader(tree, folder, files[folder]) for folder in sorted(files)}
    siblings = {each.name: each for each in readers.values() if each.name and not is_auxiliary(each.folder)}
    projects, taken = [], set[str]()
    for folder, reader in readers.items():
        if folder not in taken and reader.is_a_project:
            members = members_of(folder, reader.member_patterns, readers)
            taken.update(members)
            projects.append(reader.project([readers[member] for member in members], siblings))
    return projects


def declared_in(tree: FileTree, folder: str) -> list[Dependency]:
    return list(_Reader(tree, folder, {}).declared())


class _Reader:
    """Reads the files of one folder."""

    def __init__(self, tree: FileTree, folder: str, files: dict[str, Purpose]) -> None:
        self._tree, self.folder, self._files = tree, folder, files
        self._data = data_of(tree, self._path("pyproject.toml"))
        self._project, self._uv, self._poetry = (
            table(self._data, *keys) for keys in (["project"], ["tool", "uv"], ["tool", "poetry"])
        )
        self._setup = SetupArguments()
        self._setup.read_cfg(text_of(tree, self._path("setup.cfg")))
        self._setup.read_py(text_of(tree, self._path("setup.py")))
        self.name: str = canonicalize_name(
            str(self._project.get("name") or self._poetry.get("name") or self._setup.name)
        )
        self._listed = RequirementFiles(tree)
        for path, purpose in files.items():
            self._listed.read(path, purpose)

    @property
    def is_a_project(self) -> bool:
        """A file that only configures tools makes no project."""
        return bool(self._project or self._poetry or self._uv or self._files or self._groups) or self._builds

    @property
    def member_patterns(self) -> list[str]:
        workspace = table(self._uv, "workspace")
        excluded = (f"!{each}" for each in strings(workspace.get("exclude")))
        return [*strings(workspace.get("members")), *excluded]

    def project(self, members: list["_Reader"], siblings: dict[str, "_Reader"]) -> Project:
        """`siblings` has the repository's packages by name."""
        every = [self, *members]
        manifests = [
            *(path for path in map(self._path, MANIFESTS) if path in self._tree.entries),
            *self._files,
        ]
        project = Project("python", self.folder, self._manager, manifests[0], name=self.name)
        project.members = [member.folder for member in members]
        if not (self._project or self._poetry or self._builds):
            project.manifest = next(iter(self._files), project.manifest)
        own, is_pip = {each.name for each in every} - {""}, project.manager == "pip"
        # Beside a lock file, requirements files are usually exported from it.
        listed = [d if is_pip else replace(d, purpose="other") for d in self._listed.dependencies]
        usual_index = not (self._listed.name_an_index or "index" in self._uv or "source" in self._poetry)
        elsewhere = {*self._sources, *siblings}
        project.dependencies = [
            replace(each, by_name=each.by_name and usual_index and each.name not in elsewhere)
            for each in (*(found for reader in every for found in reader.declared()), *listed)
            if each.name not in own
        ]
        project.pins = [self._listed.options if is_pip else [], self._sources]
        has_unnamed = any(not each.name and each.text.split()[-1][0] != "." for each in project.wanted)
        project.is_opaque = self._setup.is_opaque or has_unnamed
        local = _needed_siblings(project.wanted, siblings, self.name) if is_pip else []
        project.pins += [[each.text for each in reader.declared()] for reader in local]
        project.pins += [text_of(self._tree, self._path("setup.py"))] if self._setup.is_opaque else []
        project.layout = [each.layout() for each in (*every, *local)]
        settings = (text_of(self._tree, self._path(name)) for name in (*MANIFESTS, "pytest.ini", "tox.ini"))
        is_on_path = any("pythonpath" in text for text in settings)
        project.needs_installing = self._has_src and (self._builds or bool(self._project)) and not is_on_path
        self._read_lock(project)
        if is_pip:
            project.command = self._pip_command(local)
        else:
            project.command = self._uv_command(every) if project.manager == "uv" else self._poetry_command()
        return project

    def declared(self) -> Iterator[Dependency]:
        """Yield what the manifests declare, as opposed to the requirements files."""
        main = [*strings(self._project.get("dependencies")), *self._setup.requires]
        main += [*_poetry_requirements(self._poetry.get("dependencies")), *self._dynamic("dependencies")]
        yield from (dependency_of(text, "run") for text in main)
        for name, texts in (*self._extras.items(), *self._groups.items()):
            purpose = purpose_of(name)
            if purpose == "other" and name in strings(self._uv.get("default-groups")):
                purpose = "develop"
            yield from (dependency_of(text, purpose) for text in self._with_own_extras(texts, ()))

    def layout(self) -> object:
        prefix = self._path("")
        inside = ((path, blob) for path, blob in self._tree.entries.items() if path.startswith(prefix))
        compiled = sorted(each for each in inside if each[0].endswith(_COMPILED))
        tools = {name: table(self._data, "tool", name) for name in ("setuptools", "maturin", "flit")}
        entries = [self._project.get(key) for key in ("scripts", "entry-points", "requires-python")]
        files = [text_of(self._tree, self._path(name)) for name in ("setup.py", ".python-version")]
        return self.name, self._has_src, self._data.get("build-system"), entries, tools, files, compiled

    @property
    def _manager(self) -> str:
        if self._path("uv.lock") in self._tree.entries or "workspace" in self._uv:
            return "uv"
        has_lock = self._path("poetry.lock") in self._tree.entries
        return "poetry" if has_lock or {"dependencies", "group"} & self._poetry.keys() else "pip"

    @property
    def _builds(self) -> bool:
        return "build-system" in self._data or self._path("setup.py") in self._tree.entries

    @property
    def _has_src(self) -> bool:
        source = self._path("src/")
        has_code = any(path.startswith(source) and path.endswith(".py") for path in self._tree.entries)
        return has_code and f"{source}__init__.py" not in self._tree.entries

    @property
    def _sources(self) -> dict[str, Any]:
        """Return the packages that come from a place of their own."""
        tables = [self._poetry, *table(self._poetry, "group").values()]
        found = {
            name: how
            for each in tables
            for name, how in table(each, "dependencies").items()
            if any(key in table(how) for key in _NOT_A_PLAIN_VERSION)
        }
        return {canonicalize_name(name): how for name, how in (found | table(self._uv, "sources")).items()}

    @property
    def _extras(self) -> dict[str, list[str]]:
        extras = {k: strings(v) for k, v in table(self._project, "optional-dependencies").items()}
        extras |= {k: strings(v) for k, v in table(self._poetry, "extras").items()}
        dynamic = table(self._data, "tool", "setuptools", "dynamic", "optional-dependencies")
        return self._setup.extras | extras | {k: self._dynamic("optional-dependencies", k) for k in dynamic}

    @property
    def _groups(self) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = defaultdict(list)
        standard = table(self._data, "dependency-groups")
        for name in standard:
            groups[name] += _group(standard, name, ())
        for name, group in table(self._poetry, "group").items():
            groups[name] += _poetry_requirements(table(group, "dependencies"))
        for name, texts in table(self._data, "tool", "pdm", "dev-dependencies").items():
            groups[name] += strings(texts)
        older = strings(self._uv.get("dev-dependencies"))
        if older := [*older, *_poetry_requirements(self._poetry.get("dev-dependencies"))]:
            groups["dev"] += older
        return groups

    def _dynamic(self, *keys: str) -> list[str]:
        named = table(self._data, "tool", "setuptools", "dynamic", *keys).get("file")
        files = RequirementFiles(self._tree)
        for name in [named] if isinstance(named, str) else strings(named):
            files.read(self._path(name), "run")
        return [each.text for each in files.dependencies]

    def _with_own_extras(self, texts: list[str], seen: Collection[str]) -> Iterator[str]:
        """Replace a requirement such as `this-project[yaml]` by what that extra requires."""
        for text in texts:
            parsed = requirement_of(text)
            if not (parsed and canonicalize_name(parsed.name) == self.name):
                yield text
                continue
            for extra in sorted(parsed.extras - set(seen)):
                yield from self._with_own_extras(self._extras.get(extra, []), {*seen, extra})

    def _read_lock(self, project: Project) -> None:
        if project.manager == "pip":
            return
        for package in map(
            table, array(data_of(self._tree, self._path(f"{project.manager}.lock")).get("package"))
        ):
            source = table(package, "source")
            if not (source.get("type") == "directory" or any(key in source for key in _LOCAL_SOURCES)):
                name = canonicalize_name(str(package.get("name")))
                project.locked.setdefault(name, set()).add(str(package.get("version")))
                project.pins += [source] if "git" in source or source.get("type") == "git" else []

    def _uv_command(self, every: list["_Reader"]) -> str:
        words = ["uv", "sync", *["--frozen"] * (self._path("uv.lock") in self._tree.entries)]
        words += ["--all-packages"] * (len(every) > 1)
        words += [f"--extra={name}" for name in _for_tests([n for each in every for n in each._extras])]
        groups = _for_tests([name for each in every for name in each._groups])
        is_default = "default-groups" not in self._uv
        return shlex.join(
            [*words, *(f"--group={name}" for name in groups if not (name == "dev" and is_default))]
        )

    def _poetry_command(self) -> str:
        words = ["poetry", "install", *(f"--extras={name}" for name in _for_tests(self._extras))]
        optional = [
            name for name, group in table(self._poetry, "group").items() if table(group).get("optional")
        ]
        words += [f"--with={name}" for name in _for_tests(optional)]
        # Poetry fails when it is to install an application that has no package of its name.
        module = re.compile(
            rf"{re.escape(self._path(''))}(src/)?{re.escape(self.name.replace('-', '_'))}[/.]", re.I
        )
        has_package = "packages" in self._poetry or any(map(module.match, self._tree.entries))
        return shlex.join([*words, *["--no-root"] * (not has_package)])

    def _pip_command(self, local: list["_Reader"]) -> str:
        """Requirements files are installed by themselves, since hashes in one forbid anything without."""
        files = (path.removeprefix(self._path("")) for path, why in self._files.items() if why != "other")
        listed = [word for path in files for word in ("-r", path)]
        if self._builds or (self._project and self._has_src):
            groups = self._groups
            texts = [text for name in _for_tests(groups) for text in self._with_own_extras(groups[name], ())]
            extras = ",".join(_for_tests(self._extras))
            named = ["-e", f".[{extras}]" if extras else ".", *_requirements(texts)]
        else:
            named = _requirements([each.text for each in self.declared() if each.purpose != "other"])
        # An index would give another version of the repository's own packages, or a stranger's of that name.
        paths = (posixpath.relpath(f"/{each.folder}", f"/{self.folder}") for each in local)
        editable = [word for path in paths for word in ("-e", path if path[0] == "." else f"./{path}")]
        steps = [[*editable, *listed], named] if listed else [[*editable, *named]]
        return " && ".join(f"pip install {shlex.join(words)}" for words in steps if words)

    def _path(self, name: str) -> str:
        return posixpath.join(self.folder, name)


def _needed_siblings(wanted: list[Dependency], siblings: dict[str, _Reader], own: str) -> list[_Reader]:
    names = [each.name for each in wanted]
    found: dict[str, _Reader] = {}
    while names:
        if (name := names.pop(0)) in siblings and name not in (own, *found):
            found[name] = siblings[name]
            names += [each.name for each in found[name].declared() if each.purpose == "run"]
    return list(found.values())


def _for_tests(names: Collection[str]) -> list[str]:
    return [name for name in dict.fromkeys(names) if purpose_of(name) != "other"]


def _requirements(texts: list[str]) -> list[str]:
    """Leave out what pip would read as an option."""
    return [text for text in dict.fromkeys(texts) if requirement_of(text)]


def _group(groups: dict[str, Any], name: str, seen: Collection[str]) -> Iterator[str]:
    for entry in array(groups.get(name)) if name not in seen else ():
        if isinstance(entry, str):
            yield entry
        else:
            yield from _group(groups, str(table(entry).get("include-group")), {*seen, name})


def _poetry_requirements(dependencies: object) -> Iterator[str]:
    """Poetry's constraints are not in the standard form, so only its lock file gives versions."""
    for name, how in table(dependencies).items():
        if name != "python" and not table(how).get("optional"):
            is_conditional = isinstance(how, list) or {"python", "platform", "markers"} & table(how).keys()
            # No environment has this extra, so the package is never taken to be missing.
            yield f"{name}; extra == 'conditional'" if is_conditional else name
