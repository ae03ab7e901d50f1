"""Choose the entries for a briefing that cannot hold them all."""

import datetime
from collections import Counter
from collections.abc import Iterable

from loopwright.features.memory.logic.briefing_text import grouped, shown, title
from loopwright.features.memory.logic.credit import Credits, credit_for
from loopwright.features.memory.logic.search import scores
from loopwright.features.memory.schema.entries import MemoryEntry

_LATEST_WORDS = 20
_SHORTEST_CAP = 300


class EntryChoice:
    """Each group of entries gets a share of the room, so that none crowds out another."""

    def __init__(self, entries: list[MemoryEntry], room: int) -> None:
        self._entries, self._room, self.left = entries, room, room
        self._cap = max(room // 9, _SHORTEST_CAP)
        self._texts: dict[int, str] = {}
        self._titles: set[str] = set()
        from_end, dates = _places_from_end(entries), [entry.date or datetime.date.min for entry in entries]
        self._last_first = sorted(range(len(entries)), key=lambda n: from_end[n])
        self._newest = sorted(self._last_first, key=lambda n: dates[n], reverse=True)

    @property
    def chosen(self) -> list[MemoryEntry]:
        return [self._entries[n] for n in sorted(self._texts)]

    @property
    def text(self) -> str:
        return grouped((title(self._entries[n]), text) for n, text in sorted(self._texts.items()))

    def take_the_owners(self) -> None:
        """Take what the owner said, which holds whatever the goal, and where the last run stopped."""
        entries, room = self._entries, self._room
        said = [n for n in self._newest if _is_the_owners_word(entries[n])]
        # The newest is clipped least. The others are clipped harder before any of them is left out.
        self._take(said[:1], room, cap=2 * self._cap)
        latest, share = said[1:_LATEST_WORDS], self.left - room * 0.2
        fits = sum(len(shown(entries[n], self._cap)) for n in latest) < share * 0.95
        self._take(latest, share, cap=self._cap if fits else _SHORTEST_CAP)

        self._take((n for n in self._last_first if entries[n].section == "session"), room * 0.1, or_one=True)
        # People seldom date an entry, but they add it at the end of its section.
        peoples = [n for n in self._last_first if not entries[n].ours]
        self._take((n for n in peoples if entries[n].section == "rules"), self.left * 0.25)
        self._take(said, self.left - room * 0.5)
        self._take(peoples, self.left * 0.15)

    def take_the_best(self, goal: str, credits: Credits) -> None:
        entries = self._entries
        texts = [f"{e.text} {e.repro or ''} {e.proof.command if e.proof else ''}" for e in entries]
        credit = [credit_for(credits, entry.id).score for entry in entries]
        merit = merits(goal, texts, credit)
        relevant = sorted((n for n in self._newest if merit[n] > 0), key=lambda n: -merit[n])
        self._take(relevant, self.left * 0.75, or_one=True)
        # A new entry needs a turn, or it could never earn credit.
        self._take((n for n in self._newest if entries[n].id not in credits), self.left * 0.4)
        rest = sorted(self._newest, key=lambda n: (not _is_the_owners_word(entries[n]), -credit[n]))
        self._take(rest, self.left)

    def _take(self, candidates: Iterable[int], share: float, or_one: bool = False, cap: int = 0) -> None:
        """Take each that fits the share. With `or_one`, the first may overstep it."""
        for n in candidates:
            if n in self._texts:
                continue
            heading, text = title(self._entries[n]), shown(self._entries[n], cap or self._cap)
            cost = len(text) + 1 + (0 if heading in self._titles else len(heading) + 5)
            if cost <= self.left and (cost <= share or or_one):
                self._texts[n] = text
                self._titles.add(heading)
                share, self.left, or_one = share - cost, self.left - cost, False


def merits(goal: str, texts: list[str], credit: list[float]) -> list[float]:
    """Weigh each text's relevance by its credit, from a half for the worst to one and a half."""
    return [found * (score + 0.5) for found, score in zip(scores(goal, texts), credit, strict=True)]


def _is_the_owners_word(entry: MemoryEntry) -> bool:
    return bool(entry.source) or (not entry.ours and entry.section == "rules")


def _places_from_end(entries: list[MemoryEntry]) -> list[int]:
    """Count the entries after each in its section, the harness's and people's separately."""
    later: Counter[tuple[str, bool]] = Counter()
    places = []
    for entry in reversed(entries):
        places.append(later[entry.section, entry.ours])
        later[entry.section, entry.ours] += 1
    return places[::-1]
