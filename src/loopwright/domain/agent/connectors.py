"""Outside tools that a user grants to a run: MCP servers, and Claude's web search."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Self
from urllib.parse import unquote

from pydantic import Field, model_validator

from loopwright.domain.common.base import NonBlank, Record, UserInput
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import digest

WEB_SEARCH = "web_search"
SEARCHES_A_CALL = 3
WEB_SEARCH_TOOL = {"type": "web_search_20250305", "name": WEB_SEARCH, "max_uses": SEARCHES_A_CALL}

_PROPERTY_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_KEYED_BY_PROPERTY = ("properties", "dependentRequired", "dependentSchemas", "dependencies")
_KEYED_OTHERWISE = ("$defs", "definitions", "patternProperties")
_HOLD_DATA = ("const", "default", "enum", "examples")


class McpServer(UserInput):
    """A table `[mcp.NAME]` of the user's settings. It names variables, and holds no secret."""

    tools: Annotated[list[NonBlank], Field(min_length=1)]
    command: list[NonBlank] = []
    env: list[str] = []
    url: Annotated[str, Field(pattern=r"^https?://")] | None = None
    token_env: str | None = None

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either `command` or `url`")
        return self


class McpTool(Record):
    """A tool as its server described it when the run started."""

    server: str
    tool: str
    description: str
    input_schema: dict[str, Any]
    suffix: str = ""
    """This tells apart tools whose names would otherwise be the same."""

    @property
    def name(self) -> str:
        plain = re.sub(r"[^A-Za-z0-9_-]", "_", f"mcp__{self.server}__{self.tool}")
        return plain[: 128 - len(self.suffix)] + self.suffix

    @property
    def definition(self) -> dict[str, Any]:
        # The API takes only a plain object at a schema's root; the server still checks the rest.
        refused = ("oneOf", "allOf", "anyOf")
        schema = {key: value for key, value in _aliased(self.input_schema, {}).items() if key not in refused}
        schema["type"] = "object"
        return {"name": self.name, "description": self.description, "input_schema": schema}

    def arguments(self, given: dict[str, Any]) -> dict[str, Any]:
        """Give a model's input the property names that the server knows."""
        originals: dict[str, str] = {}
        _aliased(self.input_schema, originals)
        return dict(_renamed(given, originals))


def with_distinct_names(tools: list[McpTool]) -> list[McpTool]:
    """The API refuses a request in which two tools share a name, as `a.b` and `a_b` would."""
    names = [tool.name for tool in tools]
    return [
        tool.model_copy(update={"suffix": f"_{digest(tool.server, tool.tool, length=6)}"})
        if names.count(tool.name) > 1
        else tool
        for tool in tools
    ]


def _aliased(schema: Any, originals: dict[str, str]) -> Any:
    """Rename the properties that the API refuses, such as `$filter`, and note each one in `originals`."""

    def alias(name: Any) -> Any:
        if not isinstance(name, str) or _PROPERTY_NAME.fullmatch(name):
            return name
        made = f"{re.sub(r'[^A-Za-z0-9_.-]', '_', name)[:57]}_{digest(name, length=6)}"
        originals[made] = name
        return made

    def alias_in_pointer(step: re.Match[str]) -> str:
        return f"/properties/{alias(unquote(step[1]).replace('~1', '/').replace('~0', '~'))}"

    if isinstance(schema, list):
        return [_aliased(each, originals) for each in schema]
    if not isinstance(schema, dict):
        return schema
    result = dict(schema)
    for keyword, value in schema.items():
        if keyword in _KEYED_BY_PROPERTY and isinstance(value, dict):
            result[keyword] = {
                alias(name): [*map(alias, each)] if isinstance(each, list) else _aliased(each, originals)
                for name, each in value.items()
            }
        elif keyword in _KEYED_OTHERWISE and isinstance(value, dict):
            result[keyword] = {name: _aliased(each, originals) for name, each in value.items()}
        elif keyword == "required" and isinstance(value, list):
            result[keyword] = [*map(alias, value)]
        elif keyword == "$ref" and isinstance(value, str):
            result[keyword] = re.sub("/properties/([^/]+)", alias_in_pointer, value)
        elif keyword not in _HOLD_DATA:
            result[keyword] = _aliased(value, originals)
    return result


def _renamed(value: Any, names: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {names.get(key, key): _renamed(each, names) for key, each in value.items()}
    return [_renamed(each, names) for each in value] if isinstance(value, list) else value


def granted_tools(grants: list[str], servers: Mapping[str, McpServer]) -> dict[str, list[str]]:
    """Return the tools by server. A grant names a server, for all its allowed tools, or `server:tool`."""
    granted: dict[str, list[str]] = {}
    for grant in (grant for grant in grants if grant != WEB_SEARCH):
        name, _, tool = grant.partition(":")
        if name not in servers:
            known = ", ".join([WEB_SEARCH, *servers])
            raise LoopwrightError(
                f"There is no connector {name!r} (known: {known}). Add [mcp.{name}] to config.toml."
            )
        if tool and tool not in servers[name].tools:
            raise LoopwrightError(f"{tool!r} is not among the `tools` of [mcp.{name}]. Add it there first.")
        tools = [tool] if tool else servers[name].tools
        granted[name] = list(dict.fromkeys([*granted.get(name, []), *tools]))
    return granted
