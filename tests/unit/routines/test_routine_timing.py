from datetime import UTC, datetime, timedelta
from itertools import islice

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopwright.domain.common.errors import LoopwrightError
from loopwright.features.routines.schema.timing import read_timing

NEW_YEAR = datetime(2027, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    ("phrase", "cron"),
    [
        ("weekdays at 7am", "0 7 * * 1-5"),
        ("Every weekday at 7:30 PM", "30 19 * * 1-5"),
        ("daily at midnight", "0 0 * * *"),
        ("every day at noon", "0 12 * * *"),
        ("at 18:05", "5 18 * * *"),
        ("mondays, tues and thursdays at 9", "0 9 * * 1,2,4"),
        ("@weekly", "0 0 * * 1"),
        ("0 7 * * 1", "0 7 * * 1"),
    ],
)
def test_phrases(phrase, cron):
    assert read_timing(phrase, "UTC").cron == cron


@pytest.mark.parametrize(
    "text", ["", "soon", "daily at 13pm", "daily at 25", "0 0 31 2 *", "0 0 L * *", "* * * * * *", "every 0s"]
)
def test_what_is_no_schedule(text):
    with pytest.raises(LoopwrightError):
        read_timing(text, "UTC")


@pytest.mark.parametrize("zone", ["Mars/Olympus", "../etc", "Europe"])
def test_what_is_no_zone(zone):
    with pytest.raises(LoopwrightError, match="time zone"):
        read_timing("daily", zone)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.sampled_from(["*", "1", "7", "*/5", "1-3", "L", "2#1", "at", "9pm", "every", "mon", "٣"])))
def test_any_text_is_refused_or_fires_in_order(words):
    try:
        timing = read_timing(" ".join(words[:5]), "Europe/Paris")
    except LoopwrightError:
        return
    first, second = islice(timing.after(NEW_YEAR), 2)
    assert NEW_YEAR < first < second


def test_a_time_that_comes_twice_has_one_key():
    timing, first = read_timing("30 1 * * *", "America/New_York"), datetime(2027, 11, 7, 5, 30, tzinfo=UTC)
    assert (
        timing.key(first) == timing.key(first + timedelta(hours=1)) != timing.key(first + timedelta(days=1))
    )


def test_a_time_that_is_skipped_is_warned_of_and_not_promised():
    timing = read_timing("daily at 2:30am", "America/New_York")
    assert "02:30 on 2027-03-14" in timing.warnings(NEW_YEAR)[0]
    assert [each.day for each in islice(timing.after(datetime(2027, 3, 13, tzinfo=UTC)), 2)] == [13, 15]
    assert read_timing("daily at 7am", "America/New_York").warnings(NEW_YEAR) == []


def test_catching_up_reaches_over_a_weekend_and_not_much_further():
    assert timedelta(days=3) < read_timing("weekdays at 7am", "UTC").catch_up(NEW_YEAR) < timedelta(days=4)
    assert read_timing("every 15 minutes", "UTC").catch_up(NEW_YEAR) < timedelta(minutes=30)
