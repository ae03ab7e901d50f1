"""Commands for rubrics."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from loopwright.cli.flags import JsonFlag, run_flags
from loopwright.cli.goal_text import TextFile, goal_text
from loopwright.cli.output import emit, note, out
from loopwright.cli.start import Starter
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import plural

if TYPE_CHECKING:
    from loopwright.domain.verify.rubrics.reading import Rubric

app = typer.Typer(name="rubric", no_args_is_help=True, help="Write down what a result must meet.")


@app.command()
def check(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The rubric, in Markdown or plain text.")],
    as_json: JsonFlag = False,
) -> None:
    """Show how a rubric is read, and warn of weak criteria. None of its commands is run.

    Example: `loopwright rubric check done.md`
    """
    from loopwright.adapters.host.files import read_text
    from loopwright.domain.verify.rubrics.reading import MOST_BYTES, read_rubric

    text = read_text(file, MOST_BYTES)
    try:
        rubric = read_rubric(text)
    except LoopwrightError as error:
        raise LoopwrightError(f"{file}: {error}") from None
    if as_json:
        emit(rubric)
    else:
        _show(rubric)


@app.command()
@run_flags("repo", "budget", "label", "id", "as_json")
def draft(
    goal: Annotated[
        str | None, typer.Argument(metavar="GOAL", help="The goal that the rubric is for.")
    ] = None,
    file: TextFile = None,
    **flags: Any,
) -> None:
    """Have a model propose a rubric from the repository. Read it before you use it.

    Example: `loopwright rubric draft "Accept ISO weeks" > done.md`
    """
    from loopwright.cli.follow import exit_code, watch_to_end
    from loopwright.domain.verify.criteria import as_rubric
    from loopwright.domain.verify.rubrics.reading import read_rubric

    goal, starter = goal_text(goal, file), Starter(flags)
    status = watch_to_end(starter.client.agent(goal, role="drafter", **starter.options), starter.as_json)
    if not status.succeeded:
        emit(status) if starter.as_json else note(f"{status.status}: {status.reason}", "red")
        raise typer.Exit(exit_code(status))
    text = as_rubric(status.answer or "")
    if not starter.as_json:
        out(text.rstrip())  # A draft that is refused below was paid for, and can be mended.
    rubric = read_rubric(text)
    for warning in rubric.warnings:
        note(f"Warning: {warning}", "yellow")
    if starter.as_json:
        emit({"rubric": text, **rubric.model_dump(), "cost_usd": status.cost_usd})


def _show(rubric: "Rubric") -> None:
    shown = ""
    for criterion in rubric.criteria:
        stage = f"[stage {criterion.stage}]" if criterion.stage else ""
        verifier = f"(verifier: {criterion.verifier})" if criterion.verifier else ""
        heading = " ".join(filter(None, (stage, criterion.group, verifier)))
        if heading != shown:
            out(shown := heading, "bold")
        out(f"  {criterion.id:<5}{criterion.text}")
        if criterion.command:
            out(f"       {'measured via' if criterion.measured else 'run'}: {criterion.command}", "cyan")
        if criterion.scene:
            out(f"       by eye: {criterion.scene}", "cyan")
    count = "1 criterion" if len(rubric.criteria) == 1 else f"{len(rubric.criteria)} criteria"
    stages = f" in {plural(len(rubric.stages), 'stage')}" if rubric.stages else ""
    out(f"\n{count}{stages}, {plural(len(rubric.warnings), 'warning')}.")
    for warning in rubric.warnings:
        out(f"Warning: {warning}", "yellow")
