"""Recognises work that has failed before, so that it does not pass by luck after a trivial edit."""

import re
from collections.abc import Callable, Iterable, Iterator

from loopwright.domain.common.text import digest
from loopwright.domain.verify.guard.change import Change
from loopwright.domain.verify.guard.files import FileTree
from loopwright.domain.workspace.changes import MOST_FILES, is_prose

_LONGEST_LINE = 1000
_DOCSTRING = re.compile(r'^[ \t]*r?""".*?"""', re.MULTILINE | re.DOTALL)
_COMMENT = re.compile(
    r"(?:^\s*|\s+)(?:#(?![\[!]|include|define|if|else|endif)|//|/\*|<!--).*|^\s*(?:\*[ /]|-- ).*"
)
_CLAIM = re.compile(
    r"\b(?:done|fixed|mended|complete[d]?|finished|implemented|resolved|works|pass(?:es|ing)?"
    r"|already|no changes?)\b",
    re.IGNORECASE,
)
_LONGEST_CLAIM = 200
_ASKS_FOR_AN_ANSWER = re.compile(
    r"\?|\b(?:answer|explain|what|why|how|which|whether|where|who|list|report|describe|find|tell|say|summar|review"
    r"|investigat|analy[sz]|check|confirm|verify|submit|audit|assess|compare|count|diagnos)",
    re.IGNORECASE,
)
_ASKS_FOR_NOTES = re.compile(r"STATE\.md|\b(?:memory|skill|remember|note|record|learn|lesson)", re.IGNORECASE)


def code_lines(text: str) -> list[str]:
    """Return a file's lines without comments, docstrings or indentation, and cut to a length."""
    lines = (_COMMENT.sub("", line.strip()[:_LONGEST_LINE]) for line in _DOCSTRING.sub("", text).splitlines())
    return list(filter(None, lines))


def ignoring_spacing(change: Change) -> str:
    """Return a digest of the change that blank lines and trailing spaces do not alter."""
    return _digest(change, lambda _path, text: map(str.rstrip, text.splitlines()))


def ignoring_comments(change: Change) -> str:
    """Return a digest of the change that comments and spacing, but for indents, do not alter."""

    def code(path: str, text: str) -> Iterator[str]:
        for line in (text if is_prose(path) else _DOCSTRING.sub("", text)).splitlines():
            kept = line if is_prose(path) or len(line) > _LONGEST_LINE else _COMMENT.sub("", line)
            yield re.sub(r"(?<=\S)\s+", "", kept).rstrip()

    return _digest(change, code)


def beside_the_point(wanted: str, answer: str, has_notes: bool) -> bool:
    """Tell whether a maker's answer and notes for memory cannot be what the `wanted` text asks for."""
    only_claims = (
        len(answer) < _LONGEST_CLAIM and _CLAIM.search(answer) and not _ASKS_FOR_AN_ANSWER.search(wanted)
    )
    return bool(only_claims or not answer) and not (has_notes and _ASKS_FOR_NOTES.search(wanted))


def _digest(change: Change, normalise: Callable[[str, str], Iterable[str]]) -> str:
    """The digest of no change is empty. A file counts even with no line, as an `__init__.py` does."""

    def content(tree: FileTree, path: str) -> str:
        entry = tree.entries.get(path, "")
        text = tree.read(path) if len(change.paths) <= MOST_FILES else "\0"
        if not entry.startswith("10") or "\0" in text or "\ufffd" in text:
            return entry
        return digest(entry.split()[0], *filter(None, normalise(path, text)))

    pairs = ((path, content(change.base, path), content(change.new, path)) for path in change.paths)
    changed = [(path, after) for path, before, after in pairs if before != after]
    return digest(changed) if changed else ""
