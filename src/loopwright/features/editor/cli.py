"""`loopwright mcp`."""

from typing import Annotated

from typer import Option

from loopwright.cli.flags import Commands


def mcp(
    repos: Annotated[
        list[str] | None,
        Option(
            "--repo", metavar="PATH|URL", help="A repository to work on; repeatable. By default, this one."
        ),
    ] = None,
) -> None:
    """Let an editor's agent hand work over. This is an MCP server on standard input and output.

    Editors start a server in any folder and with few variables, so give it --repo and your PATH, which checks
    then get. It needs no API key if the worker has one.

    Example: `loopwright mcp --repo ~/work/api`
    """
    import asyncio

    from loopwright.adapters.host.extras import require

    require("mcp", "mcp", "`loopwright mcp`")
    from loopwright.features.editor.gateway import serve

    asyncio.run(serve(repos or ["."]))


COMMANDS: Commands = {"Start a run": [mcp]}
