"""Commands that measure: a suite, a Skill's edits and rules, and the learning benchmark."""

import signal
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer
from typer import Argument, Option

from loopwright.cli.flags import COMMON_FLAGS, JsonFlag, RunId, run_flags
from loopwright.cli.output import emit, is_interactive, note, out
from loopwright.cli.start import Starter
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import dollars, one_line
from loopwright.features.evals.cli.mining import mine
from loopwright.features.memory.cli import skills

if TYPE_CHECKING:
    from loopwright.client import RunHandle
    from loopwright.features.evals.logic.estimates import Estimate
    from loopwright.features.evals.service.evals import Evals

T = TypeVar("T")
# This covers 90 trials at $0.15 and 30 distillations with room to spare, and is under the usual daily cap.
BENCHMARK_BUDGET = 40.0

Arms = Annotated[str, Option(metavar="A,B", help="Any of none, history and memory.")]
Repeats = Annotated[int | None, Option(metavar="N", help="Trials of each case; by default 1.")]
Tags = Annotated[
    list[str] | None, Option("--tag", metavar="NAME", help="Only cases with this tag. Repeatable.")
]
ModelId = Annotated[str | None, Option(metavar="ID", help="The model that attempts the cases.")]
Junit = Annotated[Path | None, Option(metavar="FILE", help="Write the cases as a JUnit report.")]
Target = Annotated[str, Argument(metavar="NAME", help="A Skill, or a file in .claude/agents.")]
Yes = Annotated[bool, Option("--yes", help="Spend without asking.")]
OtherSuite = Annotated[Path | None, Option(metavar="FILE", help="In place of its own suite.")]

app = typer.Typer(
    name="eval", no_args_is_help=True, help="Measure memory, makers and models, on cases of your own."
)
app.command()(mine)


@app.command()
@run_flags(*COMMON_FLAGS, "repo", "parallel")
def run(
    suite: Annotated[
        str | None, Argument(metavar="SUITE", help="A JSON Lines file, or a Skill that names one.")
    ] = None,
    arms: Arms = "memory",
    repeats: Repeats = None,
    sequential: Annotated[bool, Option("--sequential", help="In order, learning in between.")] = False,
    tags: Tags = None,
    maker: Annotated[
        list[str] | None,
        Option(metavar="NAME[:MODEL]", help="The agent that attempts the cases. Several are the arms."),
    ] = None,
    model: Annotated[
        list[str] | None, Option(metavar="ID", help="The model that attempts them. Several are the arms.")
    ] = None,
    junit: Junit = None,
    yes: Yes = False,
    **flags: Any,
) -> None:
    """Compare memory, makers or models on a suite. Exits 0 if it ran to its end, however many cases failed.

    With no SUITE, it takes evals/suite.jsonl or else cases from the history, gives an estimate of the
    price, and asks first. It then compares memory with none, unless you name several makers or models.

    With --repeats, a case passes if most of its graded trials do. With several arms, `cases` in --json,
    --junit and `eval compare` take the arm `memory`, or else the last.

    Example: `loopwright eval run evals/suite.jsonl --arms none,memory`
    """
    _evaluate(**locals())


@skills.app.command()
@run_flags(*COMMON_FLAGS, "repo", "parallel", "maker")
def improve(
    target: Target,
    suite: OtherSuite = None,
    rounds: Annotated[
        int | None, Option(metavar="N", help="Edits to propose; by default 3. With 0, try those that wait.")
    ] = None,
    repeats: Repeats = None,
    margin: Annotated[
        float | None, Option(metavar="X", help="The least gain in pass rate, from 0 to 1.")
    ] = None,
    least_cases: Annotated[
        int | None, Option(metavar="N", help="Held-out cases that the gate needs; by default 8.")
    ] = None,
    model: ModelId = None,
    **flags: Any,
) -> None:
    """Study a Skill's failed or dearest trials, propose edits, and keep those that help or save money.

    An edit that changes what a verifier accepts still waits for your approval. A small suite can hide a loss,
    so raise --least-cases for more proof.

    Example: `loopwright skill improve migrations --rounds 2`
    """
    _evaluate(**locals(), job="improve")


