"""Files that configure a runner among other things. Only the runner's part is guarded."""

import configparser
import json
import posixpath
import tomllib
from typing import Any

from loopwright.domain.verify.runners import of_all_runners

_PACKAGE_KEYS = {"scripts", "config", "workspaces", "c8", "nyc", "babel", "eslintConfig"}
_PACKAGE_KEYS.update(of_all_runners(lambda runner: runner.package_keys))
_SECTIONS = {"coverage", "tox", *of_all_runners(lambda runner: runner.sections)}
_INSTALLERS = {"uv", "poetry", "setuptools"}


def is_manifest(path: str) -> bool:
    return posixpath.basename(path) in ("package.json", "pyproject.toml", "setup.cfg")


def runner_part(path: str, text: str, words: set[str]) -> object:
    """Return the settings of the test runners, and of any tool that the checks name in `words`."""
    tools = (_SECTIONS | words) - _INSTALLERS
    try:
        if path.endswith(".json"):
            return {key: value for key, value in _package(text).items() if key in _PACKAGE_KEYS}
        if path.endswith(".toml"):
            tables = tomllib.loads(text).get("tool", {})
            return {name: table for name, table in tables.items() if name in tools}
        parser = configparser.RawConfigParser()
        parser.read_string(text)
        own = (name for name in parser.sections() if name not in ("metadata", "options"))
        return {name: dict(parser[name]) for name in own if tools & set(name.replace("-", ":").split(":"))}
    except (ValueError, AttributeError, RecursionError, configparser.Error):
        return text  # The runner may parse more leniently, so any change counts.


def with_old_runner(path: str, old: str, new: str) -> str | None:
    """Restore only the runner's keys of a package.json, which also loads the code. None means restore all."""
    if not path.endswith(".json") or not new:
        return None
    try:
        rest = {key: value for key, value in _package(new).items() if key not in _PACKAGE_KEYS}
        return json.dumps(rest | {key: value for key, value in _package(old).items() if key in _PACKAGE_KEYS})
    except (ValueError, AttributeError, RecursionError):
        return None


def _package(text: str) -> Any:
    return json.loads(text.removeprefix("\ufeff") or "{}")
