"""What a watcher prints."""

from rich.console import Console

from loopwright.cli.follow import progress
from loopwright.cli.progress import live_view
from loopwright.cli.views import show_status
from loopwright.domain.runs.progress import ProgressLog, RunningCommand
from loopwright.domain.runs.status import RunStatus
from loopwright.features.editor.logic.answers import status_answer
from loopwright.features.ui.gateway.views import _environment


def test_a_countdown_is_printed_once_for_each_cause(capsys):
    reasons = [f"Overloaded. Trying again{when}." for when in (" in 1m 1s", " in 59s", "", " in 2m")]
    with progress("run") as show:
        for reason in (*reasons, "Rate limited. Trying again in 5s."):
            show(RunStatus(id="run", reason=reason))
    assert capsys.readouterr().err.split("\n")[1:-2] == [reasons[0], "Rate limited. Trying again in 5s."]


def check(seconds, **fields):
    return RunningCommand(
        **{"run": "run", "command": "pytest", "state": "running", "seconds": seconds} | fields
    )


def test_a_log_gets_a_line_once_a_command_is_slow_and_then_every_half_minute():
    log = ProgressLog("run")
    lines = [line for now in range(70) for line in log.lines([check(now, line="." * (now // 20))], now)]
    assert lines == ["Check · 3s · pytest", "Check · 33s · pytest │ .", "Check · 1m 3s · pytest │ ..."]


def test_a_log_mentions_preparing_only_to_break_a_silence():
    log = ProgressLog("run")
    lines = [line for now in range(40) for line in log.lines([check(now, state="preparing")], now)]
    assert lines == ["Check · preparing for 32s · pytest"]


def test_a_log_tells_waiting_from_running_and_counts_a_crowd():
    log = ProgressLog("run")
    crowd = [check(5, run=f"run/task-{n}@abc123", state="waiting") for n in range(20)]
    first, *_, last = log.lines(crowd, 0)
    assert (first, last) == ("task-0 · Check · waiting 5s for its turn · pytest", "and 14 more: 14 waiting")
    crowd[0].state = "running"
    assert log.lines(crowd, 1) == ["task-0 · Check · 5s · pytest"]


def test_every_view_shows_a_command_and_keeps_its_line_as_text(capsys):
    line = "[bold]3 passed[/bold] <img src=x>"
    command = check(12, label="at the base", number=2, of=3, last_seconds=33.2, line=line)
    run, terminal = RunStatus(id="run", commands=[command]), Console(width=100)
    heading = "Check at the base, run 2 of 3 · 12s, last time 33s · pytest"

    with progress("run") as show:
        show(run)
    assert f"{heading} │ {line}\n" in capsys.readouterr().err
    for view in (show_status, lambda run: terminal.print(live_view(run))):
        view(run)
        printed = capsys.readouterr().out
        assert heading in printed and f"│ {line}\n" in printed
    assert status_answer(run)["untrusted"]["commands"][0]["line"] == line
    page = _environment().get_template("parts.html.j2").module.commands(run, 8)
    assert "<samp>[bold]3 passed[/bold] &lt;img src=x&gt;</samp>" in page and "width:36%" in page
