"""Memory's entries, Skills and briefings, and the edits that change them."""

import datetime
import re
from collections.abc import Iterable
from typing import Literal

from pydantic import computed_field

from loopwright.domain.common.base import Record, Ref
from loopwright.domain.common.text import one_line
from loopwright.features.evals.schema.results import Gain

STATE = "STATE.md"
SKILLS = ".claude/skills"
HANDOFF_SKILL = "loopwright-handoff"
"""This Skill tells an editor's agent when to use loopwright, so it is no part of a run's memory."""
KNOWLEDGE = ".claude/memory"
AGENTS = ".claude/agents"
ARCHIVE = f"{KNOWLEDGE}/archive.md"
NOTE_FOLDERS = (f"{KNOWLEDGE}/notes", "STATE.notes")
"""The second is for a repository in which git ignores the first."""
MEMORY_PATHS = (STATE, SKILLS, KNOWLEDGE, NOTE_FOLDERS[1])
USER_PREFIX = "~/"
SKILL_FILE = re.compile(rf"(?:{USER_PREFIX})?{re.escape(SKILLS)}/([^/.\0][^/\0]*)/SKILL\.md")
_AGENT_FILE = re.compile(rf"{re.escape(AGENTS)}/[\w-]+\.md")

Section = Literal[
    "facts",
    "rules",
    "failures",
    "lessons",
    "session",
    "procedures",
    "failure_modes",
    "anti_patterns",
    "other",
]
SKILL_SECTIONS: tuple[Section, ...] = ("procedures", "failure_modes", "anti_patterns")
TITLES: dict[Section, str] = {
    "facts": "Verified facts",
    "rules": "General rules",
    "failures": "Open failures",
    "lessons": "Lessons learned",
    "session": "Last session",
    "procedures": "Learned procedures",
    "failure_modes": "Known failure modes",
    "anti_patterns": "Anti-patterns",
}

NotesMode = Literal["auto", "always", "never"]
ChangeState = Literal["applied", "pending", "candidate", "dropped", "skipped", "rejected", "reverted"]

SECTION_NAMES: dict[Section, str] = TITLES | {"other": "Other"}
_PAST_TENSE = {"add": "Added", "amend": "Amended", "resolve": "Resolved", "retire": "Retired"}
_PAST_TENSE |= {"demote": "Demoted", "suspend": "Suspended", "restore": "Restored"}

# These count characters: of a briefing by default, and of the Skills that are loaded on top of it.
BRIEFING_SIZE = 6_000
LOADED_CAP = 16_000


class Proof(Record):
    command: str
    shows: str = ""
    """Text that the command's output must hold."""


class MemoryEntry(Record):
    id: str = ""
    """The harness writes its ids into the file. A person's entry gets one derived from its text."""
    file: str = STATE
    """A path from the repository's root, or from `~/` for the user's own Skills."""
    section: Section
    text: str
    proof: Proof | None = None
    repro: str | None = None
    hypothesis: bool = False
    cites: list[str] = []
    """The ids of the facts or runs behind a rule or a lesson."""
    source: str = ""
    """The owner's correction that taught it, such as "feedback on run weeks"."""
    suspended: str = ""
    """Why it is kept from agents for now."""
    only_on: str | None = None
    """The unmerged branch to which the entry is limited."""
    date: datetime.date | None = None
    confirmed: datetime.date | None = None
    run: str | None = None
    # The fields below are filled in when the file is read.
    ours: bool = False
    """The harness wrote it, and nobody has edited it since."""
    verified: bool = False
    """It is a fact, and says how it was checked."""
    heading: str = ""
    note: str = ""
    """The note that holds it, until that is folded into `file`. `line` is then a line of the note."""
    line: int = 0
    raw: str = ""
    """Its lines as they stand in the file."""

    @property
    def by_a_person(self) -> bool:
        """An entry that is in no file yet is a person's unless it names a run."""
        return not self.ours if self.raw else not self.run


