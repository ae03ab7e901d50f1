"""Compares a check's run in the owner's checkout with its run in the sandbox."""

from collections import Counter, defaultdict

from loopwright.domain.common.base import Record
from loopwright.domain.common.text import one_line, plural, short_command
from loopwright.domain.verify.checks import CheckResult
from loopwright.domain.verify.guard.results import ExecutedTests, Outcome, TestCounts, listed
from loopwright.domain.verify.output import ending
from loopwright.domain.workspace.obstacles import Obstacle, findings

_MOST_SHOWN = 20
_ACTIVATE = (
    "If your shell lacks the project's environment, activate or install it and compare again, "
    'or give the command that you use, as in --check "poetry run pytest".'
)


class Side(Record):
    exit_code: int
    timed_out: bool
    seconds: float
    tests: TestCounts | None
    """This is None if the tests could not be counted."""
    tail: str

    @classmethod
    def of(cls, check: CheckResult) -> "Side":
        facts = check.model_dump(include={"timed_out", "seconds", "tests"})
        return cls(exit_code=check.status, tail=ending(check.excerpt), **facts)

    def __str__(self) -> str:
        how = "timed out" if self.timed_out else f"exit status {self.exit_code}"
        return f"{how}; {self.tests}" if self.tests else how

    def is_worse_than(self, other: "Side") -> bool:
        own, others = self.tests or TestCounts(), other.tests or TestCounts()
        if not (own.passed or own.failed):
            return bool(self.exit_code or others.passed or others.failed)
        return own.failed > others.failed or bool(self.exit_code and not other.exit_code)

    def output(self, place: str) -> list[str]:
        return [f"The output in the {place} ends:", self.tail] if self.tail else []


class DifferingTest(Record):
    """An outcome is None if that side did not run the test."""

    test: str
    checkout: Outcome | None
    sandbox: Outcome | None


class Comparison(Record):
    command: str
    same: bool
    checkout: Side
    sandbox: Side
    differing: list[DifferingTest]
    obstacles: list[Obstacle]
    """The check lacked these in the sandbox."""
    stops_a_run: bool

    @classmethod
    def of(
        cls,
        checks: tuple[CheckResult, CheckResult],
        tests: tuple[ExecutedTests | None, ExecutedTests | None],
        obstacles: list[Obstacle],
    ) -> "Comparison":
        """Each pair has the checkout's first."""
        checkout, sandbox = map(Side.of, checks)
        own, boxed = (each.outcomes if each else {} for each in tests)
        # Parameters can differ on each run, as a time does. Then the outcomes of their test must agree.
        only_own, only_boxed = _unmatched(own, boxed), _unmatched(boxed, own)
        alike = {family for family, outcomes in only_own.items() if only_boxed.get(family) == outcomes}
        differing = [
            DifferingTest(test=test, checkout=own.get(test), sandbox=boxed.get(test))
            for test in sorted(own | boxed, key=lambda test: (test not in own or test not in boxed, test))
            if own.get(test) != boxed.get(test)
            and ((test in own and test in boxed) or test.partition("[")[0] not in alike)
        ]
        ends_alike = (checkout.exit_code, checkout.timed_out) == (sandbox.exit_code, sandbox.timed_out)
        return cls(
            command=checks[0].command,
            same=ends_alike and not differing,
            checkout=checkout,
            sandbox=sandbox,
            differing=differing,
            obstacles=obstacles,
            stops_a_run=any(each.certain for each in obstacles),
        )

    def describe(self, uncommitted: list[str]) -> str:
        shown = f"`{short_command(self.command)}`"
        causes = findings(self.obstacles)
        if self.same:
            return "\n".join([f"{shown} is the same in both ({self.sandbox})", *causes])
        lines = [f"{shown} differs", f"checkout: {self.checkout}", f"sandbox:  {self.sandbox}"]
        for each in self.differing[:_MOST_SHOWN]:
            own, boxed = each.checkout or "not run", each.sandbox or "not run"
            lines.append(f"{one_line(each.test, 200)}: {own} in the checkout, {boxed} in the sandbox")
        if (more := len(self.differing) - _MOST_SHOWN) > 0:
            lines.append(f"{plural(more, 'more test')}; --json lists all")
        lines += causes
        if uncommitted:
            lines.append(f"Maybe: the sandbox has HEAD, without your changes to {listed(uncommitted, 5)}.")
        if self.sandbox.exit_code and not causes:
            lines += self.sandbox.output("sandbox")
        if self.checkout.is_worse_than(self.sandbox):
            lines += [*self.checkout.output("checkout"), _ACTIVATE]
        return "\n".join(lines)


def _unmatched(tests: dict[str, Outcome], others: dict[str, Outcome]) -> dict[str, Counter[Outcome]]:
    """Count the outcomes of the tests that `others` lacks, by their names without parameters."""
    families = defaultdict[str, Counter[Outcome]](Counter)
    for test in tests.keys() - others.keys():
        families[test.partition("[")[0]][tests[test]] += 1
    return families
