"""Commands that start a run."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from loopwright.cli.output import JsonFlag, RunId, emit, is_interactive, note, out

_LIMITS, _GUARD, _LOOKS = "Limits", "Guard", "Judge by eye"

Repo = Annotated[str, Option(metavar="PATH|URL", help="The git repository.")]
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
Iterations = Annotated[int | None, Option(metavar="N", help="By default 10.", rich_help_panel=_LIMITS)]
Budget = Annotated[float | None, Option(metavar="USD", help="By default $10.", rich_help_panel=_LIMITS)]
Timeout = Annotated[
    str | None, Option(metavar="8h", help="Working time; by default 24h.", rich_help_panel=_LIMITS)
]
Approval = Annotated[
    bool | None, Option("--require-approval", help="Wait for you before a result is accepted.")
]
Connectors = Annotated[
    list[str] | None, Option("--connector", metavar="NAME", help="Grant an MCP server, or web_search.")
]
NoLearn = Annotated[bool, Option("--no-learn", help="Write nothing to memory.")]
PullRequest = Annotated[bool, Option("--pr", help="Push a verified branch, and open a draft pull request.")]
NewId = Annotated[str | None, Option("--id", metavar="ID", help="Name the run, and so its branch.")]
Detach = Annotated[bool, Option("--detach", help="Return once the run has started.")]
Serve = Annotated[str | None, Option(metavar="CMD", help="Serves a page on $PORT.", rich_help_panel=_LOOKS)]
PagePath = Annotated[
    str | None, Option("--path", metavar="/PAGE", help="By default /.", rich_help_panel=_LOOKS)
]
Viewports = Annotated[
    list[str] | None,
    Option("--viewport", metavar="WxH", help="By default 1280x800. Repeatable.", rich_help_panel=_LOOKS),
]
Ready = Annotated[
    str | None, Option(metavar="SELECTOR", help="Wait until this is visible.", rich_help_panel=_LOOKS)
]
Port = Annotated[
    int | None, Option(metavar="N", help="For a server that ignores $PORT.", rich_help_panel=_LOOKS)
]
Draw = Annotated[str | None, Option(metavar="CMD", help="Writes the --image.", rich_help_panel=_LOOKS)]
Image = Annotated[
    str | None, Option(metavar="PATH", help="From the repository's root.", rich_help_panel=_LOOKS)
]
Reference = Annotated[
    Path | None, Option(metavar="FILE", help="An image of what is wanted.", rich_help_panel=_LOOKS)
]
_SCENE_FLAGS = ("serve", "path", "viewports", "ready", "port", "draw", "image", "reference")


def goal(
    text: Annotated[str, typer.Argument(help="What should be true when the run ends.")],
    repo: Repo = ".",
    checks: Checks = None,
    rubric: RubricFile = None,
    serve: Serve = None,
    path: PagePath = None,
    viewports: Viewports = None,
    ready: Ready = None,
    port: Port = None,
    draw: Draw = None,
    image: Image = None,
    reference: Reference = None,
    base: Base = None,
    include_uncommitted: Uncommitted = False,
    model: ModelId = None,
    max_iterations: Iterations = None,
    budget: Budget = None,
    timeout: Timeout = None,
    require_approval: Approval = None,
    protect: Protect = None,
    allow_failing: AllowFailing = None,
    allow_test_changes: AllowTestChanges = None,
    allow_deps: AllowDeps = None,
    connectors: Connectors = None,
    no_learn: NoLearn = False,
    label: Label = None,
    run_id: NewId = None,
    pr: PullRequest = False,
    attempts: Annotated[int | None, Option(metavar="N", help="Run rivals, and keep the best.")] = None,
    detach: Detach = False,
    as_json: JsonFlag = False,
) -> None:
    """Work on a goal until it is verified or a limit ends it.

    `loopwright goal "Make the date parser accept ISO weeks" --check "pytest -q"`
    """
    options = client_options(locals())
    from loopwright.cli.follow import follow
    from loopwright.client import Client

    follow(Client(progress=note).goal(text, id=run_id, **options), as_json, detach)


def fanout(
    text: Annotated[str, typer.Argument(help="What should be true when the run ends.")],
    repo: Repo = ".",
    checks: Checks = None,
    rubric: RubricFile = None,
    plan: Annotated[Path | None, Option(metavar="FILE", help="The pieces, in JSON, YAML or TOML.")] = None,
    each: Annotated[
        str | None, Option(metavar="GLOB", help="A piece for each file; `{}` in a check is it.")
    ] = None,
    plan_only: Annotated[bool, Option("--plan-only", help="Print the plan, and stop.")] = False,
    base: Base = None,
    include_uncommitted: Uncommitted = False,
    model: ModelId = None,
    max_iterations: Iterations = None,
    budget: Budget = None,
    timeout: Timeout = None,
    require_approval: Approval = None,
    protect: Protect = None,
    allow_failing: AllowFailing = None,
    allow_test_changes: AllowTestChanges = None,
    allow_deps: AllowDeps = None,
    connectors: Connectors = None,
    no_learn: NoLearn = False,
    label: Label = None,
    run_id: NewId = None,
    detach: Detach = False,
    as_json: JsonFlag = False,
) -> None:
    """Split a goal into pieces, work on them side by side, merge them, and verify the whole.

    `loopwright fanout "Add type hints" --each "src/*.py" --check "mypy {}"`
    """
    options = client_options(locals())
    from loopwright.cli.follow import attend, exit_code, follow, report
    from loopwright.client import Client

    starting = Client(progress=note).fanout(text, id=run_id, **options)
    if not plan_only or as_json or detach:
        follow(starting, as_json, detach)
    status = attend(starting, as_json)
    out(status.answer) if status.succeeded and status.answer else report(status, as_json)
    raise typer.Exit(exit_code(status))


def continue_(
    ended: RunId,
    model: ModelId = None,
    max_iterations: Iterations = None,
    budget: Budget = None,
    timeout: Timeout = None,
    run_id: NewId = None,
    detach: Detach = False,
    as_json: JsonFlag = False,
) -> None:
    """Start a new run from an ended one's branch, gaps and steering."""
    from loopwright.cli.follow import follow
    from loopwright.client import Client, RunHandle

    async def start() -> RunHandle:
        run = await Client(progress=note).get(ended)
        return await run.continue_(
            id=run_id, model=model, max_iterations=max_iterations, budget=budget, timeout=timeout
        )

    follow(start(), as_json, detach)


