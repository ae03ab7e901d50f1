"""pydantic-ai's workflow. The agent is passed through Temporal's sandbox, so that it is built only once."""

from temporalio import workflow

with workflow.unsafe.imports_passed_through():
    from pydantic_ai import UsageLimits
    from pydantic_ai.durable_exec.temporal import PydanticAIWorkflow

    from benchmarks.peers.pydantic_agent import agent


@workflow.defn
class PeerAgent(PydanticAIWorkflow):
    __pydantic_ai_agents__ = (agent,)

    @workflow.run
    async def run(self, task: str) -> str:
        return (await agent.run(task, usage_limits=UsageLimits(request_limit=None))).output