@skills.app.command()
@run_flags(*COMMON_FLAGS, "repo", "parallel", "maker")
def ablate(
    target: Target,
    suite: OtherSuite = None,
    repeats: Repeats = None,
    tags: Tags = None,
    model: ModelId = None,
    **flags: Any,
) -> None:
    """Run a Skill's suite without each rule in turn, and show which earn their tokens.

    Example: `loopwright skill ablate migrations --repeats 3`
    """
    _evaluate(**locals(), job="ablate")


@app.command()
def export(run_id: RunId, junit: Junit = None, as_json: JsonFlag = False) -> None:
    """Write an ended evaluation as JUnit or JSON.

    Example: `loopwright eval export monday --junit results.xml`
    """
    if not (junit or as_json):
        raise LoopwrightError("Say in what form: --junit FILE, or --json.")
    if junit:
        _write_junit(run_id, junit)
    if as_json:
        emit(_with_evals(lambda evals: evals.ended(run_id))[0])


@app.command()
def compare(
    before: Annotated[str, Argument(metavar="A", help="The earlier evaluation.")],
    after: Annotated[str, Argument(metavar="B", help="The later one.")],
    as_json: JsonFlag = False,
) -> None:
    """List what newly passes and newly fails. Exits 1 if any case newly fails.

    Example: `loopwright eval compare monday tuesday`
    """
    from loopwright.features.evals.logic.terminal import shift_lines

    found = _with_evals(lambda evals: evals.compare(before, after))
    was, now = found.before.memory_version, found.after.memory_version
    if as_json:
        emit(found.shift.model_dump() | {"memory_before": was, "memory_after": now})
    else:
        out(f"Before  {before}, on memory {was}\nAfter   {after}, on memory {now}\n")
        for line in shift_lines(found.shift):
            out(*line)
    raise typer.Exit(1 if found.shift.newly_failing else 0)


