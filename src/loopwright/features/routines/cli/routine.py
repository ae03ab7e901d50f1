"""`loopwright routine`."""

from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer
from typer import Option

from loopwright.cli import flags
from loopwright.cli.output import emit, note, out
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import dollars, one_line, plural

if TYPE_CHECKING:
    from loopwright.features.routines.logic.firings import RoutineOverview
    from loopwright.features.routines.service import Routines

T = TypeVar("T")
Name = Annotated[str, typer.Argument(metavar="NAME", help="The routine.")]
_TASKS = {"source": "from ", "issues": "the issues labelled "}
_WHEN = "%a %Y-%m-%d %H:%M %Z"

app = typer.Typer(
    name="routine", no_args_is_help=True, help="Runs that start on a schedule, an API call or a GitHub event."
)


@app.command()
def add(
    name: Name,
    cron: Annotated[
        str | None, Option("--cron", "--schedule", metavar="WHEN", help='Cron, or like "weekdays at 7am".')
    ] = None,
    goal: Annotated[str | None, Option(metavar="TEXT", help="What should be true after each run.")] = None,
    checks: flags.Checks = None,
    template: Annotated[
        str | None, Option(metavar="NAME", help="Start from one of `routine templates`.")
    ] = None,
    kind: Annotated[
        str | None,
        Option(
            "--kind",
            metavar="KIND",
            help="goal, backlog, fanout, script, optimize, triage, verify, agent, distill, evaluate.",
        ),
    ] = None,
    source: Annotated[
        str | None,
        Option("--source", "--backlog", metavar="FILE", help="A backlog's checklist or plan, from the root."),
    ] = None,
    issues: flags.IssuesLabel = None,
    script: Annotated[str | None, Option(metavar="NAME", help="The script to run.")] = None,
    suite: Annotated[
        str | None, Option(metavar="FILE", help="The suite to evaluate, from the root; or a Skill's name.")
    ] = None,
    rubric: Annotated[
        str | None, Option(metavar="FILE", help="Criteria, from the repository's root.")
    ] = None,
    branch: Annotated[
        str | None, Option(metavar="NAME", help="Start from its tip. By default the current one.")
    ] = None,
    timezone: Annotated[str | None, Option(metavar="ZONE", help="By default this machine's.")] = None,
    github: Annotated[str | None, Option(metavar="OWNER/NAME", help="For events and publishing.")] = None,
    pr: Annotated[bool, Option("--pr", help="Open a draft pull request for each result.")] = False,
    follow: flags.Follow = False,
    maker: flags.MakerFlag = None,
    model: flags.ModelId = None,
    max_iterations: flags.Iterations = None,
    budget: flags.Budget = None,
    task_budget: flags.TaskBudget = None,
    timeout: flags.Timeout = None,
    require_approval: flags.Approval = None,
    connectors: flags.Connectors = None,
    label: flags.Label = None,
    repo: flags.LocalRepo = ".",
    as_json: flags.JsonFlag = False,
) -> None:
    """Write a routine's file, and put it into effect.

    Example: `loopwright routine add nightly --cron "0 7 * * 1-5" --goal "Keep tests green" --check pytest`
    """
    flags.require_pr(follow, pr)
    if github and not (template or pr):
        raise LoopwrightError("--github names the repository for a --template or for --pr. Give one of them.")
    kind = kind or (script and "script") or (suite and "evaluate") or ((source or issues) and "backlog")
    if goal is None and not (kind or template):
        raise LoopwrightError("Say what it is to do, with --goal, --source, --issues or --template.")
    run = {"kind": kind, "goal": goal, "checks": checks, "script": script, "suite": suite}
    run |= {"connectors": connectors, "label": label, "maker": maker}
    run |= {"source": source, "issues": issues}
    limits = {
        "max_iterations": max_iterations,
        "budget": budget,
        "task_budget": task_budget,
        "timeout": timeout,
    }
    values = {
        "schedule": cron,
        "timezone": timezone,
        "branch": branch,
        "run": run | limits | {"rubric": rubric, "model": model, "require_approval": require_approval},
        "publish": {"pull_request": pr or None, "follow": follow or None},
    }
    _show(_call(lambda it: it.add(name, values, template=template, github=github, repo=repo)), as_json)


