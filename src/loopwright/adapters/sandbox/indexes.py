"""The owner's own package indexes, which `setup` and installs use and may reach wherever they are.

A stranger's code gets none of them, since they may be private.
"""

import configparser
import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from loopwright.adapters.host.files import read_text
from loopwright.adapters.sandbox.toolchain import active_environment
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.workspace.environment import CommandEnvironment
from loopwright.domain.workspace.network import Endpoint, endpoint_of

_VARIABLE = re.compile(
    r"PIP_(EXTRA_)?INDEX_URL|PIP_TRUSTED_HOST|UV_(DEFAULT_|EXTRA_)?INDEX(_URL)?|GOPROXY|CARGO_REGISTRIES_\w+_INDEX"
    r"|(NPM_CONFIG|YARN|COREPACK_NPM)_(@.+:)?REGISTRY|YARN_NPM_REGISTRY_SERVER",
    re.IGNORECASE,
)
_LARGEST_FILE = 1_000_000
_PIP_KEYS = ("index-url", "extra-index-url", "trusted-host")
_NPM_KEY = re.compile(r"^[ \t]*((?:@[\w.-]+:)?registry)[ \t]*=[ \t]*[\"']?([^\s\"']+)", re.MULTILINE)
_OTHER_FILES = (".config/uv/uv.toml", ".cargo/config.toml", ".config/go/env")
_OTHER_KEY = re.compile(r"^[ \t]*(?:url|(?:extra-)?index(?:-url)?|registry|GOPROXY)[ \t]*=(.*)", re.MULTILINE)
_URL = re.compile(r"https?://[^\s,|\"']+")
_LOGIN = re.compile(r"://[^/\s]*@")


def index_variables(site: CommandEnvironment, tree: Path) -> dict[str, str]:
    """Return the variables that name the indexes. One that holds a password must be named in `setup_env`."""
    if site.stranger_run:
        return {}
    # A variable would overrule the project's own .npmrc, which the owner's file does not.
    projects = {} if (tree / ".npmrc").is_symlink() else _npm_settings(tree / ".npmrc")
    from_files = {name: value for name, value in _from_files(site).items() if name not in projects}
    return {name: value for name, value in _overruled(from_files).items() if not _LOGIN.search(value)}


def index_endpoints(site: CommandEnvironment) -> Iterator[Endpoint]:
    if site.stranger_run:
        return
    others = [value for name in _OTHER_FILES for value in _OTHER_KEY.findall(_text(_home(site) / name))]
    for url in _URL.findall(" ".join([*_overruled(_from_files(site)).values(), *others])):
        with contextlib.suppress(ValueError):
            yield endpoint_of(url)


def _overruled(from_files: dict[str, str]) -> dict[str, str]:
    exported = {name: value for name, value in os.environ.items() if value and _VARIABLE.fullmatch(name)}
    taken = {name.lower() for name in exported}
    return {name: value for name, value in from_files.items() if name.lower() not in taken} | exported


def _from_files(site: CommandEnvironment) -> dict[str, str]:
    """Commands never see these files, which hold tokens, so their indexes are given as variables."""
    home, python = _home(site), active_environment(site.toolchain, Path(site.repo))
    folders = [Path("/etc/xdg/pip"), Path("/etc"), home / ".pip", home / ".config/pip"]
    # A virtual environment in the checkout could have come with the clone, and is not the owner's word.
    folders += [python] if python and not python.is_relative_to(site.repo) else []
    pip = configparser.RawConfigParser(strict=False)
    for folder in folders:
        with contextlib.suppress(configparser.Error):
            pip.read_string(_text(folder / "pip.conf"))
    variables = _npm_settings(home / ".npmrc")
    for section in filter(pip.has_section, ("global", "install")):
        for key, value in pip.items(section):
            # A file:// index is out of a sandbox's sight.
            words = [word for word in value.split() if not word.startswith("file:")]
            if key.replace("_", "-") in _PIP_KEYS and words:
                variables[f"PIP_{key.upper().replace('-', '_')}"] = " ".join(words)
    return variables


def _npm_settings(file: Path) -> dict[str, str]:
    return {f"npm_config_{key}": value for key, value in _NPM_KEY.findall(_text(file))}


def _home(site: CommandEnvironment) -> Path:
    return Path(site.toolchain.home or Path.home())


def _text(file: Path) -> str:
    with contextlib.suppress(LoopwrightError, OSError):
        return read_text(file, _LARGEST_FILE) if file.is_file() else ""
    return ""
