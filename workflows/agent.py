"""The Agent workflow, which runs one conversation in any role.

Roles differ only in their prompt, tools, model and schema. The conversation is in the store, so the history
holds only positions in it, and `AgentTask` decides what follows each reply. All waiting happens here, since
only a workflow can wait for days at no cost.

A turn's last tool call and the next model call share one activity, unless there is something to decide
between them. They are still two effects, so a retry repeats neither.

A turn of the built-in maker is one model call. A turn of an outside maker is one launch, which lasts until it
exits or is stopped. Both give a `TurnResult`, so the loop treats them alike, and a paused run holds no
process.
"""

from temporalio import workflow

from loopwright.domain.agent import schema
from loopwright.domain.agent.task import AgentTask
from loopwright.domain.runs.context import WORK
from loopwright.domain.runs.control import WaitReason
from loopwright.domain.runs.details import agent_details
from loopwright.domain.runs.requests import AgentRequest
from loopwright.domain.runs.schema import SAVE_WORK, ChildInput, SaveWorkInput
from loopwright.domain.runs.status import Ending, RunStatus
from loopwright.domain.workspace.credentials import name_secrets
from loopwright.workflows.runtime.calls import INPUT_ERRORS, call, child, history_is_long, temporary_worktree
from loopwright.workflows.runtime.run import RunWorkflow
from loopwright.workflows.runtime.starting import entry_point

_ANSWERS = 3


@workflow.defn(name=AgentRequest.workflow, failure_exception_types=INPUT_ERRORS)
class AgentWorkflow(RunWorkflow):
    """One workflow type with two modes: a conversation inside a run, or a run that consists of one agent."""

    @entry_point
    async def run(self, request: AgentTask | AgentRequest | ChildInput) -> schema.AgentResult | RunStatus:
        if isinstance(request, AgentTask):
            return await AgentLoop(self, request).run()
        return await self.run_once(request, lambda: _run_alone(self))


async def ask_agent(task: AgentTask, summary: str) -> schema.AgentResult:
    """Run an agent's conversation as a child of the calling workflow."""
    return await child(AgentRequest.workflow, task, schema.AgentResult, task.run, task.name, summary)


class AgentLoop:
    """Ask the model, run the tools that it calls, and repeat until it stops."""

    def __init__(self, owner: RunWorkflow, task: AgentTask) -> None:
        self._owner, self._task = owner, task
        self._done_ahead: list[schema.ToolResult] = []

    async def run(self) -> schema.AgentResult:
        result = await self._converse()
        self._show(f"ended as {result.stop}. {result.reason}")
        return result

    async def _converse(self) -> schema.AgentResult:
        task, reply = self._task, None
        while task.turns < task.max_turns:
            reply = reply or await self._take_turn()
            if result := task.after_reply(reply):
                return result
            await self._wait(reply)
            results = await self._use_tools(reply)
            if results and (result := task.after_tools(results)):
                return result
            reply = results[-1].reply if results else None
            if not reply and history_is_long(task.run) and workflow.cancellation_reason() is None:
                workflow.continue_as_new(task)
        return task.end("turn_limit", f"it reached the limit of {task.max_turns} turns")

    async def _take_turn(self) -> schema.TurnResult:
        task = self._task
        message, turn = task.next_message(), task.next_turn()
        turn.message, label = message, f"turn {task.turns + 1}"
        prompts = ", ".join(each.template for each in message.prompts) if message else ""
        if task.is_outside:
            launch = schema.OutsideTurn(
                turn=turn, workspace=task.workspace, turns_left=task.max_turns - task.turns
            )
            self._show(summary := f"{task.run.maker} works, from {label}")
            return await call(schema.RUN_OUTSIDE_MAKER, launch, summary, task.workspace.queue)
        self._show(f"asking the model for {label}")
        summary = f"{prompts} prompt → {label}" if prompts else label
        return await call(schema.REPLY, turn, summary, task.workspace.queue)

    async def _wait(self, reply: schema.TurnResult) -> None:
        """Wait here if the call could not be made, because activities never wait."""
        if reply.hold:
            self._show(f"waiting. {reply.hold.reason or 'The run is paused.'}")
            await self._owner.hold(self._task.run, reply.hold)
        elif reply.seconds:
            why = "wait to try the API again" if reply.reason else "wait for its turn"
            self._show(reply.reason or why)  # The reason can quote a request, so no summary holds it.
            await workflow.sleep(reply.seconds, summary=why)

    async def _use_tools(self, reply: schema.TurnResult) -> list[schema.ToolResult]:
        task, results = self._task, list[schema.ToolResult]()
        for index, summary in enumerate(reply.calls):
            first = task.next_call(reply, index)
            is_last = index == len(reply.calls) - 1
            if (
                is_last
                and task.goes_on_after(results)
                and (self._done_ahead or not history_is_long(task.run))
            ):
                first.then, first.turns_left = task.next_turn(), task.turns_ahead
            result = await self._use_tool(first, summary)
            if result.question:
                again = task.next_call(reply, index)
                self._show(f"waiting. {result.question}")
                approval = WaitReason(kind="approval", reason=result.question)
                again.decision = await self._owner.hold(task.run, approval)
                result = await call(schema.USE_TOOL, again, summary, task.workspace.queue)
            elif result.delegation:
                again = task.next_call(reply, index)
                again.delegated = await ask_agent(task.delegate(result.delegation), "a delegated task")
                result = await call(schema.USE_TOOL, again, summary, task.workspace.queue)
            results.append(result)
        return results

    async def _use_tool(self, request: schema.ToolCall, summary: str) -> schema.ToolResult:
        """Quick calls share an activity, so the last one may have brought this result already."""
        if self._done_ahead:
            return self._done_ahead.pop(0)
        self._show(label := f"{summary} → turn {self._task.turns + 1}" if request.then else summary)
        result = await call(schema.USE_TOOL, request, label, self._task.workspace.queue)
        self._done_ahead = list(result.later)
        return result

    def _show(self, doing: str) -> None:
        workflow.set_current_details(agent_details(self._task, doing))


