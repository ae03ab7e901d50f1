"""The order of pieces, and what becomes of a fan-out when some of them fail."""

import pytest

from loopwright.activities.fanout import FanOutActivities
from loopwright.features.fanout.schema import FanOutRequest, Plan
from loopwright.testing import bash, by_turn


@pytest.fixture
def fan_out(flow):
    """Each piece's goal is the command that its maker runs."""
    flow.add(FanOutActivities(flow.fakes.store))
    flow.script(maker=by_turn(lambda request: bash(request.goal), "Done."))

    async def run(*pieces, **options):
        flow.fakes.prepare = lambda spec: setattr(spec, "plan", Plan(pieces=pieces))
        return await flow.run("Do it all", FanOutRequest, checks=[], plan_text="given", **options)

    return run


def piece(name, command, *after, checks=()):
    return {"id": name, "goal": command, "after": after, "checks": checks}


async def test_work_passes_through_a_piece_that_had_nothing_to_change(flow, fan_out):
    pieces = piece("a", "touch a"), piece("b", "true", "a", checks=["test -e a"]), piece("c", "cp a c", "b")
    result = await fan_out(*pieces, max_iterations=1)
    assert (result.status, flow.show(result, "c")) == ("verified", "")


async def test_pieces_that_pass_alone_can_fail_together(fan_out):
    result = await fan_out(
        piece("a", "touch a", checks=["test -e a", "test ! -e b"]),
        piece("b", "touch b", checks=["test -e b", "test ! -e a"]),
    )
    assert result.status == "unverified" and "not together" in result.reason


async def test_a_failed_piece_is_reported_and_sinks_only_what_needs_it(flow, fan_out):
    result = await fan_out(
        piece("bad", "touch bad", checks=["false"]),
        piece("good", "touch good"),
        piece("late", "true", "bad"),
        max_iterations=1,
    )

    assert result.status == "max_iterations"
    assert "bad (max_iterations" in result.reason and "late (" in result.reason
    assert flow.fakes.changed(flow.fakes.branches[result.branch]) == ["good"]
    (failed,) = (child for child in flow.fakes.children(result.id) if child.status == "max_iterations")
    assert flow.fakes.changed(failed.commit) == ["bad"]
