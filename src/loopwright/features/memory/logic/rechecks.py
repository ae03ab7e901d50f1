"""The edits that follow from running the evidence of facts."""

import datetime

from loopwright.features.memory.schema.distill import ProofRun
from loopwright.features.memory.schema.entries import MemoryEdit, MemoryEntry


def rechecked(
    entry: MemoryEntry, run: ProofRun, awaits_merge: bool, today: datetime.date
) -> MemoryEdit | None:
    """Confirm or demote a fact after its proof ran. A person's fact that holds is left as it is."""
    assert entry.proof
    fresh = entry.model_copy(update={"raw": "", "only_on": None})
    edit = MemoryEdit(op="amend", file=entry.file, target=entry.id, entry=fresh, output=run.output)
    if run.held:
        fresh.confirmed, edit.reason = today, "Its evidence still holds."
        return edit if entry.ours and (entry.only_on or (entry.confirmed or entry.date) != today) else None
    if awaits_merge:
        return None
    fresh.section, fresh.hypothesis, fresh.proof, fresh.repro = "failures", True, None, entry.proof.command
    fresh.confirmed, edit.reason = today, "Its evidence no longer holds."
    return edit
