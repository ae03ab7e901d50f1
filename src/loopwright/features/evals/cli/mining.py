"""The command that builds a suite from a repository's history."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Option

from loopwright.cli.flags import Checks, JsonFlag, Repo
from loopwright.cli.output import emit, note, out
from loopwright.domain.common.text import dollars, plural


def mine(
    repo: Repo = ".",
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            "--suite",
            metavar="FILE",
            help="The suite to add to; by default evals/suite.jsonl.",
        ),
    ] = None,
    limit: Annotated[int, Option(min=1, max=2000, metavar="N", help="The most cases to add.")] = 30,
    checks: Checks = None,
    no_model: Annotated[
        bool, Option("--no-model", help="Take each goal from the commit's message. This needs no key.")
    ] = False,
    budget: Annotated[float, Option(metavar="USD", help="The most to spend on writing goals.")] = 2.0,
    as_json: JsonFlag = False,
) -> None:
    """Make cases of merged runs, and of commits whose new tests fail before and pass after.

    Each case is written when it is found, so Ctrl-C keeps them, and mining again adds only new ones. With
    --json, `passed_over` counts the other commits by reason, and `stopped` says why it ended early.

    Example: `loopwright eval mine --limit 20 --no-model`
    """
    import asyncio

    from loopwright.client.home import Home
    from loopwright.features.evals.logic.mining.commits import REASONS

    mining = Home(progress=note).mining()
    mined = asyncio.run(
        mining.mine(
            repo, output=output, limit=limit, checks=checks or (), use_model=not no_model, budget=budget
        )
    )
    if as_json:
        emit(vars(mined) | {"suite": str(mined.suite)})
        return
    if mined.cases:
        out(f"Added {plural(len(mined.added), 'case')} to {mined.suite}, which has {mined.cases}.", "bold")
    else:
        out("No case was found, so nothing was written.", "bold")
    if mined.from_runs:
        out(f"{mined.from_runs} came from merged runs.")
    if mined.passed_over:
        out(f"Passed over {sum(mined.passed_over.values()):,} of {plural(mined.examined, 'commit')}:")
    for reason, count in sorted(mined.passed_over.items(), key=lambda each: -each[1]):
        out(f"{count:>7,}  {REASONS[reason]}")
    if mined.cost_usd:
        out(f"Writing the goals cost {dollars(mined.cost_usd)}.")
    if mined.stopped:
        out(mined.stopped)
    if mined.cases:
        where = "" if repo == "." else f" --repo {shlex.quote(repo)}"
        out(f"Next: loopwright eval run {shlex.quote(str(mined.suite))}{where} --arms none,memory")
