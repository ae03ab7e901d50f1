"""`loopwright mcp` as an editor starts it: in another folder, with few variables and no key."""

import os
import sys

import mcp
from harness import CHECK
from mcp.client.stdio import stdio_client

from loopwright import Client


async def test_a_backlog_is_handed_over_and_outlives_the_server(world, tmp_path):
    variables = {name: value for name, value in os.environ.items() if name.startswith("LOOPWRIGHT_")}
    arguments = ["-m", "loopwright", "mcp", "--repo", str(world.repo)]
    launch = mcp.StdioServerParameters(command=sys.executable, args=arguments, env=variables, cwd="/")
    world.stack.up()
    with (tmp_path / "stderr").open("w") as log:
        async with mcp.Client(stdio_client(launch, errlog=log)) as editor:
            assert len((await editor.list_tools()).tools) == 6
            widened = await editor.call_tool("start_goal", {"goal": "x", "allow_test_changes": True})
            assert widened.is_error and "`allow_test_changes` is not known" in widened.content[0].text
            started = await editor.call_tool(
                "start_backlog", {"tasks": [{"title": "Say 42", "checks": [CHECK]}]}
            )
            assert not started.is_error, started.content

    result = await (await Client().get(started.structured_content["id"])).result()
    assert result.succeeded and world.show(result.tasks[0], "answer.txt") == "42"
