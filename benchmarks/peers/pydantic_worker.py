"""pydantic-ai's worker, for the address and task queue in its arguments. It ends when its input does."""

import asyncio
import json
import sys

from pydantic_ai.durable_exec.temporal import PydanticAIPlugin
from temporalio.client import Client
from temporalio.worker import Worker
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

from benchmarks.peers.pydantic_workflow import PeerAgent


async def serve(address: str, queue: str) -> None:
    client = await Client.connect(address, plugins=[PydanticAIPlugin()])
    runner = SandboxedWorkflowRunner(SandboxRestrictions.default.with_passthrough_modules("benchmarks"))
    async with Worker(client, task_queue=queue, workflows=[PeerAgent], workflow_runner=runner):
        print(json.dumps("ready"), flush=True)
        await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(serve(*sys.argv[1:]))
