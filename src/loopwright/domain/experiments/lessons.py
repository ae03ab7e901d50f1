"""What memory keeps of a search with no model's help, so that a failed idea is not bought twice."""

from loopwright.domain.experiments.log import Experiment, Metric
from loopwright.domain.memory.proposals import LONGEST_ENTRY
from loopwright.domain.text import one_line

_MOST_ENTRIES = 4
_SAID = {"worse": "made it worse", "within_noise": "made no difference", "disqualified": "was not allowed"}


def lessons_of(metric: Metric, experiments: list[Experiment]) -> list[str]:
    confirmed = bool(metric.confirmation and metric.confirmation.confirmed)
    tried = sorted((e for e in experiments if e.kind != "combined"), key=lambda e: e.kind != "structural")
    helped = [one_line(e.hypothesis, 100) for e in tried if e.result == "kept" and confirmed]
    failed = [
        f"{one_line(e.hypothesis, 100)} ({_SAID.get(e.result, 'broke a check or the metric')})"
        for e in tried
        if e.result not in ("kept", "running")
    ]
    about = f"to {metric.direction} `{one_line(metric.command, 80)}`"
    return [*_packed(f"What helped {about}:", helped)[:1], *_packed(f"What did not help {about}:", failed)]


def _packed(lead: str, items: list[str]) -> list[str]:
    entries: list[str] = []
    for item in dict.fromkeys(items):
        if entries and len(entries[-1]) + len(item) + 2 <= LONGEST_ENTRY:
            entries[-1] += f"; {item}"
        else:
            entries.append(f"{lead} {item}")
    return entries[:_MOST_ENTRIES]
