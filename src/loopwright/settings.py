"""Load settings. Flags win, then LOOPWRIGHT_* variables, the repository's file and the user's file."""

import json
import os
import re
import tomllib
from collections.abc import Collection
from copy import deepcopy
from difflib import get_close_matches
from functools import cache, lru_cache, reduce
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

import platformdirs
from pydantic import AfterValidator, BaseModel, ByteSize, Field, ValidationError, create_model
from pydantic.fields import FieldInfo

from loopwright.account import own_folder
from loopwright.domain.agent.connectors import McpServer
from loopwright.domain.agent.makers import Maker, choose_maker, known_makers
from loopwright.domain.common.base import Duration, explain
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import is_url
from loopwright.domain.llm.models import ModelInfo, Provider
from loopwright.domain.llm.routing import Lineup, choose_lineup, price_model
from loopwright.domain.runs.options import ENTRY_TABLES, REPOSITORY_MAY_SET, Label, Options
from loopwright.features.publishing.schema.posts import GITHUB_API, api_url

_PREFIX = "LOOPWRIGHT_"


def _expanded(path: Path | str) -> Path:
    try:
        return Path(path).expanduser().absolute()
    except RuntimeError:
        raise ValueError(f"{path} names a home folder that is not known; write the whole path") from None


AbsolutePath = Annotated[Path, AfterValidator(_expanded)]


def _is_postgres(url: str) -> str:
    if not url.startswith(("postgresql://", "postgres://")):
        raise ValueError("it must begin with postgresql://")
    return url


def _is_workspace_id(name: str) -> str:
    if not re.fullmatch(r"wrkspc_\w{1,100}", name, re.ASCII):
        raise ValueError("give the workspace's id, which is wrkspc_ and then letters and digits")
    return name


def _is_whole_path(name: str) -> str:
    if not (name.startswith(("/", "~/")) or is_url(name)):
        raise ValueError("name a repository by its whole path, such as ~/work/api, or by its URL")
    _expanded(name)
    return name


RepositoryName = Annotated[str, AfterValidator(_is_whole_path)]


class Settings(Options):
    """A run's options, plus what belongs to this machine and never enters a history."""

    home: AbsolutePath = Field(default_factory=lambda: own_folder(platformdirs.user_data_path, "home"))
    cache: AbsolutePath = Field(default_factory=lambda: own_folder(platformdirs.user_cache_path, "cache"))
    temporal_path: AbsolutePath | None = None
    bwrap_path: AbsolutePath | None = None
    open_server: bool = False
    database_url: Annotated[str, AfterValidator(_is_postgres)] | None = Field(default=None, repr=False)
    payload_codec: str | None = None
    drain_timeout: Duration = 600.0
    disk_reserve: Annotated[ByteSize, Field(ge=10_000_000)] | None = None
    tmp_size: Annotated[ByteSize, Field(ge=10_000_000)] | None = None
    checks_at_once: Annotated[int, Field(ge=1)] | None = None
    auto_gc: bool = True
    gc_interval: Duration = 3600.0
    gc_older_than: Duration = 30 * 86400.0
    labels: list[Label] = []
    provider: Provider = "anthropic"
    workspace_id: Annotated[str, AfterValidator(_is_workspace_id)] | None = None
    webhook_secret: str | None = Field(default=None, repr=False)
    fires_per_hour: int = Field(default=120, ge=1)
    api_key_command: str | None = Field(default=None, repr=False)
    mcp: dict[str, McpServer] = {}
    github_api: Annotated[str, AfterValidator(api_url)] = Field(default=GITHUB_API, repr=False)
    repos: dict[RepositoryName, Options] = {}
    notify: list[str] = Field(default=[], repr=False)  # These apprise URLs hold secrets.

    @property
    def options(self) -> Options:
        return Options(**{name: getattr(self, name) for name in Options.model_fields})

    @property
    def lineup(self) -> Lineup:
        return self.lineup_with({})

    def lineup_with(self, others: dict[str, str]) -> Lineup:
        """`others` maps further models to the place that names each."""
        maker = self.outside_maker
        own = {"model": maker.model} if maker and not self.model else {}
        named = {name: f"makers.{self.maker}.model" for name in own.values() if name}
        return choose_lineup(self.model_copy(update=own), _shipped("models"), named | others)

    @property
    def known_makers(self) -> dict[str, Maker]:
        shipped = {name: Maker(**fields) for name, fields in _shipped("makers")["makers"].items()}
        return known_makers(shipped, self.makers)

    @property
    def outside_maker(self) -> Maker | None:
        return choose_maker(self.maker, self.known_makers)


def model_info(options: Options, name: str) -> ModelInfo:
    """Return the entry of any model, shipped or the owner's. Raise `LoopwrightError` if it is ruled out."""
    return price_model(options, _shipped("models"), name)


