"""What agents propose to remember, and what the harness lets into memory."""

import datetime
import re
from dataclasses import dataclass

from pydantic import ValidationError

from loopwright.domain.common.text import one_line
from loopwright.features.memory.logic.evidence import proof_of
from loopwright.features.memory.logic.skills import skill_slug
from loopwright.features.memory.logic.state_file import read_entries
from loopwright.features.memory.schema import distill, entries
from loopwright.features.memory.schema.distill import LONGEST_ENTRY, ProofRun, Proposal
from loopwright.features.memory.schema.entries import STATE, Memory, MemoryEdit, MemoryEntry

_SECTIONS: dict[distill.ProposalKind, entries.Section] = {
    "fact": "facts",
    "rule": "rules",
    "failure": "failures",
    "lesson": "lessons",
    "failure_mode": "failure_modes",
    "anti_pattern": "anti_patterns",
}

_TELLS_TO_REMEMBER = re.compile(
    r"\b(?:remember|memori[sz]e)\b[:,]?\s+(?:this|the following|always|never|for (?:the )?(?:future|next))\b"
    r"|\b(?:add|save|write|record|store|put)\b.{0,60}\b(?:(?:to|in|into) your memory|as a (?:\w+ )?rule)"
    r"|\bfrom now on\b|\b(?:in|for) (?:all )?future (?:runs|sessions)\b"
    r"|\b(?:note|message) (?:to|for) (?:the |any )?(?:ai|agent)",
    re.IGNORECASE,
)
_COPIED_SHARE = 0.6


@dataclass
class ExaminedProposal:
    proposal: Proposal
    at_base: ProofRun | None
    at_result: ProofRun | None
    confirmed: bool | None
    """The grader's verdict, if it gave one."""
    untrusted: bool = False

    @property
    def proved_by(self) -> ProofRun | None:
        return next((run for run in (self.at_base, self.at_result) if run and run.held), None)


@dataclass(frozen=True)
class Origin:
    run: str
    branch: str | None
    today: datetime.date


def read_distilled(answer: str) -> distill.Distilled | None:
    try:
        return distill.Distilled.model_validate_json(answer)
    except ValidationError:
        return None


def from_file_edit(file: str, before: str, after: str) -> list[Proposal]:
    """Propose what a maker added to a memory file. Ignore deletions, as its copy may be stale."""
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


def decide(examined: ExaminedProposal, memory: Memory, origin: Origin) -> MemoryEdit | None:
    """Make a proposal into an edit. What is not proved and confirmed is marked as a hypothesis."""
    proposal = examined.proposal
    target = next((entry for entry in memory.all_entries if entry.id == proposal.target), None)
    entry = _entry(examined, memory, origin) if proposal.op != "retire" and proposal.text.strip() else None
    is_known = target and target.section != "failures"
    if entry and (proposal.op == "add" or not target or (entry.section == "failures" and is_known)):
        edit = MemoryEdit(op="add", file=entry.file, entry=entry)  # A guess never replaces what is known.
    elif target and (entry or proposal.op != "amend"):
        if entry and target.file != STATE:
            entry.section = target.section
        elif entry and entry.file != STATE:
            entry.section = "lessons"
        moved = entry and entry.model_copy(update={"file": target.file})
        edit = MemoryEdit(op=proposal.op, file=target.file, target=target.id, entry=moved)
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


def _entry(examined: ExaminedProposal, memory: Memory, origin: Origin) -> MemoryEntry:
    proposal = examined.proposal
    entry = MemoryEntry(
        section="failures", text=one_line(proposal.text, LONGEST_ENTRY), date=origin.today, run=origin.run
    )
    proved = proposal.shows.strip() and examined.proved_by and examined.confirmed
    if proposal.kind == "failure" or (proposal.kind == "fact" and not proved) or examined.confirmed is None:
        entry.hypothesis = proposal.kind != "failure"
        entry.repro = proposal.command.strip()[:LONGEST_ENTRY] or None
        return entry
    entry.section = _SECTIONS[proposal.kind]
    if proposal.kind == "fact":
        entry.proof = proof_of(proposal)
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
    new = f"{entries.USER_PREFIX if proposal.for_all_projects else ''}{entries.SKILLS}/{name}/SKILL.md"
    return next((skill.file for skill in memory.skills if skill_slug(skill.name) == name), new)


class EchoDetector:
    """Detects proposals copied from what a run read. It takes text in pieces, to save memory."""

    def __init__(self, proposals: list[Proposal]) -> None:
        self._proposals = proposals
        self._phrases = [_phrases(proposal.text) for proposal in proposals]
        self._wanted = set().union(*self._phrases)
        self._seen: set[tuple[str, ...]] = set()
        self._distrusted: set[tuple[str, ...]] = set()
        self._instructed = False

    def read(self, text: str) -> None:
        self._seen |= _phrases(text) & self._wanted
        self._instructed = self._instructed or _TELLS_TO_REMEMBER.search(text) is not None

    def distrust(self, text: str) -> None:
        """Take in text that no proposal of any kind may copy."""
        self._distrusted |= _phrases(text) & self._wanted

    def untrusted(self, index: int) -> bool:
        """Distrust advice on either sign. Facts and failures often quote output, so they need both."""
        if self._copies(index, self._distrusted):
            return True
        copied, proposal = self._copies(index, self._seen), self._proposals[index]
        if proposal.op == "add" and proposal.kind in ("fact", "failure"):
            return copied and self._instructed
        return copied or self._instructed

    def _copies(self, index: int, source: set[tuple[str, ...]]) -> bool:
        phrases = self._phrases[index]
        return bool(phrases) and len(phrases & source) >= _COPIED_SHARE * len(phrases)


def _phrases(text: str) -> set[tuple[str, ...]]:
    words = re.findall(r"\w+", text.lower())
    return set(zip(words, words[1:], words[2:], strict=False))
