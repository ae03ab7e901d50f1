"""The prompts and tool definitions that are sent to models."""

import re
import tomllib
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

_OUR_TAGS = (
    "goal|wider_goal|criteria|criterion|output|diff|files|answer|"
    "claims|summary|steering|instructions|finding|memory|skill|record|commits|issue|correction|experiments"
)
_LOOKALIKE = re.compile(rf"<(?=\s*/?\s*(?:{_OUR_TAGS})\b)", re.IGNORECASE)

_environment = Environment(
    loader=PackageLoader("loopwright.prompts", ""),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
# Text from a repository or a model can neither close the tag around it nor open one of ours.
_environment.filters["data"] = lambda text: _LOOKALIKE.sub("&lt;", text.rstrip())


def render(template: str, **values: Any) -> str:
    return _environment.get_template(f"{template}.j2").render(values).strip()


def tool_definitions(names: tuple[str, ...]) -> list[dict[str, Any]]:
    return [{"name": name, **_tools()[name]} for name in names]


@cache
def _tools() -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath("tools.toml").read_text(encoding="utf-8"))
