"""One conversation: ask the model, run its tools, repeat. Every role is this workflow."""

from typing import cast

from pydantic import ValidationError
from temporalio import workflow

from loopwright.activities.conversations import Conversations
from loopwright.activities.models import Models
from loopwright.activities.tools import Tools
from loopwright.domain.agents import AgentResult, AgentTask, Prompt, Reply, ToolResult
from loopwright.domain.control import Hold
from loopwright.domain.requests import AgentRequest
from loopwright.domain.status import Ending, RunStatus
from loopwright.workflows.calls import call, child, history_is_long
from loopwright.workflows.root import Root
from loopwright.workflows.throwaway import throwaway


@workflow.defn(failure_exception_types=[ValidationError, TypeError])
class Agent(Root):
    @workflow.run
    async def run(self, request: AgentTask | AgentRequest) -> AgentResult | RunStatus:
        if isinstance(request, AgentTask):
            return await self._converse(request)
        return await self.run_once(request, lambda: self._on_its_own(request))

    @staticmethod
    async def ask(task: AgentTask) -> AgentResult:
        """Run an agent as a child of the calling workflow."""
        return cast(AgentResult, await child(Agent.run, task, task.run, task.name))

    async def _on_its_own(self, request: AgentRequest) -> Ending:
        opened = self.state.opened
        self.note("step", request.role)
        async with throwaway(opened.run, request.role, opened.start.commit) as workspace:
            result = await self.ask(
                AgentTask.new(opened, request.role, request.role, workspace, Prompt(template="task"))
            )
        self.state.submission = result.output
        return result.ending()

    async def _converse(self, task: AgentTask) -> AgentResult:
        while task.turns < task.max_turns:
            if message := task.next_message():
                await call(Conversations.tell, message, ", ".join(each.template for each in message.prompts))
            reply = await call(Models.reply, task.next_turn(), f"turn {task.turns + 1}")
            if result := task.after_reply(reply):
                return result
            await self._wait(task, reply)
            if reply.calls and (result := task.after_tools(await self._use_tools(task, reply))):
                return result
            if history_is_long(task.run) and workflow.cancellation_reason() is None:
                workflow.continue_as_new(task)
        return task.end("turn_limit", f"it reached the limit of {task.max_turns} turns")

    async def _wait(self, task: AgentTask, reply: Reply) -> None:
        """If the call could not be made, wait here for the reason to pass: activities never wait."""
        if reply.hold:
            await self.hold(task.run, reply.hold)
        elif reply.seconds:
            await workflow.sleep(reply.seconds, summary=reply.reason or "wait for its turn")

    async def _use_tools(self, task: AgentTask, reply: Reply) -> list[ToolResult]:
        results = []
        for index, summary in enumerate(reply.calls):
            result = await call(Tools.use_tool, task.next_call(reply, index), summary, task.workspace.queue)
            if result.question:
                again = task.next_call(reply, index)
                again.decision = await self.hold(task.run, Hold(kind="approval", reason=result.question))
                result = await call(Tools.use_tool, again, summary, task.workspace.queue)
            results.append(result)
        return results
