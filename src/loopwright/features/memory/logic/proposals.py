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
from loopwright.features.memory.schema.corrections import Correction
from loopwright.features.memory.schema.distill import LONGEST_ENTRY, LONGEST_PROCEDURE, ProofRun, Proposal
from loopwright.features.memory.schema.entries import STATE, Memory, MemoryEdit, MemoryEntry

_SECTIONS: dict[distill.ProposalKind, entries.Section] = {
    "fact": "facts",
    "rule": "rules",
    "failure": "failures",
    "lesson": "lessons",
    "procedure": "procedures",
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
    confirmed: bool = False
    correction: Correction | None = None
    """The owner's correction that it names as its ground."""
    untrusted: bool = False

    @property
    def proved_by(self) -> ProofRun | None:
        return next((run for run in (self.at_base, self.at_result) if run and run.held), None)

    @property
    def can_be_confirmed(self) -> bool:
        return self.proposal.claims_something and (self.proposal.kind != "fact" or bool(self.proved_by))

    @property
    def refusal(self) -> str:
        """Say why the claim is dropped, or return "" if it is not."""
        if not self.proposal.claims_something or (self.can_be_confirmed and self.confirmed):
            return ""
        return "it was not confirmed" if self.can_be_confirmed else "no command showed it"


@dataclass(frozen=True)
class Origin:
    run: str
    branch: str | None
    today: datetime.date
    source: str = ""
    """The owner's corrections, if the distiller was given nothing else."""


def read_confirmed(answer: str) -> dict[str, str]:
    """Map each claim that holds to its narrower text, or to "". One that is answered both ways does not."""
    try:
        findings = distill.Confirmation.model_validate_json(answer, strict=True).criteria
    except ValidationError:
        return {}
    refused = {each.id for each in findings if not (each.met or each.narrowed.strip())}
    return {each.id: each.narrowed.strip() for each in findings if each.id not in refused}


def correction_behind(proposal: Proposal, corrections: list[Correction]) -> Correction | None:
    return next((each for each in corrections if each.lesson in (proposal.target, *proposal.cites)), None)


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


def decide(examined: ExaminedProposal, memory: Memory, origin: Origin) -> list[MemoryEdit]:
    """Make a proposal into edits. A claim that was refused makes none."""
    proposal, correction = examined.proposal, examined.correction
    if examined.refusal:
        return []
    target = next((entry for entry in memory.all_entries if entry.id == proposal.target), None)
    entry = _entry(examined, memory, origin) if proposal.op != "retire" and proposal.text.strip() else None
    is_the_quote = bool(target and correction and target.id == correction.lesson)
    is_a_guess = entry and entry.section == "failures" and target and target.section != "failures"
    moves_to_a_skill = entry and entry.file != STATE and is_the_quote
    if entry and (proposal.op == "add" or not target or is_a_guess or moves_to_a_skill):
        edit = MemoryEdit(op="add", file=entry.file, entry=entry)
    elif target and (entry or proposal.op != "amend"):
        if entry and target.file != STATE:
            entry.section = entry.section if entry.section in entries.SKILL_SECTIONS else target.section
        elif entry and entry.file != STATE:
            entry.section = "lessons"
        moved = entry and entry.model_copy(update={"file": target.file})
        edit = MemoryEdit(op=proposal.op, file=target.file, target=target.id, entry=moved)
    else:
        return []
    edit.reason = one_line(proposal.text, 200) if proposal.op == "retire" else ""
    edit.description = one_line(proposal.skill_description, 500)
    edit.output = run.output if (run := examined.proved_by) else ""
    # What the owner asked for needs no approval, and no suite can measure it.
    is_the_owners = examined.confirmed and bool(correction or origin.source) and proposal.kind != "fact"
    edit.proposed = not is_the_owners
    if is_the_owners and correction:
        if target and moves_to_a_skill and not edit.file.startswith(entries.USER_PREFIX):
            return [edit, MemoryEdit(op="retire", target=target.id, reason=f"It is now in {edit.file}.")]
    elif examined.untrusted or (proposal.quoted and not is_the_owners):
        edit.needs_approval = "It comes from text that the run read, not from what it saw happen."
    elif target and edit.op != "add" and target.source and not is_the_quote:
        edit.needs_approval = "It changes what the owner asked for."
    if target and target.verified and edit.op != "add" and not (entry and entry.proof):
        edit.needs_approval = edit.needs_approval or "It takes a verified fact away, with no evidence."
    return [edit]


def _entry(examined: ExaminedProposal, memory: Memory, origin: Origin) -> MemoryEntry:
    proposal = examined.proposal
    text = one_line(proposal.text, LONGEST_PROCEDURE if proposal.kind == "procedure" else LONGEST_ENTRY)
    entry = MemoryEntry(section=_SECTIONS[proposal.kind], text=text, date=origin.today, run=origin.run)
    if proposal.kind == "failure":
        entry.repro = proposal.command.strip()[:LONGEST_ENTRY] or None
        return entry
    if proposal.kind == "fact":
        entry.proof = proof_of(proposal)
        entry.only_on = None if examined.proved_by is examined.at_base else origin.branch
        return entry
    entry.source = examined.correction.source if examined.correction else origin.source
    facts = {each.id for each in memory.entries if each.verified or each.proof}
    # What the owner wants holds whatever becomes of a fact.
    entry.cites = (
        [] if entry.source else [*dict.fromkeys(c for c in proposal.cites if c in facts), origin.run]
    )
    if entry.section in entries.SKILL_SECTIONS:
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
