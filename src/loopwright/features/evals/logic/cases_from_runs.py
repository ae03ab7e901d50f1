"""Turn a run into a case, and add it to a suite without disturbing the file's format."""

import keyword
import posixpath
import re
from dataclasses import dataclass, field

from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import one_line
from loopwright.domain.runs.spec import Spec
from loopwright.domain.runs.status import RunStatus
from loopwright.domain.verify.guard.change import Edit
from loopwright.domain.verify.guard.files import is_test, words_of
from loopwright.features.evals.logic.copies import FROM_RUN
from loopwright.features.evals.logic.mining.files import is_upkeep
from loopwright.features.evals.logic.mining.goals import interface, with_interface
from loopwright.features.evals.logic.suites import EvalCase, as_line, is_suite_heading, read_suite

BY_THE_GOAL = "- The goal is met in full, and its effect can be seen in the work or the answer"
_LONGEST_ANSWER = 80
"""A longer answer is prose, which no other attempt would match word for word."""
_PATCHED = re.compile(r'^diff --git .*? "?b/(.*?)"?$', re.M)
_NO_SUITE_YET = re.compile(r"None yet\. Name a JSON Lines file of cases here\.")


@dataclass(frozen=True)
class RunWork:
    status: RunStatus
    checks: list[str] = field(default_factory=list)
    allow_failing: list[str] = field(default_factory=list)
    rubric: str | None = None
    steering: list[str] = field(default_factory=list)
    failed_at_base: bool = False
    changes: dict[str, tuple[str, str | None]] = field(default_factory=dict)
    """Each file's text before and after. After is None if it is gone, large or not text."""
    data: list[str] = field(default_factory=list)
    """Of the changed files outside the tests' folders, only tests read these."""
    edits: str | None = None
    """If its owner edited it before merging, the patch, which is empty if it is not known."""

    def is_for_tests(self, path: str) -> bool:
        is_asked_for = posixpath.basename(path) in self.status.goal
        return (is_test(path) and not is_upkeep(path)) or (path in self.data and not is_asked_for)

    @property
    def tests_were_corrected(self) -> bool:
        """Tell whether its tests may ask for something that the owner rejected."""
        paths = _PATCHED.findall(self.edits or "")
        return self.edits is not None and (not paths or any(map(self.is_for_tests, paths)))

    def as_edits(self, tests: bool) -> list[Edit]:
        chosen = (each for each in self.changes.items() if self.is_for_tests(each[0]) == tests)
        return [Edit(path, before, after) for path, (before, after) in chosen if after is not None]


def check_replayable(run: RunStatus, spec: Spec) -> None:
    if spec.depth:
        problem = "is part of a larger run. Add that one"
    elif not run.ended:
        problem = f"is still {run.status}. Wait for it, or cancel it first"
    elif run.kind not in ("goal", "fanout", "agent"):
        problem = f"is of the kind `{run.kind}`, which sets no task for one agent. Add a goal"
    elif spec.snapshot:
        problem = "began from uncommitted edits, which a case cannot name. Commit them, and run it again"
    elif spec.untrusted:
        problem = "depends on text from outside, which a trial is not given. Write the case yourself"
    else:
        return
    raise LoopwrightError(f"{run.id} {problem}.")


def case_from(work: RunWork, expected: str | None, tests: bool | None) -> tuple[EvalCase, list[str]]:
    """Return the case, and remarks for its author. `tests` overrules the choice of hidden files."""
    run, verified = work.status, work.status.status == "verified"
    goal = "\n\n".join([run.goal, *work.steering])
    if work.checks:  # A trial's agent is shown nothing but the goal.
        goal += "\n\nThese commands must pass:\n" + "\n".join(f"- `{check}`" for check in work.checks)
    answer = (run.answer or "").strip()
    if expected is None and verified and not work.changes and answer == one_line(answer, _LONGEST_ANSWER):
        expected = answer or None
    if expected is None and run.status == "already_satisfied":
        raise LoopwrightError(f"{run.id} had nothing to do, so every attempt would pass. Add another run.")
    hidden, remarks = _hidden_tests(work, goal, tests) if verified and work.checks else ({}, [])
    if tests and not hidden:
        raise LoopwrightError(f"{run.id} has no verified tests that a check runs. Leave out --tests.")
    rubric = work.rubric
    if expected is None and not (rubric or work.failed_at_base):  # Hidden tests may pass at the base too.
        if not (work.checks or (verified and work.changes)):
            raise LoopwrightError(
                f"{run.id} has no check, rubric or short verified answer to grade by. Give --expected TEXT."
            )
        rubric = BY_THE_GOAL
        remarks.append("No check failed at its base, so a verifier will judge it by the goal.")
    if not verified and expected is None:
        remarks.append(f"The run ended as {run.status}, so nothing shows yet that the case can be passed.")
    case = EvalCase(
        id=run.id,
        goal=goal,
        expected=expected,
        checks=work.checks,
        allow_failing=work.allow_failing if work.checks else [],
        rubric=rubric,
        commit=run.base,
        hidden_files=hidden,
        tags=[f"{FROM_RUN}{run.id}"],
    )
    return case, remarks