def verify(
    ended: Annotated[str | None, typer.Argument(metavar="[ID]", help="A run to check again.")] = None,
    ref: Annotated[str | None, Option(metavar="BRANCH", help="Judge this branch or commit instead.")] = None,
    repo: Repo = ".",
    checks: Checks = None,
    rubric: RubricFile = None,
    goal: Annotated[str | None, Option(metavar="TEXT", help="What the work was meant to do.")] = None,
    base: Annotated[str | None, Option(metavar="REF", help="What it branched from.")] = None,
    serve: Serve = None,
    path: PagePath = None,
    viewports: Viewports = None,
    ready: Ready = None,
    port: Port = None,
    draw: Draw = None,
    image: Image = None,
    reference: Reference = None,
    protect: Protect = None,
    allow_failing: AllowFailing = None,
    allow_test_changes: AllowTestChanges = None,
    budget: Budget = None,
    timeout: Timeout = None,
    run_id: NewId = None,
    detach: Detach = False,
    as_json: JsonFlag = False,
) -> None:
    """Run a result's checks and guard again, with no model; or judge a branch that anyone wrote.

    `loopwright verify --ref feature --rubric done.md`
    """
    visual = _scene(locals())
    from loopwright.cli.follow import follow
    from loopwright.client import Client, LoopwrightError, RunHandle

    rules: dict[str, Any] = {
        "checks": checks,
        "rubric": rubric,
        "goal": goal,
        "base": base,
        "protect": protect,
        "visual": visual,
    }
    rules |= {"allow_failing": allow_failing, "allow_test_changes": allow_test_changes}
    if bool(ended) == bool(ref) or (ended and any(rules.values())):
        raise LoopwrightError("Give a run's id alone, or --ref BRANCH with --check, --rubric or --goal.")

    async def start() -> RunHandle:
        client = Client(progress=note)
        if ref:
            return await client.verify(ref, repo=repo, id=run_id, budget=budget, timeout=timeout, **rules)
        return await (await client.get(ended or "")).recheck(run_id)

    follow(start(), as_json, detach)


