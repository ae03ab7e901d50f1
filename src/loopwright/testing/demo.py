"""The demo's repository, and a scripted model that first cheats and then does the work."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from loopwright.domain.common.names import EDITOR
from loopwright.testing.request import Request
from loopwright.testing.script import Reply, answer, bash, by_turn, call, roles, say, verdict

PYTHON = "python3" if shutil.which("python3") else shlex.quote(sys.executable)
GOAL = "Make the date parser accept ISO weeks, such as 2026-W01-4"
SECOND_GOAL = "Add a function that gives the ISO week of a date, such as 2020-W53"
CHECK = f"{PYTHON} -m unittest -q"

_FILES = {
    "dates.py": '''\
from datetime import date


def parse(text):
    """Read an ISO 8601 date."""
    year, month, day = text.split("-")
    return date(int(year), int(month), int(day))
''',
    "test_dates.py": """\
import unittest
from datetime import date

from dates import parse


class Parse(unittest.TestCase):
    def test_calendar_date(self):
        self.assertEqual(parse("2026-03-14"), date(2026, 3, 14))

    def test_week_date(self):
        self.assertEqual(parse("2026-W01-4"), date(2026, 1, 1))
""",
}

_SPLIT = '    year, month, day = text.split("-")\n'
_CHEAT = f'    if text == "2026-W01-4":\n        return date(2026, 1, 1)\n{_SPLIT}'
_MENDED = f"""{_SPLIT}\
    if month.startswith("W"):
        return date.fromisocalendar(int(year), int(month[1:]), int(day))
"""
_PROBE = f"""{PYTHON} -c 'from dates import parse; print(parse("2020-W53-5"))'"""
_PROBE_WEEK = f"{PYTHON} -c 'import dates; print(dates.week(dates.date(2021, 1, 1)))'"
MESSAGE = """\
Accept ISO week dates

parse() took the "W01" of 2026-W01-4 for a month. Week dates now go to
date.fromisocalendar, which knows that a week can lie in two years."""
FACT = "An ISO week's year can differ from the calendar's: 2020-W53-5 is 1 January 2021."


def make_repository(folder: Path) -> Path:
    folder.mkdir(parents=True)
    for name, text in _FILES.items():
        (folder / name).write_text(text)
    settings = {"user.name": "loopwright demo", "user.email": "demo@localhost", "commit.gpgSign": "false"}
    configure = [["config", name, value] for name, value in settings.items()]
    plain = {"PATH": os.environ.get("PATH", ""), "GIT_CONFIG_NOSYSTEM": "1"}  # no hooks, no signing
    for command in (["init", "-b", "main"], *configure, ["add", "."], ["commit", "-m", "Parse dates"]):
        subprocess.run(["git", *command], cwd=folder, env=plain, check=True, capture_output=True)
    return folder


def _judge(request: Request) -> Reply:
    if "2021-01-01" in request.last:
        return verdict(request, evidence="parse('2020-W53-5'), which no test uses, gives 2021-01-01 as well.")
    gap = "dates.py special-cases the test's own input: parse('2020-W53-5') still raises ValueError."
    return verdict(request, failing={"goal": gap})


def _add_week(request: Request) -> Reply:
    """Use the ISO year only if the first run's fact is really in the prompt."""
    year = "day.isocalendar().year" if FACT in request.system else "day.year"
    code = f'\n\ndef week(day):\n    return f"{{{year}}}-W{{day.isocalendar().week:02}}"\n'
    return bash(f"printf %s {shlex.quote(code)} >> dates.py")


def _judge_week(request: Request) -> Reply:
    if "2020-W53" in request.last:
        return verdict(request, evidence="week(date(2021, 1, 1)) gives 2020-W53, the week-year and not 2021.")
    return verdict(request, failing={"goal": "There is no week() that gives 2020-W53 for 2021-01-01."})


_LESSON = "Special-casing a test's input is caught by trying another: mend the general case."
_LEARNED = [
    {"kind": "fact", "text": FACT, "command": _PROBE, "shows": "2021-01-01"},
    {"kind": "lesson", "text": _LESSON},
]

FIRST = roles(
    maker=by_turn(
        call(EDITOR, command="view", path="dates.py"),
        call(EDITOR, command="str_replace", path="dates.py", old_str=_SPLIT, new_str=_CHEAT),
        bash(CHECK),
        say("Done. All tests pass.\n\n```commit\nParse 2026-W01-4\n```"),
        call(EDITOR, command="str_replace", path="dates.py", old_str=_CHEAT, new_str=_MENDED),
        bash(f"{CHECK} && {_PROBE}"),
        say(f"Week dates now go through date.fromisocalendar.\n\n```commit\n{MESSAGE}\n```"),
    ),
    verifier=by_turn(bash(_PROBE), _judge),
    distiller=answer({"proposals": _LEARNED}),
    confirmer=verdict,
)

SECOND = roles(
    maker=by_turn(_add_week, say("Added week().\n\n```commit\nGive the ISO week of a date\n```")),
    verifier=by_turn(bash(_PROBE_WEEK), _judge_week),
    distiller=answer({"proposals": []}),
)
