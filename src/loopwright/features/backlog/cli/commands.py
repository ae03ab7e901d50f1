"""`loopwright backlog` and `loopwright add-task`."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from loopwright.cli.flags import CHANGE_FLAGS, Checks, IssuesLabel, JsonFlag, RunId, TaskBudget, run_flags
from loopwright.cli.goal_text import TextFile, given_text
from loopwright.cli.output import emit, out
from loopwright.cli.start import Starter
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import plural

if TYPE_CHECKING:
    from loopwright.domain.runs.status import RunStatus


@run_flags(*CHANGE_FLAGS, "max_iterations", "parallel")
def backlog(
    source: Annotated[
        str | None,
        Argument(metavar="SOURCE", help="A Markdown checklist or a plan file; `-` reads standard input."),
    ] = None,
    issues: IssuesLabel = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show how the list is read and the most it can cost. Start nothing.")
    ] = False,
    task_budget: TaskBudget = None,
    **flags: Any,
) -> None:
    """Work on each open task of a list as a goal with its own branch, all under one budget.

    Run it again, and it starts only what is new, changed or failed.

    With --json, a dry run gives the most that it can cost as `most_usd`, with learning and following.

    Example: `loopwright backlog TODO.md --check "pytest -q" --budget 20 --dry-run`
    """
    if (source is None) == (issues is None):
        raise LoopwrightError(
            "Give one source: a file such as TODO.md, `-` for standard input, or --issues LABEL."
        )
    given = {"text": given_text(source)} if source == "-" else {"tasks": source, "issues": issues}
    starter = Starter(flags)
    backlogs = starter.client.backlogs()
    options: dict[str, Any] = starter.options | given | {"task_budget": task_budget}
    if not dry_run:
        starter.follow(backlogs.start(**options))
    import asyncio

    from loopwright.features.backlog.cli.preview import show_preview

    preview = asyncio.run(backlogs.preview(**options))
    emit(preview) if starter.as_json else show_preview(preview)


def add_task(
    run_id: RunId,
    text: Annotated[
        str | None, Argument(metavar="TASK", help="Its title, with any details on further lines.")
    ] = None,
    file: TextFile = None,
    issue: Annotated[str | None, Option(metavar="N|URL", help="Resolve this GitHub issue.")] = None,
    checks: Checks = None,
    after: Annotated[
        list[str] | None, Option(metavar="TITLE|N", help="Start from this task's result. Repeatable.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Add a task to a live backlog, under its budget.

    Example: `loopwright add-task tonight "Document ISO weeks" --after 1`
    """
    import asyncio

    from loopwright.client.home import Home

    if (text := given_text(text, file)) is None and issue is None:
        raise LoopwrightError(
            "Give the task in quotes, or --file FILE, --issue N, or `-` for standard input."
        )
    title, _, details = (text or "").strip().partition("\n")
    words = {"title": title, "details": details.strip()} if issue is None else {"details": text or ""}

    async def add() -> "RunStatus":
        run = await Home().get(run_id)
        return await run.add_task(words | {"issue": issue, "checks": checks or [], "after": after or []})

    status = asyncio.run(add())
    if as_json:
        return emit(status)
    out(f"{status.id} has {plural(len(status.tasks), 'task')}:")
    for number, task in enumerate(status.tasks, 1):
        out(f"  {number}. {task.title}: {task.status}")
    return None