def case_to_rehearse(work: RunWork) -> EvalCase:
    """Make a merged run's case. Its checks must fail without the work, so no verifier judges the goal."""
    source, tests = work.as_edits(tests=False), work.as_edits(tests=True)
    case, _ = case_from(work, None, bool(source and tests and work.status.status == "verified"))
    case.rubric = work.rubric
    case.goal = with_interface(case.goal, interface(source, tests) if case.hidden_files else {})
    return case


def appended(text: str, case: EvalCase, name: str) -> str:
    """Return the suite with one more case, keeping every character that it had."""
    if case.expected is not None and not case.expected.strip():
        raise LoopwrightError("The expected answer is blank. Give the answer, or leave it out.")
    (case,) = read_suite(as_line(case), "The new case")
    earlier = read_suite(text, name) if "{" in text else []
    for other in earlier:
        same_run = any(tag.startswith(FROM_RUN) and tag in case.tags for tag in other.tags)
        if same_run or (other.goal, other.commit) == (case.goal, case.commit):
            raise LoopwrightError(f"{name} has this case already, as `{other.id}` on line {other.line}.")
        if other.id == case.id:
            raise LoopwrightError(f"{name} has a case `{case.id}` on line {other.line}. Choose another --id.")
    newline, line = _newline(text), as_line(case)
    if text.lstrip().startswith("["):
        head, bracket, tail = text.rpartition("]")
        body = head.rstrip()
        comma = "," if body.endswith("}") else ""
        indent = found[1] if (found := re.search(r"^([ \t]*)\{", head, re.M)) else "  "
        longer = f"{body}{comma}{newline}{indent}{line}{newline}{bracket}{tail}"
    else:
        longer = text + line + newline if not text or text[-1] in "\r\n" else text + newline + line
    if read_suite(longer, name) != [*earlier, case]:
        raise LoopwrightError(f"Cannot tell where {name} ends. Remove the comments after its last case.")
    return longer


def replaced(text: str, old: EvalCase, new: EvalCase | None) -> str:
    """Return the suite with a case that was `appended` changed or, with None, taken out."""
    was, now = (as_line(read_suite(as_line(case), "The case")[0]) for case in (old, new or old))
    if new:
        return text.replace(was, now, 1)
    return re.sub(rf",\s*{re.escape(was)}|{re.escape(was)},?\s*", "", text, count=1)


def naming_suite(text: str, file: str) -> str:
    newline, named = _newline(text), f"`{file}`"
    if _NO_SUITE_YET.search(text):
        return _NO_SUITE_YET.sub(named, text, 1)
    for heading in re.finditer(r"^#+ +([^\r\n]*)", text, re.M):
        if is_suite_heading(heading[1]):
            return text[: heading.end()] + 2 * newline + named + text[heading.end() :]
    return (2 * newline).join([text.rstrip("\r\n"), "## Eval suite", named]) + newline


def _hidden_tests(work: RunWork, goal: str, wanted: bool | None) -> tuple[dict[str, str], list[str]]:
    """Tests are fair to another solution only if they use no word that this one made up."""
    changed = {path: texts for path, texts in work.changes.items() if work.is_for_tests(path)}
    tests = {path: after for path, (_, after) in changed.items() if after is not None}
    if not tests or wanted is False:
        return {}, []
    known, written = words_of(goal) | set(keyword.kwlist), set()
    for path, (before, after) in work.changes.items():
        known |= words_of(before)
        if path not in changed:
            new_name = "" if before else posixpath.splitext(posixpath.basename(path))[0]
            written |= words_of(f"{new_name} {after or ''}")
    used = words_of("\n".join(tests.values()))
    made_up = sorted(word for word in (written & used) - known if len(word) > 1 and not word.isdigit())
    if not wanted and work.tests_were_corrected:
        why = "its owner changed tests before merging it"
    elif not wanted and len(changed) == len(work.changes):
        why = "they are the work itself"
    elif not wanted and made_up:
        why = f"they use {one_line(', '.join(made_up))}, which the goal does not name"
    elif not wanted and len(tests) < len(changed):
        why = "some were removed, or are large or not text"
    else:
        return tests, [f"Its tests are hidden until grading: {one_line(', '.join(tests), 300)}."]
    return {}, [f"Its tests are left out, since {why}. --tests takes them."]


def _newline(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"
