"""Reads package managers' settings of indexes, as the variables that would give the same ones."""

import configparser
import contextlib
import re
import tomllib
from collections.abc import Mapping

Variables = dict[str, str]

FILE_VARIABLES = ("PIP_CONFIG_FILE", "UV_CONFIG_FILE", "NPM_CONFIG_USERCONFIG", "XDG_CONFIG_HOME")
"""These say where the settings are."""

_VARIABLE = re.compile(
    r"PIP_(EXTRA_)?INDEX_URL|PIP_TRUSTED_HOST|UV_(DEFAULT_|EXTRA_)?INDEX(_URL)?|CARGO_REGISTRIES_\w+_INDEX"
    r"|GO(NO)?(PROXY|SUMDB)|GOPRIVATE|(NPM_CONFIG|YARN|COREPACK_NPM)_(@.+:)?REGISTRY|YARN_NPM_REGISTRY_SERVER",
    re.IGNORECASE,
)
_NPM_KEY = re.compile(r"^[ \t]*((?:@[\w.-]+:)?registry)[ \t]*=[ \t]*[\"']?([^\s\"']+)", re.MULTILINE)
_LOGIN = re.compile(r"(?<=://)[^/\s]*@")
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, configparser.Error)


def keep_indexes(variables: Mapping[str, str]) -> Variables:
    """Keep the variables that name an index, less any login.

    An index that needs the login then refuses. Leaving the index out would fetch a private package's name
    from the public one, where anybody may have taken it.
    """
    found = {name: value for name, value in variables.items() if value and _VARIABLE.fullmatch(name)}
    return {name: _LOGIN.sub("", value) for name, value in found.items()}


def read_pip(text: str) -> Variables:
    pip, found = configparser.RawConfigParser(strict=False), {}
    with contextlib.suppress(*_MALFORMED):
        pip.read_string(text)
    for section in filter(pip.has_section, ("global", "install")):
        for key, value in pip.items(section):
            # A file:// index is out of a sandbox's sight.
            words = [word for word in value.split() if not word.startswith("file:")]
            found[f"PIP_{key.upper().replace('-', '_')}"] = " ".join(words)
    return found


def read_npm(text: str) -> Variables:
    return {f"npm_config_{key}": value for key, value in _NPM_KEY.findall(text)}


def read_uv(text: str) -> Variables:
    """Read a uv.toml or a pyproject.toml."""
    with contextlib.suppress(*_MALFORMED):
        file = tomllib.loads(text)
        uv = file.get("tool", {}).get("uv", file)
        uv, default, others = uv.get("pip", {}) | uv, list[str](), list[str]()
        for index in (each for each in uv.get("index", []) if not each.get("explicit")):
            named = f"{index['name']}={index['url']}" if "name" in index else index["url"]
            (default if index.get("default") else others).append(named)
        return {
            "UV_DEFAULT_INDEX": str(default[0] if default else uv.get("index-url", "")),
            "UV_INDEX": " ".join([*others, *uv.get("extra-index-url", [])]),
        }
    return {}


def read_cargo(text: str) -> Variables:
    """No variable can replace crates.io by a mirror, so only other registries are read."""
    with contextlib.suppress(*_MALFORMED):
        return {
            f"CARGO_REGISTRIES_{name.upper().replace('-', '_')}_INDEX": str(registry.get("index", ""))
            for name, registry in tomllib.loads(text)["registries"].items()
        }
    return {}


def read_go(text: str) -> Variables:
    return dict(re.findall(r"^(GO\w+)=(\S*)", text, re.MULTILINE))
