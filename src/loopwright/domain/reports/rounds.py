"""How the criteria stood at the base and after each iteration."""

from loopwright.domain.base import Model, Ref
from loopwright.domain.tally import NOT_TAKEN
from loopwright.domain.verdicts import Verification

FIRST_ROUNDS, LAST_ROUNDS = 2, 10


class Judged(Model):
    """The stored row: an iteration's last verification."""

    iteration: int
    evidence: Ref


class Round(Verification):
    label: str
    """`base`, an iteration's number, or `result` in a run that has no iterations."""

    @classmethod
    def of(cls, label: str, found: Verification) -> "Round":
        """A base that nobody looked at has not failed."""
        for criterion in found.criteria:
            if label == "base" and criterion.evidence == NOT_TAKEN:
                criterion.met, criterion.evidence = None, ""
        return cls(label=label, **dict(found))

    @property
    def title(self) -> str:
        return f"Iteration {self.label}" if self.label.isdigit() else self.label.title()


def labelled(baseline: Ref | None, judged: list[Judged], iterates: bool) -> dict[str, Ref]:
    """Of a long run, only the first few and the last."""
    refs = {"base": baseline} if baseline else {}
    for each in judged:
        if each.iteration or each.evidence != baseline:
            refs[str(each.iteration) if iterates and each.iteration else "result"] = each.evidence
    kept = {*list(refs)[:FIRST_ROUNDS], *list(refs)[-LAST_ROUNDS:]}
    return {label: ref for label, ref in refs.items() if label in kept}
