"""An entry of memory, and a change to one."""

import datetime
import re
from typing import Literal

from loopwright.domain.base import Model

STATE = "STATE.md"
SKILLS = ".claude/skills"
KNOWLEDGE = ".claude/memory"
AGENTS = ".claude/agents"
ARCHIVE = f"{KNOWLEDGE}/archive.md"
USER_PREFIX = "~/"
SKILL_FILE = re.compile(rf"(?:{USER_PREFIX})?{re.escape(SKILLS)}/([^/.\0][^/\0]*)/SKILL\.md")
_AGENT_FILE = re.compile(rf"{re.escape(AGENTS)}/[\w-]+\.md")

Section = Literal[
    "facts", "rules", "failures", "lessons", "session", "failure_modes", "anti_patterns", "other"
]
TITLES: dict[Section, str] = {
    "facts": "Verified facts",
    "rules": "General rules",
    "failures": "Open failures",
    "lessons": "Lessons learned",
    "session": "Last session",
    "failure_modes": "Known failure modes",
    "anti_patterns": "Anti-patterns",
}


class Proof(Model):
    command: str
    shows: str = ""
    """Text that the command's output must hold."""


class Entry(Model):
    id: str = ""
    """Ours carry theirs in the file. A person's is derived from its text."""
    file: str = STATE
    """From the repository's root, or from `~/` for the user's own Skills."""
    section: Section
    text: str
    proof: Proof | None = None
    repro: str | None = None
    hypothesis: bool = False
    cites: list[str] = []
    """The ids of the facts or runs behind a rule or a lesson."""
    only_on: str | None = None
    """An unmerged branch, if it holds only there."""
    date: datetime.date | None = None
    confirmed: datetime.date | None = None
    run: str | None = None
    # Found by reading the file:
    ours: bool = False
    """The harness wrote it, and nobody has edited it since."""
    verified: bool = False
    """It is a fact, and says how it was checked."""
    heading: str = ""
    line: int = 0
    raw: str = ""
    """Its lines as they stand in the file."""

    @property
    def by_a_person(self) -> bool:
        """One that is in no file yet is a run's if it names one."""
        return not self.ours if self.raw else not self.run


class Edit(Model):
    """One itemised change. `target` is an id, so it applies to the file as it is by then, or not at all."""

    op: Literal["add", "amend", "resolve", "retire"]
    file: str = STATE
    target: str | None = None
    entry: Entry | None = None
    """The new entry. For `resolve`, the lesson that replaces the failure, if any."""
    reason: str = ""
    description: str = ""
    """Of the Skill, should this edit start a new one."""
    needs_approval: str = ""
    """Why a person must agree first."""
    proposed: bool = False
    """A model proposed it, so it must pass the gate if its file has a suite."""
    gated: bool = False
    """It must pass the gate in any case."""
    output: str = ""
    """What the proof printed, for `memory why`."""


class Skill(Model):
    name: str
    description: str
    file: str
    """As in `Entry.file`."""
    path: str
    """Where it is on this machine."""
    body: str
    files: list[str] = []
    """The other files in its folder, relative to it."""
    entries: list[Entry] = []
    """Its known failure modes and anti-patterns."""


class Memory(Model):
    """A repository's memory as it was read at one moment."""

    state: str = ""
    entries: list[Entry] = []
    """Of STATE.md."""
    skills: list[Skill] = []
    warnings: list[str] = []

    @property
    def all_entries(self) -> list[Entry]:
        return [*self.entries, *(entry for skill in self.skills for entry in skill.entries)]


class Place(Model):
    """Where a run's memory is. Pinned with the run."""

    repo: str
    on: Literal["checkout", "branch"] = "checkout"
    user_home: str = ""
    knowledge: list[str] = [KNOWLEDGE]
    url: str = ""

    @property
    def origin(self) -> str:
        """What the store knows it by, on every host."""
        return self.url or self.repo


def is_memory(path: str) -> bool:
    """For a path from the repository's root."""
    return path == STATE or path.startswith((f"{SKILLS}/", f"{KNOWLEDGE}/"))


def takes_entries(file: str) -> bool:
    return file == STATE or bool(SKILL_FILE.fullmatch(file) or _AGENT_FILE.fullmatch(file))
