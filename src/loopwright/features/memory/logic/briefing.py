"""Choose what an agent is told at the start: all of the memory if it fits, or else the best of it."""

import datetime
import re
from collections import Counter

from loopwright.domain.common.frontmatter import split_front_matter
from loopwright.features.memory.logic.entry_text import details
from loopwright.features.memory.logic.layout import section_named
from loopwright.features.memory.logic.search import scores, terms
from loopwright.features.memory.schema import entries as schema
from loopwright.features.memory.schema.entries import MemoryEntry, Skill, size_of

_SKILL_LIST_CAP = 8_000
_LOADED_CAP = 16_000
_MOST_LOADED = 3
# An entry or a description is clipped to these lengths when not all of them fit.
_ENTRY_CAP = 2_000
_DESCRIPTION_CAP = 300

_CUT = " […]"
_SKILL_CUT = "\n\n[Cut short. Load this Skill to read it all.]\n\n"
_STOP_WORDS = "use add fix make get new code file work run need want user project skill change create update"
_ADVICE_TO_MERGE = re.compile(r" Next: merge \S+$")  # Release 0.1.0 wrote this, and it goes stale.


def consult(memory: schema.Memory, goal: str, skill: str = "") -> schema.Briefing:
    """Build the briefing for a goal. The Skill named `skill` is loaded whatever the goal."""
    ranked = _ranked_skills(memory.skills, goal)
    listed = _listed([skill for skill, _ in ranked])
    relevant = [each for each in memory.skills if each.name == skill]
    relevant += [each for each in _relevant(ranked, goal) if each.name != skill]
    loaded = _loaded(relevant)
    fields = split_front_matter(memory.state).fields
    front = _clip("".join(f"{key}: {value}\n" for key, value in fields.items()), _ENTRY_CAP)
    room = schema.BRIEFING_CAP - size_of([*listed, *loaded.items()]) - len(front) - 1
    entries = memory.entries
    state = _under_headings(entries)
    if len(state) > room:
        entries = _chosen(entries, goal, room)
        state = _under_headings(entries, _ENTRY_CAP)
    in_skills = [e.id for skill in relevant for e in skill.entries if _is_in(e, loaded[skill.name])]
    return schema.Briefing(
        state=f"{front}\n{state}".strip(),
        skill_list=listed,
        loaded=loaded,
        given=[*(entry.id for entry in entries), *(f"skill:{name}" for name in loaded), *in_skills],
        entries_left_out=len(memory.entries) - len(entries),
        skills_left_out=len(memory.skills) - len(listed),
    )


def _chosen(entries: list[MemoryEntry], goal: str, room: int) -> list[MemoryEntry]:
    """Choose the entries that fit. Each group gets a share of the room, so none crowds out another."""
    found = scores(goal, [f"{e.text} {e.repro or ''} {e.proof.command if e.proof else ''}" for e in entries])
    from_end = _places_from_end(entries)
    by_place = sorted(range(len(entries)), key=lambda n: from_end[n])
    dates = [entry.confirmed or entry.date or datetime.date.min for entry in entries]
    newest = sorted(by_place, key=lambda n: dates[n], reverse=True)
    relevant = sorted((n for n in newest if found[n] > 0), key=lambda n: -found[n])
    shares = [
        ([n for n in by_place if entries[n].section == "session"], 0.2),
        # People seldom date an entry, but they add it at the end of its section.
        ([n for n in by_place if not entries[n].ours], 0.2),
        (relevant, 0.4),
        (newest, 1.0),
    ]
    chosen: set[int] = set()
    titles: set[str] = set()
    left = room
    for candidates, share in shares:
        allowed = min(left, int(room * share))
        for n in candidates:
            if n in chosen:
                continue
            title = _title(entries[n])
            cost = len(_shown(entries[n], _ENTRY_CAP)) + 1 + (0 if title in titles else len(title) + 5)
            if cost > allowed:
                break
            chosen.add(n)
            titles.add(title)
            allowed, left = allowed - cost, left - cost
    return [entries[n] for n in sorted(chosen)]


def _places_from_end(entries: list[MemoryEntry]) -> list[int]:
    """Count the entries after each in its section, the harness's and people's separately."""
    later: Counter[tuple[str, bool]] = Counter()
    places = []
    for entry in reversed(entries):
        places.append(later[entry.section, entry.ours])
        later[entry.section, entry.ours] += 1
    return places[::-1]


