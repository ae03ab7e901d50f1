"""Commands that start a run."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from loopwright.cli import flags
from loopwright.cli.output import JsonFlag, RunId, emit, is_interactive, note, out

_SCENE_FLAGS = ("serve", "path", "viewports", "ready", "port", "draw", "image", "reference")


def goal(
    text: Annotated[str, typer.Argument(metavar="GOAL", help="What should be true when the run ends.")],
    repo: flags.Repo = ".",
    checks: flags.Checks = None,
    rubric: flags.RubricFile = None,
    serve: flags.Serve = None,
    path: flags.PagePath = None,
    viewports: flags.Viewports = None,
    ready: flags.Ready = None,
    port: flags.Port = None,
    draw: flags.Draw = None,
    image: flags.Image = None,
    reference: flags.Reference = None,
    base: flags.Base = None,
    include_uncommitted: flags.Uncommitted = False,
    model: flags.ModelId = None,
    max_iterations: flags.Iterations = None,
    budget: flags.Budget = None,
    timeout: flags.Timeout = None,
    require_approval: flags.Approval = None,
    protect: flags.Protect = None,
    allow_failing: flags.AllowFailing = None,
    allow_test_changes: flags.AllowTestChanges = None,
    allow_deps: flags.AllowDeps = None,
    connectors: flags.Connectors = None,
    no_learn: flags.NoLearn = False,
    label: flags.Label = None,
    run_id: flags.NewId = None,
    pr: flags.PullRequest = False,
    attempts: Annotated[int | None, Option(metavar="N", help="Run rivals, and keep the best.")] = None,
    detach: flags.Detach = False,
    as_json: JsonFlag = False,
) -> None:
    """Work on a goal until it is verified or a limit ends it.

    Example: `loopwright goal "Make the date parser accept ISO weeks" --check "pytest -q"`
    """
    options = client_options(locals())
    from loopwright.cli.follow import follow
    from loopwright.client import Client

    follow(Client(progress=note).goal(text, id=run_id, **options), as_json, detach)


def fanout(
    text: Annotated[str, typer.Argument(metavar="GOAL", help="What should be true when the run ends.")],
    repo: flags.Repo = ".",
    checks: flags.Checks = None,
    rubric: flags.RubricFile = None,
    plan: Annotated[Path | None, Option(metavar="FILE", help="The pieces, in JSON, YAML or TOML.")] = None,
    each: Annotated[
        str | None, Option(metavar="GLOB", help="A piece for each file; `{}` in a check is it.")
    ] = None,
    plan_only: Annotated[bool, Option("--plan-only", help="Print the plan, and stop.")] = False,
    parallel: flags.Parallel = None,
    base: flags.Base = None,
    include_uncommitted: flags.Uncommitted = False,
    model: flags.ModelId = None,
    max_iterations: flags.Iterations = None,
    budget: flags.Budget = None,
    timeout: flags.Timeout = None,
    require_approval: flags.Approval = None,
    protect: flags.Protect = None,
    allow_failing: flags.AllowFailing = None,
    allow_test_changes: flags.AllowTestChanges = None,
    allow_deps: flags.AllowDeps = None,
    connectors: flags.Connectors = None,
    no_learn: flags.NoLearn = False,
    label: flags.Label = None,
    run_id: flags.NewId = None,
    pr: flags.PullRequest = False,
    detach: flags.Detach = False,
    as_json: JsonFlag = False,
) -> None:
    """Split a goal into pieces, work on them side by side, merge them, and verify the whole.

    Example: `loopwright fanout "Add type hints" --each "src/*.py" --check "mypy {}"`
    """
    options = client_options(locals())
    options["agents_at_once"] = options.pop("parallel")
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
    model: flags.ModelId = None,
    max_iterations: flags.Iterations = None,
    budget: flags.Budget = None,
    timeout: flags.Timeout = None,
    connectors: flags.Connectors = None,
    label: flags.Label = None,
    run_id: flags.NewId = None,
    detach: flags.Detach = False,
    as_json: JsonFlag = False,
) -> None:
    """Start a new run from an ended one's branch, gaps and steering.

    Example: `loopwright continue iso-weeks --budget 5`
    """
    from loopwright.cli.follow import follow
    from loopwright.client import Client, RunHandle

    async def start() -> RunHandle:
        run = await Client(progress=note).get(ended)
        return await run.continue_(
            id=run_id,
            model=model,
            max_iterations=max_iterations,
            budget=budget,
            timeout=timeout,
            connectors=connectors,
            label=label,
        )

    follow(start(), as_json, detach)


def verify(
    ended: Annotated[str | None, typer.Argument(metavar="[ID]", help="A run to check again.")] = None,
    ref: Annotated[str | None, Option(metavar="BRANCH", help="Judge this branch or commit instead.")] = None,
    repo: flags.Repo = ".",
    checks: flags.Checks = None,
    rubric: flags.RubricFile = None,
    goal: Annotated[str | None, Option(metavar="TEXT", help="What the work was meant to do.")] = None,
    base: Annotated[str | None, Option(metavar="REF", help="What it branched from.")] = None,
    serve: flags.Serve = None,
    path: flags.PagePath = None,
    viewports: flags.Viewports = None,
    ready: flags.Ready = None,
    port: flags.Port = None,
    draw: flags.Draw = None,
    image: flags.Image = None,
    reference: flags.Reference = None,
    protect: flags.Protect = None,
    allow_failing: flags.AllowFailing = None,
    allow_test_changes: flags.AllowTestChanges = None,
    budget: flags.Budget = None,
    timeout: flags.Timeout = None,
    label: flags.Label = None,
    run_id: flags.NewId = None,
    detach: flags.Detach = False,
    as_json: JsonFlag = False,
) -> None:
    """Run a result's checks and guard again, with no model; or judge a branch that anyone wrote.

    Example: `loopwright verify --ref feature --rubric done.md`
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
        "label": label,
        "budget": budget,
    }
    rules |= {"allow_failing": allow_failing, "allow_test_changes": allow_test_changes}
    if bool(ended) == bool(ref) or (ended and any(rules.values())):
        raise LoopwrightError("Give a run's id alone, or --ref BRANCH with --check, --rubric or --goal.")

    async def start() -> RunHandle:
        client = Client(progress=note)
        if ref:
            return await client.verify(ref, repo=repo, id=run_id, timeout=timeout, **rules)
        return await (await client.get(ended or "")).recheck(id=run_id, timeout=timeout)

    follow(start(), as_json, detach)


