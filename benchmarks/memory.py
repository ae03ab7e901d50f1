"""Memories of 100 to 10,000 entries. Is the briefing capped, the right entry in it, and the time linear?

Memory is generated at each size, and consulted for several goals. A goal concerns one Skill and one of the
oldest entries, in that entry's own words, since search finds no synonyms. About a quarter of the entries
share a word with it, and the file ends with an undated correction. The time is the least CPU time that any
goal took to parse and consult it.
"""

import argparse
import random
import sys
import time
from datetime import date, timedelta

from benchmarks.rig import Figure, at_least, print_json, print_table, progress
from loopwright.features.memory.logic.briefing import consult
from loopwright.features.memory.logic.entry_text import write_entry
from loopwright.features.memory.logic.skills import new_skill, read_skill
from loopwright.features.memory.logic.state_file import read_entries
from loopwright.features.memory.schema.entries import BRIEFING_SIZE, Briefing, Memory, MemoryEntry, Proof

SIZES = ((100, 5), (1_000, 50), (10_000, 500))
GROWTH = 1.5  # of the time for each entry, across a tenfold step
CORRECTION = "Ask Ana before touching production."

_AREAS = "billing search upload login export import report cart email audit"
_PARTS = "cache queue worker schema client router parser index scheduler session"
_TOPICS = "timeout retry encoding rounding locking paging ordering logging quota cleanup"


class Files:
    """Everything is made of the same thirty words, so many entries share one with any goal."""

    def __init__(self, entries: int, skills: int) -> None:
        chance = random.Random(1)
        subjects = [(a, p, t) for a in _AREAS.split() for p in _PARTS.split() for t in _TOPICS.split()]
        chance.shuffle(subjects)
        self.subjects = subjects[:skills]
        others = subjects[max(count for _, count in SIZES) :]
        # Only the oldest entries have the subjects that the goals will ask about.
        about = [*self.subjects, *chance.choices(others, k=entries - skills)]
        facts = [line for n, subject in enumerate(about) for line in write_entry(_fact(n, *subject))]
        self.state = "\n".join(["## Verified facts", *facts, f"- {CORRECTION}"])
        self.skills = {
            "-".join(subject): new_skill("-".join(subject), "Use for the {} {}'s {}.".format(*subject))
            + "\nA step to follow, with its reason.\n" * 40
            for subject in self.subjects
        }

    def consult(self, goal: str) -> Briefing:
        skills = [read_skill(text, f"{name}/SKILL.md", name, []) for name, text in self.skills.items()]
        return consult(Memory(state=self.state, entries=read_entries(self.state), skills=skills), goal)


def _fact(n: int, area: str, part: str, topic: str) -> MemoryEntry:
    return MemoryEntry(
        id=f"e{n}",
        section="facts",
        text=f"In {area}, {part}_{topic} is set to {n} at start and never reloaded.",
        proof=Proof(command=f"grep -c {n} settings.toml", shows="1"),
        date=date(2020, 1, 1) + timedelta(n // 5),
        run=f"run-{n // 5}",
    )


def measure(goals: int) -> list[Figure]:
    Files(*SIZES[0]).consult("Load the libraries before the clock starts.")
    figures, earlier = [], None
    for entries, skills in SIZES:
        progress(f"{entries:,} entries and {skills} Skills")
        files, times, largest, found, listed, corrected = Files(entries, skills), [], 0, 0, 0, 0
        for n in (turn % skills for turn in range(goals)):
            began = time.process_time()
            briefing = files.consult("Mend the {} {}, whose {} is wrong.".format(*files.subjects[n]))
            times.append(time.process_time() - began)
            largest = max(largest, briefing.size)
            found += f"e{n}" in briefing.given
            listed += bool(dict(briefing.skill_list).get("-".join(files.subjects[n])))
            corrected += CORRECTION in briefing.state
        each = min(times) / entries
        own = [
            Figure("STATE.md (KB)", len(files.state) / 1000),
            Figure("largest briefing (characters)", largest, at_most=BRIEFING_SIZE),
            Figure("goals given their entry", found, at_least=goals),
            Figure("goals given their Skill's description", listed, at_least=goals),
            Figure("goals given the correction", corrected, at_least=goals),
            Figure("CPU time to read and consult (ms)", min(times) * 1000),
            *([Figure("growth in time an entry", each / earlier, at_most=GROWTH)] if earlier else []),
        ]
        figures += [Figure(f"{entries:,}: {f.name}", f.value, f.at_least, f.at_most) for f in own]
        earlier = each
    return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--goals", type=at_least(1), default=10, help="for each size")
    parser.add_argument("--json", action="store_true", help="print JSON in place of a table")
    arguments = parser.parse_args()
    results = measure(arguments.goals)
    (print_json if arguments.json else print_table)(results)
    sys.exit(any(figure.missed for figure in results))
