"""How memory looks in a terminal."""

import shlex
from pathlib import PurePosixPath

from loopwright.cli.output import note, out
from loopwright.domain.common.text import dollars, one_line, plural
from loopwright.features.memory.logic.history import EntryHistory
from loopwright.features.memory.logic.stats import Costs, EntryUsage, MemoryStats
from loopwright.features.memory.schema.entries import SECTION_NAMES, MemoryChange, MemoryEntry

_BEST_SHOWN, _WORST_SHOWN = 15, 5


def show_entries(entries: list[MemoryEntry]) -> None:
    if not entries:
        note('Memory is empty. Runs fill it, and so does: loopwright memory add "…"')
    shown = ""
    for entry in entries:
        if _title(entry) != shown:
            out(("\n" if shown else "") + (shown := _title(entry)), "bold")
        _show_entry(entry)


def show_history(history: EntryHistory) -> None:
    if entry := history.entry:
        author = "a person" if entry.by_a_person else f"run {entry.run}" if entry.run else "loopwright"
        out(f"{entry.note or entry.file}:{entry.line}, {_title(entry)}, by {author}", "bold")
        _show_entry(entry)
    else:
        out("It is not in memory now.", "bold")
    for change in history.changes:
        out()
        _show_in_full(change)


def show_stats(stats: MemoryStats) -> None:
    share = f" ({stats.coverage:.0%})" if stats.coverage is not None else ""
    out(f"{stats.verified} of {plural(stats.sections['facts'], 'fact')} verified{share}.", "bold")
    counts = {SECTION_NAMES[section]: count for section, count in stats.sections.items()}
    counts |= {"Hypotheses": stats.hypotheses, "Suspended": stats.suspended}
    counts |= {"Skills": stats.skills, "Pending changes": stats.pending}
    for name, count in counts.items():
        out(f"{count:>7,}  {name}")
    _show_records("Entry", stats.consulted)
    _show_records("Skill", stats.skills_consulted)
    if any(each.merged or each.failed or each.discarded for each in stats.consulted):
        out("\nIf no distiller said what a run used, its outcome counts for all that it was given.")
    _show_costs(stats.costs)


def _show_records(what: str, records: list[EntryUsage]) -> None:
    """Of many, show the best and the worst."""
    if records:
        out(f"\n  Given   Used  Merged  Failed  Discarded  {what}", "bold")
    for place, each in enumerate(records):
        if place < _BEST_SHOWN or place >= len(records) - _WORST_SHOWN:
            counts = f"{each.given:>7,}{each.used:>7,}{each.merged:>8,}{each.failed:>8,}{each.discarded:>11,}"
            text = one_line(f"{'[suspended] ' * each.suspended}{each.text}", 60)
            out(f"{counts}  {each.id.removeprefix('skill:')}  {text}")
        elif place == _BEST_SHOWN:
            out(f"… and {len(records) - _BEST_SHOWN - _WORST_SHOWN:,} more, which --json lists.")


def _show_costs(costs: Costs) -> None:
    share = f": {costs.learning_share:.0%} of the two" if costs.learning_share is not None else ""
    out(
        f"\nLearning cost {dollars(costs.learning_usd)} and the work {dollars(costs.work_usd)}{share}.",
        "bold",
    )
    for part, usd in costs.learning_parts_usd.items():
        if usd:
            out(f"{dollars(usd):>9}  {part.replace('_', ' ').capitalize()}")
    if costs.evals_usd:
        out(f"Evals cost {dollars(costs.evals_usd)} besides. Those that improve a Skill count as learning.")


def show_waiting(changes: list[MemoryChange]) -> None:
    for change in changes:
        _show_in_full(change)
        out()
    note("Answer with `loopwright memory approve ID` or `loopwright memory reject ID`.")
    for file in dict.fromkeys(change.file for change in changes if change.state == "candidate"):
        note(f"{how_to_gate(file)} --all leaves them alone.")


def headline(change: MemoryChange) -> str:
    return f"{change.id}  {change.at.astimezone():%Y-%m-%d %H:%M}  {change.run or 'you'}  {change.summary}"


def how_to_gate(file: str) -> str:
    path = PurePosixPath(file)
    name = shlex.quote(path.parent.name if path.name == "SKILL.md" else path.stem)
    return f"`loopwright skill improve {name} --rounds 0` tries its candidates on held-out cases."


def _title(entry: MemoryEntry) -> str:
    return entry.heading if entry.section == "other" and entry.heading else SECTION_NAMES[entry.section]


def _show_entry(entry: MemoryEntry) -> None:
    unverified = entry.section == "facts" and not entry.verified
    doubt = (
        " [hypothesis]" if entry.hypothesis else " [no evidence]" if unverified and not entry.proof else ""
    )
    doubt += " [suspended]" if entry.suspended else ""
    out(f"  {entry.id}  {' '.join(entry.text.split())}{doubt}")
    details = {
        "evidence": entry.proof and entry.proof.command,
        "shows": entry.proof and entry.proof.shows,
        "repro": entry.repro,
        "cites": ", ".join(entry.cites),
        "source": entry.source,
        "only on": entry.only_on,
        "suspended": entry.suspended,
    }
    for name, detail in details.items():
        if detail:
            out(f"  {' ' * len(entry.id)}  {name}: {detail}", "cyan")


def _show_in_full(change: MemoryChange) -> None:
    out(headline(change), "bold")
    for sign, style, entry in (("-", "red", change.before), ("+", "green", change.after)):
        for line in (entry.raw or entry.text).splitlines() if entry else ():
            out(f"  {sign} {line}", style)
    if change.reason:
        out(f"  Reason: {change.reason}")
    if change.evaluation and change.evaluation not in change.summary:
        out(f"  Evaluation: {change.evaluation}")
    if change.output:
        out("  The evidence printed:")
        for line in change.output.splitlines():
            out(f"    {line}", "dim")
