"""Decides what the failed checks of a pull request's head call for.

Failed jobs of Actions first run once more, and one that then passes is a flake. Other CI cannot be run again,
and gives only its summary. A failure that has an excuse, or needs a person, is only reported to the owner.
The rest become one round.
"""

import re
from collections import Counter
from datetime import datetime

from loopwright.features.following.logic.payloads import Check
from loopwright.features.following.schema.follower import RedCi
from loopwright.features.triage.logic.logs import read_log
from loopwright.features.triage.logic.logs.lines import streams
from loopwright.features.triage.logic.signs import TIME_OUT, error_line, find_sign

# These are multiples of `backoff`.
_RERUN_SHOWS_WITHIN = 120
_SETTLES_WITHIN = 3600

_PERSONS_CHECK = re.compile(r"\b(?:cla|dco|easycla|cla_?(?:assistant|bot))\b", re.IGNORECASE)
_PERSONS_TASK = re.compile(
    r"contributor licen[cs]e agreement|\b(?:requires?|required|needs?|awaiting|waiting for) "
    r"(?:\w+ ){0,2}(?:approval|authori[sz]ation)|\b(?:approval|authori[sz]ation) (?:is )?required",
    re.IGNORECASE,
)
_STEP_FAILED = re.compile(r"^(?:##\[error\])?Process completed with exit code.*", re.MULTILINE)
_STEP_HEADING = re.compile(r"^##\[group\]Run (?s:.*?)^##\[endgroup\]", re.MULTILINE)
# Two runs of one failure differ in these: places in a file, durations, hashes, and the number of files.
_INCIDENTAL = re.compile(
    r"(?<=\w):\d+|^\d+:\d+|\(\d+,\d+\)|\bline \d+|\b\d[\d.]{0,20} ?(?:m?s|sec(?:ond)?s?)\b|"
    r"\b(?:0x)?(?=\d*[a-f])[0-9a-f]{7,}\b|\b\d+ (?:source )?files?\b"
)
_DIAGNOSTIC = re.compile(r"(?:--> )?\S+\.\w+(?::\d+|\(\d+,\d+\))|\d+:\d+ +error\b")


def name_of(head: str, check: Check) -> str:
    return f"ci:{head}:{check.name}"


def needs_a_person(check: Check) -> bool:
    """No commit signs an agreement or gives an approval. A long text is a log, which may say anything."""
    says_so = len(check.text) < 500 and _PERSONS_TASK.search(check.text)
    return check.result == "action_required" or bool(says_so or _PERSONS_CHECK.search(check.name))


def is_settled(checks: list[Check], red: RedCi, now: datetime, backoff: float) -> bool:
    """Tell whether to act on the failures. GitHub shows a job's old result until its rerun is queued."""
    waited = (now - (red.since or now)).total_seconds() / backoff
    if any(check.has_failed and check.id in red.reran for check in checks) and waited < _RERUN_SHOWS_WITHIN:
        return False
    return all(check.result or needs_a_person(check) for check in checks) or is_overdue(red, now, backoff)


def is_overdue(red: RedCi, now: datetime, backoff: float) -> bool:
    """A check may wait for ever, as for a person's approval."""
    return (now - (red.since or now)).total_seconds() >= _SETTLES_WITHIN * backoff


def excuse(log: str, logs_at_base: list[str]) -> str | None:
    """Say why the change is not to blame for a failure. When in doubt, it is."""
    if (failures := _failures(log)) and any(failures <= _failures(each) for each in logs_at_base):
        return "fails on the base too"
    report = read_log(log)
    # A linter's "MAX_SIZE is not defined" reads like a missing variable.
    if not report.messages and any(map(_DIAGNOSTIC.match, _failed_step(log))):
        return None
    signs = [find_sign(message) for message in report.messages.values() or [report.tail]]
    # A time-out where the base has none may well be a hang that the change brought.
    causes = [sign.cause for sign in signs if sign and sign.cause != TIME_OUT]
    return f"fails for {causes[0]}, which no change to the code mends" if len(causes) == len(signs) else None


def _failures(log: str) -> Counter[tuple[str, ...]]:
    """Count each failed test with its error or, where no test is named, each line of the failed step."""
    tests = [(test, error_line(message)) for test, message in read_log(log).messages.items()]
    found = tests or [("", line) for line in _failed_step(log)]
    return Counter((test, *_INCIDENTAL.sub("", line).split()) for test, line in found)


def _failed_step(log: str) -> list[str]:
    """Return what the steps that failed printed, or the whole of a log that has no steps."""
    *failed, rest = _STEP_FAILED.split(log)
    printed = "\n".join(_STEP_HEADING.split(part)[-1] for part in failed or [rest])
    return [line.strip() for stream in streams(printed)[0] for line in stream if line.strip()]
