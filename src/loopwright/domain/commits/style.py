"""How a repository's commits are written, and a message in that form for when no model gives one.

The maker writes the message, having seen the recent subjects and the rules. If it gives none, the grader tier
writes one, and `plain_message` is the last resort.
"""

import re
from collections.abc import Callable

from loopwright.domain.commits.messages import WIDTH, shortened
from loopwright.domain.common.base import Record
from loopwright.domain.common.text import plural, unix_lines

_TYPES = "feat|fix|docs|style|refactor|perf|test|build|ci|chore|revert"
_CONVENTIONAL = re.compile(rf"(?:{_TYPES})(?:\([^)]*\))?!?: ")
_AREA = re.compile(r"[\w./,()!*-]+: ")
_BRACKETS = re.compile(r"\[[\w ./,-]+\]:? ")
_ASKS_FOR_CONVENTIONAL = re.compile(r"conventional[ _-]?commits|config-conventional", re.IGNORECASE)
_TYPE_BY_VERB = {
    "feat": "add|allow|support|implement|introduce|create",
    "refactor": "refactor|rename|move|simplify|split|extract",
    "perf": "speed|optimi[sz]e",
    "docs": "document",
    "chore": "roll|bump|upgrade",
}
_HEADING = re.compile(r"^(?:(#{1,6}|={1,6}) +(.+)|(\S.*)\n([=~^*-])\4{2,}[ \t]*)$", re.MULTILINE)
_ON_COMMITS = re.compile(r"\bcommits?\b", re.IGNORECASE)
_ON_MESSAGES = re.compile(r"commit (?:message|subject|title)|conventional commit", re.IGNORECASE)
_FAULT = re.compile(r"^(?:\[bug\]:?|(?:bug(?: report)?|problem|regression):) +", re.IGNORECASE)
_LABEL = re.compile(r"^(?:\[feature\]:?|(?:feature(?: request)?|goal|issue|task|todo):) +", re.IGNORECASE)
_CLAUSE_ENDS = re.compile(r"(?:[,;] | )(?:so that|because|since|which|instead of) |; | [-–—] ")
_IMPERATIVES = {
    re.sub("e?$", "ed", verb, count=1): verb
    for verb in (
        "add",
        "change",
        "correct",
        "fix",
        "implement",
        "move",
        "remove",
        "rename",
        "replace",
        "update",
    )
}


class CommitStyle(Record):
    subjects: list[str] = []
    """The subjects of recent commits, newest first."""
    rules: dict[str, str] = {}
    """What the repository says of commit messages, by file."""

    def mostly(self, test: Callable[[str], object]) -> bool:
        return 2 * sum(bool(test(subject)) for subject in self.subjects) > len(self.subjects)

    @property
    def is_conventional(self) -> bool:
        is_asked_for = any(map(_ASKS_FOR_CONVENTIONAL.search, self.rules.values()))
        return is_asked_for or self.mostly(_CONVENTIONAL.match)


def section_on_commits(guide: str) -> str:
    """Return a guide's sections on commits, or else its paragraphs on their messages."""
    guide = unix_lines(guide)
    code = [each.span() for each in re.finditer(r"^```.*?^```", guide, re.MULTILINE | re.DOTALL)]
    headings = [h for h in _HEADING.finditer(guide) if not any(a <= h.start() < b for a, b in code)]
    levels = [len(h[1]) if h[1] else "=-~^*".index(h[4]) + 1 for h in headings]
    sections, end = [], 0
    for number, heading in enumerate(headings):
        if heading.start() >= end and _ON_COMMITS.search(heading[2] or heading[3]):
            later = zip(headings[number + 1 :], levels[number + 1 :], strict=True)
            end = next((each.start() for each, level in later if level <= levels[number]), len(guide))
            sections.append(guide[heading.start() : end].strip())
    return "\n\n".join(sections or filter(_ON_MESSAGES.search, guide.split("\n\n")))