async def _run_alone(root: RunWorkflow) -> Ending:
    context, solo = root.context, root.context.solo
    assert solo
    root.note("step", solo.role)
    name, start = WORK if solo.isolated else "agent", context.start.commit
    async with temporary_worktree(context.run, name, start, keep=lambda: root.state.unsaved) as workspace:
        task = AgentTask.new(context, solo.role, solo.role, workspace, schema.Prompt(template="task"))
        task.conversation.model, task.conversation.persona = solo.model, solo.persona
        if solo.isolated:
            return await _get_a_commit(root, task, solo.structured)
        return await _get_an_answer(root, task, solo.structured)


async def _get_a_commit(root: RunWorkflow, task: AgentTask, structured: bool) -> Ending:
    """Ask the agent and commit its work. Send it back once if that would add a secret."""
    workspace = task.workspace
    for _ in range(2):
        try:
            ending = await _get_an_answer(root, task, structured)
        finally:
            request = SaveWorkInput(run=task.run, workspace=workspace, label="an agent's work")
            with root.saving():
                work = await call(SAVE_WORK, request, "commit the work", workspace.queue, cleanup=True)
            root.set_result(work.commit, work.branch)
        if not (ending.succeeded and (secrets := name_secrets(work.withheld))):
            return ending
        task.name = f"{task.conversation.role}-secrets"
        task.message = schema.Prompt(template="secrets", values={"secrets": secrets})
    reason = f"The agent kept what looks like a secret, which was not committed: {secrets}."
    return Ending(status="blocked", reason=f"{reason} Only a goal can ask you to allow one.")


async def _get_an_answer(root: RunWorkflow, task: AgentTask, structured: bool) -> Ending:
    """Ask the agent, and ask again a few times if its answer does not fit the schema."""
    name = task.name
    for attempt in range(2, _ANSWERS + 2):
        again = ", asked again for a valid answer" if task.message else ""
        result, problem = await ask_agent(task, f"{task.conversation.role}{again}"), ""
        task.conversation = result.conversation
        if structured and result.stop == "done":
            answered = schema.AnswerInput(run=task.run.key, answer=result.output)
            problem = await call(schema.CHECK_ANSWER, answered, "check the answer against its schema")
        if not problem:
            root.set_answer(result.submission or result.output)
            return result.ending()
        task.name = f"{name}-{attempt}"
        task.message = schema.Prompt(template="invalid", values={"problem": problem})
    return Ending(status="error", reason=f"The agent gave no valid answer: {problem}")
