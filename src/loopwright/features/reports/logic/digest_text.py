"""Sets a digest on one page, whose room goes to the greatest need first."""

from dataclasses import dataclass, field

from loopwright.domain.common.text import dollars, one_line, plural
from loopwright.domain.runs.standings import NEEDS, SHOWN
from loopwright.features.reports.logic.digests import (
    SECTIONS,
    Digest,
    DigestItem,
    in_order_of_need,
    is_wanted,
)

PAGE = 60
MOST_ON_A_PAGE = PAGE // 2
"""No more runs than this need be read for a page."""
_WIDTH = 120  # A longer line wraps, and so takes the room of several.
_HEADINGS = {
    "paused": "Paused routines",
    "waiting": "Waiting for you",
    "verified": "Verified",
    "failed": "Failed",
    "running": "Still running",
    "completed": "Completed",
    "undelivered": "Not delivered",
    "to_approve": "To approve, with `loopwright memory pending`",
    "candidates": "To try, with `loopwright skill improve NAME --rounds 0`",
    "learned": "Learned",
    "dropped": "Dropped by the gate",
    "firings": "Firings",
}


@dataclass
class _Entry:
    section: str
    head: str
    details: list[str] = field(default_factory=list)
    least: int = 0
    """It is of no use with fewer of its details."""
    why_first: bool = True
    """With room for one detail, this keeps the first. Otherwise the last, its next step, always stays."""
    shown: int | None = None
    """How many of its details have room, or None if it has none itself."""

    def lines(self) -> list[str]:
        if self.shown is None:
            return []
        kept = self.details[: self.shown]
        if self.shown > self.why_first:
            kept[-1] = self.details[-1]
        return [f"- {self.head}", *(f"  {line}" for line in kept)]


def as_text(digest: Digest, page: int | None = PAGE) -> str:
    """With no `page`, nothing is left out."""
    entries, full = _entries(digest), set[str]()
    if not page:
        for entry in entries:
            entry.shown = len(entry.details)
        return "\n".join(_lines(digest, entries))

    def grow(entry: _Entry, shown: int) -> bool:
        was, entry.shown = entry.shown, shown
        if _height(_lines(digest, entries)) > page:
            entry.shown = was
        return entry.shown == shown

    for entry in entries:
        if entry.section not in full and not grow(entry, entry.least):
            full.add(entry.section)
    for entry in entries:
        while entry.shown is not None and entry.shown < len(entry.details) and grow(entry, entry.shown + 1):
            pass
    return "\n".join(_lines(digest, entries))


def _entries(digest: Digest) -> list[_Entry]:
    """List all that could be shown, in order of need."""
    roots = [root for section in dict.fromkeys(SECTIONS.values()) for root in getattr(digest, section)]
    items = [(item, root) for root in roots for item in (root, *root.tasks) if is_wanted(digest, item.status)]
    items.sort(key=lambda pair: not pair[0].id)
    runs = {each: [_entry(*pair) for pair in items if pair[0].standing == each] for each in SHOWN}

    def notes(section: str) -> list[_Entry]:
        found = getattr(digest, section)
        lines = [f"{name}: {text}" for name, text in found.items()] if isinstance(found, dict) else found
        return [_Entry(section, one_line(line, 600)) for line in lines]

    needy = [notes("paused"), *(runs[need] for need in NEEDS), notes("undelivered")]
    lessons = map(notes, ("to_approve", "candidates", "learned", "dropped", "firings"))
    others = [runs["completed"], runs["verified"], runs["dismissed"], *lessons]
    return in_order_of_need([*needy, *others], len(needy))


def _entry(item: DigestItem, root: DigestItem) -> _Entry:
    state = item.status if item.fate in (None, "open") else f"{item.status}, {item.fate}"
    name = f"{item.id} ({state}, {dollars(item.cost_usd)})" if item.id else f"A task of {root.id} ({state})"
    place = f" in {item.repo_name}" if item.repo_name else ""
    least = {"waiting": 2, "ready": 1, "failed": 2, "completed": 1}.get(item.standing, 0)
    head = f"{one_line(name + place, 600)}: {item.goal}"
    least = min(least, len(item.details))
    return _Entry(SECTIONS[item.standing], head, item.details, least, why_first=item.standing != "ready")


def _lines(digest: Digest, entries: list[_Entry]) -> list[str]:
    lines, is_cut = [], False
    for section, heading in _HEADINGS.items():
        own = [entry for entry in entries if entry.section == section]
        if not (total := len(own) + digest.left_out.get(section, 0)):
            continue
        shown = [entry for entry in own if entry.shown is not None]
        more = total - len(shown)
        lines += [f"{heading} ({total:,})", *(line for entry in shown for line in entry.lines())]
        lines += [f"- and {more:,} more"] * bool(shown and more) + [""] * bool(shown)
        is_cut |= bool(more) or any(entry.shown != len(entry.details) for entry in shown)
    lines += [""] * bool(lines and lines[-1])
    lines.append(f"Spent {dollars(digest.cost_usd)} on {plural(digest.runs, 'run')}.")
    return lines + [f"`{digest.rest}` shows the rest."] * bool(is_cut and digest.rest)


def _height(lines: list[str]) -> int:
    return sum(1 + (len(line) - 1) // _WIDTH if line else 1 for line in lines)