def plain_message(
    goal: str, paths: list[str], style: CommitStyle, stage: str = "", closing_words: str = ""
) -> str:
    """The subject is the first that fits of the goal's opening, what the maker did, and the files' names."""
    goal = re.sub(r"(?m)^[=-]{3,}[ \t]*$", "", unix_lines(goal)).strip()
    title = _first_sentence(goal.lstrip("# "))
    sentence = _LABEL.sub("", _FAULT.sub("Fix: ", title))
    clause = _CLAUSE_ENDS.split(sentence)[0]
    said = _first_paragraph(unix_lines(closing_words))
    verb, _, what = re.sub(r"^I(?: have|'ve)? ", "", _first_sentence(said)).partition(" ")
    deed = f"{_IMPERATIVES[verb.lower()]} {what}" if what and verb.lower() in _IMPERATIVES else ""
    names = list(dict.fromkeys(path.rpartition("/")[2] for path in paths))
    files = f"Update {' and '.join(names)}" if 0 < len(names) < 3 else ""
    count = f"Update {plural(len(paths), 'file')}"

    def styled(summary: str) -> str:
        return _in_style(f"{summary} ({stage})" if stage else summary, paths, style)

    tried = (sentence, clause if " " in clause and not sentence.endswith("?") else "", deed, files)
    best = next((each for each in tried if each and each[-1] != "?" and len(styled(each)) <= WIDTH), count)
    heading, _, rest = goal.lstrip("# ").partition("\n")
    is_told = best == sentence and heading.strip().rstrip(".:") == title
    opening = _first_paragraph(rest if is_told else f"{heading}\n{rest}")
    if len(said.split()) < 4 or (best == deed and said.rstrip(".") == _first_sentence(said)):
        said = ""  # "Done." tells nothing.
    return "\n\n".join(filter(None, (styled(best), shortened(opening, 600), shortened(said, 600))))


def _first_sentence(text: str) -> str:
    return re.split(r"(?<=[.!?])\s+(?=[A-Z])|\n", text)[0].strip().rstrip(".:")


def _first_paragraph(text: str) -> str:
    """Pass over headings, and join the lines."""
    return " ".join(re.sub(r"(?m)^#{1,6} .*$", "", text).strip().partition("\n\n")[0].split())


def _in_style(summary: str, paths: list[str], style: CommitStyle) -> str:
    prefix = ""
    if given := _CONVENTIONAL.match(summary):
        prefix, summary = given[0], summary[given.end() :]
    elif style.is_conventional:
        prefix, summary = f"{_type_of(summary, paths)}: ", re.sub(r"^[Ff]ix:? ", "", summary)
    elif paths and style.mostly(_AREA.match) and not _AREA.match(summary):
        prefix = f"{_area_of(paths)}: "
    elif paths and style.mostly(_BRACKETS.match) and not _BRACKETS.match(summary):
        prefix = f"[{_area_of(paths)}] "
    is_lower = style.mostly(lambda subject: _summary_of(subject)[:1].islower())
    if style.is_conventional and not style.mostly(_CONVENTIONAL.match):
        is_lower = True
    if re.match(r"[A-Za-z][a-z]*(?: |$)", summary):  # A name such as `parse_date` or HTTP keeps its case.
        summary = (summary[0].lower() if is_lower else summary[0].upper()) + summary[1:]
    return prefix + summary + ("." if style.mostly(lambda subject: subject.endswith(".")) else "")


def _summary_of(subject: str) -> str:
    prefix = _AREA.match(subject) or _BRACKETS.match(subject)
    return subject[prefix.end() :] if prefix else subject


def _type_of(summary: str, paths: list[str]) -> str:
    if paths and all(path.endswith((".md", ".rst")) for path in paths):
        return "docs"
    if paths and all(re.search(r"(?:^|[/._])(?:tests?|spec)[/._]", path) for path in paths):
        return "test"
    return next(
        (kind for kind, verbs in _TYPE_BY_VERB.items() if re.match(rf"(?i)(?:{verbs})\b", summary)), "fix"
    )


def _area_of(paths: list[str]) -> str:
    *_, folder, name = ["", *min(paths, key=lambda each: "test" in each).split("/")]
    return (name.rpartition(".")[0] or name) if folder in ("", "src", "lib") else folder
