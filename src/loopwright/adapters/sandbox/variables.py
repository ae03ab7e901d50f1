"""Reads the variables of the user's shell that commands get, and those that stand for its tools' settings."""

import contextlib
import os
import re
import subprocess
import sys
from pathlib import Path

from loopwright.adapters.sandbox import conda
from loopwright.adapters.sandbox.settings_files import text_of
from loopwright.domain.workspace.variables import carried, with_english_messages

_MODULE_PATHS = ("PYTHONPATH", "NODE_PATH", "MYPYPATH")
_ALWAYS_INSTALLED = ("C", "POSIX", "C.UTF-8")


def shell_variables(home: Path) -> dict[str, str]:
    config = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config")
    shell = _go_settings(home, config) | {name: value for name, value in os.environ.items() if value}
    variables = carried(shell, conda.activated_names(shell), conda.private_names(shell))
    variables |= _mise_folders(home, config, variables) | _go_folders(home, variables)
    if environments := conda.environment_folders(home, variables):
        variables["CONDA_ENVS_PATH"] = os.pathsep.join(environments)
        variables.pop("CONDA_ENVS_DIRS", None)  # conda refuses to have both.
    for name in variables.keys() & _MODULE_PATHS:
        # Through a link to the checkout, a check would import the owner's code and not the run's.
        entries = variables[name].split(os.pathsep)
        variables[name] = os.pathsep.join(os.path.realpath(e) if e.startswith("/") else e for e in entries)
    return with_english_messages(_without_missing_locales(variables))


def _go_settings(home: Path, config: Path) -> dict[str, str]:
    """Read what `go env -w` has written."""
    folder = home / "Library/Application Support" if sys.platform == "darwin" else config
    text = text_of(Path(os.environ.get("GOENV") or folder / "go/env"))
    return dict(re.findall(r"^([A-Z]\w*)=(.*)$", text, re.MULTILINE))


def _go_folders(home: Path, variables: dict[str, str]) -> dict[str, str]:
    workspace = variables.get("GOPATH", str(home / "go"))
    cache = variables.get("GOMODCACHE", f"{workspace.split(os.pathsep)[0]}/pkg/mod")
    return {"GOPATH": workspace, "GOMODCACHE": cache} if os.access(cache, os.R_OK) else {}


def _mise_folders(home: Path, config: Path, variables: dict[str, str]) -> dict[str, str]:
    usual = {
        "MISE_CONFIG_DIR": config,
        "MISE_DATA_DIR": Path(os.environ.get("XDG_DATA_HOME") or home / ".local/share"),
        "MISE_STATE_DIR": Path(os.environ.get("XDG_STATE_HOME") or home / ".local/state"),
    }
    folders = {name: variables.get(name, str(parent / "mise")) for name, parent in usual.items()}
    return folders if any(os.access(folder, os.R_OK) for folder in folders.values()) else {}


def _without_missing_locales(variables: dict[str, str]) -> dict[str, str]:
    """SSH passes on a locale that this machine may lack, and bash would then warn in every command."""
    asked = {name: value for name, value in variables.items() if name == "LANG" or name.startswith("LC_")}
    if not (doubtful := {name for name, value in asked.items() if value not in _ALWAYS_INSTALLED}):
        return variables
    installed = b""
    with contextlib.suppress(OSError):
        installed = subprocess.run(["locale", "-a"], capture_output=True, stdin=subprocess.DEVNULL).stdout
    known = set(map(_spelling, os.fsdecode(installed).split()))
    return {
        name: value for name, value in variables.items() if name not in doubtful or _spelling(value) in known
    }


def _spelling(locale: str) -> str:
    return locale.lower().replace("-", "")