def load_settings(repo: Path | None = None, url: str = "", /, **flags: Any) -> Settings:
    """`url` is where the repository is, if `repo` is only loopwright's clone of it."""
    environment = _checked(_read_environment(), f"the {_PREFIX}* variables")
    flags = _checked(flags, "the run's options")
    home = Settings.model_validate(environment | flags).home
    user = _read_file(home / "config.toml")
    project = _read_file(repo / "loopwright.toml") if repo else {}
    if forbidden := sorted(project.keys() - REPOSITORY_MAY_SET):
        raise LoopwrightError(
            f"{repo}/loopwright.toml sets `{forbidden[0]}`, which a repository may not decide for you. "
            f"Move it to {home / 'config.toml'}, or set {_PREFIX}{forbidden[0].upper()}."
        )
    knowledge = project.get("knowledge", [])
    if outside := [path for path in knowledge if path.startswith(("/", "~")) or ".." in path]:
        raise LoopwrightError(f"{repo}/loopwright.toml may name only folders of its own, not {outside[0]}.")
    if user.get("learn") is False:
        project.pop("learn", None)
    if user.get("require_approval"):
        project.pop("require_approval", None)  # A repository may add this safeguard, not remove it.
    own = _for_repository(user, url or repo)
    sources = (user, project, own, environment, flags)
    protect = list(dict.fromkeys(glob for source in sources for glob in source.get("protect", [])))
    merged = _merge(_merge(_merge(user, project), own), environment)
    # A run's own entries add to the owner's, so that one which is continued sees those added since.
    tables = {name: merged.get(name, {}) | flags[name] for name in flags.keys() & ENTRY_TABLES}
    return Settings.model_validate(merged | flags | tables | {"home": home, "protect": protect})


def _for_repository(user: dict[str, Any], repo: Path | str | None) -> dict[str, Any]:
    """Return the user's table for this repository. Its hosts and ports add to those for all."""

    def canonical(name: str) -> object:
        return name.rstrip("/").removesuffix(".git") if is_url(name) else Path(name).expanduser().resolve()

    tables = user.get("repos", {}) if repo else {}
    own = [table for name, table in tables.items() if canonical(name) == canonical(str(repo))]
    merged: dict[str, Any] = reduce(_merge, own, {})
    for name in merged.keys() & {"allow_hosts", "forward_ports"}:
        merged[name] = list(dict.fromkeys(each for table in (user, *own) for each in table.get(name, [])))
    return merged


def _read_file(path: Path) -> dict[str, Any]:
    try:
        raw = path.read_bytes()
        values = tomllib.loads(raw.decode(json.detect_encoding(raw)))  # TOML is Unicode, as JSON is.
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise LoopwrightError(f"Cannot read {path} as TOML: {error}. Correct it and try again.") from None
    return _checked(values, str(path))


def _read_environment() -> dict[str, Any]:
    ours = tuple((name, os.environ[name]) for name in os.environ if name.upper().startswith(_PREFIX))
    return deepcopy(_parse_environment(ours))


@lru_cache(maxsize=1)
def _parse_environment(ours: tuple[tuple[str, str], ...]) -> dict[str, Any]:
    """Parsing is most of the cost of loading settings, which a run does several times."""
    names = {variable: variable[len(_PREFIX) :].lower().split("__")[0] for variable, _ in ours}
    known = Settings.model_fields
    for variable, name in names.items():
        is_unknown = variable.startswith(_PREFIX) and name not in known
        if is_unknown and (near := get_close_matches(name, known, 1, cutoff=0.8)):
            raise LoopwrightError(f"{variable} is not a setting. Did you mean {_PREFIX}{near[0].upper()}?")
    given = {name: known[name] for name in names.values() if name in known}
    if any("__" in variable for variable in names) or any(_has_parts(f.annotation) for f in given.values()):
        return _parse_lists_and_tables(given)
    return {names[variable]: value for variable, value in ours if value and names[variable] in known}


def _has_parts(annotation: Any) -> bool:
    kind = get_origin(annotation) or annotation
    is_container = isinstance(kind, type) and issubclass(kind, Collection | BaseModel) and kind is not str
    return is_container or any(map(_has_parts, get_args(annotation)))


def _parse_lists_and_tables(given: dict[str, FieldInfo]) -> dict[str, Any]:
    """pydantic-settings is slow to load, and slow to look for the settings that are not given."""
    from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsError

    fields: dict[str, Any] = {name: (field.annotation, field) for name, field in given.items()}
    model = create_model("Variables", __base__=BaseSettings, __cls_kwargs__={"defer_build": True}, **fields)
    source = EnvSettingsSource(model, env_prefix=_PREFIX, env_nested_delimiter="__", env_ignore_empty=True)
    try:
        return source()
    except SettingsError as error:
        raise LoopwrightError(
            f"In the {_PREFIX}* variables: {error}. Write lists and tables as JSON."
        ) from None


def _checked(values: dict[str, Any], source: str) -> dict[str, Any]:
    try:
        Settings.model_validate(values)
    except ValidationError as error:
        raise LoopwrightError(f"In {source}: {explain(error, Settings)}") from None
    return values


def _merge(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    nested = {
        name: _merge(under[name], value)
        for name, value in over.items()
        if isinstance(value, dict) and isinstance(under.get(name), dict)
    }
    return under | over | nested


@cache
def _shipped(name: str) -> dict[str, Any]:
    return tomllib.loads(files("loopwright").joinpath(f"{name}.toml").read_text(encoding="utf-8"))
