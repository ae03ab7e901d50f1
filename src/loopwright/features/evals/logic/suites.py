"""Eval suites: reading and writing cases, and which of them are held out.

A suite is JSON Lines or a JSON array, and `EvalCase` has the fields of a case. `prompt` and `input` also mean
`goal`, and `check` means `checks`. Other keys are ignored, unless they look like a misspelt field.
"""

import json
import re
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from posixpath import basename, normpath
from typing import Annotated, Any, Literal
from urllib.parse import unquote

from pydantic import AfterValidator, AwareDatetime, ValidationError

from loopwright.domain.common.base import Record, explain
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.outline import outline
from loopwright.domain.common.text import digest, one_line, printable, unix_lines

_MOST_CASES = 2000
MOST_BYTES = 20_000_000

_EXAMPLE = '{"id": "sum", "goal": "What is 2 + 2?", "expected": "4"}'
_ALIASES = {"prompt": "goal", "input": "goal", "check": "checks"}
_SPLITS = dict.fromkeys(["train", "dev"], "train") | dict.fromkeys(
    ["held_out", "heldout", "holdout", "hold_out", "test", "val", "validation"], "held_out"
)
_OTHER_TOOLS_KEYS = dict.fromkeys(["expected_output", "expected_answer", "expected_result"], "expected")
_FILLER = re.compile(r",|(?:#|//|```).*")
"""Commas, comments and the fence around a pasted suite may stand between cases."""
_NOT_SPACE = re.compile(r"[^\s\ufeff]")
_SUITE_HEADING = re.compile(r"[\W\d_]*eval(?:uation)?s?[\s_-]*suites?(?![a-z])", re.I)
_LINK = re.compile(r"""\[[^\[\]]*\]\(<?([^()<>"]+?)>?(?: "[^"]*")?\)""")
_WORD = re.compile(r"`(?!\S+ (?:eval |run |-))([^`]+\.jsonl?)`|([\w./\\~:@+%-]+)", re.I)
"""A path in backticks may hold spaces, unless it reads as a command."""


def _inside_worktree(path: str) -> str:
    parts = [part for part in re.split(r"[/\\]", path) if part not in ("", ".")]
    outside = re.match(r"[/\\]|~[/\\]|[A-Za-z]:", path) or ".." in parts
    unusable = not parts or "\0" in path or len(path) > 1000
    if outside or unusable or any(part.rstrip(". ").lower() == ".git" for part in parts):
        raise ValueError(f"{path!r:.80} is not allowed. Give a relative path without `..` or `.git`")
    return "/".join(parts)


def _command(text: str) -> str:
    # A blank command exits 0, and would pass every answer.
    if not text.strip() or "\0" in text:
        raise ValueError("the command is blank or holds a NUL. Write a shell command, or remove it")
    return text


def _revision(text: str) -> str:
    if not re.fullmatch(r"\w[\w./~^@+-]*", text):
        raise ValueError(f"{text!r:.80} cannot name a commit. Give a hash, a tag or a branch")
    return text


_Path = Annotated[str, AfterValidator(_inside_worktree)]
_Revision = Annotated[str, AfterValidator(_revision)]


class EvalCase(Record):
    id: str
    """By default it comes from a hash of the goal."""
    goal: str
    """This is all that the agent is told."""
    expected: str | None = None
    """The whole answer. Case, spacing, quotes and a number's form do not matter."""
    checks: list[Annotated[str, AfterValidator(_command)]] = []
    """These commands must exit 0, under the guard."""
    rubric: str | None = None
    """The rubric itself, or the path of one."""
    commit: _Revision | None = None
    """The agent starts here, with memory as it was at that time. By default it is HEAD."""
    fix_commit: _Revision | None = None
    """The real commit that did the work."""
    memory_before: AwareDatetime | None = None
    """Its memory holds nothing learned after this time, which needs a zone, or after its commit."""
    allow_failing: list[str] = []
    """These tests may fail, if they fail without the agent's work too."""
    files: dict[_Path, str] = {}
    """Contents by path, written into the worktree before the agent starts."""
    copies: list[_Path] = []
    """Files to copy into the worktree from the suite's folder."""
    hidden_files: dict[_Path, str] = {}
    """Written only after the agent has finished, for grading."""
    hidden_paths: list[_Path] = []
    """For grading, these are as `fix_commit` has them, or are removed if it has none."""
    tags: list[str] = []
    """`--tag` chooses cases by these."""
    split: Literal["train", "held_out"] | None = None
    """The gate judges by held-out cases. By default a hash of the id decides, about half each way."""
    _line: int = 0

    @property
    def line(self) -> int:
        """Return the line on which the case starts in its file."""
        return self._line

    def __eq__(self, other: object) -> bool:
        return isinstance(other, EvalCase) and self.__dict__ == other.__dict__


