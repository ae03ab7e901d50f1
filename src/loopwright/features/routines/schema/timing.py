"""When a schedule fires: cron lines, intervals and a few phrases.

Intervals count from the epoch, and not from when the routine was applied.
"""

import contextlib
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from loopwright.domain.common.base import as_seconds
from loopwright.domain.common.errors import LoopwrightError

_WEEK = ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday")
_DAYS = {
    **dict.fromkeys(("", "day", "daily", "night", "nightly"), "* * *"),
    "weekday": "* * 1-5",
    "weekend": "* * 0,6",
    "week": "* * 1",
    "weekly": "* * 1",
    "month": "1 * *",
    "monthly": "1 * *",
}
_TIME = re.compile(r"(?:^| )(?:at )?(\d{1,2})(?::([0-5]\d))? ?([ap]m)?$")
_INTERVAL = re.compile(r"every (\d*) ?(s|m|h|(?:sec|second|min|minute|hour)s?)")
_YEAR = timedelta(days=366)

_ANY_DAY = datetime(2024, 1, 1, tzinfo=UTC)
"""CronSim needs a start even when it only parses a line."""


@dataclass(frozen=True)
class Calendar:
    """Fires when every field matches. Sunday is 0."""

    minutes: list[int]
    hours: list[int]
    days: list[int]
    months: list[int]
    weekdays: list[int]


@dataclass(frozen=True)
class Timing:
    zone: ZoneInfo
    cron: str = ""
    every: timedelta | None = None

    def after(self, moment: datetime) -> Iterator[datetime]:
        """Yield the firing times after `moment`, except those that a clock change skips."""
        if self.every:
            step = self.every.total_seconds()
            counts = itertools.count(int(moment.timestamp() // step) + 1)
            return (datetime.fromtimestamp(count * step, self.zone) for count in counts)
        times = self._local_times(moment)
        return (local for local in times if _exists(local) and local.timestamp() > moment.timestamp())

    def key(self, due: datetime) -> str:
        """Key by local time, so that a time that comes twice as clocks go back starts one run."""
        return (due if self.every else due.astimezone(self.zone).replace(tzinfo=None)).isoformat()

    def warnings(self, now: datetime) -> list[str]:
        if self.every or self.cron.split()[1] == "*":
            return []
        year = itertools.takewhile(lambda local: local < now + _YEAR, self._local_times(now))
        lost = next((local for local in year if not _exists(local)), None)
        if not lost:
            return []
        return [
            f"The clocks of {self.zone.key} skip {lost:%H:%M} on {lost:%Y-%m-%d}, so that firing is left "
            "out. Choose another hour, or the time zone UTC."
        ]

    def catch_up(self, now: datetime) -> timedelta:
        """Return a window that reaches back to the last missed firing, and to few before it."""
        times = list(itertools.islice(self.after(now), 200))
        gaps = (later - earlier for earlier, later in itertools.pairwise(times))
        return max(gaps, default=_YEAR) * 1.1 + timedelta(minutes=1)

    def calendars(self) -> list[Calendar]:
        """Cron fires if the day of the month or the weekday matches, which takes two calendars."""
        cron = CronSim(self.cron, _ANY_DAY)
        days, weekdays = sorted(cron.days), sorted({d % 7 for d in cron.weekdays if isinstance(d, int)})
        either = [(days, list(range(7))), (list(range(1, 32)), weekdays)]
        return [
            Calendar(sorted(cron.minutes), sorted(cron.hours), of_month, sorted(cron.months), of_week)
            for of_month, of_week in ([(days, weekdays)] if cron.day_and else either)
        ]

    def _local_times(self, moment: datetime) -> Iterator[datetime]:
        start = moment.astimezone(self.zone).replace(tzinfo=None)
        return (local.replace(tzinfo=self.zone) for local in CronSim(self.cron, start))


def read_timing(text: str, zone: str) -> Timing:
    try:
        tz = ZoneInfo(zone)
    except (KeyError, ValueError, OSError):
        raise LoopwrightError(f"{zone!r:.60} is not a time zone. Name one like Europe/Paris.") from None
    words = " ".join(text.lower().removeprefix("@").split()).replace("hourly", "every hour")
    if interval := _INTERVAL.fullmatch(words):
        return Timing(tz, every=timedelta(seconds=as_seconds(f"{interval[1] or 1}{interval[2][0]}")))
    cron = _phrase(words) or words
    with contextlib.suppress(CronSimError, StopIteration, AssertionError, TypeError, ValueError):
        parsed = CronSim(cron, _ANY_DAY)
        plain = min(parsed.days) > 0 and all(isinstance(day, int) for day in parsed.weekdays)
        if len(cron.split()) == 5 and plain and next(parsed):
            return Timing(tz, cron)
    raise LoopwrightError(
        f'{text!r:.80} is not a schedule. Write five cron fields, like "0 7 * * 1-5" (no L or #), '
        'or a phrase like "weekdays at 7am", "mondays at 18:30" or "every 15 minutes".'
    )


def _phrase(words: str) -> str | None:
    words = words.replace("midnight", "12am").replace("noon", "12pm")
    hour = minute = 0
    if not words or words.isdigit():
        return None
    if time := _TIME.search(words):
        hour, minute, words = int(time[1]), int(time[2] or 0), words[: time.start()]
        if time[3]:
            if not 1 <= hour <= 12:
                return None
            hour = hour % 12 + (12 if time[3] == "pm" else 0)
    words = re.sub(r"^(?:every|each|on) ", "", words).removesuffix("s")
    if words in _DAYS:
        return f"{minute} {hour} {_DAYS[words]}"
    names = [name.removesuffix("s") for name in re.split(r",? and |, ?", words)]
    days = [str(n) for name in names for n, day in enumerate(_WEEK) if name[2:] and day.startswith(name)]
    return f"{minute} {hour} * * {','.join(days)}" if len(days) == len(names) else None


def _exists(local: datetime) -> bool:
    return local.astimezone(UTC).astimezone(local.tzinfo).time() == local.time()
