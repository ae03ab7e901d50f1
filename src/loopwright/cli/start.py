"""The core's commands that start a run, and what all such commands share."""

from collections.abc import Awaitable
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer
from typer import Option

from loopwright.cli.flags import (
    CHANGE_FLAGS,
    COMMON_FLAGS,
    GUARD_FLAGS,
    VISUAL_FLAGS,
    GoalText,
    RunId,
    require_pr,
    run_flags,
)
from loopwright.cli.goal_text import TextFile, given_text
from loopwright.cli.output import is_interactive, note
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import is_url, one_line, plural

if TYPE_CHECKING:
    from loopwright.client import RunHandle


class Starter:
    """Turn a command's `run_flags` into the client's `options`, and follow the run."""

    def __init__(self, flags: dict[str, Any], offer_edits: bool = False) -> None:
        """With `offer_edits`, a user at a terminal is asked whether to start from uncommitted edits."""
        from loopwright.client.home import Home

        options = dict(flags)
        self.as_json, self.detach = options.pop("as_json"), options.pop("detach", False)
        decided = any(flags.get(name) for name in ("pr", "base", "include_uncommitted", "as_json"))
        if offer_edits and not decided and is_interactive():
            options |= _ask_about_edits(options["repo"])
        elif self.detach and flags.get("include_uncommitted"):  # Nobody will watch the run's warnings.
            _name_secrets(options["repo"])
        if scene := {name: value for name in VISUAL_FLAGS if (value := options.pop(name, None)) is not None}:
            if "reference" in scene:
                scene["reference"] = str(scene["reference"].absolute())
            options["visual"] = scene
        if options.pop("no_check", False):
            if options.get("checks"):
                raise LoopwrightError("Give --check or --no-check, not both.")
            options["settings"] = {"checks": []}
        if options.pop("no_learn", False):
            options["learn"] = False
        require_pr(follow := options.pop("follow", False), options.get("pr", False))
        if options.pop("pr", False):
            options["publish"] = {"pull_request": True} | ({"follow": True} if follow else {})
        if "parallel" in options:
            options["agents_at_once"] = options.pop("parallel")
        self.options, self.client = options, Home(progress=note)

    def follow(self, starting: "Awaitable[RunHandle]") -> NoReturn:
        from loopwright.cli.follow import follow

        follow(starting, self.as_json, self.detach)


@run_flags(*CHANGE_FLAGS, *VISUAL_FLAGS, "max_iterations")
def goal(
    text: GoalText = None,
    file: TextFile = None,
    issue: Annotated[
        str | None, Option(metavar="N|URL", help="Resolve this GitHub issue. A goal adds your words.")
    ] = None,
    maker: Annotated[
        list[str] | None,
        Option(metavar="NAME[:MODEL]", help="The agent that changes the code. Name several to race them."),
    ] = None,
    model: Annotated[
        list[str] | None,
        Option(metavar="ID", help="Pin the maker to a model, or `auto` to have one chosen. Several race."),
    ] = None,
    attempts: Annotated[
        int | None, Option(metavar="N", help="Run rivals, and keep the best. Makers and models take turns.")
    ] = None,
    **flags: Any,
) -> None:
    """Work on a goal until it is verified or a limit ends it.

    Example: `loopwright goal "Make the date parser accept ISO weeks" --check "pytest -q"`
    """
    from loopwright.features.publishing.schema.issues import issue_name

    text = given_text(text, file)
    if text is None and issue is None:
        raise LoopwrightError(
            "Give the goal in quotes, or --file FILE, --issue N, or `-` for standard input."
        )
    if issue is None and text and not text.isdigit() and issue_name(text):  # No agent could look it up.
        text, issue = None, text
    starter = Starter(flags | {"maker": maker, "model": model}, offer_edits=True)
    starter.follow(starter.client.goal(text, issue=issue, attempts=attempts, **starter.options))


@run_flags(*COMMON_FLAGS, *GUARD_FLAGS, "maker", "model", "max_iterations", "connectors", "pr")
def continue_(
    ended: RunId,
    feedback: Annotated[
        str | None, typer.Argument(metavar="FEEDBACK", help="What to change, or your answer to its question.")
    ] = None,
    file: TextFile = None,
    rebase: Annotated[
        bool,
        Option(
            "--rebase",
            help="Bring it up to date with the branch that it is for. Work that is pushed, or has commits of "
            "yours, gets a merge commit instead of being rewritten.",
        ),
    ] = False,
    follow: Annotated[
        bool,
        Option(
            "--follow",
            help="Revise its pull request for reviews, CI and conflicts until it is merged. This adopts the "
            "one that is open. If there is none, give --pr too.",
        ),
    ] = False,
    **flags: Any,
) -> None:
    """Send an ended goal back to work, on the same branch and pull request.

    Example: `loopwright continue iso-weeks "Also accept 2026W05, with no dash"`
    """
    pr = flags.get("pr", False)
    feedback, starter = given_text(feedback, file), Starter(flags | {"pr": pr or follow, "follow": follow})

    async def start() -> "RunHandle":
        run = await starter.client.get(ended)
        require_pr(follow, pr or bool((await run.status()).pull_request))
        return await run.continue_(feedback, rebase=rebase, **starter.options)

    starter.follow(start())


@run_flags(*COMMON_FLAGS, *GUARD_FLAGS, *VISUAL_FLAGS, "repo", "checks", "rubric")
def verify(
    ended: Annotated[str | None, typer.Argument(metavar="ID", help="A run to check again.")] = None,
    ref: Annotated[str | None, Option(metavar="BRANCH", help="Judge this branch or commit instead.")] = None,
    goal: Annotated[str | None, Option(metavar="TEXT", help="What the work was meant to do.")] = None,
    file: TextFile = None,
    base: Annotated[str | None, Option(metavar="REF", help="What it branched from.")] = None,
    **flags: Any,
) -> None:
    """Run a result's checks and guard again, with no model; or judge a branch that anyone wrote.

    Example: `loopwright verify --ref feature --rubric done.md`
    """
    starter = Starter(flags | {"goal": given_text(goal, file), "base": base})
    given = {name for name, value in starter.options.items() if value}
    if bool(ended) == bool(ref) or (ended and given - {"repo", "id", "timeout"}):
        raise LoopwrightError("Give a run's id alone, or --ref BRANCH with --check, --rubric or --goal.")

    async def start() -> "RunHandle":
        if ref:
            return await starter.client.verify(ref, **starter.options)
        return await (await starter.client.get(ended or "")).recheck(id=flags["id"], timeout=flags["timeout"])

    starter.follow(start())


def _ask_about_edits(repo: str) -> dict[str, Any]:
    """Return the options that the user's answer stands for."""
    if not (files := _name_secrets(repo)):
        return {}
    note(f"You have uncommitted changes to {plural(len(files), 'file')}: {one_line(', '.join(files))}")
    wanted = typer.confirm("Start from them? (No starts from HEAD.)", default=True, err=True)
    return {"include_uncommitted": True} if wanted else {"base": "HEAD"}


def _name_secrets(repo: str) -> list[str]:
    """Name the uncommitted files that stay out of any run, and return the others."""
    from loopwright.adapters.git.checkout import inspect_checkout, inspect_edits

    if is_url(repo):
        return []
    edits = inspect_edits(inspect_checkout(repo))
    for warning in edits.warnings:
        note(warning)
    return edits.files
