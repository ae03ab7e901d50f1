"""Read a SKILL.md however it was written, and start one that follows the Agent Skills format."""

import json
import posixpath
import re
import unicodedata

from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.frontmatter import split_front_matter
from loopwright.domain.common.outline import outline
from loopwright.domain.common.text import unix_lines
from loopwright.features.memory.logic.state_file import read_entries
from loopwright.features.memory.schema.entries import SKILL_SECTIONS, Skill

NAME_LIMIT = 64
DESCRIPTION_LIMIT = 1024

_NEW_SKILL = """\
---
name: {name}
description: {description}
---

# {title}

## Known failure modes

## Anti-patterns

## Eval suite

None yet. Name a JSON Lines file of cases here.
"""
_TOKENS_FILE = re.compile(r"(?:.*[/.])?(?:design[-_]?)?tokens\.(?:json|css|scss|md|ya?ml|toml)", re.I)
_TOKENS_HEADING = re.compile(r"\W*design[\s_-]+tokens\b", re.I)


def read_skill(text: str, file: str, path: str, files: list[str]) -> Skill:
    """Parse a Skill. Only the name and description come from the front matter, so its hooks never run."""
    front = split_front_matter(text)
    body = front.body.strip()
    if not front.present and body.startswith("---") and body.strip("-\n "):
        lines = front.body.split("\n")
        opening = next(n for n, line in enumerate(lines) if line.strip())
        if "".join(lines[opening + 1 : opening + 2]).strip()[:1] not in ("", "#"):
            raise LoopwrightError(
                f"{file}, line {opening + 2}: the front matter cannot be read. "
                "Write `name: …` and `description: …` between two `---` lines."
            )
    description = front.text("description") or _first_paragraph(body)
    if not description:
        raise LoopwrightError(
            f"{file}, line 1: the Skill is empty. Give it a description and instructions, or delete it."
        )
    return Skill(
        name=" ".join(front.text("name").split()) or posixpath.basename(posixpath.dirname(file)),
        description=description,
        file=file,
        path=path,
        body=body,
        files=files,
        entries=[entry for entry in read_entries(text, file) if entry.section in SKILL_SECTIONS],
    )


def skill_slug(name: str) -> str:
    """Return a name that the format allows, which is also safe for a folder."""
    plain = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", name).lower())
    slug = "-".join(re.findall(r"[^\W_]+", plain))[:NAME_LIMIT]
    # File systems count a name's bytes.
    slug = slug.encode()[:255].decode(errors="ignore").rstrip("-")
    if not slug:
        raise LoopwrightError(f"{name!r} cannot name a Skill. Use letters or digits, as in `flaky-tests`.")
    return slug


def new_skill(name: str, description: str) -> str:
    slug = skill_slug(name)
    title = slug.replace("-", " ")
    words = "".join(char if char.isprintable() else " " for char in description).split()
    # The reference parser ends the front matter at three dashes, even inside a value.
    description = re.sub("-{3,}", "—", " ".join(words))[:DESCRIPTION_LIMIT].strip()
    return _NEW_SKILL.format(
        name=_scalar(slug),
        description=_scalar(description or f"What is known about {title}. Use for work on it."),
        title=title.capitalize(),
    )


def _scalar(value: str) -> str:
    is_keyword = re.fullmatch("true|false|null|yes|no|on|off", value, re.I)
    plain = re.fullmatch(r"[^\W\d_][\w ,.()/-]*", value) and not is_keyword
    return value if plain else json.dumps(value, ensure_ascii=False)


def _first_paragraph(body: str) -> str:
    blocks = outline(body)
    prose = [block for block in blocks if block.kind == "prose"] or blocks
    return prose[0].text[:DESCRIPTION_LIMIT].strip() if prose else ""


def is_tokens_file(name: str) -> bool:
    return bool(_TOKENS_FILE.fullmatch(name))


def tokens_in(skill: str) -> str:
    text = unix_lines(skill)
    lines, headings = text.split("\n"), [block for block in outline(text) if block.kind == "heading"]
    sections, end = [], 0
    for heading in headings:
        if heading.line > end and _TOKENS_HEADING.match(heading.text):
            later = (each for each in headings if each.line > heading.line and each.depth <= heading.depth)
            end = next((each.line - 1 for each in later), len(lines))
            sections.append("\n".join(lines[heading.line : end]).strip())
    return "\n\n".join(filter(None, sections))
