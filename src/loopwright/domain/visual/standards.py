"""What memory holds about looks: design tokens, and the screenshots that were last accepted."""

import datetime
import re

from loopwright.domain.formats.decoding import unix_lines
from loopwright.domain.formats.outline import outline
from loopwright.domain.memory.entries import KNOWLEDGE, Edit, Entry, Memory

SCREENSHOTS = f"{KNOWLEDGE}/screenshots"
_TOKENS_FILE = re.compile(r"(?:.*[/.])?(?:design[-_]?)?tokens\.(?:json|css|scss|md|ya?ml|toml)", re.I)
_TOKENS_HEADING = re.compile(r"\W*design[\s_-]+tokens\b", re.I)
_POINTER = f"Compare a change of looks with the accepted screenshots in {SCREENSHOTS}/"
_MOST_NAMED = 12


def is_tokens_file(name: str) -> bool:
    return bool(_TOKENS_FILE.fullmatch(name))


def tokens_in(skill: str) -> str:
    """The sections titled "Design tokens", with their subsections."""
    text = unix_lines(skill)
    lines, headings = text.split("\n"), [block for block in outline(text) if block.kind == "heading"]
    sections, end = [], 0
    for heading in headings:
        if heading.line > end and _TOKENS_HEADING.match(heading.text):
            later = (each for each in headings if each.line > heading.line and each.depth <= heading.depth)
            end = next((each.line - 1 for each in later), len(lines))
            sections.append("\n".join(lines[heading.line : end]).strip())
    return "\n\n".join(filter(None, sections))


def pointer(files: list[str], memory: Memory, run: str, today: datetime.date) -> Edit:
    """One entry of STATE.md, which each accepted run brings up to date."""
    names = ", ".join(files[:_MOST_NAMED])
    entry = Entry(section="rules", text=f"{_POINTER}. The latest: {names}.", cites=[run], date=today, run=run)
    earlier = next((each.id for each in memory.entries if each.ours and each.text.startswith(_POINTER)), None)
    return Edit(op="amend" if earlier else "add", target=earlier, entry=entry)
