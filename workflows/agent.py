"""One conversation: ask the model, run its tools, repeat. Every role is this workflow."""

from typing import cast

from pydantic import ValidationError
from temporalio import workflow

from loopwright.activities.agent.conversations import AnswerActivities
from loopwright.activities.agent.models import ModelActivities
from loopwright.activities.agent.tools import ToolActivities
from loopwright.activities.runtime.workspaces import WorkspaceActivities
from loopwright.domain.agent.schema import AgentResult, AnswerInput, Prompt, ToolResult, TurnResult
from loopwright.domain.agent.task import AgentTask
from loopwright.domain.runs.control import WaitReason
from loopwright.domain.runs.details import agent_details
from loopwright.domain.runs.requests import AgentRequest
from loopwright.domain.runs.schema import ChildInput, SaveWorkInput
from loopwright.domain.runs.status import Ending, RunStatus
from loopwright.workflows.runtime.calls import call, child, history_is_long, temporary_worktree
from loopwright.workflows.runtime.run import RunWorkflow

_ANSWERS = 3


@workflow.defn(failure_exception_types=[ValidationError, TypeError])
class AgentWorkflow(RunWorkflow):
    @workflow.run
    async def run(self, request: AgentTask | AgentRequest | ChildInput) -> AgentResult | RunStatus:
        if isinstance(request, AgentTask):
            result = await self._converse(request)
            _show(request, f"ended as {result.stop}. {result.reason}")
            return result
        return await self.run_once(request, self._on_its_own)

    @staticmethod
    async def ask(task: AgentTask, summary: str) -> AgentResult:
        """Run an agent as a child of the calling workflow."""
        return cast(AgentResult, await child(AgentWorkflow.run, task, task.run, task.name, summary))

    async def _on_its_own(self) -> Ending:
        opened, solo = self.state.opened, self.state.opened.solo
        assert solo
        self.note("step", solo.role)
        async with temporary_worktree(
            opened.run, "make" if solo.isolated else "agent", opened.start.commit
        ) as workspace:
            task = AgentTask.new(opened, solo.role, solo.role, workspace, Prompt(template="task"))
            task.conversation.model, task.conversation.persona = solo.model, solo.persona
            try:
                return await self._get_an_answer(task, solo.structured)
            finally:
                if solo.isolated:
                    request = SaveWorkInput(run=opened.run, workspace=workspace, label="an agent's work")
                    work = await call(
                        WorkspaceActivities.save_work,
                        request,
                        "commit the work",
                        workspace.queue,
                        cleanup=True,
                    )
                    self.state.status.commit, self.state.status.branch = work.commit, work.branch

    async def _get_an_answer(self, task: AgentTask, structured: bool) -> Ending:
        """An answer that does not fit its schema goes back, a bounded number of times."""
        for attempt in range(2, _ANSWERS + 2):
            again = ", asked again for a valid answer" if task.message else ""
            result, problem = await self.ask(task, f"{task.conversation.role}{again}"), ""
            if structured and result.stop == "done":
                answered = AnswerInput(run=task.run.key, answer=result.output)
                problem = await call(
                    AnswerActivities.check_answer, answered, "check the answer against its schema"
                )
            if not problem:
                self.state.submission = result.submission or result.output
                return result.ending()
            task.name, task.conversation = f"{task.conversation.role}-{attempt}", result.conversation
            task.message = Prompt(template="invalid", values={"problem": problem})
        return Ending(status="error", reason=f"The agent gave no valid answer: {problem}")

    async def _converse(self, task: AgentTask) -> AgentResult:
        reply = None
        while task.turns < task.max_turns:
            reply = reply or await self._take_turn(task)
            if result := task.after_reply(reply):
                return result
            await self._wait(task, reply)
            results = await self._use_tools(task, reply)
            if results and (result := task.after_tools(results)):
                return result
            reply = results[-1].reply if results else None
            if not reply and history_is_long(task.run) and workflow.cancellation_reason() is None:
                workflow.continue_as_new(task)
        return task.end("turn_limit", f"it reached the limit of {task.max_turns} turns")

    async def _take_turn(self, task: AgentTask) -> TurnResult:
        message, turn = task.next_message(), task.next_turn()
        turn.message, label = message, f"turn {task.turns + 1}"
        told = ", ".join(each.template for each in message.prompts) if message else ""
        _show(task, f"asking the model for {label}")
        return await call(
            ModelActivities.reply, turn, f"{told} prompt → {label}" if told else label, task.workspace.queue
        )

    async def _wait(self, task: AgentTask, reply: TurnResult) -> None:
        """If the call could not be made, wait here for the reason to pass: activities never wait."""
        if reply.hold:
            _show(task, f"waiting. {reply.hold.reason or 'The run is paused.'}")
            await self.hold(task.run, reply.hold)
        elif reply.seconds:
            why = "wait to try the API again" if reply.reason else "wait for its turn"
            _show(task, reply.reason or why)  # not in the summary: the API's words can quote a request
            await workflow.sleep(reply.seconds, summary=why)

    async def _use_tools(self, task: AgentTask, reply: TurnResult) -> list[ToolResult]:
        results: list[ToolResult] = []
        for index, summary in enumerate(reply.calls):
            first = task.next_call(reply, index)
            if (
                index == len(reply.calls) - 1
                and task.goes_on_after(results)
                and not history_is_long(task.run)
            ):
                first.then = task.next_turn()
            label = f"{summary} → turn {task.turns + 1}" if first.then else summary
            _show(task, label)
            result = await call(ToolActivities.use_tool, first, label, task.workspace.queue)
            if result.question:
                again = task.next_call(reply, index)
                _show(task, f"waiting. {result.question}")
                again.decision = await self.hold(
                    task.run, WaitReason(kind="approval", reason=result.question)
                )
                result = await call(ToolActivities.use_tool, again, summary, task.workspace.queue)
            elif result.delegation:
                again = task.next_call(reply, index)
                again.delegated = await self.ask(task.delegate(result.delegation), "a delegated task")
                result = await call(ToolActivities.use_tool, again, summary, task.workspace.queue)
            results.append(result)
        return results


def _show(task: AgentTask, doing: str) -> None:
    workflow.set_current_details(agent_details(task, doing))
