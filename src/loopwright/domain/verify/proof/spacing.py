"""Recognises a goal or a gap that is about blank space."""

import re

_SPACING = re.compile(
    r"\b(?:blank|(?:white ?)?spac(?:es?|ing)|newlines?|line (?:break|ending)|empty lines?|trailing|crlf"
    r"|(?:re)?format)",
    re.IGNORECASE,
)


def mentions_spacing(text: str) -> bool:
    """Tell whether a blank line might be just what a goal or a gap asks for."""
    return bool(_SPACING.search(text))
