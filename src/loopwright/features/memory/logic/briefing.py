"""Choose what an agent is told at the start: all of the memory if it fits, or else the best of it."""

import datetime
import re
from collections import Counter
from collections.abc import Iterable

from loopwright.domain.common.frontmatter import split_front_matter
from loopwright.features.memory.logic.briefing_text import clipped, loaded_body, shown, title, under_headings
from loopwright.features.memory.logic.credit import NO_CREDIT, Credits, credit_for
from loopwright.features.memory.logic.search import scores
from loopwright.features.memory.schema import entries as schema
from loopwright.features.memory.schema.entries import BRIEFING_SIZE, MemoryEntry, Skill, size_of

# Descriptions are clipped to the first of these lengths at which every Skill can be listed.
_DESCRIPTION_CAPS = (1024, 400, 250, 160, 120)
_WHEN_TO_USE = re.compile(r"\bUse (?:it |this (?:[Ss]kill )?)?(?:when|for|if|before|after)")


def consult(
    memory: schema.Memory, goal: str, skill: str = "", credits: Credits = NO_CREDIT, size: int = BRIEFING_SIZE
) -> schema.Briefing:
    """Build a briefing of at most `size` characters. The Skill named `skill` is loaded on top of that."""
    named = [each for each in memory.skills if each.name == skill]
    loaded = {each.name: loaded_body(each) for each in named}
    others = [each for each in memory.skills if each.name != skill]
    # The owner's correction must not depend on which Skill the maker chooses.
    candidates = [*memory.entries, *(entry for each in others for entry in each.entries if entry.source)]
    fields = split_front_matter(memory.state).fields
    front = clipped("".join(f"{key}: {value}\n" for key, value in fields.items()), size // 10)
    room = size - len(front) - 1

    entries, state, listed = candidates, under_headings(candidates), _described(memory.skills)
    if len(state) + size_of(listed) > room:
        choice = _Choice(candidates, room)
        choice.take_the_owners()
        # The Skills get two thirds of what is left, or all that the other entries can spare.
        for_skills = max(choice.left * 2 // 3, room - len(state))
        listed = _listed(_ranked(memory.skills, goal, credits), for_skills)
        choice.left -= size_of(listed)
        if len(state) + size_of(listed) > room:
            choice.take_the_best(goal, credits)
            entries = choice.entries
            state = under_headings(entries, choice.cap)
    in_skills = [e.id for each in named for e in each.entries if _is_in(e, loaded[each.name])]
    return schema.Briefing(
        state=f"{front}\n{state}".strip(),
        skill_list=sorted(listed),
        loaded=loaded,
        given=[*(entry.id for entry in entries), *(f"skill:{name}" for name in loaded), *in_skills],
        entries_left_out=len(candidates) - len(entries),
        skills_left_out=len(memory.skills) - len(listed),
    )


class _Choice:
    """The entries that fit. Each group gets a share of the room, so that none crowds out another."""

    def __init__(self, entries: list[MemoryEntry], room: int) -> None:
        self._all, self.left, self.cap = entries, room, max(room // 9, 200)
        self._chosen: set[int] = set()
        self._titles: set[str] = set()
        from_end = _places_from_end(entries)
        self._last_first = sorted(range(len(entries)), key=lambda n: from_end[n])
        self._newest = sorted(
            self._last_first, key=lambda n: entries[n].date or datetime.date.min, reverse=True
        )

    @property
    def entries(self) -> list[MemoryEntry]:
        return [self._all[n] for n in sorted(self._chosen)]

    def take_the_owners(self) -> None:
        """Take what the owner said, which holds whatever the goal, and where the last run stopped."""
        room, entries = self.left, self._all
        self._take((n for n in self._newest if _is_the_owners_rule(entries[n])), room * 0.62)
        # People seldom date an entry, but they add it at the end of its section.
        self._take((n for n in self._last_first if not entries[n].ours), room * 0.08, or_one=True)
        self._take((n for n in self._last_first if entries[n].section == "session"), room * 0.1, or_one=True)

    def take_the_best(self, goal: str, credits: Credits) -> None:
        entries = self._all
        found = scores(
            goal, [f"{e.text} {e.repro or ''} {e.proof.command if e.proof else ''}" for e in entries]
        )
        credit = [credit_for(credits, entry.id).score for entry in entries]
        relevant = sorted(
            (n for n in self._newest if found[n] > 0), key=lambda n: -found[n] * (credit[n] + 0.5)
        )
        self._take(relevant, self.left * 0.75, or_one=True)
        # A new entry needs a turn, or it could never earn credit.
        self._take((n for n in self._newest if entries[n].id not in credits), self.left * 0.4)
        by_merit = sorted(self._newest, key=lambda n: (not _is_the_owners_rule(entries[n]), -credit[n]))
        self._take(by_merit, self.left)

    def _take(self, candidates: Iterable[int], share: float, or_one: bool = False) -> None:
        """Take each that fits the share. With `or_one`, the first may overstep it."""
        for n in candidates:
            if n in self._chosen:
                continue
            heading = title(self._all[n])
            cost = (
                len(shown(self._all[n], self.cap)) + 1 + (0 if heading in self._titles else len(heading) + 5)
            )
            if cost <= self.left and (cost <= share or or_one):
                self._chosen.add(n)
                self._titles.add(heading)
                share, self.left, or_one = share - cost, self.left - cost, False


def _is_the_owners_rule(entry: MemoryEntry) -> bool:
    return bool(entry.source) or (not entry.ours and entry.section == "rules")


def _places_from_end(entries: list[MemoryEntry]) -> list[int]:
    """Count the entries after each in its section, the harness's and people's separately."""
    later: Counter[tuple[str, bool]] = Counter()
    places = []
    for entry in reversed(entries):
        places.append(later[entry.section, entry.ours])
        later[entry.section, entry.ours] += 1
    return places[::-1]


def _ranked(skills: list[Skill], goal: str, credits: Credits) -> list[Skill]:
    """Order the Skills for a list that may not hold them all. The project's come before the user's."""
    if not skills:
        return []
    found = scores(goal, [f"{s.name} {s.name} {s.description}" for s in skills])
    credit = [credit_for(credits, f"skill:{skill.name}").score for skill in skills]
    order = sorted(range(len(skills)), key=lambda n: (-found[n] * (credit[n] + 0.5), -credit[n]))
    return [skills[n] for n in order]


def _described(skills: list[Skill], cap: int = _DESCRIPTION_CAPS[0]) -> list[tuple[str, str]]:
    return [(skill.name, _description(skill, cap)) for skill in skills]


def _description(skill: Skill, cap: int) -> str:
    """Clip a description, keeping the part that says when to use the Skill."""
    text = " ".join(skill.description.split())
    when = _WHEN_TO_USE.search(text) if len(text) > cap else None
    return clipped(text[when.start() :] if when else text, cap)


def _listed(ranked: list[Skill], room: int) -> list[tuple[str, str]]:
    """Describe every Skill if that can be done. Otherwise describe the first, and name some more."""
    for cap in _DESCRIPTION_CAPS:
        if size_of(described := _described(ranked, cap)) <= room:
            return described
    for_names = min(size_of((name, "") for name, _ in described), room // 3)
    listed, left = [], room
    for name, text in described:
        pair = (name, text if left - size_of([(name, text)]) >= for_names else "")
        if size_of([pair]) <= left:
            listed.append(pair)
            left -= size_of([pair])
    return listed


def _is_in(entry: MemoryEntry, body: str) -> bool:
    return f"[{entry.id}]" in body or entry.raw.strip() in body
