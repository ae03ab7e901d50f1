"""Decides what the failed checks of a pull request's head call for."""

from datetime import datetime

from loopwright.features.following.logic.payloads import Check
from loopwright.features.following.schema.follower import RedCi
from loopwright.features.triage.logic.logs import read_log
from loopwright.features.triage.logic.signs import TIME_OUT, find_sign

# These are multiples of `backoff`.
_RERUN_SHOWS_WITHIN = 120
_SETTLES_WITHIN = 3600


def name_of(head: str, check: Check) -> str:
    return f"ci:{head}:{check.name}"


def is_settled(checks: list[Check], red: RedCi, now: datetime, backoff: float) -> bool:
    """Tell whether to act on the failures. GitHub shows a job's old result until its rerun is queued."""
    waited = (now - (red.since or now)).total_seconds() / backoff
    if any(check.has_failed and check.id in red.reran for check in checks) and waited < _RERUN_SHOWS_WITHIN:
        return False
    return all(check.result for check in checks) or is_overdue(red, now, backoff)


def is_overdue(red: RedCi, now: datetime, backoff: float) -> bool:
    """A check may wait for ever, as for a person's approval."""
    return (now - (red.since or now)).total_seconds() >= _SETTLES_WITHIN * backoff


def excuse(log: str, log_at_base: str | None) -> str | None:
    """Say why the change is not to blame for a failure. `log_at_base` is None if the base passes."""
    report = read_log(log)
    if log_at_base is not None:
        before = read_log(log_at_base).messages
        if not before or report.messages.keys() <= before.keys():
            return "fails on the base too"
    signs = [find_sign(message) for message in report.messages.values() or [report.tail]]
    # A time-out where the base has none may well be a hang that the change brought.
    causes = [sign.cause for sign in signs if sign and sign.cause != TIME_OUT]
    return f"fails for {causes[0]}, which no change to the code mends" if len(causes) == len(signs) else None