def read_suite(text: str, name: str) -> list[EvalCase]:
    """Parse JSON Lines or a JSON array. `name` names the file in messages."""
    # `unix_lines` would not do, because JSON allows U+2028 inside a string.
    text = re.sub(r"\r\r?\n|\r", "\n", text)
    data = text.encode("utf-8", "replace")
    if len(data) > MOST_BYTES:
        problem = f"The suite passes {MOST_BYTES // 10**6} MB here. Split it, or list large `files` by path."
        raise _fault(name, data.count(b"\n", 0, MOST_BYTES) + 1, problem)
    cases: list[EvalCase] = []
    lines: dict[str, int] = {}
    for line, value in _values(text, name):
        if len(cases) == _MOST_CASES:
            raise _fault(name, line, f"A suite holds at most {_MOST_CASES:,} cases. Split it here.")
        try:
            case = _case(value)
        except LoopwrightError as error:
            raise _fault(name, line, str(error)) from None
        if case.id in lines:
            shared = "goal" if case.id == _id_for(case.goal) else f"id, `{case.id}`"
            problem = f"The case on line {lines[case.id]} has the same {shared}. Give each its own `id`."
            raise _fault(name, line, problem)
        lines[case.id] = case._line = line
        cases.append(case)
    if not cases:
        raise _fault(name, 1, f"The suite has no cases. Add one a line, like {_EXAMPLE}")
    return cases


def as_line(case: EvalCase) -> str:
    """Return the case as JSON, with no character that a reader could take for a line ending."""
    line = json.dumps(case.model_dump(mode="json", exclude_defaults=True), ensure_ascii=False)
    return re.sub("[\x85\u2028\u2029]", lambda found: f"\\u{ord(found[0]):04x}", line)


def held_out(cases: Iterable[EvalCase]) -> set[str]:
    """Return the ids that a distiller must never see. A case's split depends on no other case."""
    return {case.id for case in cases if (case.split or _default_split(case.id)) == "held_out"}


def named_suite(skill_body: str) -> str | None:
    """Return the first .jsonl file named under "Eval suite", or else the first .json file."""
    level, paths = 0, []
    for block in outline(unix_lines(skill_body)):
        if block.kind == "heading" and (not level or block.depth <= level):
            level = block.depth if is_suite_heading(block.text) else 0
        if level:
            text = _LINK.sub(lambda link: f"`{unquote(link[1])}`", block.text)
            words = [code or bare.rstrip(".:") for code, bare in _WORD.findall(text)]
            paths += [word for word in words if re.search(r"\w\.jsonl?$", word, re.I) and "://" not in word]
    return min(paths, key=lambda path: path.lower().endswith(".json"), default=None)


def is_suite_file(skill_body: str, file: str) -> bool:
    """Tell whether a file beside a SKILL.md may be its suite."""
    name, named = basename(normpath(file)).lower(), named_suite(skill_body) or ""
    return name.endswith(".jsonl") or name == basename(named).lower() != ""


def is_suite_heading(text: str) -> bool:
    return bool(_SUITE_HEADING.match(text))


def _default_split(case_id: str) -> str:
    return "held_out" if int(digest("split", case_id), 16) % 2 else "train"


def _id_for(goal: str) -> str:
    return f"case-{digest(goal, length=10)}"


def _fault(name: str, line: int, problem: str) -> LoopwrightError:
    return LoopwrightError(printable(f"{name}, line {line}: {problem}"))


def _values(text: str, name: str) -> Iterator[tuple[int, object]]:
    """Yield each JSON value, or each element of an array, with the line on which it starts."""
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
    at, line, in_array = 0, 1, False
    while found := _NOT_SPACE.search(text, at):
        start = found.start()
        line += text.count("\n", at, start)
        at = start + 1
        if text[start] == ("]" if in_array else "["):
            in_array = not in_array
        elif filler := _FILLER.match(text, start):
            at = filler.end()
        else:
            try:
                value, at = decoder.raw_decode(text, start)
            except LoopwrightError as error:
                raise _fault(name, line, str(error)) from None
            except (ValueError, RecursionError) as error:
                problem = f"This is not valid JSON ({_describe(error)}). Write each case like {_EXAMPLE}"
                raise _fault(name, line, problem) from None
            yield line, value
            line += text.count("\n", start, at)
    if in_array:
        raise _fault(name, line, "The array is never closed. Add `]`, if no cases were cut off.")


