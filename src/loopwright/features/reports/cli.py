"""`loopwright digest` and `loopwright report`."""

import sys
import tempfile
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from loopwright.account import user_home
from loopwright.cli.flags import Commands, JsonFlag, RepoFilter, StatusFilter
from loopwright.cli.output import emit, note, out
from loopwright.domain.common.errors import LoopwrightError


class Format(StrEnum):
    html = "html"
    markdown = "markdown"


def digest(
    since: Annotated[str, Option(metavar="DURATION", help="How far back to look.")] = "24h",
    send: Annotated[bool, Option("--send", help="Send it to the targets in `notify` too.")] = False,
    repo: RepoFilter = None,
    status: StatusFilter = None,
    whole: Annotated[bool, Option("--all", help="Leave nothing out, however long it gets.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show what was verified, what failed and why, what waits for you, what was learned, and the spend.

    It covers the runs that ended in the span and all that are live, each at its whole cost.

    Example: `loopwright digest --since 12h`
    """
    import asyncio

    from loopwright.client.home import Home
    from loopwright.features.reports.logic.digest_text import MOST_ON_A_PAGE, PAGE, as_text
    from loopwright.features.reports.logic.digests import MOST_IN_JSON

    limit = None if whole else MOST_IN_JSON if as_json else MOST_ON_A_PAGE
    found = asyncio.run(
        Home().reports().digest(since, send=send, repo=repo, status=status or (), limit=limit)
    )
    emit(found) if as_json else out(as_text(found, None if whole else PAGE))
    for problem in found.problems:
        note(problem, "red")
    raise typer.Exit(1 if found.problems else 0)


def report(
    run_id: Annotated[str | None, typer.Argument(metavar="ID", help="A run of any kind.")] = None,
    since: Annotated[
        str | None, Option(metavar="DURATION", help="Instead of a run, the trend over a span such as 30d.")
    ] = None,
    repo: Annotated[
        str | None, Option(metavar="PATH|URL", help="With --since: only this repository.")
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Where to write it; `-` prints it.")
    ] = None,
    form: Annotated[
        Format | None, Option("--format", help="By default html, unless FILE ends in .md.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Write one self-contained page about a run, or about whether runs are getting better.

    With --json, a run's time is split into `worked_seconds`, `waited_seconds` (for you) and `capped_seconds`
    (at the daily cap). A trend has the share merged without edits, and the cost of a merged result, under
    `results`.

    Example: `loopwright report iso-weeks --output report.html`
    """
    if (run_id is None) == (since is None):
        raise LoopwrightError("Give either a run's id, or --since with a span such as 30d.")
    if repo and since is None:
        raise LoopwrightError("--repo goes with --since. A run knows its repository.")
    prints = str(output) == "-"
    if prints and as_json:
        raise LoopwrightError("--output - and --json would both print. Give a file.")
    markdown = form is Format.markdown if form else bool(output and output.suffix.lower() == ".md")
    data, text = _build(run_id, since or "", repo, markdown)
    if not (output or as_json or markdown) and sys.stdout.isatty():
        output = Path(tempfile.mkdtemp(prefix="loopwright-report-"), "report.html")
    if output and not prints:
        from loopwright.adapters.host.files import write_text

        write_text(output, f"{text}\n")
        emit(data | {"file": str(output.absolute())}) if as_json else out(str(output.absolute()))
    elif as_json:
        emit(data)
    else:
        sys.stdout.buffer.write(f"{text}\n".encode())


def _build(run_id: str | None, since: str, repo: str | None, markdown: bool) -> tuple[dict[str, Any], str]:
    import asyncio

    from loopwright.client.home import Home
    from loopwright.features.reports.io.pages import run_page, trend_page
    from loopwright.features.reports.logic.markdown import run_markdown, trend_markdown

    if run_id is None:
        trend = asyncio.run(Home().reports().trend(since, repo=repo))
        if not markdown and sys.stdout.isatty():  # A terminal shows only the page's path.
            note(trend.results.headline)
        return trend.model_dump(mode="json"), trend_markdown(trend) if markdown else trend_page(trend)
    run = asyncio.run(Home().reports().of_run(run_id))
    return run.model_dump(mode="json"), run_markdown(run) if markdown else run_page(run, user_home())


COMMANDS: Commands = {"Review results": [digest, report]}
