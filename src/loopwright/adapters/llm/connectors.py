"""MCP servers. Each call has a connection of its own, so a crash leaves no session to restore."""

import asyncio
import contextlib
import json
import os
from collections.abc import AsyncIterator, Callable
from http import HTTPStatus
from typing import Any

from loopwright.domain.agent.connectors import McpServer, McpTool, granted_tools, with_distinct_names
from loopwright.domain.common.base import format_duration
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.secrets import mask
from loopwright.domain.common.text import clip, one_line

_LISTING_SECONDS = 60.0
_MOST_PAGES = 100
_LONGEST_RESULT = 8_000_000


class Connectors:
    def __init__(self, servers: Callable[[], dict[str, McpServer]]) -> None:
        self._servers = servers

    async def describe(self, grants: list[str]) -> list[McpTool]:
        found = []
        for name, wanted in granted_tools(grants, self._servers() if grants else {}).items():
            offered: dict[str, Any] = {}
            async with self._connected(name, _LISTING_SECONDS) as (client, _):
                cursor = None
                for _page in range(_MOST_PAGES):
                    page = await client.list_tools(cursor=cursor)
                    offered |= {tool.name: tool for tool in page.tools}
                    if not (cursor := page.next_cursor):
                        break
            for tool in wanted:
                if tool not in offered:
                    known = one_line(", ".join(offered), 500)
                    raise LoopwrightError(f"[mcp.{name}] has no tool {tool!r}. It has: {known}.")
                text, schema = clip(offered[tool].description or tool, 2000), offered[tool].input_schema
                found.append(McpTool(server=name, tool=tool, description=text, input_schema=schema))
        return with_distinct_names(found)

    async def call(self, tool: McpTool, arguments: dict[str, Any], seconds: float) -> tuple[str, bool]:
        """Return the result as text, and whether the server called it an error."""
        granted_tools([f"{tool.server}:{tool.tool}"], self._servers())  # The user may have revoked it.
        async with self._connected(tool.server, seconds) as (client, secrets):
            result = await client.call_tool(tool.tool, tool.arguments(arguments))
        parts = [_shown(part) for part in result.content]
        # A server should repeat its structured result as text, but need not.
        has_text = any(part.type == "text" and part.text for part in result.content)
        if result.structured_content is not None and not has_text:
            parts.append(json.dumps(result.structured_content))
        text = "\n".join(filter(None, parts)) or "[no content]"
        return mask(clip(text, _LONGEST_RESULT), secrets), bool(result.is_error)

    @contextlib.asynccontextmanager
    async def _connected(self, name: str, seconds: float) -> AsyncIterator[tuple[Any, list[str]]]:
        server = self._servers()[name]
        needed = [*server.env, *filter(None, [server.token_env])]
        if missing := [variable for variable in needed if variable not in os.environ]:
            raise LoopwrightError(
                f"[mcp.{name}] needs {missing[0]}. Export it, then run `loopwright up --restart`."
            )
        secrets = [os.environ[variable] for variable in needed]
        statuses: list[int] = []
        try:
            async with asyncio.timeout(seconds), _client(server, statuses) as client:
                yield client, secrets
        except Exception as error:
            cause: BaseException = error
            while isinstance(cause, BaseExceptionGroup):
                cause = cause.exceptions[0]
            why = one_line(mask(str(cause) or type(cause).__name__, [*secrets, server.url or ""]), 300)
            if isinstance(cause, TimeoutError):
                why = f"it gave no answer in {format_duration(seconds)}"
            elif statuses and statuses[-1] >= HTTPStatus.BAD_REQUEST:
                raise LoopwrightError(
                    f"The MCP server {name} answered HTTP {statuses[-1]} ({why}). "
                    + _remedy(name, server, statuses[-1])
                ) from None
            raise LoopwrightError(f"The MCP server {name} failed: {why}. Check [mcp.{name}].") from None


def _shown(part: Any) -> str:
    """Return one part of a result as text. Of an image or other binary data, only its kind is shown."""
    if part.type == "text":
        return str(part.text)
    if part.type == "resource_link":
        return " ".join(filter(None, [f"[link {part.uri}]", part.title or part.name, part.description]))
    if part.type != "resource":
        return f"[{part.type}, {part.mime_type}, not shown]"
    resource = part.resource
    if hasattr(resource, "text"):
        return f"[resource {resource.uri}]\n{resource.text}"
    return f"[resource {resource.uri}, {resource.mime_type or 'binary'}, not shown]"


def _remedy(name: str, server: McpServer, status: int) -> str:
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        if server.token_env:
            return f"Export a {server.token_env} that it accepts, then run `loopwright up --restart`."
        return f"Set `token_env` in [mcp.{name}] to a variable with a bearer token. OAuth is not supported."
    if status in (HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED):
        return (
            f"Set `url` in [mcp.{name}] to its Streamable HTTP endpoint, which often ends in /mcp. "
            "A server that speaks only SSE needs a bridge, given as `command`."
        )
    if status == HTTPStatus.TOO_MANY_REQUESTS or status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        return "Try again later."
    return f"Check [mcp.{name}]."


@contextlib.asynccontextmanager
async def _client(server: McpServer, statuses: list[int]) -> AsyncIterator[Any]:
    """Add each POST's HTTP status to `statuses`, since the SDK's errors leave it out."""
    import httpx2
    import mcp  # It is slow to load, and most runs have no connector.
    from mcp.client.stdio import stdio_client
    from mcp.client.streamable_http import streamable_http_client

    async def keep_status(response: httpx2.Response) -> None:
        if response.request.method == "POST":  # A healthy server may refuse the optional GET and DELETE.
            statuses.append(response.status_code)

    async with contextlib.AsyncExitStack() as stack:
        if server.url:
            headers = {"Authorization": f"Bearer {os.environ[server.token_env]}"} if server.token_env else {}
            http = httpx2.AsyncClient(headers=headers, timeout=None, event_hooks={"response": [keep_status]})
            await stack.enter_async_context(http)
            transport = streamable_http_client(server.url, http_client=http)
        else:
            # The SDK adds only PATH, HOME and the like. The server's own log may quote its secrets.
            passed = {name: os.environ[name] for name in server.env}
            launch = mcp.StdioServerParameters(command=server.command[0], args=server.command[1:], env=passed)
            transport = stdio_client(launch, errlog=stack.enter_context(open(os.devnull, "w")))  # noqa: PTH123, SIM115
        yield await stack.enter_async_context(mcp.Client(transport))
