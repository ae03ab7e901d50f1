"""What agents propose to remember, and what the harness lets into memory."""

import datetime
import re
from dataclasses import dataclass
from typing import Literal

from pydantic import ValidationError

from loopwright.domain.base import Model, Strict
from loopwright.domain.memory.entries import SKILLS, STATE, USER_PREFIX, Edit, Entry, Memory, Proof, Section
from loopwright.domain.memory.skills import skill_slug
from loopwright.domain.memory.state_file import read_entries
from loopwright.domain.text import one_line

MOST_PROPOSALS = 30
LONGEST_ENTRY = 600

Kind = Literal["fact", "rule", "failure", "lesson", "failure_mode", "anti_pattern"]
_SECTIONS: dict[Kind, Section] = {
    "fact": "facts",
    "rule": "rules",
    "failure": "failures",
    "lesson": "lessons",
    "failure_mode": "failure_modes",
    "anti_pattern": "anti_patterns",
}
_SAYS_NOTHING = re.compile(r"\s*(?:(?:echo|printf)\b(?!.*(?:\$|`|\|))|true\s*$|:\s*$|exit\b|$)")


class Proposal(Strict):
    op: Literal["add", "amend", "resolve", "retire"] = "add"
    target: str = ""
    kind: Kind = "lesson"
    text: str
    command: str = ""
    shows: str = ""
    cites: list[str] = []
    skill: str = ""
    skill_description: str = ""
    for_all_projects: bool = False
    quoted: bool = False

    @property
    def proof(self) -> Proof | None:
        """None if the command only says what it was told to, as `echo` does."""
        last = re.split(r";|\|\||\n", self.command.strip())[-1]
        hollow = all(_SAYS_NOTHING.match(part) for part in last.split("&&"))
        if self.kind != "fact" or hollow or len(self.command) > LONGEST_ENTRY:
            return None
        return Proof(command=self.command.strip(), shows=one_line(self.shows, 200))

    @property
    def claims_something(self) -> bool:
        return bool(self.text.strip()) and self.op != "retire" and self.kind != "failure"


class Distilled(Strict):
    """The distiller's structured answer."""

    proposals: list[Proposal]
    used: list[str] = []


class ProofRun(Model):
    held: bool
    output: str


class ProofRuns(Model):
    """By the position of the proposal."""

    runs: dict[int, ProofRun] = {}


@dataclass
class Examined:
    """A proposal, with all that the harness found out about it."""

    proposal: Proposal
    at_base: ProofRun | None
    at_result: ProofRun | None
    confirmed: bool | None
    """The grader's word; None if it gave none."""
    untrusted: bool = False

    @property
    def proved_by(self) -> ProofRun | None:
        return next((run for run in (self.at_base, self.at_result) if run and run.held), None)


@dataclass(frozen=True)
class Origin:
    run: str
    branch: str | None
    today: datetime.date


def read_distilled(answer: str) -> Distilled | None:
    try:
        return Distilled.model_validate_json(answer)
    except ValidationError:
        return None


def holds(proof: Proof, exit_code: int, output: str) -> bool:
    """It must exit 0, since an error message often repeats the very name that was looked for."""
    shows = r"\s+".join(map(re.escape, proof.shows.removesuffix("…").split()))
    whole = r"(?!\w)" if not proof.shows.endswith("…") and proof.shows[-1:].isalnum() else ""
    start = r"(?<!\w)" if proof.shows[:1].isalnum() else ""
    return exit_code == 0 and re.search(f"{start}{shows}{whole}", output) is not None


def from_file_edit(file: str, before: str, after: str) -> list[Proposal]:
    """What a maker added to a memory file. Its deletions propose nothing: its copy may be stale."""
    known = {entry.text for entry in read_entries(before, file)}
    kinds = {section: kind for kind, section in _SECTIONS.items()}
    return [
        Proposal(
            kind=kinds[entry.section],
            text=entry.text,
            command=entry.proof.command if entry.proof else entry.repro or "",
            shows=entry.proof.shows if entry.proof else "",
            skill="" if file == STATE else file.split("/")[-2],
        )
        for entry in read_entries(after, file)
        if entry.text not in known and entry.section in kinds
    ]


def decide(examined: Examined, memory: Memory, origin: Origin) -> Edit | None:
    """Only what was proved and confirmed is written as known. The rest is marked as a guess."""
    proposal = examined.proposal
    target = next((entry for entry in memory.all_entries if entry.id == proposal.target), None)
    entry = _entry(examined, memory, origin) if proposal.op != "retire" and proposal.text.strip() else None
    is_known = target and target.section != "failures"
    if entry and (proposal.op == "add" or not target or (entry.section == "failures" and is_known)):
        edit = Edit(op="add", file=entry.file, entry=entry)  # a guess never replaces what is known
    elif target and (entry or proposal.op != "amend"):
        if entry and target.file != STATE:
            entry.section = target.section
        elif entry and entry.file != STATE:
            entry.section = "lessons"
        moved = entry and entry.model_copy(update={"file": target.file})
        edit = Edit(op=proposal.op, file=target.file, target=target.id, entry=moved)
    else:
        return None
    edit.proposed = True
    edit.reason = one_line(proposal.text, 200) if proposal.op == "retire" else ""
    edit.description = one_line(proposal.skill_description or proposal.text, 500)
    edit.output = run.output if (run := examined.proved_by or examined.at_result or examined.at_base) else ""
    if examined.untrusted or proposal.quoted:
        edit.needs_approval = "It comes from text that the run read, not from what it saw happen."
    elif examined.confirmed is False and proposal.kind != "fact":
        edit.needs_approval = "The grader did not find it borne out by the run."
    elif target and target.verified and edit.op != "add" and not (entry and entry.proof):
        edit.needs_approval = "It takes a verified fact away, with no evidence."
    return edit


def _entry(examined: Examined, memory: Memory, origin: Origin) -> Entry:
    proposal = examined.proposal
    entry = Entry(
        section="failures", text=one_line(proposal.text, LONGEST_ENTRY), date=origin.today, run=origin.run
    )
    unproved = proposal.kind == "fact" and not (
        proposal.shows.strip() and examined.proved_by and examined.confirmed
    )
    if proposal.kind == "failure" or unproved or examined.confirmed is None:
        entry.hypothesis = proposal.kind != "failure"
        entry.repro = proposal.command.strip()[:LONGEST_ENTRY] or None
        return entry
    entry.section = _SECTIONS[proposal.kind]
    if proposal.kind == "fact":
        entry.proof = proposal.proof
        entry.only_on = None if examined.proved_by is examined.at_base else origin.branch
        return entry
    facts = {each.id for each in memory.entries if each.verified}
    entry.cites = [*dict.fromkeys(cited for cited in proposal.cites if cited in facts), origin.run]
    if entry.section in ("failure_modes", "anti_patterns"):
        entry.file = _skill_file(proposal, memory)
        entry.section = entry.section if entry.file != STATE else "lessons"
    return entry


def _skill_file(proposal: Proposal, memory: Memory) -> str:
    if not proposal.skill.strip():
        return STATE
    name = skill_slug(proposal.skill)
    new = f"{USER_PREFIX if proposal.for_all_projects else ''}{SKILLS}/{name}/SKILL.md"
    return next((skill.file for skill in memory.skills if skill_slug(skill.name) == name), new)
