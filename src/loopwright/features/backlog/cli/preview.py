"""How a dry run looks in a terminal."""

from loopwright.cli.output import out
from loopwright.domain.common.text import dollars, one_line, plural
from loopwright.features.backlog.service import BacklogPreview, PreviewedTask

_MOST_DETAILS = 8
_MOST_EXPECTED = 20


def show_preview(preview: BacklogPreview) -> None:
    starting = sum(task.starts for task in preview.tasks)
    out(f"Read {plural(len(preview.tasks), 'open task')} from {preview.source}, for {preview.repo}", "bold")
    for number, task in enumerate(preview.tasks, 1):
        _show_task(number, task, preview)
    if preview.left_out:
        out("\nLeft out", "bold")
    unshown = [each for each in preview.left_out if each.as_expected][_MOST_EXPECTED:]
    for each in (each for each in preview.left_out if each not in unshown):
        out(f"  {each}", "dim" if each.as_expected else "yellow")
    if unshown:
        out(f"  And {len(unshown):,} more that are ticked or the like. --json lists them.", "dim")
    out()
    for warning in preview.warnings:
        out(warning, "yellow")
    if starting:
        most, whole = dollars(preview.tasks_usd), dollars(preview.budget_usd)
        out(
            f"{plural(starting, 'task')} would start, and cost at most {most} of a budget of {whole}.", "bold"
        )
    else:
        out(f"No task would start{'' if preview.most_usd else f', so it would cost {dollars(0)}'}.", "bold")
    if preview.learning_usd:
        out(f"Without --no-learn, learning from the run may take the other {dollars(preview.learning_usd)}.")
    if preview.following_usd:
        most = dollars(preview.following_usd)
        out(f"Following may spend up to {most} outside the budget: `follow_budget` for each pull request.")
    if preview.most_usd > preview.tasks_usd:
        out(f"In all it can cost {dollars(preview.most_usd)}.", "bold")
    if starting:
        out("Nothing was started. To start, leave out --dry-run.")


def _show_task(number: int, task: PreviewedTask, preview: BacklogPreview) -> None:
    place = f"line {task.line}" if task.line else task.issue and f"#{task.issue}"
    out(
        f"\n{number}. {one_line(task.title, 300)}{f'  ({place})' if place else ''}",
        "bold" if task.starts else "",
    )
    if not task.starts:
        _rows("Skipped", [task.reason], "dim")
        _rows("Run", ["  ".join(filter(None, (task.id, task.branch)))], "dim")
        return
    details = [one_line(line, 200) for line in task.details.splitlines() if line.strip()]
    if (more := len(details) - _MOST_DETAILS) > 1:
        details[_MOST_DETAILS:] = [f"… and {more} more lines"]
    shared = [] if task.checks and preview.checks_are_guessed else preview.checks
    checks = [f"{check}  (guessed)" if preview.checks_are_guessed else check for check in shared]
    _rows("Again", [task.reason], "yellow")
    _rows("Under", [task.section], "dim")
    _rows("Details", details, "dim")
    _rows("Checks", "\n".join([*checks, *task.checks]).splitlines() or ["none; a verifier alone judges it"])
    _rows("After", [f"{each}. {one_line(preview.tasks[each - 1].title)}" for each in task.after])
    _rows("Maker", [task.maker or ""])
    _rows("Branch", [task.branch or ""])
    _rows("Budget", [dollars(task.budget_usd)])


def _rows(label: str, values: list[str], style: str = "") -> None:
    for place, value in enumerate(filter(None, values)):
        out(f"   {'' if place else label:9}{value}", style)