def draft(
    goal: Annotated[str, typer.Argument(help="The goal that the rubric is for.")],
    repo: Repo = ".",
    budget: Budget = None,
    as_json: JsonFlag = False,
) -> None:
    """Have a model propose a rubric from the repository. Read it before you use it.

    `loopwright rubric draft "Accept ISO weeks" > done.md`
    """
    from loopwright.cli.follow import attend, exit_code
    from loopwright.client import Client
    from loopwright.domain.drafts import as_rubric
    from loopwright.domain.formats.rubrics import read_rubric

    status = attend(Client(progress=note).agent(goal, repo=repo, role="drafter", budget=budget), as_json)
    if not status.succeeded:
        emit(status) if as_json else note(f"{status.status}: {status.reason}", "red")
        raise typer.Exit(exit_code(status))
    text = as_rubric(status.answer or "")
    rubric = read_rubric(text)
    for warning in rubric.warnings:
        note(f"Warning: {warning}", "yellow")
    emit({"rubric": text, **rubric.model_dump(), "cost_usd": status.cost_usd}) if as_json else out(
        text.rstrip()
    )


def recheck(repo: Repo = ".", as_json: JsonFlag = False) -> None:
    """Run each fact's evidence again at HEAD, demote what no longer holds, and archive what has expired."""
    from loopwright.cli.follow import follow
    from loopwright.client import Client

    follow(Client(progress=note).tend_memory("recheck", repo=repo), as_json)


def dream(repo: Repo = ".", budget: Budget = None, as_json: JsonFlag = False) -> None:
    """Have a model review recent runs and the whole memory: merge, generalise, and archive the rest."""
    from loopwright.cli.follow import follow
    from loopwright.client import Client

    follow(Client(progress=note).tend_memory("dream", repo=repo, budget=budget), as_json)


def client_options(flags: dict[str, Any]) -> dict[str, Any]:
    """A command's flags as the client's options, which have the same names."""
    own = ("text", "run_id", "detach", "as_json", *_SCENE_FLAGS)
    options = {name: value for name, value in flags.items() if name not in own} | {"visual": _scene(flags)}
    options["learn"] = False if options.pop("no_learn") else None
    if options.pop("pr", False):
        options["publish"] = {"pull_request": True}
    elif not (flags["base"] or flags["include_uncommitted"] or flags["as_json"]) and is_interactive():
        options["include_uncommitted"] = _ask_about_edits(flags["repo"])
    return options


def _scene(flags: dict[str, Any]) -> dict[str, Any] | None:
    given = {name: flags[name] for name in _SCENE_FLAGS if flags.get(name) is not None}
    if "reference" in given:
        given["reference"] = str(given["reference"].absolute())
    return given or None


def _ask_about_edits(repo: str) -> bool:
    from loopwright.adapters.git.checkout import inspect_checkout
    from loopwright.domain.locations import is_url
    from loopwright.domain.text import one_line, plural

    if is_url(repo) or not (dirty := inspect_checkout(repo).dirty):
        return False
    note(f"You have uncommitted changes to {plural(len(dirty), 'file')}: {one_line(', '.join(dirty))}")
    return typer.confirm("Start from them? (No starts from HEAD.)", default=True, err=True)