@app.command()
def apply(
    names: Annotated[list[str] | None, typer.Argument(metavar="NAME", help="By default all.")] = None,
    grant: Annotated[bool, Option("--grant", help="Allow the powers that the files ask for.")] = False,
    repo: flags.LocalRepo = ".",
    as_json: flags.JsonFlag = False,
) -> None:
    """Put the files in .loopwright/routines into effect, with this shell's settings and toolchain.

    A file may set what a loopwright.toml may, and its own `budget`. Anything more needs --grant, which lasts
    while the value stays the same.

    Example: `loopwright routine apply nightly`
    """
    applied = _call(lambda it: it.apply(*names or [], repo=repo, grant=grant))
    if as_json:
        return emit({"routines": [_as_json(each) for each in applied]})
    for each in applied:
        _show(each, False)
    return None


@app.command("list")
def list_(as_json: flags.JsonFlag = False) -> None:
    """List the routines that are in effect.

    Example: `loopwright routine list`
    """

    async def read(routines: "Routines") -> "list[RoutineOverview]":
        return [await routines.show(applied.name) for applied in await routines.applied()]

    found = _call(read)
    if as_json:
        return emit({"routines": [_as_json(each) for each in found]})
    if not found:
        note("No routine is applied. Start one with: loopwright routine add NAME --cron WHEN --goal TEXT")
    for each in found:
        out(f"{each.name}  {each.applied.routine.kind}  {_state(each)}  {each.applied.repo}")
        if any(count for _, count in each.firings):
            out(f"  In the last day: {each.firings}")
        for warning in each.warnings:
            note(f"  {warning}", "yellow")
    return None


@app.command()
def show(name: Name, as_json: flags.JsonFlag = False) -> None:
    """Show a routine as it was applied, and its next five firings.

    Example: `loopwright routine show nightly`
    """
    _show(_call(lambda it: it.show(name)), as_json)


@app.command()
def run(
    name: Name,
    text: Annotated[
        str, Option("--text", metavar="TEXT", help="Given to the run as data, like a trigger's.")
    ] = "",
    detach: flags.Detach = False,
    as_json: flags.JsonFlag = False,
) -> None:
    """Fire a routine, even a paused one, and wait until it has had its turn and ends or needs you.

    Example: `loopwright routine run nightly`
    """
    from loopwright.cli.follow import INTERRUPTED, exit_code, progress
    from loopwright.cli.views import report
    from loopwright.domain.common.base import parse
    from loopwright.features.routines.schema.definitions import Trigger

    async def fire(routines: "Routines") -> Any:
        run_id = await routines.fire(name, parse(Trigger, source="manual", text=text))
        if detach:
            return await routines.firing(name, run_id)
        with progress(run_id) as show:
            return await routines.outcome(name, run_id, show)

    try:
        status = _call(fire)
    except KeyboardInterrupt:
        note(f"\nDetached; the run goes on. Come back: loopwright routine history {name}")
        raise typer.Exit(INTERRUPTED) from None
    report(status, as_json)
    raise typer.Exit(0 if detach and not status.ended else exit_code(status))


@app.command()
def pause(name: Name, as_json: flags.JsonFlag = False) -> None:
    """Start no more runs. Those under way go on, and queued firings keep their turns.

    Example: `loopwright routine pause nightly`
    """
    _show(_call(lambda it: it.pause(name)), as_json)


@app.command()
def resume(name: Name, as_json: flags.JsonFlag = False) -> None:
    """Start runs again, the queued first. Firings that fell in the pause are not made up.

    Example: `loopwright routine resume nightly`
    """
    _show(_call(lambda it: it.resume(name)), as_json)


@app.command()
def remove(name: Name, as_json: flags.JsonFlag = False) -> None:
    """Take a routine out of effect, and skip its queued firings. Its file stays.

    Example: `loopwright routine remove nightly`
    """
    skipped = _call(lambda it: it.remove(name))
    if as_json:
        return emit({"name": name, "removed": True, "skipped": skipped})
    out(f"Removed {name}. Its file is left as it is.")
    if skipped:
        note(f"Skipped {plural(len(skipped), 'queued firing')}: loopwright routine history {name}", "yellow")
    return None


