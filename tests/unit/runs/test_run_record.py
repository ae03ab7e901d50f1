"""What the record tells a run's workflow."""

from datetime import timedelta

import pytest
import time_machine


async def test_time_in_which_no_worker_ran_is_reported(activities):
    run = await activities.open()
    supervision = run.state.supervision
    an_hour_on = supervision.counted_to + timedelta(hours=1)
    supervision.advance(an_hour_on)

    with time_machine.travel(an_hour_on):
        assert (await run.record()).asleep == pytest.approx(3600, abs=60)
