"""The proof of a result, in one document: for the terminal, a pull request and a Markdown report."""

import textwrap
from collections.abc import Iterator, Sequence

from loopwright.domain.common.base import Ref
from loopwright.domain.common.markdown import cell, fence, span, table
from loopwright.domain.common.names import StoredResult
from loopwright.domain.common.text import clip, dollars, printable
from loopwright.domain.runs.status import Cost, RunStatus
from loopwright.domain.verify.verdicts import NOT_TAKEN, Verification
from loopwright.domain.workspace.changes import diffstat, file_list

FIRST_ROUNDS, LAST_ROUNDS = 2, 10

LONGEST_BODY = 60_000
"""GitHub takes 65,536 characters."""

_MARKS = {True: "met", False: "NOT MET", None: "not judged"}
_SIGNS = {True: "✓", False: "✗", None: "–"}


class IterationEvidence(StoredResult):
    """The stored row for an iteration's last verification."""

    stored_kind = "Judged"

    iteration: int
    evidence: Ref


class Round(Verification):
    label: str
    """`base`, `start`, an iteration's number, or `result` in a run that has no iterations."""

    @classmethod
    def of(cls, label: str, found: Verification) -> "Round":
        """Label a verification. A screenshot that was not taken at the base is no failure."""
        for criterion in found.criteria:
            if label == "base" and criterion.evidence == NOT_TAKEN:
                criterion.met, criterion.evidence = None, ""
        return cls(label=label, **dict(found))

    @property
    def title(self) -> str:
        return f"Iteration {self.label}" if self.label.isdigit() else self.label.title()


def labelled(baseline: Ref | None, judged: list[IterationEvidence], iterates: bool) -> dict[str, Ref]:
    """Return each round's evidence by label. A long run keeps only its first and last rounds."""
    refs = {"base": baseline} if baseline else {}
    for each in judged:
        if each.iteration or each.evidence != baseline:
            refs[str(each.iteration) if iterates and each.iteration else "result"] = each.evidence
    kept = {*list(refs)[:FIRST_ROUNDS], *list(refs)[-LAST_ROUNDS:]}
    return {label: ref for label, ref in refs.items() if label in kept}


def told_apart(rounds: list[Round], iterations: int) -> list[Round]:
    """What was judged before the first iteration is the base or a revision's start, and not the result."""
    bases = [each.commit for each in rounds if each.label == "base"] if iterations else []
    kept = [each for each in rounds if each.label != "result" or each.commit not in bases]
    for each in kept[:-1]:
        each.label = "start" if each.label == "result" else each.label
    return kept


class Receipt(RunStatus):
    outputs: dict[str, str] = {}
    """Each command's whole output, by criterion."""
    baseline: list[str] = []
    """How each command fared at the base commit."""
    rounds: list[Round] = []
    newest_revision: str | None = None
    """The id of the last run of its chain, if that is another."""


def as_markdown(receipt: Receipt, longest_output: int = 20_000, next_step: str = "") -> str:
    """Render a receipt. Text from a model or a command is set as code, so it cannot add markup."""
    facts = [f"Next: {span(next_step)}"] if next_step else []
    if proof := receipt.proof:
        facts += [f"Proof ({proof.level}): {span(proof.summary, 600)}"]
        facts += (
            [f"Not passing without the change: {span(', '.join(proof.tests), 2000)}"] if proof.tests else []
        )
        facts += [f"Doubt: {span(doubt, 600)}" for doubt in proof.doubts]
    facts += [f"Base: {receipt.base}", f"Result: {receipt.commit or 'no change'}"]
    facts += [receipt.caveat] if receipt.caveat else []
    facts += [f"Fate: {receipt.fate}"] if receipt.fate not in (None, "open") else []
    facts += [f"Not signed: {span(receipt.unsigned, 400)}"] if receipt.unsigned else []
    facts += [f"Discarded: {span(receipt.discarded)}"] if receipt.discarded else []
    reason = "" if proof and proof.summary == receipt.reason else receipt.reason
    lines = [
        f"# {receipt.status}: {span(receipt.id)}",
        *([f"**There is a newer revision: {span(newer)}.**"] if (newer := receipt.newest_revision) else []),
        fence("\n\n".join(filter(None, (receipt.goal, reason, receipt.answer)))),
        "\n".join(f"- {fact}" for fact in facts),
    ]
    if receipt.changes:
        lines += [
            f"## Changes: {diffstat(receipt.changes)}",
            fence("\n".join(file_list(receipt.changes, 50))),
        ]
    if receipt.closing_words and receipt.closing_words != (receipt.answer or "").strip():
        lines += ["## The maker's closing words", fence(receipt.closing_words)]
    if receipt.remarks:
        lines += ["## The verifier's remarks", fence(clip("\n\n".join(receipt.remarks), 6000))]
    if receipt.baseline:
        lines += ["## At the base", "\n".join(f"- {span(line)}" for line in receipt.baseline)]
    if receipt.criteria:
        lines += ["## Criteria", *_criteria(receipt, longest_output)]
    if found := [*(concern.text for concern in receipt.guard.concerns), *receipt.guard.notes]:
        lines += ["## Guard", "\n".join(f"- {span(text)}" for text in found)]
    lines.append(f"## Cost: {dollars(receipt.cost_usd)}")
    if costs := [
        (cost.role, cell(cost.model), cost.calls, percent(cache_hit_rate([cost])), cost.shown)
        for cost in receipt.costs
    ]:
        lines.append(table(("Role", "Model", "Calls", "Cache hits", "Cost"), costs))
    return "\n\n".join(lines)


def for_github(
    receipt: Receipt,
    preface: str = "",
    next_step: str = "",
    more: Sequence[str] = (),
    room: int = LONGEST_BODY,
) -> str:
    """Shrink the outputs until the body fits, because cutting the Markdown could leave a fence open."""
    reason, answer = "\n\n".join(filter(None, (receipt.reason, preface))), clip(receipt.answer or "", 15_000)
    brief = receipt.model_copy(update={"goal": clip(receipt.goal, 5000), "reason": reason, "answer": answer})
    no_room = ["The other sections do not fit here."] if more else []
    for longest_output, rest in ((4000, more), (1000, more), (200, more), (200, no_room)):
        text = "\n\n".join(filter(None, (as_markdown(brief, longest_output, next_step), *rest)))
        if len(text) <= room:
            return text
    return as_block(text, room)


def as_block(text: str, room: int = LONGEST_BODY) -> str:
    """Indent the text as code. That can make it five times as long, so clip it first."""
    return textwrap.indent(printable(clip(text, room // 5)), "    ")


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


def percent(share: float | None) -> str:
    """Format a share, and never round it to 0% or 100%."""
    if share is None:
        return "–"
    return f"{min(max(share, 0.01), 0.99) if 0 < share < 1 else share:.0%}"


def cache_hit_rate(costs: Sequence[Cost]) -> float | None:
    """Return the share of input tokens that were read from the cache."""
    prompt = sum(cost.usage.prompt for cost in costs)
    return sum(cost.usage.cache_read for cost in costs) / prompt if prompt else None
