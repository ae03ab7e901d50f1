"""What counts as a fact's evidence, and when it holds."""

import re

from loopwright.domain.common.text import digest, one_line
from loopwright.domain.workspace.environment import CommandResult
from loopwright.domain.workspace.symptoms import read_symptoms
from loopwright.features.memory.schema.distill import LONGEST_ENTRY, Proposal
from loopwright.features.memory.schema.entries import (
    KNOWLEDGE,
    NOTE_FOLDERS,
    SKILL_FILE,
    STATE,
    MemoryEntry,
    Proof,
)
from loopwright.features.memory.schema.evidence import FAILED, IDLE

# A program that is named without a folder, or lies among the dependencies, may be no file of the project.
_NOT_INSTALLED = re.compile(
    r": ([\w.+-]+): (?:command )?not found$"
    r"|(\S*(?:venv|node_modules)/\S+): (?:No such file or directory|not found)$",
    re.MULTILINE,
)


def proof_of(proposal: Proposal) -> Proof | None:
    command = proposal.command.strip()
    if proposal.kind != "fact" or not command or len(command) > LONGEST_ENTRY:
        return None
    return Proof(command=command, shows=one_line(proposal.shows, 200))


def evidence_of(entry: MemoryEntry) -> Proof | None:
    """Return the proof that decides whether an entry is given. A demoted fact keeps it, to come back."""
    if not entry.proof or is_demoted(entry):
        return entry.proof
    # In advice such as "Format your code. Checked by `make lint`", the command is part of the advice.
    is_advice = entry.section != "facts" and entry.proof.command in entry.text
    return None if entry.hypothesis or entry.suspended or is_advice else entry.proof


def is_demoted(entry: MemoryEntry) -> bool:
    return entry.suspended in (FAILED, IDLE)


def proof_key(proof: Proof) -> str:
    return digest(proof.command, proof.shows)


def states_facts(path: str) -> bool:
    """Evidence runs without these files, or a search of the whole tree would find the fact's own words."""
    is_note = path.startswith(f"{KNOWLEDGE}/") or path in NOTE_FOLDERS
    return path == STATE or is_note or bool(SKILL_FILE.fullmatch(path))


def holds(proof: Proof, exit_code: int, output: str) -> bool:
    """A proof must exit 0, because an error message often repeats the text that was looked for."""
    shows = r"\s+".join(map(re.escape, proof.shows.removesuffix("…").split()))
    whole = r"(?!\w)" if not proof.shows.endswith("…") and proof.shows[-1:].isalnum() else ""
    start = r"(?<!\w)" if proof.shows[:1].isalnum() else ""
    # A digit is no whole number if a sign, decimals or thousands go with it.
    start += r"(?<!\d\.)(?<!(?<!\w)-)" if proof.shows[:1].isdigit() else ""
    whole += r"(?!\.\d|,\d{3})" if whole and proof.shows[-1].isdigit() else ""
    return exit_code == 0 and re.search(f"{start}{shows}{whole}", output) is not None


def missing_program(ran: CommandResult) -> str:
    missing = _NOT_INSTALLED.search(ran.output[-4000:])
    return one_line(missing[1] or missing[2]) if missing else ""


def lacked(ran: CommandResult) -> str:
    """Say what a failed command lacked of its environment, if its own result tells."""
    if ran.lacked_room:
        return "the disk is short of room"
    if ran.refused:
        return f"the sandbox refused {ran.refused[0].host}"
    unmet = (each.subject for each in read_symptoms(ran.output) if each.kind in ("version", "library"))
    return next((f"it lacks a tool ({one_line(subject)})" for subject in unmet), "")