class MemoryEdit(Record):
    """One edit. It names its target by id, so it still applies after other edits to the file."""

    op: Literal["add", "amend", "resolve", "retire"]
    file: str = STATE
    target: str | None = None
    entry: MemoryEntry | None = None
    """The new entry. For `resolve`, the lesson that replaces the failure, if any."""
    reason: str = ""
    description: str = ""
    """The Skill's description, if this edit starts a new Skill."""
    needs_approval: str = ""
    """Why a person must agree first."""
    untrusted: bool = False
    """It may hold text from outside, so nothing is done with it until a person agrees."""
    proposed: bool = False
    """A model proposed it, so it must pass the gate if its file has a suite."""
    gated: bool = False
    """It must pass the gate in any case."""
    output: str = ""
    """What the proof printed, for `memory why`."""


class Skill(Record):
    name: str
    description: str
    file: str
    path: str
    """The location on this machine. `file` has the form of `MemoryEntry.file`."""
    body: str
    files: list[str] = []
    """The other files in its folder, relative to it."""
    entries: list[MemoryEntry] = []
    """Its known failure modes and anti-patterns."""


class Memory(Record):
    state: str = ""
    entries: list[MemoryEntry] = []
    """Only the entries of STATE.md."""
    skills: list[Skill] = []
    warnings: list[str] = []

    @property
    def all_entries(self) -> list[MemoryEntry]:
        return [*self.entries, *(entry for skill in self.skills for entry in skill.entries)]


class MemoryLocation(Record):
    """Where a run's memory is. It is fixed when the run starts."""

    repo: str
    on: Literal["checkout", "branch"] = "checkout"
    notes: NotesMode = "never"
    """Whether changes are written as notes. Notes that exist are read in any case."""
    user_home: str = ""
    knowledge: list[str] = [KNOWLEDGE]
    url: str = ""
    at: str = ""
    """If set, memory is read as this commit holds it, and cannot be written."""

    @property
    def origin(self) -> str:
        """Return the key under which the store keeps this memory, on every host."""
        return self.url or self.repo


def is_memory(path: str) -> bool:
    """`path` starts at the repository's root."""
    return path == STATE or path.startswith(tuple(f"{folder}/" for folder in MEMORY_PATHS[1:]))


def takes_entries(file: str) -> bool:
    return file == STATE or bool(SKILL_FILE.fullmatch(file) or _AGENT_FILE.fullmatch(file))


class MemoryChange(Record):
    id: str
    at: datetime.datetime
    run: str
    """This is empty if a person made the change."""
    op: Literal["add", "amend", "resolve", "retire"]
    file: str
    written_to: str = ""
    """The note that was written, if `file` itself was left alone."""
    state: ChangeState
    before: MemoryEntry | None = None
    after: MemoryEntry | None = None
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
    def entries(self) -> list[MemoryEntry]:
        return [entry for entry in (self.after, self.before) if entry]

    @property
    def _action(self) -> str:
        before, after = self.before, self.after
        if not (before and after) or bool(before.suspended) == bool(after.suspended):
            return self.op
        return "restore" if before.suspended else "demote" if after.hypothesis else "suspend"

    @computed_field  # type: ignore[prop-decorator]
    @property
    def summary(self) -> str:
        verb = (
            _PAST_TENSE[self._action] if self.state == "applied" else f"{self.state.title()}: {self._action}"
        )
        entry = self.before if self.op == "resolve" and self.before else next(iter(self.entries), None)
        what = f', {SECTION_NAMES[entry.section]}: "{one_line(entry.text, 80)}"' if entry else ""
        remarks = f"{self.note} {self.evaluation}".strip()
        where = f"{self.written_to} for {self.file}" if self.written_to else self.file
        return one_line(f"{verb} in {where}{what}{f' ({remarks})' if remarks else ''}", 600)


class Briefing(Record):
    state: str = ""
    skill_list: list[tuple[str, str]] = []
    """Each Skill's name and description."""
    loaded: dict[str, str] = {}
    """The body of each loaded Skill, by name."""
    given: list[str] = []
    """The ids of entries, and `skill:<name>` for each loaded Skill."""
    history: str = ""
    """Raw transcripts, which an evaluation gives in place of memory."""
    entries_left_out: int = 0
    skills_left_out: int = 0
    source: Ref | None = None
    """In a draft whose facts have yet to be checked, this is its `BriefingSource`."""

    @property
    def size(self) -> int:
        return len(self.state) + size_of([*self.skill_list, *self.loaded.items()])


def size_of(pairs: Iterable[tuple[str, str]]) -> int:
    """Count a list's characters, with those that set each item apart."""
    return sum(len(name) + len(text) + len("- : \n") for name, text in pairs)
