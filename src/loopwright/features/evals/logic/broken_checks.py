"""Whether a case's check fails for a fault of its own, which no agent could be expected to mend.

A check is not broken for lacking what the goal names or asks for. A mistake can hide behind a step that fails
until the work is done, as in `make && pytset`; the trial that reaches it is paid for, and is an error.
"""

import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from posixpath import basename, splitext

from loopwright.domain.common.text import one_line, short_command
from loopwright.domain.verify.checks import CheckResult, cannot_start, missing_scripts
from loopwright.domain.verify.rubrics.reading import read_rubric
from loopwright.domain.verify.shell import mentions
from loopwright.domain.workspace.obstacles import Obstacle, describe
from loopwright.domain.workspace.symptoms import read_symptoms
from loopwright.features.evals.logic.suites import EvalCase

_NO_PATH = re.compile(
    r"^ERROR: file or directory not found: ([^\s:]+)|^ERROR: not found: \S*::(\w+)"
    r"|: cd: (?:can't cd to )?([^\s:]+)|: (\S+): Is a directory"
    r"""|(?:Could not find|No test files found:|Start directory is not importable:) ['"]([^'"]+)"""
    r"|^(?:Pattern|filter): +(\S+)|^stat (\S+): directory not found|no test target named `([^`]+)",
    re.MULTILINE,
)
_NO_MODULE = re.compile(r"No module named '([\w./]+)'")
_NO_TEST = re.compile(r"(?:module|type object) '([\w.]+)' has no attribute '(\w+)'")
_BAD_SYNTAX = re.compile(
    r"^(?:\S*/)?([\w.-]+): (?:-c: )?(?:line )?\d+: (?:[Ss]yntax error|unexpected EOF).*"
    r'|\A *File "(<string>)", line \d+\n(?: .*\n)*(?:Syntax|Indentation)Error.*',
    re.MULTILINE,
)
_SCRIPT_AT_FAULT = re.compile(r"^(?:\S*/)?([\w.-]+): (?:line )?\d+: .*(?:not found|No such|denied)", re.M)
_BAD_TEST = re.compile(r"^(?:\S*/)?([\w.-]+): (?:line )?\d+: ((?:\[|test): .*)", re.MULTILINE)
_BAD_USE = re.compile(
    r"^(?:\S*/)?([\w.-]+): (?:(?:invalid|illegal|unknown) option --|option requires an argument"
    r"|unknown predicate|'\S+' is not a git command|(?P<operands>(?:missing|extra) (?:file )?operand"
    r"|-e expression #|Unmatched |.*syntax error|\d+ compile error)).*",
    re.MULTILINE,
)
_EXPANDS = re.compile(r"[$`*?]|\bxargs\b")
_ABOUT_OPTIONS = re.compile(r"\b(?:option|flag|argument|usage|CLI)s?\b", re.IGNORECASE)
_GIVES_UP = r"\s*\|\|\s*(?:exit(?: +[1-9]\d*)?|false|[{(] *(?:echo [^;]*; *)?exit +[1-9]\d*[; ]*[})])"
_INLINE = ("sh", "bash", "dash", "<string>")
_CREATES = re.compile(r"\b(?:add|create|write|make|implement|generate|build)\b", re.IGNORECASE)
_ONLY_LOOKS = re.compile(
    r"(?:! )?(?:\[\[?|test|[ef]?grep|diff|cmp|ls|cat|true|false"
    r"|pytest|python3? -m (?:pytest|unittest))(?: |$)"
)


def commands_of(case: EvalCase) -> list[str]:
    criteria = read_rubric(case.rubric).criteria if case.rubric else []
    return [*case.checks, *(each.command for each in criteria if each.command)]


def bare(command: str) -> str:
    """Drop an ending such as `|| exit 1`, which replaces the status that tells why a command failed."""
    return re.sub(rf"{_GIVES_UP}[\s;]*\Z", "", command)


