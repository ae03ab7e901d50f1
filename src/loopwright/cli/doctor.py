"""The `doctor` command."""

from typing import Annotated

from typer import Exit, Option

from loopwright.cli.flags import JsonFlag
from loopwright.cli.output import emit, note, out


def doctor(
    repo: Annotated[str | None, Option(metavar="PATH", help="The git repository, on this machine.")] = None,
    check: Annotated[
        list[str] | None, Option(metavar="CMD", help="Try this, not the settings' checks. Repeatable.")
    ] = None,
    compare: Annotated[
        bool,
        Option("--compare", help="Also run the checks in your checkout, unsandboxed, and show what differs."),
    ] = False,
    live: Annotated[
        bool, Option("--live", help="Try each model with a tool call and a verdict, for at most $0.25.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Check that this machine can run goals and the repository's checks, and say what to fix.

    Example: `loopwright doctor --check "pytest -q"`
    """
    from loopwright.adapters.stack.doctor import diagnose

    diagnosis = diagnose(note, repo, check, live, compare)
    if as_json:
        emit(diagnosis)
    else:
        for found in diagnosis.checks:
            label = f"{'ok' if found.ok else 'FAIL':<6}{found.name:<10}"
            out(label + found.detail.replace("\n", "\n" + " " * len(label)), "" if found.ok else "red")
    if not diagnosis.ok:
        raise Exit(1)
