"""The owner's own package indexes, which `setup` and installs use and may reach wherever they are.

Commands never see the owner's files of settings, which hold tokens, so the indexes are given as variables.
"""

import contextlib
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from loopwright.account import user_home
from loopwright.adapters.host.files import read_text
from loopwright.adapters.sandbox.cargo import cargo_config
from loopwright.adapters.sandbox.environments import python_on_path
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.workspace import indexes
from loopwright.domain.workspace.environment import CommandEnvironment
from loopwright.domain.workspace.indexes import Variables
from loopwright.domain.workspace.network import Endpoint, endpoint_of
from loopwright.domain.workspace.tool_settings import cargo_sources

_LARGEST_FILE = 1_000_000
_PROJECT_FILES = {".npmrc": indexes.read_npm, "uv.toml": indexes.read_uv, "pyproject.toml": indexes.read_uv}
_URL = re.compile(r"https?://[^\s,|\"']+")

Source = tuple[Path, Callable[[str], Variables]]


def index_variables(site: CommandEnvironment, tree: Path | None = None) -> Variables:
    """Return the variables that name the indexes. A stranger's code gets none, since they may be private."""
    if site.stranger_run:
        return {}
    exported = indexes.keep_indexes(os.environ) | indexes.keep_indexes(site.toolchain.indexes)
    # A variable would overrule the project's own settings, which the owner's files do not.
    sources = [(tree / name, read) for name, read in _PROJECT_FILES.items()] if tree else []
    projects = _read(source for source in sources if not source[0].is_symlink())
    taken = {name.lower() for name in (*exported, *projects)}
    owners = _read(_owners_files(site))
    return {name: value for name, value in owners.items() if name.lower() not in taken} | exported


def index_endpoints(site: CommandEnvironment) -> Iterator[Endpoint]:
    mirrors = [] if site.stranger_run else cargo_sources(cargo_config(site), "registry")
    for url in _URL.findall(" ".join((*index_variables(site).values(), *mirrors))):
        with contextlib.suppress(ValueError):
            yield endpoint_of(url)


def _owners_files(site: CommandEnvironment) -> list[Source]:
    """List them so that a later one wins."""
    home, named = Path(site.toolchain.home or user_home()), site.toolchain.indexes
    config = Path(named.get("XDG_CONFIG_HOME", home / ".config"))
    folders = [Path("/etc/xdg/pip"), Path("/etc"), home / ".pip", config / "pip"]
    # A virtual environment in the checkout could have come with the clone, and is not the owner's word.
    python = python_on_path(site.toolchain)
    folders += [python] if python and not python.is_relative_to(site.repo) else []
    pip = [*(folder / "pip.conf" for folder in folders), Path(named.get("PIP_CONFIG_FILE", os.devnull))]
    return [
        *((file, indexes.read_pip) for file in pip),
        (Path("/etc/uv/uv.toml"), indexes.read_uv),
        (Path(named.get("UV_CONFIG_FILE", config / "uv/uv.toml")), indexes.read_uv),
        (Path(named.get("NPM_CONFIG_USERCONFIG", home / ".npmrc")), indexes.read_npm),
        (
            Path(site.toolchain.variables.get("CARGO_HOME", home / ".cargo"), "config.toml"),
            indexes.read_cargo,
        ),
        (config / "go/env", indexes.read_go),
    ]


def _read(sources: Iterable[Source]) -> Variables:
    found: Variables = {}
    for file, read in sources:
        with contextlib.suppress(LoopwrightError, OSError):
            found |= indexes.keep_indexes(read(read_text(file, _LARGEST_FILE))) if file.is_file() else {}
    return found
