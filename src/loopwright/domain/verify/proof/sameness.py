"""Recognises work that has failed before, so that it does not pass by luck after a trivial edit."""

import re
from collections.abc import Callable

from loopwright.domain.common.text import digest
from loopwright.domain.verify.guard.change import Change
from loopwright.domain.verify.guard.files import FileTree
from loopwright.domain.workspace.changes import MOST_FILES, is_prose

COMMENT = re.compile(
    r"(?:^\s*|\s+)(?:#(?![\[!]|include|define|if|else|endif)|//|/\*|<!--).*|^\s*(?:\*[ /]|-- ).*"
)
_SPACING = re.compile(
    r"\b(?:blank|(?:white ?)?spac(?:es?|ing)|newlines?|line (?:break|ending)|empty lines?|trailing|crlf"
    r"|(?:re)?format)",
    re.IGNORECASE,
)


def ignoring_spacing(change: Change) -> str:
    """Return a digest of the change that blank lines and trailing spaces do not alter."""
    return _digest(change, lambda _path, line: line.rstrip())


def ignoring_comments(change: Change) -> str:
    """Return a digest of the change that comments and spacing do not alter, except for indentation."""

    def code(path: str, line: str) -> str:
        return re.sub(
            r"(?<=\S)\s+", "", line if is_prose(path) else COMMENT.sub("", line[:2000]) + line[2000:]
        ).rstrip()

    return _digest(change, code)


def mentions_spacing(text: str) -> bool:
    """Tell whether a blank line might be just what a goal or a gap asks for."""
    return bool(_SPACING.search(text))


def _digest(change: Change, normalise: Callable[[str, str], str]) -> str:
    """The digest of no change is empty."""

    def content(tree: FileTree, path: str) -> str:
        entry = tree.entries.get(path, "")
        text = tree.read(path) if len(change.paths) <= MOST_FILES else "\0"
        if not entry.startswith("10") or "\0" in text or "\ufffd" in text:
            return entry
        return digest(entry.split()[0], *filter(None, (normalise(path, line) for line in text.splitlines())))

    pairs = ((path, content(change.base, path), content(change.new, path)) for path in change.paths)
    changed = [(path, after) for path, before, after in pairs if before != after]
    return digest(changed) if changed else ""
