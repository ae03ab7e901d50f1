"""A mined case's goal must name the interface that its tests call, and quote nothing of the fix.

The searches for names and for quotes are pattern matches, so a fix that is described in words gets through.
"""

import keyword
import posixpath
import re

from loopwright.domain.commits.messages import without_trailers
from loopwright.domain.common.text import clip, one_line, printable, spaced_tokens, unix_lines
from loopwright.domain.verify.guard.change import Edit
from loopwright.domain.verify.guard.files import words_of

_LONGEST_GOAL = 6000
_FEWEST_TOKENS = 3
"""This is enough for `x / 2`."""

_TRAILERS = re.compile(r"(?:\n\n(?:(?:[A-Z][\w-]*: \S|[ \t]+\S).*(?:\n|\Z))+)\Z")
_PICKED = re.compile(r"^\(cherry picked from commit \w+\)$", re.M)
_MERGE_SUBJECT = re.compile(r"\AMerged? (?:pull request|(?:remote-tracking )?branch|tag|in |[0-9a-f]{7}).*")
_COMMENT = re.compile(r"(?:^|\s)(?:#(?!\[)|//).*|^\s*(?:/\*|\* ).*")
_STRING = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""")
_DECLARES = re.compile(
    r"\b(?:def|class|fn|function|type|struct|enum|trait|interface|module|func(?: \([^)]*\))?) +\*?(\w+)"
    r"|\b(?:self|this|exports|prototype)\.(\w+) *(?::[^=]+)?=(?!=)"
    r"|^(?:(?:export|pub|const|let|var|static) +)*(\w+) *(?::[^=]+|\w+ *)?=(?!=)"
    r"|\b(?:public|protected) [\w<>\[\], ]*?(\w+) *[(=;]"
)
_MEMBER = re.compile(r"^\s*(?:(?:async|static|get|pub) +)*(\w+)\??(?: *[:=(,]| +[\w*\[]\S*\s*(?:`|=|$)|$)")
_REACHES = re.compile(r"""\.(\w+)|[(,{]\s*(\w+) *[=:](?![=:])|^(\w+)[=:]|["'](\w+)["'][\]:]""", re.M)
_OPTION = re.compile(r"(?<![\w-])--[a-z][\w-]*")
_IMPLIED = re.compile(r"\d+|_|__\w+__")
_LOCAL = re.compile(r"(?: {5,}|\t{2,})\w+ :?= ")
_AROUND_AN_EXPRESSION = re.compile(r"^(?:return|yield|(?:el)?if|while)\b|[\s:;,{]+$")
_KEYWORDS = {*keyword.kwlist, "self", "this", "func", "function", "var", "let", "const", "switch", "catch"}


def goal_from(messages: list[str]) -> str:
    """Join commits' messages, without their trailers or git's own words for a merge."""
    parts = []
    for message in messages:
        text = _PICKED.sub("", printable(unix_lines(message))).strip()
        parts.append(without_trailers(_TRAILERS.sub("", _MERGE_SUBJECT.sub("", text))))
    return clip("\n\n".join(dict.fromkeys(filter(None, parts))), _LONGEST_GOAL)


def interface(source: list[Edit], tests: list[Edit]) -> dict[str, str]:
    """Map each name that the new tests use and the fix makes up to its file. No other fix could guess it."""
    whole = "\n".join(_code(edit.after.splitlines()) for edit in tests)
    used = "\n".join(_code(edit.added) for edit in tests)
    bare = _STRING.sub("", used)
    called = words_of(bare) - {name for line in whole.split("\n") for name in _declared(line)}
    # A member or a parameter is told from the tests' own variables by how they use it.
    members = _REACHES.findall(used)
    reached = {name for found in members for name in found if name}
    names: dict[str, str] = {}
    for edit in source:
        gained = set(edit.added)
        lines = _code([line for line in edit.after.splitlines() if line.strip() in gained]).split("\n")
        found = {name for line in lines for name in _declared(line)} & (called | reached)
        found |= {name for line in lines for name in _members(line)} & reached
        module = posixpath.basename(edit.path.removesuffix("/__init__.py")).partition(".")[0]
        found |= {module} & words_of(used) if edit.after and not edit.before else set()
        found -= words_of(_STRING.sub(_if_a_word, _code(edit.before.splitlines()))) | _KEYWORDS
        found |= {*_OPTION.findall("\n".join(lines))} & {*_OPTION.findall(used)} - {
            *_OPTION.findall(edit.before)
        }
        names |= {name: edit.path for name in sorted(found) if not _IMPLIED.fullmatch(name)}
    return names


def unnamed(goal: str, names: dict[str, str]) -> dict[str, str]:
    def is_named(name: str) -> bool:
        return bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", goal))

    return {name: path for name, path in names.items() if not is_named(name)}


def with_interface(goal: str, names: dict[str, str]) -> str:
    missing = unnamed(goal, names)
    listed = [f"- `{name}`, in {one_line(path, 200)}" for name, path in missing.items()]
    return "\n".join([f"{goal}\n\nThe tests use these new names:", *listed]) if missing else goal


def quotes_of_the_fix(goal: str, source: list[Edit], tests: list[Edit]) -> list[str]:
    """List the goal's lines that hold a line of the fix. A signature, or a line of a test, is no secret."""
    public = spaced_tokens("\n".join([*(edit.after for edit in tests), *(edit.before for edit in source)]))
    lines = (line.strip() for edit in source for line in _code(edit.added).split("\n"))
    code = (line for line in lines if re.search(r"[-=(\[<>+*/%&|^]", line) and not _is_signature(line))
    bodies = {spaced_tokens(_AROUND_AN_EXPRESSION.sub("", line)) for line in code}
    telling = (each for each in bodies if len(each.split()) >= _FEWEST_TOKENS and words_of(each))
    secrets = [each for each in telling if each not in public]
    return [line for line in goal.split("\n") if any(each in spaced_tokens(line) for each in secrets)]


def without_the_fix(goal: str, source: list[Edit], tests: list[Edit]) -> str:
    quotes = quotes_of_the_fix(goal, source, tests)
    return "\n".join(line for line in goal.split("\n") if line not in quotes).strip()


def _code(lines: list[str]) -> str:
    return "\n".join(_COMMENT.sub("", line[:1000]) for line in lines)


def _declared(line: str) -> list[str]:
    return [name for found in _DECLARES.findall(_STRING.sub("", line)) for name in found if name]


def _members(line: str) -> list[str]:
    """List what may be a new parameter, field, method or key."""
    names = re.findall(r"""["'](\w+)["'] *[:\]]|\b(?:opt(?:ion)?s?|config|settings)\.(\w+)""", line)
    parameters = re.findall(r"[(,{]\s*\**(\w+)", _STRING.sub("", line)) if _is_signature(line) else []
    fields = [] if _LOCAL.match(line) else _MEMBER.findall(line)
    return [*(name for found in names for name in found if name), *parameters, *fields]


def _is_signature(line: str) -> bool:
    opens = re.match(r"\s*(?:(?:export|pub|async|public|static) +)*(?:def|class|fn|func|function)\b", line)
    return bool(opens and line.rstrip().endswith((":", "{", "(", ",")))


def _if_a_word(string: re.Match[str]) -> str:
    return "" if " " in string[0] else string[0]
