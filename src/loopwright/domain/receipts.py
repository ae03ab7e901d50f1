"""The proof of a result, in one document."""

import re

from loopwright.domain.status import RunStatus
from loopwright.domain.text import clip, dollars, one_line, plural

_MARKS = {True: "met", False: "NOT MET", None: "not judged"}


class Receipt(RunStatus):
    outputs: dict[str, str] = {}
    """Each command's whole output, by criterion."""
    baseline: list[str] = []
    """How each command fared at the base commit."""


def as_markdown(receipt: Receipt, longest_output: int = 20_000) -> str:
    """Whatever a model or a command wrote stands in code spans and fences, so it stays text."""
    lines = [
        f"# {receipt.status}: {_span(receipt.id)}",
        _fence(f"{receipt.goal}\n\n{receipt.reason}"),
        f"- Base: {receipt.base}\n- Result: {receipt.commit or 'no change'}",
    ]
    if receipt.baseline:
        lines += ["## At the base", "\n".join(f"- {_span(line)}" for line in receipt.baseline)]
    lines.append("## Criteria")
    for criterion in receipt.criteria:
        lines.append(f"### {criterion.id}, {_MARKS[criterion.met]}: {_span(criterion.text)}")
        if check := criterion.check:
            output = clip(receipt.outputs[criterion.id], longest_output).rstrip()
            lines.append(_fence(f"$ {check.command}\n{output}\n[{check.outcome}; {check.seconds:.1f} s]"))
        if criterion.evidence and not (check and criterion.evidence == check.outcome):
            lines.append(f"The verifier: {_span(criterion.evidence, 2000)}")
    if found := [*(concern.text for concern in receipt.guard.concerns), *receipt.guard.notes]:
        lines += ["## Guard", "\n".join(f"- {_span(text)}" for text in found)]
    costs = [
        f"- {cost.role} on {_span(cost.model)}: {plural(cost.calls, 'call')}, {dollars(cost.cost_usd)}"
        for cost in receipt.costs
    ]
    return "\n\n".join([*lines, f"## Cost: {dollars(receipt.cost_usd)}", "\n".join(costs)]).strip()


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _span(text: str, width: int = 500) -> str:
    line = one_line(text, width)
    ticks, pad = _ticks(line, 1), " " if "`" in line else ""
    return f"{ticks}{pad}{line}{pad}{ticks}"


def _fence(text: str) -> str:
    return f"{_ticks(text, 3)}text\n{text}\n{_ticks(text, 3)}"
