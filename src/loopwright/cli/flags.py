"""Flags that several commands share, so that one idea reads the same everywhere."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

Command = Callable[..., None]
Commands = dict[str, list[Command | Typer]]
"""Commands and groups of commands, by their panel in `--help`."""

_LIMITS, _GUARD, _VISUAL = "Limits", "Guard", "Judge by eye"

JsonFlag = Annotated[bool, Option("--json", help="Print one JSON document; progress goes to stderr.")]
RunId = Annotated[str, Argument(metavar="ID", help="The run, as `loopwright list` shows it.")]
GoalText = Annotated[str, Argument(metavar="GOAL", help="What should be true when the run ends.")]
Repo = Annotated[str, Option(metavar="PATH|URL", help="The git repository.")]
LocalRepo = Annotated[str, Option(metavar="PATH", help="The git repository, on this machine.")]
Label = Annotated[str | None, Option(metavar="NAME", help="Run only on workers with this label.")]
Checks = Annotated[
    list[str] | None, Option("--check", metavar="CMD", help="A command that must exit 0. Repeatable.")
]
RubricFile = Annotated[Path | None, Option("--rubric", metavar="FILE", help="Criteria, in Markdown or text.")]
Protect = Annotated[
    list[str] | None, Option(metavar="GLOB", help="Paths that need your approval.", rich_help_panel=_GUARD)
]
AllowFailing = Annotated[
    list[str] | None, Option(metavar="TEST", help="Exempt a test that already fails.", rich_help_panel=_GUARD)
]
AllowTestChanges = Annotated[
    bool | None,
    Option("--allow-test-changes", help="Do not ask about edited or removed tests.", rich_help_panel=_GUARD),
]
AllowDeps = Annotated[
    bool | None, Option("--allow-deps", help="Install what the maker asks for.", rich_help_panel=_GUARD)
]
Base = Annotated[str | None, Option(metavar="REF", help="Start from this commit instead of HEAD.")]
Uncommitted = Annotated[bool, Option("--include-uncommitted", help="Start from your uncommitted edits.")]
ModelId = Annotated[
    str | None, Option(metavar="ID", help="Pin the maker to a model, or `auto` to have one chosen.")
]
Iterations = Annotated[
    int | None, Option(metavar="N", help="The most tries; by default 10.", rich_help_panel=_LIMITS)
]
Budget = Annotated[
    float | None, Option(metavar="USD", help="The most to spend; by default $10.", rich_help_panel=_LIMITS)
]
Timeout = Annotated[
    str | None, Option(metavar="8h", help="Working time; by default 24h.", rich_help_panel=_LIMITS)
]
Approval = Annotated[
    bool | None, Option("--require-approval", help="Wait for you before a result is accepted.")
]
Connectors = Annotated[
    list[str] | None,
    Option("--connector", metavar="NAME", help="Grant an MCP server, or web_search. Repeatable."),
]
NoLearn = Annotated[bool, Option("--no-learn", help="Write nothing to memory.")]
PullRequest = Annotated[bool, Option("--pr", help="Push a verified branch, and open a draft pull request.")]
NewId = Annotated[str | None, Option("--id", metavar="ID", help="Name the run, and so any branch of it.")]
Detach = Annotated[bool, Option("--detach", help="Return once the run has started.")]
Serve = Annotated[str | None, Option(metavar="CMD", help="Serves a page on $PORT.", rich_help_panel=_VISUAL)]
PagePath = Annotated[
    str | None, Option("--path", metavar="/PAGE", help="The page; by default /.", rich_help_panel=_VISUAL)
]
Viewports = Annotated[
    list[str] | None,
    Option("--viewport", metavar="WxH", help="By default 1280x800. Repeatable.", rich_help_panel=_VISUAL),
]
Ready = Annotated[
    str | None, Option(metavar="SELECTOR", help="Wait until this is visible.", rich_help_panel=_VISUAL)
]
Port = Annotated[
    int | None, Option(metavar="N", help="For a server that ignores $PORT.", rich_help_panel=_VISUAL)
]
Draw = Annotated[str | None, Option(metavar="CMD", help="Writes the --image.", rich_help_panel=_VISUAL)]
Image = Annotated[
    str | None, Option(metavar="PATH", help="From the repository's root.", rich_help_panel=_VISUAL)
]
Reference = Annotated[
    Path | None, Option(metavar="FILE", help="An image of what is wanted.", rich_help_panel=_VISUAL)
]
Parallel = Annotated[
    int | None,
    Option(min=1, max=1000, metavar="N", help="How many agents work at once.", rich_help_panel=_LIMITS),
]
Limit = Annotated[int, Option(min=1, max=1_000_000, metavar="N", help="How many to show.")]

_RUN_FLAGS: dict[str, Any] = {
    "repo": Repo,
    "checks": Checks,
    "rubric": RubricFile,
    "base": Base,
    "include_uncommitted": Uncommitted,
    "model": ModelId,
    "parallel": Parallel,
    "max_iterations": Iterations,
    "budget": Budget,
    "timeout": Timeout,
    "require_approval": Approval,
    "protect": Protect,
    "allow_failing": AllowFailing,
    "allow_test_changes": AllowTestChanges,
    "allow_deps": AllowDeps,
    "serve": Serve,
    "path": PagePath,
    "viewports": Viewports,
    "ready": Ready,
    "port": Port,
    "draw": Draw,
    "image": Image,
    "reference": Reference,
    "connectors": Connectors,
    "no_learn": NoLearn,
    "label": Label,
    "id": NewId,
    "pr": PullRequest,
    "detach": Detach,
    "as_json": JsonFlag,
}
"""The flags of the commands that start a run, in the order of `--help`, by the client's names for them."""
_DEFAULTS = {"repo": "."} | dict.fromkeys(
    ("include_uncommitted", "no_learn", "pr", "detach", "as_json"), False
)

OF_EVERY_RUN = ("budget", "timeout", "label", "id", "detach", "as_json")
OF_THE_GUARD = ("protect", "allow_failing", "allow_test_changes")
OF_A_SCENE = ("serve", "path", "viewports", "ready", "port", "draw", "image", "reference")
OF_A_CHANGE = (
    *("repo", "checks", "rubric", "base", "include_uncommitted", "model", "require_approval", "allow_deps"),
    *("connectors", "no_learn", "pr", *OF_THE_GUARD, *OF_EVERY_RUN),
)
"""The flags of a run whose result is a verified branch."""


def run_flags(*names: str) -> Callable[[Command], Command]:
    """Give a command these flags, which it takes as `**flags`. A parameter of its own replaces a flag."""

    def add_to(command: Command) -> Command:
        *own, _ = inspect.signature(command).parameters.values()
        wanted = sorted(set(names) - {each.name for each in own}, key=list(_RUN_FLAGS).index)
        keyword = inspect.Parameter.KEYWORD_ONLY
        added = [
            inspect.Parameter(name, keyword, default=_DEFAULTS.get(name), annotation=_RUN_FLAGS[name])
            for name in wanted
        ]
        command.__dict__["__signature__"] = inspect.Signature([*own, *added])
        return command

    return add_to
