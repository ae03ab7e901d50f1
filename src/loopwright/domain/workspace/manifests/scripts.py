"""The commands that installing a project would create, and launchers that do without the install.

Only well-known names are reserved. A maker can still declare a script under the name of a rare program that a
check needs and the owner lacks, and only the diff shows that.
"""

import posixpath
import re
import shlex
from collections.abc import Collection, Iterable

from packaging.utils import canonicalize_name

from loopwright.domain.verify.guard.files import FileTree
from loopwright.domain.workspace.check_folders import plain
from loopwright.domain.workspace.manifests.finding import is_toolchain_program
from loopwright.domain.workspace.manifests.project import data_of, table, text_of
from loopwright.domain.workspace.manifests.requirements import SetupArguments

_NAME = re.compile(r"\w[\w.+-]{0,99}", re.ASCII)
_ENTRY_POINT = re.compile(r"\s*([\w.]+)\s*:\s*([\w.]+)\s*(?:\[.*\]\s*)?")
_JUDGES = re.compile(
    r"pip\d*|pipx|hatch|pdm|nosetests|nose2|behave|robot|trial|pyright|ty|pylint|flake8|black|isort|bandit"
    r"|codespell|pre-commit|sphinx-build|mkdocs|ava|tap|karma|playwright|cypress|tsx|ts-node|prettier|biome"
    r"|stylelint|deno|rspec|rubocop|rake|bundle|phpunit|bats|ctest|cmake|mvn|gradle|dotnet|git|jq|rg|docker"
    r"|shellcheck|hadolint|yamllint|actionlint|markdownlint|golangci-lint|staticcheck|gofmt|rustfmt|cargo-.*"
    r"|loopwright-.*"  # The script that counts Cargo's tests adds one of these to the end of PATH.
)


def python_scripts(tree: FileTree, folder: str) -> dict[str, str]:
    """Map the name of each script that a folder's manifests declare to its `module:function`."""
    data, setup = data_of(tree, posixpath.join(folder, "pyproject.toml")), SetupArguments()
    setup.read_cfg(text_of(tree, posixpath.join(folder, "setup.cfg")))
    setup.read_py(text_of(tree, posixpath.join(folder, "setup.py")))
    declared = entry_points(setup.scripts)
    for keys in (("tool", "poetry", "scripts"), ("project", "gui-scripts"), ("project", "scripts")):
        targets = {
            k: table(v).get("reference", table(v).get("callable", v)) for k, v in table(data, *keys).items()
        }
        declared |= entry_points(f"{name}={target}" for name, target in targets.items())
    return declared


def entry_points(lines: Iterable[str]) -> dict[str, str]:
    """Read lines of the form `name = module:function`, and pass over any other."""
    pairs = ((name.strip(), rest) for name, _, rest in (line.partition("=") for line in lines))
    return {
        name: f"{found[1]}:{found[2]}"
        for name, rest in pairs
        if _NAME.fullmatch(name) and (found := _ENTRY_POINT.fullmatch(rest))
    }


def package_name(tree: FileTree, folder: str) -> str:
    return str(data_of(tree, posixpath.join(folder, "package.json")).get("name", ""))


def node_scripts(tree: FileTree, folder: str) -> dict[str, str]:
    """Map each name in a package's `bin` to its file, relative to the root."""
    package = data_of(tree, posixpath.join(folder, "package.json"))
    files = table(package, "bin") or {package_name(tree, folder).rpartition("/")[2]: package.get("bin")}
    return {
        name: plain(posixpath.join(folder, file))
        for name, file in files.items()
        if _NAME.fullmatch(name) and isinstance(file, str) and file.isprintable()
    }


def is_reserved(name: str, dependencies: Collection[str]) -> bool:
    """A script named after a runner, a linter or a dependency could forge a pass where that is absent."""
    return (
        is_toolchain_program(name) or bool(_JUDGES.fullmatch(name)) or canonicalize_name(name) in dependencies
    )


def appends_to_path(check: str) -> bool:
    return bool(re.search(r"""\$\{?PATH\}?["']*:""", check))


def python_launcher(target: str, project: str) -> str:
    """An editable install may know only the modules that the project had then, so its folders are added."""
    module, _, function = target.partition(":")
    return (
        "#!/usr/bin/env python3\nimport sys\n"
        f"sys.path += {[posixpath.join(project, 'src'), project]!a}\n"
        f"from {module} import {function.partition('.')[0]}\n"
        f'if __name__ == "__main__":\n    sys.exit({function}())\n'
    )


def node_launcher(file: str) -> str:
    """An install would make the file executable."""
    word = shlex.quote(file)
    return f'#!/bin/sh\n[ -x {word} ] && exec {word} "$@"\nexec node {word} "$@"\n'