def _describe(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
    return "it is nested too deeply, or a number is too long"


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    members: dict[str, object] = {}
    for key, value in pairs:
        if key in members:
            raise LoopwrightError(f"`{one_line(key)}` is given twice. Keep one.")
        members[key] = value
    return members


def _case(value: object) -> EvalCase:
    if not isinstance(value, dict):
        raise LoopwrightError(f"A case is a JSON object. Write it like {_EXAMPLE}")
    fields = _known_fields(value)
    if "goal" not in fields:
        raise LoopwrightError("The case has no `goal`. Add the task or question to give the agent.")
    try:
        case = EvalCase.model_validate(_normalised(fields))
        case.model_dump_json()
    except ValidationError as error:
        advice = "" if error.errors()[0]["type"] == "value_error" else " Correct it or remove it."
        raise LoopwrightError(explain(error, EvalCase) + advice) from None
    except (ValueError, RecursionError):
        raise LoopwrightError("The case holds NaN, Infinity or half a Unicode pair. Replace it.") from None
    if case.expected is None and not case.checks and case.rubric is None:
        raise LoopwrightError("The case has no way to be graded. Add `expected`, `checks` or `rubric`.")
    if case.hidden_paths and not case.fix_commit:
        raise LoopwrightError("`hidden_paths` are taken from `fix_commit`. Name it, or use `hidden_files`.")
    if case.id != one_line(case.id, 200):
        raise LoopwrightError("The `id` is not a short, plain line of text. Use one like `refunds-1`.")
    paths = {*case.files, *case.hidden_files}
    if clashes := paths & {path[: slash.start()] for path in paths for slash in re.finditer("/", path)}:
        raise LoopwrightError(f"`{min(clashes)}` is both a file and a folder. Rename one.")
    return case


def _known_fields(given: dict[str, Any]) -> dict[str, Any]:
    """Null and blank values count as absent, as in an export from a spreadsheet."""
    fields: dict[str, Any] = {}
    written: dict[str, str] = {}
    for key, value in given.items():
        word = _word(key)
        field = _ALIASES.get(word, word)
        if field not in EvalCase.model_fields:
            if meant := _near_miss(word):
                raise LoopwrightError(f"`{one_line(key)}` is not known. Did you mean `{meant}`?")
        elif value is not None and not (isinstance(value, str) and not value.strip()):
            if field in fields:
                raise LoopwrightError(f"`{written[field]}` and `{key}` both give the {field}. Keep one.")
            fields[field], written[field] = value, key
    return fields


def _word(text: str) -> str:
    return re.sub(r"[\s-]+", "_", text.strip().lower())


def _near_miss(word: str) -> str | None:
    # `id` is too short to have near misses: `idx` and `uid` are other tools' metadata.
    known = [key for key in (*EvalCase.model_fields, *_ALIASES) if key != "id"]
    shuffled = [key for key in known if sorted(key) == sorted(word)]
    near = shuffled or get_close_matches(word[:100], known, 1, cutoff=0.8)
    return near[0] if near else _OTHER_TOOLS_KEYS.get(word)


def _normalised(given: dict[str, Any]) -> dict[str, Any]:
    fields: dict[str, Any] = {"id": _id_for(given["goal"])} | given
    if type(fields["id"]) in (int, float, str):
        fields["id"] = " ".join(str(fields["id"]).split())
    if not isinstance(expected := fields.get("expected", ""), str):
        fields["expected"] = json.dumps(expected, sort_keys=True, ensure_ascii=False, allow_nan=False)
    for key in ("checks", "tags", "files", "copies", "allow_failing", "hidden_paths"):
        if isinstance(fields.get(key), str):
            fields[key] = [fields[key]]
    if isinstance(fields.get("files"), list) and isinstance(copies := fields.get("copies", []), list):
        fields["copies"] = fields.pop("files") + copies
    if isinstance(split := fields.get("split"), str):
        fields["split"] = _SPLITS.get(_word(split), split)
    return fields


class Suite(Record):
    """A suite with each case's commit, rubric and files resolved."""

    name: str
    path: str
    cases: list[EvalCase]
    target: str = ""
    """The SKILL.md or agent file that it tests, as in `MemoryEntry.file`."""
    skill: str = ""
    agent: str = ""
    judges: bool = False
    """Whether the target tells a verifier what to accept."""
    hidden: list[str] = []
    """Files of the repository that say how cases are graded."""
