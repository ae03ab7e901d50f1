"""The tutorial's scripted model, which knows two goals and one piece of feedback."""

import shlex

from loopwright.testing import demo
from loopwright.testing.request import Request
from loopwright.testing.script import Fault, Reply, Script, bash, by_turn, call, roles, say, verdict

_WEEKS = "Make the date parser accept ISO weeks"
_FEEDBACK = "Error messages must quote the bad text"
_ANY_FEEDBACK = "This feedback is met:"
_TIMES = "Add parse_time for times such as 14:30"
COMMANDS = (
    f'loopwright goal "{_WEEKS}" --check "python3 -m unittest" --id weeks',
    "loopwright diff weeks",
    f'loopwright continue weeks "{_FEEDBACK}"',
    "git merge loopwright/weeks",
    "loopwright memory show",
    f'loopwright goal "{_TIMES}" --id times',
    "loopwright diff times",
)

_QUOTING_PARSER = """\
from datetime import date


def parse(text):
    \"""Read an ISO 8601 date.\"""
    try:
        year, month, day = text.split("-")
        if month.startswith("W"):
            return date.fromisocalendar(int(year), int(month[1:]), int(day))
        return date(int(year), int(month), int(day))
    except ValueError:
        raise ValueError(f"not a date: {text!r}") from None
"""
_QUOTING_TEST = """
    def test_bad_date(self):
        with self.assertRaisesRegex(ValueError, "'tomorrow'"):
            parse("tomorrow")
"""
_TIME_PARSER = """\
from datetime import time


def parse_time(text):
    try:
        return time.fromisoformat(text)
    except ValueError:
        raise ValueError(%s) from None
"""
_TIME_TEST = """\
import unittest
from datetime import time


class ParseTime(unittest.TestCase):
    def test_hours_and_minutes(self):
        from times import parse_time

        self.assertEqual(parse_time("14:30"), time(14, 30))
"""


def script(request: Request) -> Reply | Fault | str:
    # A revision's prompt has the first goal too, so the later words are looked for first.
    stories = (
        (_TIMES, _ADDING_TIMES),
        (_FEEDBACK, _QUOTING),
        (_ANY_FEEDBACK, _NOTHING_KNOWN),
        (_WEEKS, demo.FIRST),
    )
    asked = request.task.casefold()
    return next((story for words, story in stories if words.casefold() in asked), _NOTHING_KNOWN)(request)


def _write(path: str, text: str, redirect: str = ">") -> str:
    return f"printf %s {shlex.quote(text)} {redirect} {path}"


def _add_times(request: Request) -> Reply:
    """Quote the bad text only if the feedback on the first goal is really in the prompt."""
    message = (
        'f"not a time: {text!r}"' if _FEEDBACK.casefold() in request.system.casefold() else '"not a time"'
    )
    return bash(f"{_write('times.py', _TIME_PARSER % message)} && {_write('test_times.py', _TIME_TEST)}")


def _trying(code: str, shows: str) -> Script:
    """Return a verifier that passes the work only if this code prints that text."""

    def judge(request: Request) -> Reply:
        if shows in request.last:
            return verdict(request, evidence=f"{code.partition('; ')[2]} gives {shows}.")
        return verdict(request, failing={"goal": f"{code} does not give {shows}."})

    return by_turn(bash(f"{demo.PYTHON} -c {shlex.quote(code)}"), judge)


_QUOTING = roles(
    maker=by_turn(
        bash(f"{_write('dates.py', _QUOTING_PARSER)} && {_write('test_dates.py', _QUOTING_TEST, '>>')}"),
        say("Errors now quote the text.\n\n```commit\nQuote the bad text in errors\n```"),
    ),
    verifier=_trying("import dates; dates.parse('2026-13')", "not a date: '2026-13'"),
)
_ADDING_TIMES = roles(
    maker=by_turn(_add_times, say("Added parse_time.\n\n```commit\nParse times of day\n```")),
    verifier=_trying("import times; print(times.parse_time('09:05'))", "09:05:00"),
)
_UNKNOWN = (
    "The tutorial's model is scripted, and knows only the tutorial's goals and feedback, word for word. "
    "To start afresh, type `exit` and then `loopwright tutorial`."
)
_NOTHING_KNOWN = roles(
    maker=call("report_blocked", reason=_UNKNOWN),
    verifier=lambda request: verdict(request, failing={"goal": _UNKNOWN}),
)
