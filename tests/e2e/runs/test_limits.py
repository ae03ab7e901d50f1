"""A run that is cut short stops its command and keeps its work."""

import uuid

import pytest
from harness import processes

from loopwright.testing import bash

pytestmark = pytest.mark.usefixtures("lean")


async def test_the_deadline_stops_a_command_and_keeps_the_work(world):
    marker = f"sleep 600.{uuid.uuid4().int % 10**9}"
    world.script(maker=bash(f"echo half > work; {marker}"))
    result = await world.run(timeout=15)

    assert result.status == "timed_out"
    assert world.show(result, "work") == "half"
    assert processes(marker) == []
