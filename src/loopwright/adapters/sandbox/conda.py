"""conda: what its activation has set, and which of its environments a project uses."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from loopwright.adapters.sandbox.installations import is_from_a_package, matches, may_set_a_secret
from loopwright.adapters.sandbox.settings_files import text_of
from loopwright.domain.workspace.environment import CommandEnvironment
from loopwright.domain.workspace.variables import is_evidently_harmless, is_plain

_TASK_FILES = (
    *("environment*.y*ml", "[Mm]akefile", "[Jj]ustfile", "Taskfile.y*ml", "package.json", "pyproject.toml"),
    *("tox.ini", "*.sh", "scripts/*.sh"),
)
_SCRIPTS, _TABLES = "etc/conda/activate.d/*.sh", ("conda-meta/state", "etc/conda/env_vars.d/*")
_ENVS_DIRS = re.compile(r"^envs_dirs:(\s*\[.*\]|(?:\s*(?:#.*|- .*))*)", re.MULTILINE)
_EXPORT = re.compile(r"""^[ \t]*export[ \t]+(\w+)=(["']?)(.*?)\2[ \t]*$""", re.MULTILINE)
_NAME = re.compile(r'\b(?:export +|(?<="))(\w+)')
_VARIABLE = re.compile(r"\$\{?\w*(?:PREFIX|PATH)(?::-)?\}?")
_SETTING = re.compile(r'"(\w+)"\s*:\s*"([^"\\]*)"')


def root_of(variables: Mapping[str, str]) -> Path | None:
    if program := variables.get("CONDA_EXE"):
        return Path(program).parent.parent
    return Path(root) if (root := variables.get("MAMBA_ROOT_PREFIX")) else None


def activated_names(shell: Mapping[str, str]) -> set[str]:
    """Return the variables that the active environment's packages, or its owner, set on activation."""
    if not (prefix := shell.get("CONDA_PREFIX")):
        return set()
    words = _names_in(matches(Path(prefix), (_SCRIPTS, *_TABLES)))
    return {name for name, value in shell.items() if name in words or f"{prefix}/" in value}


def private_names(variables: Mapping[str, str]) -> set[str]:
    """Return the variables that the owner, and no package, has given the active environment."""
    files = matches(Path(prefix), (_SCRIPTS, *_TABLES)) if (prefix := variables.get("CONDA_PREFIX")) else []
    return _names_in(filter(_is_private, files))


def withheld_variables(site: CommandEnvironment) -> Iterator[tuple[str, Path]]:
    """Yield each variable that `plain_activation` leaves out of an environment in use, with its file."""
    active = filter(None, [site.toolchain.variables.get("CONDA_PREFIX")])
    for prefix in (*map(Path, active), *named_environments(site)):
        for file, kept in plain_activation(prefix):
            yield from ((name, file) for name in _names_in([file]) - set(_NAME.findall(kept)))


def environment_folders(home: Path, variables: Mapping[str, str]) -> list[str]:
    """List where conda looks for an environment's name. Commands see neither `.condarc` nor this home."""
    if not (root := root_of(variables)):
        return []
    named = variables.get("CONDA_ENVS_PATH", variables.get("CONDA_ENVS_DIRS", "")).split(os.pathsep)
    for file in (
        home / ".condarc",
        home / ".conda/.condarc",
        home / ".config/conda/.condarc",
        root / ".condarc",
    ):
        named += re.findall(r"(?<![\w#])~?/[^\s,\]\"']+", "".join(_ENVS_DIRS.findall(text_of(file))))
    folders = [home / each[2:] if each.startswith("~/") else Path(each) for each in named if each]
    folders += [root / "envs", home / ".conda/envs"]
    return list(dict.fromkeys(str(folder) for folder in folders if os.access(folder, os.R_OK)))


def named_environments(site: CommandEnvironment) -> list[Path]:
    """Return those that the checks or the project's files name. Showing all would slow every command."""
    folders = site.toolchain.variables.get("CONDA_ENVS_PATH", "").split(os.pathsep)
    found = [each.parent for folder in folders if folder for each in matches(Path(folder), ["*/conda-meta"])]
    if not found or site.stranger_run:
        return []
    files = [file for folder in {"", site.folder} for file in matches(Path(site.repo, folder), _TASK_FILES)]
    text = "\n".join([*site.checks, site.setup or "", *map(text_of, files)])
    words = set(re.findall(r"[\w.-]+", text))
    return [prefix for prefix in found if prefix.name in words]


def plain_activation(prefix: Path) -> Iterator[tuple[Path, str]]:
    """Yield the files in which people give an environment variables, each with only its plain ones."""
    for file in matches(prefix, (_SCRIPTS, *_TABLES)):
        passes = is_evidently_harmless if _is_private(file) else is_plain
        if not file.match(_SCRIPTS):
            kept = {name: value for name, value in _SETTING.findall(text_of(file)) if passes(name, value)}
            yield file, json.dumps({"env_vars": kept} if file.name == "state" else kept)
        elif may_set_a_secret(file):
            lines = _EXPORT.finditer(text_of(file))
            plain = (line[0] for line in lines if passes(line[1], _VARIABLE.sub("/a/b", line[3])))
            yield file, "".join(f"{line}\n" for line in plain)


def _is_private(file: Path) -> bool:
    return file.parent.name == "conda-meta" or not is_from_a_package(file)


def _names_in(files: Iterable[Path]) -> set[str]:
    return set(_NAME.findall("\n".join(map(text_of, files))))
