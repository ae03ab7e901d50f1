"""What follows from running the evidence of facts: which entries are withheld, and the edits that say so.

Memory's files change only for evidence that ran at the tip of the main line, or for `memory recheck`.
Elsewhere a failure only withholds, since the fact may still be true of the main line.
"""

import datetime
from collections.abc import Collection, Iterable, Mapping

from loopwright.domain.common.text import one_line
from loopwright.features.memory.logic.evidence import evidence_of, is_demoted, proof_key
from loopwright.features.memory.schema.distill import ProofRun
from loopwright.features.memory.schema.entries import STATE, Memory, MemoryEdit, MemoryEntry, Proof
from loopwright.features.memory.schema.evidence import UNFOUNDED, Standing

Runs = Mapping[str, ProofRun]
"""The runs of evidence on one tree, by `proof_key`."""

HOLDS_AGAIN = "Its evidence holds again."
_MOST_NAMED = 30


def run_of(entry: MemoryEntry, runs: Runs) -> ProofRun | None:
    proof = evidence_of(entry)
    return runs.get(proof_key(proof)) if proof else None


def proofs_behind(memory: Memory, ids: Iterable[str]) -> list[Proof]:
    """Return the evidence of these entries, and of the facts that they cite."""
    by_id = {entry.id: entry for entry in memory.all_entries}
    named = [by_id[each] for each in ids if each in by_id]
    cited = [by_id[each] for entry in named for each in entry.cites if each in by_id]
    return [proof for entry in (*named, *cited) if (proof := evidence_of(entry))]


def withheld(memory: Memory, runs: Runs) -> dict[str, str]:
    """Map each entry that agents must not get to the reason. Without a run, the file's word stands."""
    found = {entry.id: why for entry in memory.all_entries if (why := _own_reason(entry, runs))}
    by_id = {entry.id: entry for entry in memory.all_entries}
    for entry in memory.all_entries:
        cited = [by_id[each] for each in entry.cites if each in by_id]
        # Release 0.1.0 demoted a fact to a plain hypothesis, and left the rules that cite it.
        lost = any(e.id in found or (e.hypothesis and not is_demoted(e)) for e in cited)
        is_back = any((run := run_of(each, runs)) and run.held for each in cited)
        if lost or (entry.suspended == UNFOUNDED and not is_back):
            found.setdefault(entry.id, UNFOUNDED)
    return found


def _own_reason(entry: MemoryEntry, runs: Runs) -> str:
    run = run_of(entry, runs)
    if run and run.held:
        return ""
    if run and entry.only_on and not (run.idle or entry.suspended):
        return f"It is known to hold only on the branch {entry.only_on}"
    return (run and run.problem) or ("" if entry.suspended == UNFOUNDED else entry.suspended)


def restored(entry: MemoryEntry) -> MemoryEntry:
    """Return an entry as it is once its evidence, or that of the facts behind it, has held."""
    back = entry.model_copy(update={"suspended": "", "only_on": None if entry.proof else entry.only_on})
    if is_demoted(entry) and entry.hypothesis:
        back.section, back.heading, back.hypothesis, back.repro = "facts", "", False, None
    back.verified = back.section == "facts" and bool(back.proof)
    return back


def rechecked(
    memory: Memory, runs: Runs, unmerged: Collection[str], today: datetime.date
) -> list[MemoryEdit]:
    """Return the edits that runs on the main line call for. A fact that goes on holding needs none.

    The facts of an `unmerged` branch wait for it.
    """
    waiting = [each for each in memory.all_entries if each.only_on in unmerged]
    early = {each.id for each in waiting if (run := run_of(each, runs)) and not (run.held or run.idle)}
    out = withheld(memory, runs)
    edits = []
    for entry in memory.all_entries:
        run, causes = run_of(entry, runs), (out.keys() & entry.cites) - early
        if run and run.problem and not is_demoted(entry) and entry.id not in early:
            if entry.ours or entry.section == "facts":
                edits.append(_amend(_demoted(entry, run.problem, today), f"{run.problem}.", run.output))
        elif not entry.ours or entry.file.startswith("~"):
            continue
        elif entry.id not in out and (entry.suspended or (run and entry.only_on)):
            reason = HOLDS_AGAIN if entry.suspended else "Its branch has been merged."
            edits.append(_amend(restored(entry), reason, run.output if run else ""))
        elif not entry.suspended and any(_is_broken(memory, each, runs) for each in causes):
            suspended = entry.model_copy(update={"suspended": UNFOUNDED})
            edits.append(_amend(suspended, f"{UNFOUNDED}: {', '.join(sorted(causes))}."))
    return edits


def _is_broken(memory: Memory, entry_id: str, runs: Runs) -> bool:
    entry = next(each for each in memory.all_entries if each.id == entry_id)
    run = run_of(entry, runs)
    return bool(run.problem) if run else is_demoted(entry)


def _demoted(entry: MemoryEntry, why: str, today: datetime.date) -> MemoryEntry:
    assert entry.proof
    demoted = entry.model_copy(update={"suspended": why, "only_on": None, "confirmed": today})
    if entry.section == "facts" and entry.file == STATE:
        demoted.section, demoted.hypothesis, demoted.repro = "failures", True, entry.proof.command
    return demoted


def _amend(entry: MemoryEntry, reason: str, output: str = "") -> MemoryEdit:
    fresh = entry.model_copy(update={"raw": ""})
    return MemoryEdit(op="amend", file=entry.file, target=entry.id, entry=fresh, reason=reason, output=output)


def with_standings(memory: Memory, standings: Mapping[str, Standing]) -> Memory:
    """Add to a copy of memory what only the store knows: when each fact last held, and if it is broken."""
    memory = memory.model_copy(deep=True)
    broken: dict[str, str] = {}
    for entry in memory.all_entries:
        proof = evidence_of(entry)
        if proof and (standing := standings.get(proof_key(proof))) and not entry.suspended:
            if standing.held_at:
                day = datetime.datetime.fromtimestamp(standing.held_at, datetime.UTC).astimezone().date()
                if day > (entry.confirmed or entry.date or datetime.date.min):
                    entry.confirmed = day
            if standing.problem and not entry.only_on:
                entry.verified, entry.suspended = False, standing.problem
        if is_demoted(entry):
            broken[entry.id] = entry.suspended
    for entry in memory.all_entries:
        if not entry.suspended and broken.keys() & entry.cites:
            entry.suspended = UNFOUNDED
    return memory


def report(memory: Memory, runs: Runs, ids: Collection[str]) -> list[str]:
    """Say which of these entries were withheld or left unchecked. The file tells of the earlier ones."""
    out, named = withheld(memory, runs), []
    for entry in (each for each in memory.all_entries if each.id in ids and not each.suspended):
        shown, run = f'{entry.id} "{one_line(entry.text, 80)}"', run_of(entry, runs)
        if entry.id in out:
            named.append(f"Withheld {shown}. {out[entry.id]}.")
        elif run and run.unchecked:
            named.append(
                f"Could not check {shown}, so it is given as unverified: {run.unchecked.rstrip('.')}."
            )
    named.sort(key=lambda line: not line.startswith("Withheld"))
    more = len(named) - _MOST_NAMED
    rest = [f"Withheld or could not check {more:,} more."] if more > 0 else []
    return named[:_MOST_NAMED] + rest
