"""A conversation from one iteration to the next."""

from collections import Counter

from harness import FIX

from loopwright.testing import Reply, bash, say, steps


async def test_paused_and_empty_replies_leave_a_valid_conversation(real_flow):
    real_flow.script(
        maker=steps(say("Wait.", "pause_turn"), say(" "), Reply([]), FIX, say("Ok", "stop_sequence"))
    )
    result = await real_flow.run()
    assert (result.status, result.iterations) == ("verified", 3)


async def test_the_turn_limit_ends_an_iteration_and_counts_outlast_continuing_as_new(real_flow):
    real_flow.script(maker=lambda request: bash(f"echo {request.turn} >> log"))
    # Pinned, since a move to another tier would begin a new conversation.
    result = await real_flow.run(max_turns=8, max_iterations=3, history_events=20, model="claude-sonnet-5-6")

    assert (result.status, result.iterations) == ("max_iterations", 3)
    assert (
        len(real_flow.requests("maker")) == 24 and "limit of 8 turns" in real_flow.requests("maker")[8].last
    )
    assert real_flow.show(result, "log").split() == [str(turn) for turn in range(24)]
    assert sum(cost.calls for cost in result.costs if cost.role == "maker") == 24
    continued = Counter(
        history.events[0].workflow_execution_started_event_attributes.workflow_type.name
        for history in await real_flow.histories(result.id)
        if history.events[-1].HasField("workflow_execution_continued_as_new_event_attributes")
    )
    assert continued["Goal"] >= 2 and continued["Agent"] >= 9
