"""Tells the time that a run spent waiting from the time that it worked.

A wait for a slot or for a rate limit counts as work. So does all of a run of 0.1.0, which recorded no waits.
"""

from collections.abc import Iterable, Sequence

from loopwright.domain.runs.waits import Waited

Span = tuple[float, float]
"""A start and an end, in seconds since the epoch."""


def held(waits: Sequence[Waited], run_id: str) -> list[Waited]:
    """Pick the waits of a run within a tree: its own, those of its parts, and any pause."""
    return [each for each in waits if not each.workflow or f"{each.workflow}/".startswith(f"{run_id}/")]


def spans_of(waits: Iterable[Waited], life: Span) -> list[Span]:
    start, end = life
    return joined((max(each.start, start), min(each.end or end, end)) for each in waits)


def idle(waits: Sequence[Waited], life: Span, parts: dict[str, Span]) -> tuple[list[Span], list[Span]]:
    """Return when a run waited for a person, and when for the daily cap.

    While one of its `parts` waits and another works, the run works.
    """
    working = joined(
        span for part, own in parts.items() for span in without([own], spans_of(held(waits, part), own))
    )
    person = without(spans_of((each for each in waits if each.cause != "daily_cap"), life), working)
    return person, without(spans_of(waits, life), joined([*person, *working]))


def joined(spans: Iterable[Span]) -> list[Span]:
    """Sort the spans, and join those that touch."""
    found: list[Span] = []
    for start, end in sorted(span for span in spans if span[0] < span[1]):
        if found and start <= found[-1][1]:
            found[-1] = found[-1][0], max(found[-1][1], end)
        else:
            found.append((start, end))
    return found


def without(spans: Iterable[Span], gaps: Sequence[Span]) -> list[Span]:
    """Cut the `gaps`, which are in order and apart, out of the spans."""
    found = []
    for start, end in spans:
        cuts = [gap for gap in gaps if gap[0] < end and start < gap[1]]
        starts, ends = [start, *(gap[1] for gap in cuts)], [*(gap[0] for gap in cuts), end]
        found += [
            (since, until) for since, until in zip(starts, ends, strict=True) if since < until or not cuts
        ]
    return found


def seconds(spans: Iterable[Span]) -> float:
    return sum(end - start for start, end in spans)