def _title(entry: MemoryEntry) -> str:
    heading = _clip(entry.heading, _DESCRIPTION_CAP)
    if entry.section == "other" or section_named(heading):
        return heading or "Notes"
    return f"{schema.TITLES[entry.section]}: {heading}".removesuffix(": ")


def _shown(entry: MemoryEntry, cap: int | None = None) -> str:
    unverified = entry.section == "facts" and not entry.verified
    mark = "(hypothesis) " if entry.hypothesis else "(unverified) " if unverified else ""
    # The condition comes first, where clipping cannot drop it.
    mark += f"(only on the unmerged branch {entry.only_on}) " if entry.only_on else ""
    rest = details(entry.model_copy(update={"only_on": None}))[entry.hypothesis :]
    if not entry.ours:
        rest = [line for line in rest if line in entry.raw]
    said = _ADVICE_TO_MERGE.sub("", entry.text) if entry.ours and entry.section == "session" else entry.text
    text = "\n  ".join([*f"- [{entry.id}] {mark}{said}".splitlines(), *rest])
    return _clip(text, cap) if cap else text


def _under_headings(entries: list[MemoryEntry], cap: int | None = None) -> str:
    groups: dict[str, list[str]] = {}
    for entry in entries:
        groups.setdefault(_title(entry), []).append(_shown(entry, cap))
    return "\n\n".join("\n".join([f"## {title}", *texts]) for title, texts in groups.items())


def _ranked_skills(skills: list[Skill], goal: str) -> list[tuple[Skill, float]]:
    if not skills:
        return []
    found = scores(goal, [f"{s.name} {s.name} {s.description} {_learned(s)}" for s in skills])
    return sorted(zip(skills, found, strict=True), key=lambda pair: -pair[1])


def _learned(skill: Skill) -> str:
    return " ".join(entry.text for entry in skill.entries)


def _listed(skills: list[Skill]) -> list[tuple[str, str]]:
    listed = [(skill.name, " ".join(skill.description.split())) for skill in skills]
    if size_of(listed) > _SKILL_LIST_CAP:
        left, clipped = _SKILL_LIST_CAP, [(name, _clip(text, _DESCRIPTION_CAP)) for name, text in listed]
        listed = []
        for pair in clipped:
            if size_of([pair]) <= left:
                listed.append(pair)
                left -= size_of([pair])
    return sorted(listed)


def _relevant(ranked: list[tuple[Skill, float]], goal: str) -> list[Skill]:
    """Choose the Skills to load. One shared word is chance, unless it is much of the Skill's name."""
    if not ranked:
        return []
    wanted = set(terms(goal)) - set(terms(_STOP_WORDS))
    fitting: dict[str, tuple[Skill, float]] = {}
    for skill, score in ranked:
        name = set(terms(skill.name))
        about = wanted & {*name, *terms(skill.description)}
        named = bool(name) and 2 * len(wanted & name) >= len(name)
        fits = named or len(about) >= 2 or len(about | (wanted & set(terms(_learned(skill))))) >= 3
        if fits and len(skill.name) <= _DESCRIPTION_CAP:
            fitting.setdefault(skill.name, (skill, score))
        if len(fitting) == _MOST_LOADED:
            break
    best = max((score for _, score in fitting.values()), default=0)
    return [skill for skill, score in fitting.values() if score >= best / 2]


def _loaded(skills: list[Skill]) -> dict[str, str]:
    """Share out the room, shortest Skill first, so that what it leaves goes to the others."""
    bodies, left = {}, _LOADED_CAP
    for n, skill in enumerate(sorted(skills, key=lambda skill: len(skill.body))):
        bodies[skill.name] = _body(skill, left // (len(skills) - n) - len(skill.name))
        left -= len(skill.name) + len(bodies[skill.name])
    return {skill.name: bodies[skill.name] for skill in skills}


def _body(skill: Skill, cap: int) -> str:
    """Clip a Skill's body, but keep the learned entries at its end."""
    if len(skill.body) <= cap:
        return skill.body
    kept: list[MemoryEntry] = []
    tail = ""
    for entry in reversed(skill.entries):
        kept.insert(0, entry)
        longer = _under_headings(kept, _ENTRY_CAP)
        if len(longer) > cap // 2:
            break
        tail = longer
    return skill.body[: cap - len(tail) - len(_SKILL_CUT)] + _SKILL_CUT + tail


def _is_in(entry: MemoryEntry, body: str) -> bool:
    return f"[{entry.id}]" in body or entry.raw.strip() in body


def _clip(text: str, cap: int) -> str:
    return text if len(text) <= cap else text[: cap - len(_CUT)] + _CUT
