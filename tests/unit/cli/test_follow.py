"""What a watcher prints to a pipe."""

from loopwright.cli.follow import progress
from loopwright.domain.runs.status import RunStatus


def test_a_countdown_is_printed_once_for_each_cause(capsys):
    reasons = [f"Overloaded. Trying again{when}." for when in (" in 1m 1s", " in 59s", "", " in 2m")]
    with progress("run") as show:
        for reason in (*reasons, "Rate limited. Trying again in 5s."):
            show(RunStatus.model_construct(status="running", reason=reason))
    assert capsys.readouterr().err.split("\n")[1:-2] == [reasons[0], "Rate limited. Trying again in 5s."]
