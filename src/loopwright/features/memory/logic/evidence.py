"""What counts as a fact's evidence, and when it holds."""

import re

from loopwright.domain.common.text import one_line
from loopwright.features.memory.schema.distill import LONGEST_ENTRY, Proposal
from loopwright.features.memory.schema.entries import Proof


def proof_of(proposal: Proposal) -> Proof | None:
    command = proposal.command.strip()
    if proposal.kind != "fact" or not command or len(command) > LONGEST_ENTRY:
        return None
    return Proof(command=command, shows=one_line(proposal.shows, 200))


def holds(proof: Proof, exit_code: int, output: str) -> bool:
    """A proof must exit 0, because an error message often repeats the text that was looked for."""
    shows = r"\s+".join(map(re.escape, proof.shows.removesuffix("…").split()))
    whole = r"(?!\w)" if not proof.shows.endswith("…") and proof.shows[-1:].isalnum() else ""
    start = r"(?<!\w)" if proof.shows[:1].isalnum() else ""
    return exit_code == 0 and re.search(f"{start}{shows}{whole}", output) is not None
