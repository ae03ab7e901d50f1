"""What memory holds, how each entry has done, and what learning has cost."""

from collections import Counter
from collections.abc import Iterable, Mapping

from loopwright.domain.common.base import Record
from loopwright.features.memory.logic.credit import Credits, credit_for
from loopwright.features.memory.schema.credit import Spending
from loopwright.features.memory.schema.entries import SECTION_NAMES, Memory, Section


class EntryUsage(Record):
    id: str
    """For a Skill this is `skill:<name>`."""
    text: str
    given: int
    used: int
    """The runs that read it, found it or were said to rely on it."""
    merged: int
    failed: int
    discarded: int
    suspended: bool = False


class Costs(Record):
    work_usd: float
    learning_usd: float
    learning_share: float | None
    """Learning's share of the two."""
    learning_parts_usd: dict[str, float]
    evals_usd: float
    """Measuring is neither work nor learning, unless it is to improve a Skill."""


class MemoryStats(Record):
    verified: int
    coverage: float | None
    """The share of facts that are verified."""
    hypotheses: int
    suspended: int
    sections: dict[Section, int]
    skills: int
    pending: int
    consulted: list[EntryUsage]
    """Each entry's record, the best first."""
    skills_consulted: list[EntryUsage]
    costs: Costs


class Usage(Record):
    """How many runs were given each entry or Skill, and how many used it."""

    given: Mapping[str, int] = {}
    used: Mapping[str, int] = {}


def stats_of(
    memory: Memory, usage: Usage, credits: Credits, spending: Iterable[Spending], pending: int
) -> MemoryStats:
    def ranked(records: Iterable[tuple[str, str, bool]]) -> list[EntryUsage]:
        return sorted((_record(*each, usage, credits) for each in records), key=lambda e: _rank(e, credits))

    entries = memory.all_entries
    sections = Counter(entry.section for entry in entries)
    verified = sum(entry.verified for entry in entries if entry.section == "facts")
    return MemoryStats(
        verified=verified,
        coverage=verified / sections["facts"] if sections["facts"] else None,
        hypotheses=sum(entry.hypothesis for entry in entries),
        suspended=sum(bool(entry.suspended) for entry in entries),
        sections={section: sections[section] for section in SECTION_NAMES},
        skills=len(memory.skills),
        pending=pending,
        consulted=ranked((entry.id, entry.text, bool(entry.suspended)) for entry in entries),
        skills_consulted=ranked((f"skill:{skill.name}", skill.description, False) for skill in memory.skills),
        costs=costs_of(spending),
    )


def costs_of(spending: Iterable[Spending]) -> Costs:
    spent = dict.fromkeys(("work", "evals", "distiller", "confirmer", "upkeep", "skill_improvement"), 0.0)
    for each in spending:
        spent[_purpose(each)] += each.usd
    work, evals = spent.pop("work"), spent.pop("evals")
    learning = sum(spent.values())
    return Costs(
        work_usd=round(work, 9),
        learning_usd=round(learning, 9),
        learning_share=learning / (work + learning) if work + learning else None,
        learning_parts_usd={purpose: round(usd, 9) for purpose, usd in spent.items()},
        evals_usd=round(evals, 9),
    )


def _purpose(spending: Spending) -> str:
    kind, job, role = spending.kind, spending.job, spending.role
    if job == "improve":
        return "skill_improvement"
    if job == "dream":
        return "upkeep"
    # Of the other evaluations, only the nightly one learns into the repository's own memory.
    if role in ("distiller", "confirmer") and (kind != "evaluate" or job == "compound"):
        return role
    return "evals" if kind == "evaluate" or role == "reporter" else "work"


def _record(name: str, text: str, suspended: bool, usage: Usage, credits: Credits) -> EntryUsage:
    credit = credit_for(credits, name)
    return EntryUsage(
        id=name,
        text=text,
        given=usage.given.get(name, 0),
        used=usage.used.get(name, 0),
        merged=credit.merged,
        failed=credit.failed,
        discarded=credit.discarded,
        suspended=suspended,
    )


def _rank(entry: EntryUsage, credits: Credits) -> tuple[float, ...]:
    """Between equal records, use lifts an entry only if some work has gone well with it."""
    credit = credit_for(credits, entry.id)
    return entry.suspended, -credit.score, -credit.passed, -entry.used if credit.renewed else entry.used
