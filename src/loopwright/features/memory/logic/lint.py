"""Lint checks for memory and for Skills."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.frontmatter import split_front_matter
from loopwright.domain.common.text import unix_lines
from loopwright.features.memory.logic.entry_text import claim
from loopwright.features.memory.logic.overlay import Place, placed
from loopwright.features.memory.logic.skills import DESCRIPTION_LIMIT, NAME_LIMIT, read_skill, skill_slug
from loopwright.features.memory.schema.entries import STATE, Memory, MemoryEntry

STATE_SOFT_LIMIT = 50_000  # These limits count bytes of UTF-8.
_SKILL_SOFT_LIMIT = 50_000

_FIELDS = ("name", "description", "license", "allowed-tools", "metadata", "compatibility")
_LENGTHS = {"description": DESCRIPTION_LIMIT, "compatibility": 500}


class Problem(NamedTuple):
    file: str
    line: int
    message: str

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}: {self.message}"


def duplicates(entries: list[MemoryEntry]) -> list[tuple[MemoryEntry, MemoryEntry]]:
    """Return (original, repeat) pairs within each file. Unknown sections may repeat themselves."""
    first: dict[tuple[str, str], MemoryEntry] = {}
    pairs = []
    for entry in entries:
        if entry.section not in ("other", "session"):
            kept = first.setdefault((entry.file, claim(entry)), entry)
            if kept is not entry:
                pairs.append((kept, entry))
    return pairs


def lint_memory(memory: Memory) -> list[Problem]:
    advice = "This fact has no evidence. Add a line “Verified via `command`”, or move it to Open failures."
    problems = [
        Problem(entry.note or entry.file, entry.line, advice)
        for entry in memory.entries
        if entry.section == "facts" and not (entry.verified or entry.suspended)
    ]
    problems += _repeats(memory.all_entries)
    problems += _oversized(memory.state, STATE, STATE_SOFT_LIMIT, "Run `loopwright memory dream`.")
    return sorted(problems)


def lint_skill(text: str, file: str, places: Mapping[str, Place] | None = None) -> list[Problem]:
    """`places` says where the entries lie, if the text has notes applied."""
    try:
        skill = read_skill(text, file, file, [])
    except LoopwrightError as error:
        line, _, message = str(error).removeprefix(f"{file}, line ").partition(": ")
        return [Problem(file, int(line), message[0].upper() + message[1:])]
    faults = _front_matter_faults(unix_lines(text), posixpath.basename(posixpath.dirname(file)))
    problems = [Problem(file, line, message) for line, message in faults]
    problems += _repeats(placed(skill.entries, places or {}))
    return sorted(problems + _oversized(text, file, _SKILL_SOFT_LIMIT, "Move detail to files beside it."))


def _repeats(entries: list[MemoryEntry]) -> list[Problem]:
    problems = []
    for kept, repeat in duplicates(entries):
        other = f"line {kept.line}" + (f" of {kept.note or kept.file}" if kept.note != repeat.note else "")
        message = f"This is a duplicate of {other}. Remove one of them."
        problems.append(Problem(repeat.note or repeat.file, repeat.line, message))
    return problems


def _oversized(text: str, file: str, limit: int, advice: str) -> list[Problem]:
    size = len(text.encode("utf-8", "replace"))
    message = f"The file is oversized: {size:,} bytes, over the limit of {limit:,}. {advice}"
    return [Problem(file, 1, message)] if size > limit else []


def _front_matter_faults(text: str, folder: str) -> Iterator[tuple[int, str]]:
    front = split_front_matter(text)
    if not front.present:
        yield 1, "There is no front matter. Start with `name` and `description` between two `---` lines."
        return
    yield from _yaml_faults(text)

    def line_of(key: str) -> int:
        match = re.search(rf"(?im)^\W*?{re.escape(key)}\W?:", text)
        return text.count("\n", 0, match.end()) + 1 if match else 1

    for key in front.fields:
        if key not in _FIELDS:
            yield line_of(key), f"`{key}` is not an Agent Skills field. Move it under `metadata`."
        elif key in _LENGTHS and len(front.text(key)) > _LENGTHS[key]:
            yield line_of(key), f"`{key}` is over {_LENGTHS[key]:,} characters. Shorten it."
    for key in ("name", "description"):
        if not front.text(key):
            yield line_of(key), f"`{key}` is missing. Add it to the front matter."
    name = front.text("name")
    if name and not (any(map(str.isalnum, name)) and skill_slug(name) == name):
        advice = f"Use up to {NAME_LIMIT} lowercase letters, digits and single hyphens in `name`."
        yield line_of("name"), advice
    elif name and name != folder:
        yield line_of("name"), f"`name` is {name}, but the folder is {folder}. Make them the same."


def _yaml_faults(text: str) -> Iterator[tuple[int, str]]:
    """Find YAML faults that loopwright tolerates but other tools do not."""
    block = re.match(r"---[ \t]*(\n.*?)\n---", text, re.S)
    if not block:
        yield 1, "The front matter must open the file, between two lines that hold only `---`."
        return
    try:
        fields = YAML(typ="base", pure=True).load(block[1])
    except (YAMLError, RecursionError, TypeError, ValueError, OverflowError) as error:
        mark = error.problem_mark if isinstance(error, MarkedYAMLError) else None
        yield mark.line + 1 if mark else 1, "The front matter is not valid YAML. Put the value in quotes."
        return
    if isinstance(fields, dict) and any(str(key) != str(key).lower() for key in fields):
        yield 1, "A field's name has capitals. Write it in lowercase."
