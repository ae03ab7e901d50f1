"""What became of each edit, and how to take it back."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from pydantic import computed_field

from loopwright.domain.base import Model
from loopwright.domain.errors import LoopwrightError
from loopwright.domain.evals.gain import Gain
from loopwright.domain.memory.entries import TITLES, Edit, Entry, Memory, Section
from loopwright.domain.text import one_line

State = Literal["applied", "pending", "candidate", "dropped", "skipped", "rejected", "reverted"]

SECTION_NAMES: dict[Section, str] = TITLES | {"other": "Other"}
_DONE = {"add": "Added", "amend": "Amended", "resolve": "Resolved", "retire": "Retired"}
_ADDED_TO: tuple[Section, ...] = ("facts", "rules", "failures", "lessons", "session")
_MOST_NAMED = 5


class Change(Model):
    id: str
    at: datetime
    run: str
    """Empty where a person made it."""
    op: Literal["add", "amend", "resolve", "retire"]
    file: str
    state: State
    before: Entry | None = None
    after: Entry | None = None
    reason: str = ""
    output: str = ""
    note: str = ""
    """Why it waits, or was skipped."""
    evaluation: str = ""
    """For a model's edit to a Skill: what the gate found, or that it was not evaluated."""
    gain: Gain | None = None
    tried_on: int = 0
    """How many held-out cases the gate ran, graded or not."""

    @property
    def entries(self) -> list[Entry]:
        return [entry for entry in (self.after, self.before) if entry]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def summary(self) -> str:
        verb = _DONE[self.op] if self.state == "applied" else f"{self.state.title()}: {self.op}"
        entry = self.before if self.op == "resolve" and self.before else next(iter(self.entries), None)
        what = f', {SECTION_NAMES[entry.section]}: "{one_line(entry.text, 80)}"' if entry else ""
        remarks = f"{self.note} {self.evaluation}".strip()
        return one_line(f"{verb} in {self.file}{what}{f' ({remarks})' if remarks else ''}", 600)


class Story(Model):
    """An entry, if it is still in memory, and the changes to it, newest first."""

    entry: Entry | None
    changes: list[Change]


class Consulted(Model):
    id: str
    text: str
    given: int
    used: int


class Stats(Model):
    verified: int
    """How many facts say how they were checked."""
    coverage: float | None
    """Their share of all facts."""
    hypotheses: int
    sections: dict[Section, int]
    """How many entries each holds."""
    skills: int
    pending: int
    consulted: list[Consulted]
    """How many runs were given each entry, and how many used it. The most used first."""


def stats_of(memory: Memory, given: dict[str, int], used: dict[str, int], pending: int) -> Stats:
    entries = memory.all_entries
    sections = Counter(entry.section for entry in entries)
    verified = sum(entry.verified for entry in entries if entry.section == "facts")
    consulted = [
        Consulted(id=e.id, text=e.text, given=given.get(e.id, 0), used=used.get(e.id, 0)) for e in entries
    ]
    return Stats(
        verified=verified,
        coverage=verified / sections["facts"] if sections["facts"] else None,
        hypotheses=sum(entry.hypothesis for entry in entries),
        sections={section: sections[section] for section in SECTION_NAMES},
        skills=len(memory.skills),
        pending=pending,
        consulted=sorted(consulted, key=lambda each: (-each.used, -each.given)),
    )


def find_story(wanted: str, entries: Sequence[Entry], changes: Sequence[Change]) -> Story:
    """By a change's id, an entry's id or a unique piece of text. `changes` are newest first."""
    if named := next((change for change in changes if change.id == wanted), None):
        ids = {entry.id for entry in named.entries}
        now = (entry for entry in entries if entry.id in ids and entry.file == named.file)
        return Story(entry=next(now, None), changes=[named])
    past = [entry for change in changes if change.state != "skipped" for entry in change.entries]
    found = _find_entry(wanted, entries, past)
    ids, own = {found.id}, []
    for change in changes:
        if change.file == found.file and ids & {entry.id for entry in change.entries}:
            own.append(change)
            ids |= {change.before.id} if change.before and found.section != "session" else set()
    return Story(entry=found if found in entries else None, changes=own)


def undoing(change: Change) -> list[Edit]:
    before, after = change.before, change.after
    if before and after and before.section == after.section:
        return [Edit(op="amend", file=change.file, target=after.id, entry=before)]
    removal = [Edit(op="retire", file=change.file, target=after.id)] if after else []
    return removal + ([Edit(op="add", file=change.file, entry=before)] if before else [])


def section_to_add_to(name: str) -> Section:
    """As in `fact`, `rules` or "Open failures"."""
    for section in _ADDED_TO:
        title = SECTION_NAMES[section].lower()
        if _plain(name) in (section, section.removesuffix("s"), title):
            return section
    raise LoopwrightError(f"{name!r} is not a section. Choose one of: {', '.join(_ADDED_TO)}.")


def _find_entry(wanted: str, entries: Sequence[Entry], past: Sequence[Entry]) -> Entry:
    if exact := next((entry for entry in (*entries, *past) if entry.id == wanted), None):
        return exact
    piece = _plain(wanted)
    for candidates in (entries, past) if piece else ():
        found = {(e.file, e.id): e for e in reversed(candidates) if piece in _plain(e.text)}
        if len(found) > 1:
            some = "".join(f"\n  {e.id}  {one_line(e.text, 80)}" for e in list(found.values())[:_MOST_NAMED])
            raise LoopwrightError(f"{len(found)} entries hold {wanted!r}. Name one by its id:{some}")
        if found:
            (only,) = found.values()
            return next((e for e in entries if (e.file, e.id) == (only.file, only.id)), only)
    raise LoopwrightError(
        f"No entry or change matches {wanted!r}. See `loopwright memory show` and `loopwright memory log`."
    )


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())
