"""The parts of the owner's settings for version managers and Cargo that commands may see.

Each function keeps what it knows to be harmless, since these files also hold tokens.
"""

import posixpath
import re
from collections.abc import Callable, Iterable
from typing import Any

from loopwright.domain.workspace.variables import is_evidently_harmless, is_harmless, is_plain, is_secret_name

Table = dict[str, Any]

VERSION_FILES = (
    *(".tool-versions", ".python-version", ".nvmrc", ".node-version", ".go-version", ".ruby-version"),
    *(".java-version", "rust-toolchain", "rust-toolchain.toml"),
)
CARGO_FILES = (".cargo/config.toml", ".cargo/config")
"""A later one wins."""

# No tool is installed for commands, and these options can hold anything.
_FOR_INSTALLING = ("install_env", "postinstall")
_CARGO_TABLES = ("alias", "build", "net", "patch", "profile", "resolver", "source", "target", "unstable")
# Commands cannot write to the owner's build folders, nor reach a compiler cache's server.
_CARGO_LEFT_OUT = ("target-dir", "build-dir", "rustc-wrapper", "rustc-workspace-wrapper", "ssh")
_CARGO_PATHS = ("directory", "local-registry", "path")
_LOGIN = re.compile(r"(?<=://)(?!git@)[^/\s]*@")


def versions_only(text: str) -> str:
    lines = (line.partition("#")[0].rstrip() for line in text.splitlines())
    return "".join(f"{line}\n" for line in lines if line and not _LOGIN.search(line))


def merged_tool_versions(nearest_first: Iterable[str]) -> str:
    lines = [line for text in nearest_first for line in versions_only(text).splitlines()]
    return "".join({line.split()[0]: f"{line}\n" for line in reversed(lines)}.values())


def merged(tables: Iterable[Table], join_lists: bool = False) -> Table:
    """A later table wins, key by key."""
    result: Table = {}
    for key, value in (item for table in tables for item in table.items()):
        old = result.get(key)
        if isinstance(old, dict) and isinstance(value, dict):
            value = merged((old, value), join_lists)
        elif join_lists and isinstance(old, list) and isinstance(value, list):
            value = old + value
        result[key] = value
    return result


def public_mise(config: Table, with_variables: bool = True) -> Table:
    """Tasks, hooks and the files that `[env]` would load are left out."""
    tools = {name: _tool(asked) for name, asked in _table(config, "tools").items()}
    public = {"tools": tools, "settings": _kept(_table(config, "settings"), is_plain)}
    public |= {name: _by_value(_table(config, name)) for name in ("alias", "tool_alias", "plugins")}
    if with_variables:
        variables = _env(config)
        loaded = {name: value for name, value in _table(variables, "_").items() if name in ("path", "python")}
        public["env"] = _variables(variables) | ({"_": _by_value(loaded)} if loaded else {})
    return {name: table for name, table in public.items() if table}


def public_cargo(config: Table, folder: str) -> Table:
    """Its paths start at `folder`, which holds the file's `.cargo`. Without one, they stay as they are."""

    def rewritten(key: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {
                name: rewritten(name, each) for name, each in value.items() if name not in _CARGO_LEFT_OUT
            }
        if isinstance(value, str) and key in _CARGO_PATHS:
            return posixpath.normpath(posixpath.join(folder, value))
        return _LOGIN.sub("", value) if isinstance(value, str) else value

    registries = _table(config, "registries")
    indexes = {name: {"index": _table(registries, name).get("index")} for name in registries}
    tables = {name: _table(config, name) for name in _CARGO_TABLES} | {"registries": indexes}
    public = _by_value(rewritten("", tables)) | {"env": _variables(_table(config, "env"))}
    for variable in public["env"].values() if folder else ():
        if isinstance(variable, dict) and variable.pop("relative", False):
            variable["value"] = posixpath.join(folder, str(variable["value"]))
    return {name: table for name, table in public.items() if table}


def withheld_variables(config: Table) -> set[str]:
    """Name the variables of a config for mise or Cargo that commands do not get."""
    return _env(config).keys() - _variables(_env(config)).keys() - {"_"}


def cargo_sources(config: Table, *keys: str) -> list[str]:
    """Return these keys' values from each source that can replace another."""
    sources = _table(config, "source")
    return [
        value for name in sources for key in keys if isinstance(value := _table(sources, name).get(key), str)
    ]


def _table(parent: Table, name: str) -> Table:
    return table if isinstance(table := parent.get(name), dict) else {}


def _env(config: Table) -> Table:
    return merged(each for each in _as_list(config.get("env")) if isinstance(each, dict))


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _tool(asked: Any) -> Any:
    if isinstance(asked, dict):
        options = {name: value for name, value in asked.items() if name not in _FOR_INSTALLING}
        return _kept(options, is_plain) | {"version": asked.get("version", "latest")}
    return [_tool(each) for each in asked] if isinstance(asked, list) else asked


def _variables(table: Table) -> Table:
    """A variable is a value, or a table of that and some switches."""
    kept = {}
    for name, given in table.items():
        parts = given if isinstance(given, dict) else {"value": given}
        switches = {key: each for key, each in parts.items() if isinstance(each, bool)}
        value = parts.get("value")
        is_usable = isinstance(value, str | int) and not switches.get("redact")
        if is_usable and is_evidently_harmless(name, _as_written(value, switches)):
            kept[name] = switches | {"value": value} if isinstance(given, dict) else value
    return kept


def _as_written(value: object, switches: Table) -> str:
    """Make a path that starts at the config's folder look like one."""
    return ("./" if switches.get("relative") else "") + re.sub(r"\{\{ *config_root *\}\}", "./.", str(value))


def _by_value(table: Table) -> Table:
    return _kept(
        table, lambda key, value: is_harmless(value) and not (is_secret_name(key) and "/" not in value)
    )


def _kept(table: Table, passes: Callable[[str, str], bool]) -> Table:
    """Keep the switches, and the texts that pass. A list goes whole if any of it fails."""

    def is_kept(key: str, value: Any) -> bool:
        return isinstance(value, bool) or (isinstance(value, str | int | float) and passes(key, str(value)))

    return {
        key: _kept(value, passes) if isinstance(value, dict) else value
        for key, value in table.items()
        if isinstance(value, dict) or all(is_kept(key, each) for each in _as_list(value))
    }
