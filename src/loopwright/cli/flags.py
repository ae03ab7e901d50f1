"""Flags that several commands share."""

import inspect
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option, Typer

from loopwright.domain.common.errors import LoopwrightError

Command = Callable[..., None]
Commands = dict[str, list[Command | Typer]]
"""Each key is a panel of `--help`."""

_limit = partial(Option, rich_help_panel="Limits")
_guard = partial(Option, rich_help_panel="Guard")
_visual = partial(Option, rich_help_panel="Judge by eye")

JsonFlag = Annotated[bool, Option("--json", help="Print one JSON document; progress goes to stderr.")]


def _commands(given: list[str] | None) -> list[str] | None:
    if not all(map(str.strip, given or ())):
        raise BadParameter('It is empty. Give it a command, as in --check "pytest -q".')
    return given


RunId = Annotated[str, Argument(metavar="ID", help="The run, as `loopwright list` shows it.")]
GoalText = Annotated[
    str | None,
    Argument(metavar="GOAL", help="What should be true when the run ends; `-` reads standard input."),
]
Repo = Annotated[str, Option(metavar="PATH|URL", help="The git repository.")]
LocalRepo = Annotated[str, Option(metavar="PATH", help="The git repository, on this machine.")]
Label = Annotated[str | None, Option(metavar="NAME", help="Run only on workers with this label.")]
Checks = Annotated[
    list[str] | None,
    Option("--check", metavar="CMD", callback=_commands, help="Must exit 0, in this folder. Repeatable."),
]
ModelId = Annotated[
    str | None, Option(metavar="ID", help="Pin the maker to a model, or `auto` to have one chosen.")
]
MakerFlag = Annotated[
    str | None, Option("--maker", metavar="NAME", help="The agent that does the work, such as claude-code.")
]
Iterations = Annotated[int | None, _limit(metavar="N", help="The most tries; by default 10.")]
Budget = Annotated[float | None, _limit(metavar="USD", help="The most to spend; by default $10.")]
TaskBudget = Annotated[
    float | None, _limit(metavar="USD", help="The most for one task; by default a fair share of --budget.")
]
IssuesLabel = Annotated[
    str | None,
    Option("--issues", metavar="LABEL", help="Take the open GitHub issues with this label as tasks."),
]
Timeout = Annotated[str | None, _limit(metavar="DURATION", help="Working time, such as 90m; by default 24h.")]
Approval = Annotated[
    bool | None, Option("--require-approval", help="Wait for you before a result is accepted.")
]
Connectors = Annotated[
    list[str] | None,
    Option("--connector", metavar="NAME", help="Grant an MCP server, or web_search. Repeatable."),
]
Follow = Annotated[
    bool, Option("--follow", help="With --pr: revise it for reviews, CI and conflicts until it is merged.")
]
Detach = Annotated[bool, Option("--detach", help="Return once the run has started.")]
RepoFilter = Annotated[str | None, Option(metavar="PATH|URL", help="Only this repository.")]
StatusFilter = Annotated[
    list[str] | None,
    Option(
        "--status",
        metavar="STATUS",
        help="Only runs and tasks with this status. `failed` is any failure, `blocked` too. Repeatable.",
    ),
]
Limit = Annotated[int, Option(min=1, max=1_000_000, metavar="N", help="How many to show.")]

_RUN_FLAGS: dict[str, Any] = {
    "repo": Repo,
    "checks": Checks,
    "no_check": Annotated[bool, Option("--no-check", help="Run no check, not even the project's tests.")],
    "rubric": Annotated[
        Path | None, Option("--rubric", metavar="FILE", help="Criteria, in Markdown or text.")
    ],
    "base": Annotated[str | None, Option(metavar="REF", help="Start from this commit instead of HEAD.")],
    "include_uncommitted": Annotated[
        bool, Option("--include-uncommitted", help="Start from your uncommitted edits, less any secrets.")
    ],
    "maker": MakerFlag,
    "model": ModelId,
    "parallel": Annotated[
        int | None, _limit(min=1, max=1000, metavar="N", help="How many agents work at once.")
    ],
    "max_iterations": Iterations,
    "budget": Budget,
    "timeout": Timeout,
    "require_approval": Approval,
    "protect": Annotated[
        list[str] | None, _guard(metavar="GLOB", help="Paths that need your approval. Repeatable.")
    ],
    "allow_failing": Annotated[
        list[str] | None, _guard(metavar="TEST", help="Exempt a test that already fails. Repeatable.")
    ],
    "allow_test_changes": Annotated[
        bool | None, _guard("--allow-test-changes", help="Do not ask about edited or removed tests.")
    ],
    "run_anyway": Annotated[
        bool | None, _guard("--run-anyway", help="Go on even if a check seems to fail for its environment.")
    ],
    "allow_deps": Annotated[bool | None, _guard("--allow-deps", help="Install what the maker asks for.")],
    "serve": Annotated[str | None, _visual(metavar="CMD", help="Serves a page on $PORT.")],
    "path": Annotated[str | None, _visual("--path", metavar="/PAGE", help="The page; by default /.")],
    "viewports": Annotated[
        list[str] | None, _visual("--viewport", metavar="WxH", help="By default 1280x800. Repeatable.")
    ],
    "ready": Annotated[str | None, _visual(metavar="SELECTOR", help="Wait until this is visible.")],
    "port": Annotated[int | None, _visual(metavar="N", help="For a server that ignores $PORT.")],
    "draw": Annotated[str | None, _visual(metavar="CMD", help="Writes the --image.")],
    "image": Annotated[str | None, _visual(metavar="PATH", help="The file that --draw writes.")],
    "reference": Annotated[Path | None, _visual(metavar="FILE", help="An image of what is wanted.")],
    "connectors": Connectors,
    "no_learn": Annotated[bool, Option("--no-learn", help="Write nothing to memory.")],
    "label": Label,
    "id": Annotated[str | None, Option("--id", metavar="ID", help="Name the run, and so any branch of it.")],
    "pr": Annotated[bool, Option("--pr", help="Push a verified branch, and open a draft pull request.")],
    "follow": Follow,
    "detach": Detach,
    "as_json": JsonFlag,
}
"""These flags start a run. They are in the order of `--help`, under the client's names."""
_DEFAULTS = {"repo": "."} | dict.fromkeys(
    ("include_uncommitted", "no_check", "no_learn", "pr", "follow", "detach", "as_json"), False
)

COMMON_FLAGS = ("budget", "timeout", "label", "id", "detach", "as_json")
GUARD_FLAGS = ("protect", "allow_failing", "allow_test_changes", "run_anyway")
VISUAL_FLAGS = ("serve", "path", "viewports", "ready", "port", "draw", "image", "reference")
CHANGE_FLAGS = (
    *("repo", "checks", "rubric", "base", "include_uncommitted", "model", "require_approval", "allow_deps"),
    *("maker", "connectors", "no_learn", "pr", *GUARD_FLAGS, *COMMON_FLAGS),
)
"""These belong to a run whose result is a verified branch."""


def require_pr(follow: bool, pr: bool) -> None:
    if follow and not pr:
        raise LoopwrightError("--follow sees a pull request through. Give --pr too.")


def run_flags(*names: str) -> Callable[[Command], Command]:
    """Give a command these flags, which it takes as `**flags`. A parameter of its own replaces a flag."""

    names += ("no_check",) if "checks" in names else ()
    names += ("follow",) if "pr" in names else ()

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
