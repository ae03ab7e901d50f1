"""The proof of a result, in one document: for the terminal, a pull request and a Markdown report."""

import textwrap
from collections.abc import Iterator, Sequence

from loopwright.domain.reports.figures import cache_hit_rate, percent
from loopwright.domain.reports.markup import cell, fence, span, table
from loopwright.domain.reports.rounds import Round
from loopwright.domain.status import RunStatus
from loopwright.domain.text import clip, dollars, printable

LONGEST_BODY = 60_000
"""GitHub takes 65,536 characters."""

_MARKS = {True: "met", False: "NOT MET", None: "not judged"}
_SIGNS = {True: "✓", False: "✗", None: "–"}


class Receipt(RunStatus):
    outputs: dict[str, str] = {}
    """Each command's whole output, by criterion."""
    baseline: list[str] = []
    """How each command fared at the base commit."""
    rounds: list[Round] = []


def as_markdown(receipt: Receipt, longest_output: int = 20_000, next_step: str = "") -> str:
    """Whatever a model or a command wrote stands in code spans and fences, so it stays text."""
    facts = [f"Next: {span(next_step)}"] if next_step else []
    facts += [f"Base: {receipt.base}", f"Result: {receipt.commit or 'no change'}"]
    facts += [receipt.caveat] if receipt.caveat else []
    facts += [f"Discarded: {span(receipt.discarded)}"] if receipt.discarded else []
    lines = [
        f"# {receipt.status}: {span(receipt.id)}",
        fence("\n\n".join(filter(None, (receipt.goal, receipt.reason, receipt.answer)))),
        "\n".join(f"- {fact}" for fact in facts),
    ]
    if receipt.baseline:
        lines += ["## At the base", "\n".join(f"- {span(line)}" for line in receipt.baseline)]
    if receipt.criteria:
        lines += ["## Criteria", *_criteria(receipt, longest_output)]
    if found := [*(concern.text for concern in receipt.guard.concerns), *receipt.guard.notes]:
        lines += ["## Guard", "\n".join(f"- {span(text)}" for text in found)]
    lines.append(f"## Cost: {dollars(receipt.cost_usd)}")
    if costs := [
        (cost.role, cell(cost.model), cost.calls, percent(cache_hit_rate([cost])), dollars(cost.cost_usd))
        for cost in receipt.costs
    ]:
        lines.append(table(("Role", "Model", "Calls", "Cache hits", "Cost"), costs))
    return "\n\n".join(lines)


def for_github(receipt: Receipt, preface: str = "", next_step: str = "", more: Sequence[str] = ()) -> str:
    """Outputs shrink until it fits: cutting the Markdown itself could leave a fence open."""
    said, answer = "\n\n".join(filter(None, (receipt.reason, preface))), clip(receipt.answer or "", 15_000)
    brief = receipt.model_copy(update={"goal": clip(receipt.goal, 5000), "reason": said, "answer": answer})
    no_room = ["The other sections do not fit here."] if more else []
    for longest_output, rest in ((4000, more), (1000, more), (200, more), (200, no_room)):
        text = "\n\n".join(filter(None, (as_markdown(brief, longest_output, next_step), *rest)))
        if len(text) <= LONGEST_BODY:
            return text
    return as_block(text)


def as_block(text: str) -> str:
    """At most five characters for each one, where every line is short."""
    return textwrap.indent(printable(clip(text, LONGEST_BODY // 5)), "    ")


def _criteria(receipt: Receipt, longest_output: int) -> Iterator[str]:
    if len(receipt.rounds) > 2:
        met = [{found.id: found.met for found in each.criteria} for each in receipt.rounds]
        rows = [(cell(c.id), *(_SIGNS[each.get(c.id)] for each in met)) for c in receipt.criteria]
        yield table(("Iteration", *(each.label for each in receipt.rounds)), rows)
    for criterion in receipt.criteria:
        yield f"### {span(criterion.id)}, {_MARKS[criterion.met]}: {span(criterion.text)}"
        if check := criterion.check:
            output = clip(receipt.outputs.get(criterion.id, ""), longest_output).rstrip()
            yield fence(f"$ {check.command}\n{output}\n[{check.outcome}; {check.seconds:.1f} s]")
        if criterion.evidence and not (check and criterion.evidence == check.outcome):
            yield f"The verifier: {span(criterion.evidence, 2000)}"
