"""One conversation: ask the model, run its tools, repeat. Every role is this workflow."""

from pydantic import ValidationError
from temporalio import workflow

from loopwright.activities.conversations import Conversations
from loopwright.activities.models import Models
from loopwright.activities.tools import Tools
from loopwright.domain.agents import AgentResult, AgentTask, Message, Prompt, Reply, ToolResult
from loopwright.workflows.calls import call, history_is_long
from loopwright.workflows.member import Member


@workflow.defn(failure_exception_types=[ValidationError])
class Agent(Member):
    @workflow.run
    async def run(self, task: AgentTask) -> AgentResult:
        self._task = task
        if not task.steps:
            await self._brief()
        while task.turns < task.max_turns:
            if task.conversation.full and (result := await self._hand_over()):
                return result
            reply = await self._ask()
            if result := task.after_reply(reply):
                return result
            if reply.calls and (result := task.after_tools(await self._use_tools(reply))):
                return result
            if history_is_long(task.run) and workflow.cancellation_reason() is None:
                workflow.continue_as_new(task)
        return task.end("turn_limit", f"it reached the limit of {task.max_turns} turns")

    async def _brief(self) -> None:
        task = self._task
        prompts = [task.message] if task.conversation.begun else [task.opening, task.message]
        await self._tell(*prompts)

    async def _ask(self, text_only: bool = False) -> Reply:
        """One try. If it could not be made, wait here for the reason to pass: activities never wait."""
        task = self._task
        reply = await call(Models.reply, task.next_turn(text_only), f"turn {task.turns + 1}")
        if reply.hold:
            await self.hold(task.run, reply.hold)
        elif reply.seconds:
            await workflow.sleep(reply.seconds, summary=reply.reason or "wait for its turn")
        return reply

    async def _use_tools(self, reply: Reply) -> list[ToolResult]:
        task = self._task
        return [
            await call(Tools.use_tool, task.next_call(reply, index), summary, task.workspace.queue)
            for index, summary in enumerate(reply.calls)
        ]

    async def _hand_over(self) -> AgentResult | None:
        """Go on in a fresh conversation, with the goal restated by the harness and not by the summary."""
        task, summary = self._task, None
        if not task.overflowed:
            await self._tell(Prompt(template="summarise"))
            while (reply := await self._ask(text_only=True)).kind in ("held", "later", "fault"):
                if result := task.after_reply(reply):
                    return result
            summary = reply.text
        handover = task.start_afresh(summary)
        await self._tell(task.opening, task.message, handover)
        return None

    async def _tell(self, *prompts: Prompt | None) -> None:
        task = self._task
        said = [prompt for prompt in prompts if prompt]
        message = Message(run=task.run, conversation=task.conversation, source=task.next_key(), prompts=said)
        await call(Conversations.tell, message, ", ".join(prompt.template for prompt in said))
        task.conversation.begun = True
