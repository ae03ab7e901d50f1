"""Whether an answer is the expected one. All of it must match, so a list of guesses never does."""

import json
import re
from decimal import Decimal
from unicodedata import normalize

from loopwright.domain.common.text import one_line
from loopwright.domain.runs.status import Ending
from loopwright.domain.verify.verdicts import Verification
from loopwright.features.evals.logic.suites import EvalCase
from loopwright.features.evals.schema.results import Grade

_GRADED_STATUSES = ("completed", "stalled", "blocked")

_FENCED = re.compile(r"```[\w-]*\n(.*)\n\s*```", re.S)
_WRAPPERS = {'""', "''", "``", "**", "“”", "‘’"}
_DEEPEST_WRAPPING = 12
_NUMBER = re.compile(
    r"(?P<sign>[-+]?)(?:(?P<before>[$€£¥₹])[ \xa0]?)?"
    r"(?P<digits>[-+]?(?:(?:[1-9]\d{0,2}(?P<gap>[,\u2009\u202f\xa0])\d{3}(?:(?P=gap)\d{3})*|[1-9]\d*|0)(?:\.\d+)?|\.\d+))"
    r"(?P<power>e[-+]\d{1,3})?[ \xa0\u202f]?(?P<after>[$€£¥₹%])?",
    re.ASCII,
)
"""Leading zeros are refused, as 007 is a code. An exponent needs its sign, as 12e3 may be a commit."""


def grade_answer(case: EvalCase, made: Ending, answer: str | None) -> tuple[Grade, str] | None:
    """Return None if the case's checks or rubric have to decide."""
    if made.status not in _GRADED_STATUSES:
        return "error", made.reason
    if case.expected is not None and not matches(case.expected, answer or ""):
        return "failed", f"It answered: {one_line(answer, 300)}" if answer else f"No answer. {made.reason}"
    return None if case.checks or case.rubric else ("passed", "The answer is right.")


def grade_work(judged: Ending, evidence: Verification | None) -> tuple[Grade, str]:
    if judged.succeeded:
        return "passed", judged.reason
    if evidence and (evidence.outcome != "unverified" or evidence.guard.concerns):
        return "failed", judged.reason
    return "error", judged.reason


def matches(expected: str, answer: str) -> bool:
    expected, answer = _bare(expected), _bare(answer)
    if (wanted := _document(expected)) is not None:
        return wanted == _document(answer)
    if (first := _number(expected)) and (second := _number(answer)):
        units = {first[1], second[1]}
        return first[0] == second[0] and (len(units) == 1 or ("" in units and "%" not in units))
    return _folded(expected) == _folded(answer)


def _bare(text: str) -> str:
    text = text.strip()
    if fenced := _FENCED.fullmatch(text.replace("\r\n", "\n")):
        text = fenced[1].strip()
    for _ in range(_DEEPEST_WRAPPING):
        if len(text) > 2 and text[0] + text[-1] in _WRAPPERS and text[1:-1].strip():
            text = text[1:-1].strip()
        elif len(text) > 1 and text[-1] == "." and text[-2] != ".":
            text = text[:-1].strip()
    return text


def _folded(text: str) -> str:
    return " ".join(normalize("NFC", text.casefold()).replace("−", "-").split())


def _number(text: str) -> tuple[Decimal, str] | None:
    """Return the amount, and its currency or per cent sign."""
    found = _NUMBER.fullmatch(text.lower().replace("−", "-"))
    if not found or (found["sign"] and found["digits"][0] in "-+"):
        return None
    digits = re.sub(r"[,\s]", "", found["digits"])
    amount = Decimal(found["sign"] + digits + (found["power"] or ""))
    return amount, (found["before"] or "") + (found["after"] or "")


def _document(text: str) -> object:
    """Parse a JSON list or object into a form where 1.0 equals 1 and `true` does not."""
    if not text.startswith(("[", "{")):
        return None
    try:
        return json.loads(text, parse_int=_amount, parse_float=_amount, object_pairs_hook=_members)
    except (ValueError, ArithmeticError, RecursionError):
        return None


def _amount(digits: str) -> tuple[Decimal]:
    return (Decimal(digits),)


def _members(pairs: list[tuple[str, object]]) -> dict[str, object]:
    if len(members := dict(pairs)) < len(pairs):
        raise ValueError("a key given twice is two guesses")
    return members
