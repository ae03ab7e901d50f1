"""pydantic-ai's worker, for the address and task queue in its arguments. It ends when its input does."""

import asyncio
import json
import sys

from pydantic_ai.durable_exec.temporal import PydanticAIPlugin
from temporalio.client import Client
from temporalio.worker import Worker

from benchmarks.peers.pydantic_workflow import PeerAgent


async def serve(address: str, queue: str) -> None:
    client = await Client.connect(address, plugins=[PydanticAIPlugin()])
    async with Worker(client, task_queue=queue, workflows=[PeerAgent]):
        print(json.dumps("ready"), flush=True)
        await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(serve(*sys.argv[1:]))