def later_steps(command: str) -> list[str]:
    """Return the steps of an `&&` chain that can be tried alone, since those before them prepare nothing.

    Before an agent's work the first step usually fails, which would hide a mistake in the next.
    """
    command = re.sub(rf"{_GIVES_UP} *[;\n]", "&&", bare(command))
    steps = [step.strip() for step in command.split("&&")]
    if re.search(r"[$~`;(){}<>#\n]|\|\|", command) or not all(map(_words, steps)):
        return []
    preparing = next((at for at, step in enumerate(steps) if not _ONLY_LOOKS.match(step)), len(steps))
    return steps[1 : preparing + 1]


def fault_before_work(
    case: EvalCase, command: str, check: CheckResult, obstacles: Sequence[Obstacle] = ()
) -> str:
    """Judge a run of `command`, or of one step of it, at the case's start. Return "" if it could run."""
    if check.passed or check.timed_out:
        return ""
    lacks = [*_lacks(case, check), *_missing_modules(case, check)]
    if not lacks and check.status in (126, 127) and not _concerns_the_work(case, check):
        last = one_line(check.excerpt.strip().rpartition("\n")[2], 200)
        lacks = [_fault("", f"exits with status {check.status}" + (f" ({last})" if last else ""))]
    faults = [each for each in lacks if not _is_the_work(case, command, check, each.subject)]
    # What the sandbox lacks explains a missing program better than the shell does.
    certain = [each for each in obstacles if each.certain and not each.is_named_in(case.goal)]
    return _sentence(command, certain or faults)


def fault_in_grading(case: EvalCase, check: CheckResult, at_the_start: Collection[str]) -> str:
    """Find a mistake in a step that only passing work reaches. `at_the_start` has the paths of the files.

    An agent can delete a script or break a build, so only what was never there is the case's fault.
    """
    command, names = check.command, {part for path in at_the_start for part in path.split("/")}

    def was_never_there(name: str) -> bool:
        is_source = name.endswith((".sh", ".py")) and mentions(command, basename(name))
        return (is_source or _is_program(command, name)) and basename(name) not in names

    lacks = (each for each in _lacks(case, check) if not check.passed and was_never_there(each.subject))
    faults = [each for each in lacks if not _is_the_work(case, command, check, each.subject)]
    return _sentence(command, faults or ([] if check.passed else list(_bad_tests(case, check))))


def _lacks(case: EvalCase, check: CheckResult) -> Iterator[Obstacle]:
    command, output = check.command, check.excerpt
    yield from (_fault(each.subject, each.cause) for each in cannot_start(check))
    paths = ("".join(groups) for groups in _NO_PATH.findall(output))
    ran_tests = check.tests and check.tests.passed
    named = [name for path in paths if not ran_tests and mentions(command, name := basename(path))]
    for name in dict.fromkeys([*missing_scripts(check), *filter(None, named)]):
        if not re.search(rf"[<>]\s*\S*{re.escape(name)}", command):  # That is data, and no script.
            yield _fault(name, f"needs `{name}`, which is missing or cannot be run")
    for found in _BAD_SYNTAX.finditer(output):
        script = found[1] or found[2]
        if _is_hidden(case, script) or (script in _INLINE and " -c " in command):
            yield _fault("", f"has a syntax error ({one_line(found[0], 200)})")
    yield from _bad_tests(case, check)
    for found in () if _ABOUT_OPTIONS.search(case.goal) else _BAD_USE.finditer(output):
        # An operand may be wrong only because it is computed from work that is not done yet.
        if _is_program(command, found[1]) and not (found["operands"] and _EXPANDS.search(command)):
            yield _fault(found[1], f"uses `{found[1]}` wrongly ({one_line(found[0], 200)})")


def _bad_tests(case: EvalCase, check: CheckResult) -> Iterator[Obstacle]:
    """Find a malformed `[` or `test`. One with an expansion may be right once the work is done."""
    for script, complaint in _BAD_TEST.findall(check.excerpt):
        is_inline, is_unclosed = script in _INLINE, complaint.startswith("[: missing")
        if (is_inline and not _EXPANDS.search(check.command)) or (
            is_unclosed and (is_inline or _is_hidden(case, script))
        ):
            yield _fault("", f"is not a valid command ({one_line(complaint, 200)})")


