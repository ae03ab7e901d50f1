"""`loopwright fanout`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from loopwright.cli.flags import CHANGE_FLAGS, Commands, GoalText, run_flags
from loopwright.cli.goal_text import TextFile, goal_text
from loopwright.cli.output import out
from loopwright.cli.start import Starter


@run_flags(*CHANGE_FLAGS, "max_iterations", "parallel")
def fanout(
    text: GoalText = None,
    file: TextFile = None,
    plan: Annotated[Path | None, Option(metavar="FILE", help="The pieces, in JSON, YAML or TOML.")] = None,
    each: Annotated[
        str | None, Option(metavar="GLOB", help="A piece for each file; `{}` in a check is it.")
    ] = None,
    plan_only: Annotated[bool, Option("--plan-only", help="Print the plan, and stop.")] = False,
    **flags: Any,
) -> None:
    """Split a goal into pieces, work on them side by side, merge them, and verify the whole.

    --each takes a pattern as in .gitignore, and matches only committed files.

    Example: `loopwright fanout "Add type hints" --each "src/*.py" --check "mypy {}"`
    """
    from loopwright.cli.follow import exit_code, watch_to_end
    from loopwright.cli.views import report

    text = goal_text(text, file)
    starter = Starter(flags, offer_edits=True)
    starting = starter.client.fanout(text, plan=plan, each=each, plan_only=plan_only, **starter.options)
    if not plan_only or starter.as_json or starter.detach:
        starter.follow(starting)
    status = watch_to_end(starting, as_json=False)
    out(status.answer) if status.succeeded and status.answer else report(status, as_json=False)
    raise typer.Exit(exit_code(status))


COMMANDS: Commands = {"Start a run": [fanout]}