@app.command()
def history(name: Name, limit: flags.Limit = 20, as_json: flags.JsonFlag = False) -> None:
    """List a routine's firings, newest first, with those that are queued or were skipped.

    With --json, each has a `state`, and its `key` is `api:` and the idempotency key, or `github:` and the
    delivery.

    Example: `loopwright routine history nightly --limit 5`
    """
    firings = _call(lambda it: it.history(name, limit))
    rows: list[dict[str, Any]] = [
        status.model_dump(mode="json", include={"id", "status", "reason", "branch", "cost_usd"})
        | firing.model_dump(mode="json", include={"at"})
        | {"source": firing.trigger.source, "key": firing.trigger.key, "state": firing.fate}
        | ({} if firing.fate == "started" else {"status": firing.fate})
        for firing, status in firings
    ]
    if as_json:
        return emit({"firings": rows})
    if not rows:
        note(f"{name} has not fired yet.")
    for (firing, _), row in zip(firings, rows, strict=True):
        at = f"{firing.at.astimezone():{_WHEN}}"
        out("  ".join([at, row["id"], row["source"], row["status"], dollars(row["cost_usd"])]), "bold")
        if row["reason"]:
            out(f"  {one_line(row['reason'], 400)}")
    return None


@app.command()
def templates(as_json: flags.JsonFlag = False) -> None:
    """List what `routine add --template` offers.

    Example: `loopwright routine templates`
    """
    from loopwright.features.routines.service import Routines

    if as_json:
        return emit({"templates": Routines.templates()})
    for name, description in Routines.templates().items():
        out(f"{name:21}{description}")
    return None


@app.command()
def token(name: Name, as_json: flags.JsonFlag = False) -> None:
    """Make the token that fires this routine over HTTP. Its earlier token stops working.

    Example: `loopwright routine token nightly`
    """
    import asyncio

    from loopwright.client.home import Home

    made = asyncio.run(Home().tokens().issue(name))
    if as_json:
        emit({"routine": name, "token": made})
        return
    out(made)
    note(f"It is shown only this once. Send it as a bearer token to POST /routines/{name}/fire.")


def _call(work: "Callable[[Routines], Coroutine[Any, Any, T]]") -> T:
    import asyncio

    from loopwright.client.home import Home

    return asyncio.run(work(Home(progress=note).routines()))


def _as_json(shown: "RoutineOverview") -> dict[str, Any]:
    applied = shown.applied
    return (
        applied.routine.model_dump(mode="json")
        | applied.model_dump(mode="json", exclude={"routine", "options", "toolchain", "files", "failures"})
        | shown.model_dump(mode="json", exclude={"applied"})
        | {"limits": applied.options.limits, "checks": applied.options.checks}
        | {"failures_in_a_row": applied.failures}
    )


def _state(shown: "RoutineOverview") -> str:
    if shown.applied.paused:
        return f"paused. {shown.applied.why_paused}".strip(". ")
    if shown.overdue_since:
        return f"overdue since {shown.overdue_since:{_WHEN}}; `loopwright up` starts the stack"
    return f"next on {shown.next[0]:{_WHEN}}" if shown.next else "waits for a trigger"


def _show(shown: "RoutineOverview", as_json: bool) -> None:
    from loopwright.domain.common.base import format_duration
    from loopwright.features.routines.schema.definitions import FOLDER

    if as_json:
        return emit(_as_json(shown))
    applied, routine, options = shown.applied, shown.applied.routine, shown.applied.options
    out(f"{shown.name}: {_state(shown)}", "bold")
    lines = {
        "Runs": [
            f"{routine.kind}: {one_line(str(routine.run.get('goal', routine.description)), 300)}".strip(": ")
        ],
        "Tasks": [f"{words}{routine.run[name]}" for name, words in _TASKS.items() if name in routine.run],
        "From": [f"{applied.branch} in {applied.repo}"],
        "File": [f"{FOLDER}/{shown.name}.toml"],
        "Suite": [str(routine.run["suite"])] if "suite" in routine.run else [],
        "Checks": options.checks,
        "Limits": [
            f"{dollars(options.budget)} and {format_duration(options.timeout)} a run; "
            f"{dollars(options.daily_budget)} a day for all runs"
        ],
        "Queue": [f"{plural(routine.at_once, 'run')} at once, and up to {routine.max_queued} queued"],
        "Last day": [str(shown.firings)],
        "Granted": applied.granted,
        "Events": [f"{each.event} in {each.repository}" for each in routine.github],
        "Schedule": [f"{routine.schedule} ({applied.timezone})"] if routine.schedule else [],
        "Next": [f"{moment:{_WHEN}}" for moment in shown.next],
    }
    for label, values in lines.items():
        for index, value in enumerate(values):
            out(f"  {'' if index else label:10}{value}")
    for warning in shown.warnings:
        note(warning, "yellow")
    return None
