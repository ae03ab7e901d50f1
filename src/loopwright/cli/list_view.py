"""How `list` looks: in a terminal, and through a pipe."""

from collections.abc import Iterator, Mapping
from datetime import datetime

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from loopwright.cli.output import console
from loopwright.cli.views import MARKS, colour
from loopwright.domain.common.text import dollars, first_paragraph, one_line
from loopwright.domain.runs.status import RunStatus
from loopwright.features.backlog.schema.tasks import TaskStatus

_HEADINGS = ("Run", "Repository", "Status", "Started", "Cost")
_GAP = "  "


def show_list(runs: list[RunStatus], names: Mapping[str, str]) -> None:
    """`names` are the short names of the repositories."""
    inside = {task.id for run in runs for task in run.tasks}
    runs = [run for run in runs if run.id not in inside]  # A task's revision is a run of its own too.
    if not console().is_terminal:
        for cells in (cells for run in runs for cells in _records(run)):
            print(*(one_line(str(cell or ""), 1000) for cell in cells), sep="\t")
        return
    width, rows = console().width, [_cells(run, names) for run in runs]
    widths = [max(map(cell_len, column)) for column in zip(_HEADINGS, *rows, strict=True)]
    widths[0] = max(min(widths[0], width - sum(widths[1:]) - len(_GAP) * 4), len(_HEADINGS[0]))
    lines = [*_row(_HEADINGS, widths, "bold", "bold")]
    for run, cells in zip(runs, rows, strict=True):
        lines += [*_row(cells, widths, "", colour(run)), _cut(f"  {one_line(run.goal, width)}", "dim")]
        is_a_tasks = any(task.request for task in run.tasks) if run.status == "waiting" else run.tasks
        if run.status in ("waiting", "blocked") and not (is_a_tasks or run.discarded):
            lines += _wrapped(run.reason, 2, "yellow")
        lines += [line for task in run.tasks for line in _task_lines(task)]
    console().print(*lines, sep="\n", soft_wrap=True)


def _records(run: RunStatus) -> Iterator[tuple[object, ...]]:
    about = first_paragraph(run.reason if run.status == "waiting" else run.goal, 100)
    why = "" if run.succeeded else run.reason
    yield run.id, run.status, str(run.iterations), dollars(run.cost_usd), about, run.repo, run.branch, "", why
    for task in run.tasks:
        cost, why = dollars(task.cost_usd), task.trouble
        yield task.id or "-", task.status, "", cost, task.title[:100], run.repo, task.branch, run.id, why


def _cells(run: RunStatus, names: Mapping[str, str]) -> tuple[str, ...]:
    started, today = run.started_at and run.started_at.astimezone(), datetime.now().astimezone().date()
    when = format(started, "%H:%M" if started.date() == today else "%b %d") if started else ""
    name = names.get(run.repo) or one_line(run.repo)
    return one_line(run.id, 200), name, _state(run.status, run.fate), when, dollars(run.cost_usd)


def _state(status: str, fate: str | None) -> str:
    return status if fate in (None, "open") else str(fate)


def _row(cells: tuple[str, ...], widths: list[int], style: str, status_style: str) -> Iterator[Text]:
    """An id is never cut, since commands take it. One that is too long gets a line of its own."""
    if cell_len(cells[0]) > widths[0]:
        yield Text(cells[0], "bold")
        cells = ("", *cells[1:])
    padded = [*map(set_cell_size, cells[:-1], widths), cells[-1].rjust(widths[-1])]
    yield Text(_GAP).join(map(Text, padded, ("bold", style, status_style, style, style)))


def _task_lines(task: TaskStatus) -> Iterator[Text]:
    mark, style = MARKS[None if task.is_unfinished or task.fate == "discarded" else task.succeeded]
    if _is_asking(task):
        mark, style = "?", "yellow"
    state = _state(task.status, task.fate)
    yield Text.assemble(
        (f"  {mark} {state}: ", style), one_line(task.title, max(console().width - len(state) - 6, 9))
    )
    facts = [
        one_line(each, 300)
        for each in (task.id, task.fate in (None, "open") and (task.pull_request or task.branch))
        if each
    ]
    is_short = cell_len(_GAP.join(facts)) + 6 <= console().width
    for line in filter(None, [_GAP.join(facts)] if is_short else facts):
        yield Text(f"      {line}", "dim")
    yield from _wrapped(task.trouble, 6, "yellow" if _is_asking(task) else "dim")


def _is_asking(task: TaskStatus) -> bool:
    return bool(task.request or (task.asks and not task.retried_by))


def _wrapped(text: str, indent: int, style: str) -> list[Text]:
    lines = Text(one_line(text, 300)).wrap(console(), max(console().width - indent, 20))
    return [Text(" " * indent + line.plain.rstrip(), style) for line in lines if line.plain]


def _cut(line: str, style: str) -> Text:
    text = Text(line, style)
    text.truncate(console().width, overflow="ellipsis")
    return text