def _missing_modules(case: EvalCase, check: CheckResult) -> Iterator[Obstacle]:
    """Python names only the first part that it lacks, so find the whole name in the command."""
    by_unittest = mentions(check.command, "unittest")
    if check.tests and check.tests.passed and not by_unittest:
        return
    tests = map(".".join, _NO_TEST.findall(check.excerpt) if by_unittest else ())
    for lacking in (*_NO_MODULE.findall(check.excerpt), *tests):
        parts = re.split(r"[./]", lacking)
        found = re.search(rf"(?<![\w-]){'[./]'.join(parts)}((?:[./]\w+)*)(?![\w-])", check.command)
        if not found or len(re.findall(_word(found[0]), check.command)) > 1:  # The check may make it itself.
            continue
        names = [parts[-1], *re.findall(r"\w+", found[1].removesuffix(".py"))]
        # Many a goal speaks of "the tests" and asks for none.
        telling = [name for name in names if name not in ("test", "tests", "src")] or names
        wanted = (*telling, *(f"{name}.py" for name in telling), found[0])
        if not any(_names(case.goal, each) for each in wanted) and not any(
            _asks_for(case.goal, each) for each in telling
        ):
            yield _fault("", f"needs `{found[0]}`, which is missing")


def _is_the_work(case: EvalCase, command: str, check: CheckResult, name: str) -> bool:
    """Tell whether the agent is meant to supply what is lacking, or the check makes it for itself."""
    if not name or _is_hidden(case, name):
        return False
    if not mentions(command, basename(name)):
        return _asks_for(case.goal, name) or _fails_in_the_code(case, check)
    if _is_program(command, name):  # A goal that only quotes its check does not ask for the check's tools.
        return _names(case.goal.replace(command, ""), name)
    return _asks_for(case.goal, name) or len(re.findall(_word(basename(name)), command)) > 1


def _concerns_the_work(case: EvalCase, check: CheckResult) -> bool:
    said = (each.subject for each in read_symptoms(check.excerpt) if each.kind in ("file", "program"))
    paths = (word for word in _words(check.command) if re.search(r"[./]\w", word))
    asked = (_asks_for(case.goal, name) for name in (*said, *paths) if name and not _is_hidden(case, name))
    return any(asked) or _fails_in_the_code(case, check)


def _fails_in_the_code(case: EvalCase, check: CheckResult) -> bool:
    """A script that the check does not name, or that the goal does, may hold the very bug to be mended."""
    goal = case.goal.replace(check.command, "")
    return any(
        not mentions(check.command, script) or _names(goal, script)
        for script in _SCRIPT_AT_FAULT.findall(check.excerpt)
        if script not in _INLINE and not _is_hidden(case, script)
    )


def _asks_for(goal: str, path: str) -> bool:
    """A goal asks for a file that it names. To add tests for the parser asks for `test_parser.py` too."""
    name = basename(path.rstrip("/")).lstrip("-")
    stem, suffix = splitext(name)
    if _names(goal, name) or (len(suffix) > 4 and _names(goal, suffix[1:])):  # This ends a module's name.
        return True
    words = re.findall(r"[^\W_]+", stem)
    return bool(words and _CREATES.search(goal)) and all(_names(goal, each, "s?") for each in words)


def _is_program(command: str, name: str) -> bool:
    return "/" not in name and bool(re.search(rf"(?:^|[;&|(\n])\s*{_word(name)}(?!/)", command))


def _is_hidden(case: EvalCase, name: str) -> bool:
    return basename(name) in map(basename, [*case.hidden_files, *case.hidden_paths])


def _names(text: str, name: str, ending: str = "") -> bool:
    return bool(name and re.search(_word(name, ending), text, re.IGNORECASE))


def _word(name: str, ending: str = "") -> str:
    return rf"(?<!\w){re.escape(name)}{ending}(?![\w-]|\.\w)"


def _words(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError:
        return []


def _fault(subject: str, cause: str) -> Obstacle:
    return Obstacle(kind="command", subject=subject, cause=cause)


def _sentence(command: str, faults: Sequence[Obstacle]) -> str:
    return f"The case's check `{short_command(command)}` cannot run: {describe(faults[:1])}" if faults else ""
