"""A conversation from one iteration to the next."""

import itertools
import json
from collections import Counter

from harness import FIX

from loopwright.activities.agent import tools
from loopwright.domain.agent.schema import USE_TOOL
from loopwright.domain.runs.requests import AgentRequest
from loopwright.testing import Reply, answer, bash, by_turn, call, say, steps


async def test_paused_and_empty_replies_leave_a_valid_conversation(real_flow):
    real_flow.script(
        maker=steps(say("Wait.", "pause_turn"), say(" "), Reply([]), FIX, say("Ok", "stop_sequence"))
    )
    result = await real_flow.run()
    assert (result.status, result.iterations) == ("verified", 3)


async def test_the_turn_limit_ends_an_iteration_and_counts_outlast_continuing_as_new(real_flow, monkeypatch):
    monkeypatch.setattr(tools, "REPORT_SECONDS", 0)  # As with a slow model, each call has its own activity.
    real_flow.local_activities = False
    real_flow.script(maker=lambda request: bash(f"echo {request.turn} >> log"))
    # Pinned, since a move to another tier would begin a new conversation.
    result = await real_flow.run(max_turns=4, max_iterations=3, history_events=20, model="claude-sonnet-5-6")

    assert (result.status, result.iterations) == ("max_iterations", 3)
    assert (
        len(real_flow.requests("maker")) == 12 and "limit of 4 turns" in real_flow.requests("maker")[4].last
    )
    assert real_flow.show(result, "log").split() == [str(turn) for turn in range(12)]
    assert sum(cost.calls for cost in result.costs if cost.role == "maker") == 12
    continued = Counter(
        history.events[0].workflow_execution_started_event_attributes.workflow_type.name
        for history in await real_flow.histories(result.id)
        if history.events[-1].HasField("workflow_execution_continued_as_new_event_attributes")
    )
    assert continued["Goal"] >= 2 and continued["Agent"] >= 3


async def test_quick_calls_share_an_activity_and_stop_at_the_turn_limit(real_flow, bwrap, monkeypatch):
    monkeypatch.setattr(tools, "REPORT_SECONDS", 600)
    real_flow.local_activities = False
    real_flow.script(maker=lambda request: bash(f"echo {request.turn} | tee -a log"))
    result = await real_flow.run(max_turns=5, max_iterations=1)

    assert len(real_flow.requests("maker")) == 5 and real_flow.show(result, "log").split() == list("01234")
    scheduled = [
        event.activity_task_scheduled_event_attributes.activity_type.name
        for history in await real_flow.histories(result.id)
        for event in history.events
    ]
    assert scheduled.count(USE_TOOL.name) == 1


async def test_a_maker_delegates_to_a_cheaper_agent_down_to_a_depth(real_flow):
    depth = itertools.count(1)
    real_flow.script(
        maker=by_turn(call("delegate", task="Write 42"), "Done."),
        assistant=by_turn(lambda _: call("delegate", task=f"Level {next(depth)}"), FIX, "It is written."),
    )
    result = await real_flow.run(max_depth=1)

    first, refused, _ = real_flow.requests("assistant")
    assert first.model == "claude-haiku-5-5" and "delegate" not in first.tools and "depth" in refused.last
    assert result.status == "verified" and "It is written." in real_flow.requests("maker")[1].last


async def test_an_answer_is_held_to_its_schema(real_flow):
    schema = {"type": "object", "properties": {"n": {"type": "integer", "minimum": 5}}, "required": ["n"]}
    real_flow.script(assistant=steps(answer({"n": 1}), answer({"n": 7})))
    result = await real_flow.run("Count", AgentRequest, output_schema=schema)
    assert (result.status, json.loads(result.answer)) == ("completed", {"n": 7})


async def test_a_refused_host_is_named_to_the_maker_and_in_the_result(real_flow, bwrap):
    real_flow.script(maker=by_turn(bash("getent hosts api.example; echo 42 > answer.txt"), "Done."))
    result = await real_flow.run()

    advice = 'The sandbox refused api.example. To allow it, add "api.example" to `allow_hosts`'
    assert advice in real_flow.requests("maker")[1].last
    assert [each.host for each in result.refused_hosts] == ["api.example"]
    assert advice in result.refused_hosts[0].reason