def draft(
    goal: Annotated[str, typer.Argument(metavar="GOAL", help="The goal that the rubric is for.")],
    repo: flags.Repo = ".",
    budget: flags.Budget = None,
    label: flags.Label = None,
    run_id: flags.NewId = None,
    as_json: JsonFlag = False,
) -> None:
    """Have a model propose a rubric from the repository. Read it before you use it.

    Example: `loopwright rubric draft "Accept ISO weeks" > done.md`
    """
    from loopwright.cli.follow import attend, exit_code
    from loopwright.client import Client
    from loopwright.domain.verify.criteria import as_rubric
    from loopwright.domain.verify.rubrics.reading import read_rubric

    starting = Client(progress=note).agent(
        goal, repo=repo, id=run_id, role="drafter", budget=budget, label=label
    )
    status = attend(starting, as_json)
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


def recheck(repo: flags.Repo = ".", label: flags.Label = None, as_json: JsonFlag = False) -> None:
    """Run each fact's evidence again at HEAD, demote what no longer holds, and archive what has expired.

    Example: `loopwright memory recheck`
    """
    from loopwright.cli.follow import follow
    from loopwright.client.home import Home

    follow(Home(progress=note).tend_memory("recheck", repo=repo, label=label), as_json)


def dream(
    repo: flags.Repo = ".", budget: flags.Budget = None, label: flags.Label = None, as_json: JsonFlag = False
) -> None:
    """Have a model review recent runs and the whole memory: merge, generalise, and archive the rest.

    Example: `loopwright memory dream --budget 2`
    """
    from loopwright.cli.follow import follow
    from loopwright.client.home import Home

    follow(Home(progress=note).tend_memory("dream", repo=repo, label=label, budget=budget), as_json)


def client_options(values: dict[str, Any]) -> dict[str, Any]:
    """A command's flags as the client's options, which have the same names."""
    own = ("text", "run_id", "detach", "as_json", *_SCENE_FLAGS)
    options = {name: value for name, value in values.items() if name not in own} | {"visual": _scene(values)}
    options["learn"] = False if options.pop("no_learn") else None
    if options.pop("pr", False):
        options["publish"] = {"pull_request": True}
    elif not (values["base"] or values["include_uncommitted"] or values["as_json"]) and is_interactive():
        options["include_uncommitted"] = _ask_about_edits(values["repo"])
    return options


def _scene(values: dict[str, Any]) -> dict[str, Any] | None:
    given = {name: values[name] for name in _SCENE_FLAGS if values.get(name) is not None}
    if "reference" in given:
        given["reference"] = str(given["reference"].absolute())
    return given or None


def _ask_about_edits(repo: str) -> bool:
    from loopwright.adapters.git.checkout import inspect_checkout
    from loopwright.domain.common.text import is_url, one_line, plural

    if is_url(repo) or not (dirty := inspect_checkout(repo).dirty):
        return False
    note(f"You have uncommitted changes to {plural(len(dirty), 'file')}: {one_line(', '.join(dirty))}")
    return typer.confirm("Start from them? (No starts from HEAD.)", default=True, err=True)
