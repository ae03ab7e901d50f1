"""A user's program, which runs under the release as well, since it keeps to the documented Python API.

Each line on its input is a list of goals to run at once. It ends when its input does.
"""

import asyncio
import json
import sys
import time
from typing import Any

from temporalio.client import Client as TemporalClient

from loopwright import Client


async def timed(client: Client, options: dict[str, Any]) -> dict[str, Any]:
    """With `wait_at`, wait for the workflow at that address of Temporal, since polling would add load."""
    address, began = options.pop("wait_at", None), time.time()
    run = await client.goal(**options)
    if address:
        await (await TemporalClient.connect(address)).get_workflow_handle(run.id).result()
    status = await run.result()
    seconds = time.time() - began
    return status.model_dump(include={"status", "reason", "iterations"}) | {
        "began": began,
        "seconds": seconds,
    }


async def serve() -> None:
    client = Client()
    print(json.dumps("ready"), flush=True)
    while line := await asyncio.to_thread(sys.stdin.readline):
        goals = (timed(client, options) for options in json.loads(line))
        print(json.dumps(await asyncio.gather(*goals)), flush=True)


if __name__ == "__main__":
    asyncio.run(serve())
