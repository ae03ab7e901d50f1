"""How many results the owner merged, and what each cost."""

from collections import Counter
from collections.abc import Iterable

from loopwright.domain.common.base import Record
from loopwright.domain.common.text import dollars, plural
from loopwright.domain.runs.fates import Fate
from loopwright.domain.runs.receipts import percent

METHOD = (
    "The share merged without edits is of the results that were merged, edited or discarded; open ones are "
    "left out. The cost of a merged result is all spend, on failed and open work too, over the results that "
    "were merged with or without edits. A run and its revisions are one result, dated by the newest."
)


class Outcomes(Record):
    merged_without_edits_rate: float | None
    """The share of the decided results, or None if there are none."""
    cost_per_merged_usd: float | None
    """All spend, over the results that were merged or edited."""
    merged: int
    edited: int
    discarded: int
    open: int

    @classmethod
    def of(cls, fates: Iterable[Fate], cost_usd: float) -> "Outcomes":
        count = Counter(fates)
        taken = count["merged"] + count["edited"]
        decided = taken + count["discarded"]
        return cls(
            merged_without_edits_rate=count["merged"] / decided if decided else None,
            cost_per_merged_usd=cost_usd / taken if taken else None,
            merged=count["merged"],
            edited=count["edited"],
            discarded=count["discarded"],
            open=count["open"],
        )

    @property
    def taken(self) -> int:
        return self.merged + self.edited

    @property
    def decided(self) -> int:
        return self.taken + self.discarded

    @property
    def cost(self) -> str:
        return "–" if self.cost_per_merged_usd is None else dollars(self.cost_per_merged_usd)

    @property
    def headline(self) -> str:
        if not self.decided:
            waiting = f" {self.open:,} {'is' if self.open == 1 else 'are'} open." if self.open else ""
            return f"No result has been merged or discarded yet.{waiting}"
        share = f"{self.merged:,} of {plural(self.decided, 'decided result')}"
        cost = f"A merged result cost {self.cost}." if self.taken else "None was merged with edits either."
        return f"Merged without edits: {percent(self.merged_without_edits_rate)} ({share}). {cost}"

    @property
    def tally(self) -> str:
        return (
            f"Of the results, {self.merged:,} merged, {self.edited:,} edited, {self.discarded:,} discarded, "
            f"{self.open:,} open."
        )
