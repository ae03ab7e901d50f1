"""Pieces, rivals and delegates, under one budget and one set of signals."""

import threading
import uuid

import pytest
from fanout_plans import fan_out, piece
from harness import processes, until

from loopwright import Client
from loopwright.testing import Reply, bash, by_turn

pytestmark = pytest.mark.usefixtures("lean")


async def test_signals_reach_every_child_and_cancel_stops_them_all(world):
    marker, go = f"600.{uuid.uuid4().int % 10**9}", threading.Event()
    sleep = bash(f"touch half; sleep {marker[:5]}''{marker[5:]}")
    world.script(maker=by_turn(lambda request: Reply(bash("true").content, "tool_use", stall=go), sleep))
    run = await fan_out(world, *(piece(name, "true") for name in "abc"), agents_at_once=2)
    await until(lambda: len(world.model.requests) == 2)
    await run.steer("All of you")
    go.set()
    await until(lambda: len(processes(f"sleep {marker}")) == 2)
    result = await run.cancel()

    assert result.status == "cancelled" and [child.status for child in result.children] == ["cancelled"] * 2
    assert ["All of you" in request.last for request in world.model.requests] == [False, False, True, True]
    assert processes(marker) == [] and "half" in await (await Client().get(result.children[0].id)).diff()
