"""The MCP server on standard input and output."""

import asyncio
import json
import logging
from collections.abc import Sequence
from contextlib import nullcontext
from importlib.metadata import version
from typing import Any

from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server

from loopwright.domain.common.base import parse
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import clip, printable
from loopwright.domain.runs.control import name_the_known
from loopwright.features.editor.schema import READ_ONLY, TOOLS, Arguments

_INSTRUCTIONS = (
    "loopwright works on coding tasks in the background, on its own branches, until they are verified. "
    "Hand work over when the user asks for that. Only the user approves, raises a limit, merges or publishes."
)
_LONGEST_ERROR = 3000
_NO_KEY = "There is no API key."
_KEY_ADVICE = (
    "Editors rarely pass one on. Ask the user to run `loopwright up` in a shell that has ANTHROPIC_API_KEY, "
    "or to set `api_key_command` in loopwright's config.toml."
)

logger = logging.getLogger(__name__)


async def serve(repos: Sequence[str]) -> None:
    """Serve until standard input closes. Meanwhile the SDK sends all other output to standard error."""
    sending_back = asyncio.Lock()  # Two at once could each be given all that a backlog has left.

    async def list_tools(_context: Any, _params: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_described(*each) for each in TOOLS.items()])

    async def call_tool(_context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        async with sending_back if params.name == "send_back" else nullcontext():
            return await call(repos, params.name, params.arguments or {})

    server = Server(
        "loopwright",
        version=version("loopwright"),
        instructions=_INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
    async with stdio_server() as (reading, writing):
        await server.run(reading, writing, server.create_initialization_options())


async def call(repos: Sequence[str], tool: str, arguments: dict[str, Any]) -> types.CallToolResult:
    """Each call reads the settings anew, and reports a fault in them, since editors hide a failed start."""
    from loopwright.client.home import Home  # It is slow to load, and an editor waits for the list of tools.

    try:
        if tool not in TOOLS:
            raise LoopwrightError(name_the_known(tool, list(TOOLS)))
        asked = parse(TOOLS[tool], **arguments)
        answer = await Home(progress=logger.warning).handoff(repos).carry_out(asked)
    except LoopwrightError as error:
        return _error(f"{_NO_KEY} {_KEY_ADVICE}" if str(error).startswith(_NO_KEY) else str(error))
    except Exception as error:
        logger.exception("The tool %s failed", tool)
        return _error(f"{type(error).__name__}: {error}. Ask the user to run `loopwright doctor`.")
    text = types.TextContent(type="text", text=json.dumps(answer, ensure_ascii=False))
    return types.CallToolResult(content=[text], structured_content=answer)


def _error(message: str) -> types.CallToolResult:
    text = types.TextContent(type="text", text=printable(clip(message, _LONGEST_ERROR)))
    return types.CallToolResult(content=[text], is_error=True)


def _described(name: str, arguments: type[Arguments]) -> types.Tool:
    schema = arguments.model_json_schema()
    hints = types.ToolAnnotations(read_only_hint=arguments in READ_ONLY, destructive_hint=False)
    description = " ".join(schema.pop("description").split())
    return types.Tool(name=name, description=description, input_schema=schema, annotations=hints)
