"""The worker begins an agent's next call before the workflow asks for it."""

import asyncio
import itertools

import pytest
from temporalio.activity import ActivityCancellationDetails
from temporalio.testing import ActivityEnvironment

from loopwright.activities.agent import tools
from loopwright.activities.runtime.effects import Effects
from loopwright.domain.agent.connectors import McpTool
from loopwright.domain.agent.schema import Conversation, Prompt, ToolResult, TurnResult
from loopwright.domain.agent.task import AgentTask, call_after
from loopwright.domain.common.errors import Unavailable
from loopwright.domain.runs.context import Run
from loopwright.domain.workspace.environment import Workspace
from loopwright.testing import bash, by_turn

ONE = TurnResult(kind="tools", calls=["bash"], position=7)
REPLIES = [
    ONE,
    TurnResult(kind="tools", calls=["bash", "bash"], position=8),
    TurnResult(kind="tools", calls=["bash"], position=9, full=True),
    TurnResult(kind="done"),
    TurnResult(kind="later"),
]


def next_call(task, reply):
    """Do as the workflow does with a reply."""
    if task.after_reply(reply) or not reply.calls:
        return None
    call = task.next_call(reply, 0)
    if len(reply.calls) == 1 and task.goes_on_after([]):
        call.then, call.turns_left = task.next_turn(), task.turns_ahead
    return call.model_copy(deep=True)


def test_each_call_that_is_begun_ahead_is_the_one_that_the_task_then_makes():
    ahead = 0
    for limit, repeats, prints, last in itertools.product(
        range(1, 7), range(5), itertools.product("ab", repeat=3), REPLIES
    ):
        task = AgentTask(
            run=Run.model_construct(key="run", root_key="run", maker=""),
            name="maker",
            conversation=Conversation(key="run/maker", role="maker", model="m"),
            workspace=Workspace(key="work", run="run", queue="here", commit="c"),
            opening=Prompt(template="task"),
            max_turns=limit,
        )
        for _ in range(repeats):
            task.after_tools([ToolResult(fingerprint="a")])
        begun, results = next_call(task, ONE), []
        for fingerprint, reply in zip(prints, (ONE, ONE, last), strict=True):
            result = ToolResult(fingerprint=fingerprint, reply=reply if begun.then else None)
            if not (begun := call_after(begun, result, results)):
                break
            results.append(result)
            assert not task.after_tools([result])
            made = next_call(task, reply)
            assert made.model_dump(exclude={"turns_left"}) == begun.model_dump(exclude={"turns_left"})
            ahead += 1
    assert ahead > 500


@pytest.mark.parametrize("way_out", ["host", "connector"])
async def test_no_call_is_begun_ahead_where_a_cancel_could_not_take_it_back(activities, monkeypatch, way_out):
    monkeypatch.setattr(tools, "REPORT_SECONDS", 600)
    activities.script(maker=by_turn(bash("echo one"), bash("echo two"), "Done."))
    run = await activities.open()
    task = run.agent()
    call, spec = next_call(task, await run.turn(task)), await run.spec()
    if way_out == "host":
        monkeypatch.setattr(type(spec.site), "reaches_outside", True)
    else:
        spec.mcp_tools = [McpTool(server="mail", tool="send", description="", input_schema={})]

    result = await activities.call("use_tool", call)
    assert result.reply.calls and not result.later and len(activities.requests("maker")) == 2


class Work:
    """An effect that lasts until it is let go."""

    def __init__(self, effects, error=None):
        self.effects, self.error, self.starts = effects, error, 0
        self.began, self.go, self.ended = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def __call__(self):
        return await self.effects.once("run/1", "work", ToolResult, self._job)

    async def _job(self, _interrupted):
        self.starts += 1
        self.began.set()
        try:
            await self.go.wait()
        finally:
            self.ended.set()
        if self.error:
            raise self.error
        return lambda _: ToolResult(fingerprint="done")


@pytest.fixture
def effects(activities):
    return Effects(activities.store)


async def test_an_outage_that_falls_between_two_activities_reaches_the_second(effects):
    work = Work(effects, Unavailable("The disk is full."))
    assert await effects.step("run/1", "work", work, 0) is None
    work.go.set()
    await work.ended.wait()
    for _ in range(10):
        await asyncio.sleep(0)

    with pytest.raises(Unavailable):
        await effects.step("run/1", "work", work)
    assert work.starts == 1


async def test_stopping_a_workspace_ends_a_step_that_no_activity_has_joined(effects):
    await effects.step("run/1", "work", asyncio.Event().wait, 0)
    before = asyncio.all_tasks()
    await effects.stop("work")
    assert len(before - asyncio.all_tasks()) == 1


@pytest.mark.parametrize("is_asked_for", [True, False])
async def test_a_cancel_ends_a_joined_step_and_a_lost_attempt_does_not(effects, is_asked_for):
    work, joiner = Work(effects), ActivityEnvironment()
    await ActivityEnvironment().run(effects.step, "run/1", "work", work, 0)
    joined = asyncio.create_task(joiner.run(effects.step, "run/1", "work", work))
    await work.began.wait()
    await asyncio.sleep(0)
    joiner.cancel(ActivityCancellationDetails(cancel_requested=is_asked_for, not_found=not is_asked_for))
    await asyncio.wait([joined])

    assert work.ended.is_set() == is_asked_for
    await effects.stop()


def test_turns_share_an_activity_for_longer_in_a_crowd_but_not_for_ever():
    assert [tools._report_seconds(agents) for agents in (1, 4, 12, 2000)] == [1, 1, 3, 10]
