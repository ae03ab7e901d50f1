"""Front matter as people write it. Each field is read alone, so a fault in one spoils no other."""

import re
from dataclasses import dataclass
from textwrap import dedent
from typing import Any

from loopwright.domain.common.text import unix_lines

_KEY = re.compile(r"""["']?([A-Za-z_][\w-]*)["']?[ \t]*:(?!//)(.*)""")
_RULE = re.compile(r"(?:-{3,}|\.{3}|—-?)\s*")
_PROSE_FIELDS = ("description", "when_to_use")
_MOST_LINES_ABOVE = 4


@dataclass(frozen=True)
class FrontMatter:
    fields: dict[str, Any]
    """Values are strings, or lists and dicts of them: `true` and `1.10` stay as they were written."""
    body: str
    present: bool

    def text(self, key: str) -> str:
        """Return a field as text, whatever its shape. A missing field is empty."""
        value = self.fields.get(key, "")
        parts = value if isinstance(value, list) else [value]
        return ", ".join(part.strip() for part in parts if isinstance(part, str))


def split_front_matter(text: str) -> FrontMatter:
    """Split off the front matter. The body has Unix line endings."""
    text = unix_lines(text)
    lines = text.split("\n")
    start = next((n for n, line in enumerate(lines) if line.lstrip().startswith(("---", "—"))), None)
    if start is None:
        return FrontMatter({}, text, False)
    rest = [lines[start].strip().lstrip("-—").strip(), *lines[start + 1 :]]
    end, body = _extent(rest)
    block = dedent("\n".join(line.replace("\xa0", " ").expandtabs(2) for line in rest[:end])).split("\n")
    first = next((line for line in block if line.strip() and not line.startswith("#")), None)
    fields = _fields(block)
    above = sum(bool(line.strip()) for line in lines[:start])
    opens_with_key = _KEY.match(first) if first else body > end and not "".join(block).strip()
    # Lower down, `---` is more often a horizontal rule, so the block must have these two fields.
    in_place = not above or (above <= _MOST_LINES_ABOVE and {"name", "description"} <= fields.keys())
    if not (opens_with_key and in_place):
        return FrontMatter({}, text, False)
    return FrontMatter(fields, "\n".join(rest[body:]), True)


def _extent(lines: list[str]) -> tuple[int, int]:
    """Return where the fields end and the body starts. Unclosed fields end at the first blank line."""
    for n, line in enumerate(lines):
        if _RULE.fullmatch(line):
            return n, n + 1
        if n > 1 and line.startswith("#") and not lines[n - 1].strip():
            following = lines[n + 1] if n + 1 < len(lines) else ""
            if not (_KEY.match(following) or following.startswith("# ") or _RULE.fullmatch(following)):
                break
    end = next((n for n, line in enumerate(lines) if n and not line.strip()), len(lines))
    return end, end


def _fields(block: list[str]) -> dict[str, Any]:
    entries: list[tuple[str, list[str]]] = []
    for line in block:
        if match := _KEY.match(line):
            entries.append((match[1].lower(), [match[2].strip()]))
        elif entries and not line.startswith("#"):
            entries[-1][1].append(line)
    fields: dict[str, Any] = {}
    for key, lines in entries:
        fields.setdefault(key, _value(lines, prose=key in _PROSE_FIELDS))
    return fields


def _value(lines: list[str], prose: bool) -> Any:
    head, *more = lines
    plain = " ".join(line.strip() for line in lines if line.strip())
    if not head or head[0] in "\"'[{|>#":
        value = _yaml("\n".join([f"value: {head}", *(f"  {line}" for line in more)]))
        if isinstance(value, str) and plain.startswith(tuple("\"'|>")):
            return value.strip()
        if isinstance(value, list | dict) and not prose:
            return value
    if not prose:
        plain = re.split(r"(?:^|\s)#(?:\s|$)", plain)[0].strip()
    plain = re.sub(r"^[|>][+-]? ", "", plain)
    if len(plain) > 1 and plain[0] + plain[-1] in ('""', "''", "“”", "‘’"):
        return plain[1:-1]
    return plain[1:] if plain[:1] in ('"', "'") and plain.count(plain[0]) == 1 else plain


def _yaml(text: str) -> Any:
    from ruamel.yaml import YAML  # Every command imports this module, and few need this.
    from ruamel.yaml.error import YAMLError

    try:
        # The base loader builds only strings, lists and dicts, whatever tags the text has.
        return YAML(typ="base", pure=True).load(text)["value"]
    except (YAMLError, RecursionError, TypeError, ValueError, OverflowError):
        return None
