"""Choose what an agent is told at the start: all of the memory if it fits, or else the best of it."""

import re

from loopwright.domain.common.frontmatter import split_front_matter
from loopwright.features.memory.logic.briefing_choice import EntryChoice, merits
from loopwright.features.memory.logic.briefing_text import clipped, loaded_body, under_headings
from loopwright.features.memory.logic.credit import NO_CREDIT, Credits, credit_for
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
        choice = EntryChoice(candidates, room)
        choice.take_the_owners()
        # The Skills get two thirds of what is left, or all that the other entries can spare.
        for_skills = max(choice.left * 2 // 3, room - len(state))
        listed = _listed(_ranked(memory.skills, goal, credits), for_skills)
        choice.left -= size_of(listed)
        if len(state) + size_of(listed) > room:
            choice.take_the_best(goal, credits)
            entries, state = choice.chosen, choice.text
    in_skills = [e.id for each in named for e in each.entries if _is_in(e, loaded[each.name])]
    return schema.Briefing(
        state=f"{front}\n{state}".strip(),
        skill_list=sorted(listed),
        loaded=loaded,
        given=[*(entry.id for entry in entries), *(f"skill:{name}" for name in loaded), *in_skills],
        entries_left_out=len(candidates) - len(entries),
        skills_left_out=len(memory.skills) - len(listed),
    )


def _ranked(skills: list[Skill], goal: str, credits: Credits) -> list[Skill]:
    """Order the Skills for a list that may not hold them all. In a tie the project's come first."""
    if not skills:
        return []
    credit = [credit_for(credits, f"skill:{skill.name}").score for skill in skills]
    merit = merits(goal, [f"{s.name} {s.name} {s.description}" for s in skills], credit)
    order = sorted(range(len(skills)), key=lambda n: (-merit[n], -credit[n]))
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
