"""pydantic-ai's agent: its durability capability, prompt caching, and retries left to Temporal."""

import asyncio

from anthropic import AsyncAnthropic
from pydantic_ai import Agent
from pydantic_ai.durable_exec.temporal import TemporalDurability
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.providers.anthropic import AnthropicProvider

from benchmarks.peers.task import MODEL


async def bash(command: str) -> str:
    """Run a shell command in the repository."""
    process = await asyncio.create_subprocess_exec(
        *("bash", "-c", command),
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    output, _ = await process.communicate()
    return output.decode()


agent = Agent(
    AnthropicModel(MODEL, provider=AnthropicProvider(anthropic_client=AsyncAnthropic(max_retries=0))),
    name="maker",
    instructions="Do the task with the bash tool.",
    tools=[bash],
    model_settings={"cache": True},
    capabilities=[TemporalDurability()],
)
