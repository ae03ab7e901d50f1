"""Outside tools that a user grants to a run: MCP servers, and Claude's web search."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from loopwright.domain.common.base import NonBlank, Record, UserInput
from loopwright.domain.common.errors import LoopwrightError

WEB_SEARCH = "web_search"
SEARCHES_A_CALL = 3
WEB_SEARCH_TOOL = {"type": "web_search_20250305", "name": WEB_SEARCH, "max_uses": SEARCHES_A_CALL}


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

    @property
    def name(self) -> str:
        return re.sub(r"[^A-Za-z0-9_-]", "_", f"mcp__{self.server}__{self.tool}")[:128]

    @property
    def definition(self) -> dict[str, Any]:
        # The API takes only a plain object at a schema's root; the server still checks the rest.
        refused = ("oneOf", "allOf", "anyOf")
        schema = {key: value for key, value in self.input_schema.items() if key not in refused}
        schema["type"] = "object"
        return {"name": self.name, "description": self.description, "input_schema": schema}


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
