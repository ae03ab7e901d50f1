"""What every reader makes of a runner's report."""

from dataclasses import dataclass, field

from loopwright.domain.verify.guard.results import ExecutedTest, Outcome, says_a_name_is_missing
from loopwright.domain.verify.output import without_escapes


@dataclass
class Report:
    cases: list[ExecutedTest] | None = None
    """This is None if the tests could not be counted."""
    messages: dict[str, str] = field(default_factory=dict)
    """Each failing test's message."""
    finished: bool = True
    """The runner went through all its tests."""

    def add(self, test: str, outcome: Outcome, message: str = "") -> None:
        """The message must start with the error. Its later lines may quote any other."""
        message = without_escapes(message).strip("\n")
        if outcome == "failed" and says_a_name_is_missing(message.partition("\n")[0][:1000]):
            outcome = "errored"
        if message and outcome in ("failed", "errored"):
            self.messages[test] = message
        self.cases = self.cases or []
        self.cases.append(ExecutedTest(test, outcome))
