"""Finds a repository's pull request template, and fills it in.

Only English headings are recognised. An organisation's default template lies in another repository, and is
not read.
"""

import re
from collections.abc import Iterable
from itertools import pairwise
from typing import Literal

from markdown_it import MarkdownIt

from loopwright.features.publishing.logic.prose import (
    CLOSING_WORD,
    closing_nothing,
    code_lines,
    tidied,
    without_hidden,
)

Part = Literal["summary", "issues", "proof", "changes", "dependencies"]

LONGEST_TEMPLATE = 15_000

_FOLDERS = (".github/", "", "docs/")
_NAME = re.compile(r"(\.github/|docs/|)pull_request_template(?:/([^/]+?))?(?:\.md|\.markdown|\.txt)?")
_FRONT_MATTER = re.compile(r"\A---\n(?:\w+:.*\n(?:[ -] .*\n)*|\n)+---\n")

# A part goes under the first heading that fits its first pattern that any heading fits.
_HEADINGS: tuple[tuple[Part, str], ...] = (
    ("summary", r"summary|descri(?:ption|be (?:your|the) change)|overview|^what(?! (?:issue|test))|^about"),
    ("issues", rf"\b(?:issues?|tickets?)\b|^{CLOSING_WORD}$|^references?$"),
    ("proof", r"\btest|verif|validat|\bproof|\bqa\b"),
    ("dependencies", r"dependenc"),
    ("summary", r"solution|\bchanges?\b|approach|implementation"),
    ("summary", r"motivation|^why|purpose|problem|context"),
    ("changes", r"\bchange[sd]\b"),
)
_NOT_OURS = re.compile(
    r"^if\b|\b(?:types?|kind|breaking|check ?list|change ?log|release|screenshots?|user-facing)\b"
)
_TITLES: dict[Part, str] = {"proof": "Proof", "changes": "Files changed", "dependencies": "Dependencies"}
_LABEL = re.compile(r"\*\*[^*]+\*\*:?|[^\n]{1,80}:")
_BLANK = r"(?:[\w./-]*# ?(?:\d+|x+|n+|_+|\?+|\.+|issue\w*)?)?(?: ?[(<\[{][^\n]{0,60}[)>\]}])?"
_PLACEHOLDER = re.compile(rf"(?:[-*] )?\**{CLOSING_WORD}[:* ]*{_BLANK}[.* ]*|(?:[-*] )?[\w./-]*#x+", re.I)
_PROMPT = re.compile(
    r"[-*]|\d\.|[-*] \.\.\."
    r"|[_*(\[]*(?:please )?(?:briefly )?(?:describe|explain|include|provide|summari[sz]e) .*",
    re.IGNORECASE,
)
_BOX = re.compile(r"^([ >]*(?:[-*+]|\d+[.)]) +)\[[ xX]\](.*)")
_TESTS_ADDED = re.compile(
    r"(?:i(?: have|'ve)? )?(?:added (?:new )?tests"
    r"|(?:new )?tests (?:are |were |have been )?(?:added|included))"
    r"(?: for (?:the )?changed code| that prove my fix is effective or that my feature works)?"
)


def template_among(paths: Iterable[str]) -> str | None:
    """Choose as GitHub does. Of a folder of templates, take the only one, or one named the default."""
    found = {path: name for path in sorted(paths) if (name := _NAME.fullmatch(path.lower()))}
    ranked = sorted(found, key=lambda path: _FOLDERS.index(found[path][1]))
    single = [path for path in ranked if not found[path][2]]
    default = [path for path in ranked if found[path][2] in ("default", "general", "pull_request_template")]
    return next(iter(single or default or (ranked if len(ranked) == 1 else [])), None)


def filled(template: str, parts: dict[Part, str], adds_tests: bool) -> str:
    """Put each part under the heading that asks for it, and the others around the template."""
    text, left = _usable(template), {part: words for part, words in parts.items() if words}
    lines, in_code, headings = text.split("\n"), code_lines(text), _headings(text)
    for number in sorted(set(range(len(lines))) - in_code):
        if _PLACEHOLDER.fullmatch(lines[number].strip()):
            lines[number] = f"\n{left.pop('issues', '')}\n"
            headings.pop(number, None)
        else:
            lines[number] = _BOX.sub(lambda box: _answered(box, adds_tests), closing_nothing(lines[number]))

    free = {number: words for number, words in headings.items() if not _NOT_OURS.search(words)}
    for part, pattern in _HEADINGS:
        at = next((number for number, words in free.items() if re.search(pattern, words)), None)
        if at is None or part not in left:
            continue
        end = min((number for number in headings if number > at), default=len(lines))
        for number in set(range(at + 1, end)) - in_code:
            lines[number] = "" if _PROMPT.fullmatch(lines[number].strip()) else lines[number]
        lines[at] += f"\n\n{left.pop(part)}\n"
        del free[at]
    above = [left.pop("summary"), left.pop("issues", "")] if "summary" in left else []
    below = [left.get("issues", "")]
    below += [f"### {title}\n\n{left[part]}" for part, title in _TITLES.items() if part in left]
    return tidied("\n\n".join([*above, "\n".join(lines), *below]))


def _usable(template: str) -> str:
    """A template that leaves a block open would turn the code that follows it into markup."""
    text = without_hidden(template)
    text = _FRONT_MATTER.sub("", text)
    is_closed = MarkdownIt().parse(f"{text}\n\nEnd")[-1].type == "paragraph_close"
    return text if is_closed and len(text) <= LONGEST_TEMPLATE else ""


def _headings(text: str) -> dict[int, str]:
    """Map the last line of each heading to its words. A line in bold, or before a colon, counts as one."""
    tokens, found = MarkdownIt().parse(text), {}
    for opening, inline in pairwise(tokens):
        is_label = opening.type == "paragraph_open" and _LABEL.fullmatch(inline.content)
        if opening.map and not opening.level and (is_label or opening.type == "heading_open"):
            found[opening.map[1] - 1] = " ".join(re.findall(r"[\w-]+", inline.content.lower()))
    return found


def _answered(box: re.Match[str], adds_tests: bool) -> str:
    """Every other box is a person's word, so even one that the template ticks is cleared."""
    is_vouched = adds_tests and _TESTS_ADDED.fullmatch(re.sub(r"[*_.]", "", box[2]).strip().lower())
    return f"{box[1]}[{'x' if is_vouched else ' '}]{box[2]}"