@app.command()
def add(
    run_id: RunId,
    suite: Annotated[
        Path | None, Option(metavar="FILE", help="By default evals/suite.jsonl in the run's repository.")
    ] = None,
    skill: Annotated[str | None, Option(metavar="NAME", help="Add it to this Skill's suite.")] = None,
    case_id: Annotated[
        str | None, Option("--id", metavar="ID", help="Name the case; by default as the run.")
    ] = None,
    expected: Annotated[str | None, Option(metavar="TEXT", help="The right answer.")] = None,
    split: Annotated[str | None, Option(metavar="SIDE", help="train or held_out.")] = None,
    tests: Annotated[
        bool | None, Option(help="Grade by the run's own tests. By default, if they look fair to others.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Turn a run into a case at its base commit.

    Example: `loopwright eval add iso-weeks --split held_out`
    """
    side = split and split.replace("-", "_")
    added = _with_evals(
        lambda evals: evals.add(
            run_id, suite=suite, skill=skill, id=case_id, expected=expected, split=side, tests=tests
        )
    )
    if as_json:
        emit(vars(added) | {"suite": str(added.suite)})
        return
    case = added.case
    out(f"Added {case.id} to {added.suite}, {'held out' if added.held_out else 'for training'}.", "bold")
    graders = [("Expected", case.expected), *(("Check", check) for check in case.checks)]
    for label, value in [("Commit", case.commit), *graders, ("Rubric", case.rubric)]:
        if value:
            out(f"{label:<9}{one_line(value)}")
    for remark in added.remarks:
        out(remark)


@app.command()
def benchmark(
    seed: Annotated[int | None, Option(min=0, max=10**18, metavar="N", help="By default random.")] = None,
    arms: Arms = "none,history,memory",
    budget: Annotated[float, Option(metavar="USD", help="The most to spend.")] = BENCHMARK_BUDGET,
    model: ModelId = None,
    yes: Yes = False,
    as_json: JsonFlag = False,
) -> None:
    """Ask 30 questions in turn about a generated database, from empty memory, and show what is learned.

    Example: `loopwright eval benchmark --seed 7 --arms none,memory`
    """
    import secrets

    from loopwright.cli.follow import exit_code, watch_to_end
    from loopwright.cli.views import report
    from loopwright.client.home import Home

    evals, seed = Home(progress=note).evals(), secrets.randbelow(10**6) if seed is None else seed
    options = {"arms": _arm_names(arms), "budget": budget, "model": model}
    request = evals.benchmark_request(seed, **options)
    note(f"Seed {seed}: 30 questions under {', '.join(request.arms)}. It spends at most {dollars(budget)}.")
    note(f"If all of today's runs together reach {dollars(evals.daily_budget)}, it waits for the next day.")
    _ask_to_spend(yes)
    status = watch_to_end(evals.benchmark(seed, **options), as_json)
    emit({"seed": seed} | status.model_dump(mode="json")) if as_json else report(status, as_json)
    raise typer.Exit(exit_code(status))


def _ask_to_spend(yes: bool) -> None:
    if yes:
        return
    if not is_interactive():
        raise LoopwrightError("There is no terminal to ask on. To agree to that cost, add --yes.")
    # An event loop's handler would put off Ctrl-C until the question had been answered.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        if not typer.confirm("Start?", err=True):
            raise typer.Exit(1)
    finally:
        signal.signal(signal.SIGINT, handler)


def _evaluate(flags: dict[str, Any], junit: Path | None = None, yes: bool = False, **options: Any) -> None:
    from loopwright.adapters.host.files import check_writable
    from loopwright.cli.follow import exit_code, watch_to_end
    from loopwright.cli.views import report
    from loopwright.features.evals.service.requests import evaluation_request

    starter = Starter(flags)
    as_json, detach = starter.as_json, starter.detach
    if "arms" in options:
        options["arms"] = _arm_names(options["arms"])
    if junit and detach:
        raise LoopwrightError("--junit needs the results. Later, run: loopwright eval export ID --junit FILE")
    if junit:
        check_writable(junit)  # Fail before anything is spent.

    def agree(estimate: "Estimate") -> None:
        for line in estimate.lines:
            note(line)
        _ask_to_spend(yes)

    async def evaluate() -> "RunHandle":
        asked = {name: value for name, value in (options | starter.options).items() if name != "id"}
        if (request := evaluation_request(**asked)).rivals:
            for line in (await starter.client.evals().estimate(request)).lines:
                note(line)
        if "memory" in options.get("arms", ()) and options["arms"][1:] and not options["sequential"]:
            mining = starter.client.mining()
            if notice := await mining.memory_notice(options["suite"], starter.options["repo"]):
                note(notice, "yellow")
        return await starter.client.evaluate(**options, **starter.options)

    if options["suite"] is not None or "target" in options:
        starting = evaluate()
    elif options["sequential"]:
        raise LoopwrightError("--sequential needs a suite. Name one, or try `loopwright eval benchmark`.")
    else:
        starting = starter.client.evals().measure(agree, **options, **starter.options)
    status = watch_to_end(starting, as_json, detach)
    if junit and status.ended and status.evaluation:
        _write_junit(status.id, junit)
    report(status, as_json)
    raise typer.Exit(0 if detach else exit_code(status))


def _arm_names(arms: str) -> list[str]:
    names = arms.lower().replace(",", " ").split()
    if not names or not set(names) <= {"none", "history", "memory"}:
        raise LoopwrightError(f"--arms takes none, history and memory, joined by commas; not {arms!r:.80}.")
    return names


def _write_junit(run_id: str, path: Path) -> None:
    from loopwright.adapters.host.files import write_text

    write_text(path, _with_evals(lambda evals: evals.junit(run_id)).decode())
    note(f"Wrote {path}")


def _with_evals(work: "Callable[[Evals], Coroutine[Any, Any, T]]") -> T:
    import asyncio

    from loopwright.client.home import Home

    return asyncio.run(work(Home(progress=note).evals()))
