"""Commands that run experiments against a metric, and show them."""

import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from loopwright.cli.flags import CHANGE_FLAGS, Commands, JsonFlag, RunId, run_flags
from loopwright.cli.goal_text import TextFile, goal_text
from loopwright.cli.inspect import with_run
from loopwright.cli.output import console, emit, note, out
from loopwright.cli.start import Starter
from loopwright.domain.common.errors import LoopwrightError

_METRIC, _SEARCH = "The metric", "The search"

Command = Annotated[str, Option(metavar="CMD", help="Its last number counts.", rich_help_panel=_METRIC)]
Minimize = Annotated[bool, Option("--minimize", help="Lower is better.", rich_help_panel=_METRIC)]
Maximize = Annotated[bool, Option("--maximize", help="Higher is better.", rich_help_panel=_METRIC)]
JsonField = Annotated[
    str | None, Option(metavar="A.B", help="Read this JSON field.", rich_help_panel=_METRIC)
]
Pattern = Annotated[
    str | None, Option(metavar="REGEX", help="Read its first group.", rich_help_panel=_METRIC)
]
MetricTimeout = Annotated[
    str | None,
    Option(metavar="DURATION", help="For one measurement; by default 12h.", rich_help_panel=_METRIC),
]
Measurements = Annotated[
    int | None, Option(metavar="N", help="Of each side, if noisy; by default 5.", rich_help_panel=_METRIC)
]
Overlap = Annotated[bool, Option("--overlap", help="Let measurements run at once.", rich_help_panel=_METRIC)]
Editable = Annotated[
    list[str] | None,
    Option(
        metavar="GLOB",
        help="Free a file that was taken for the metric's own. Repeatable.",
        rich_help_panel=_METRIC,
    ),
]
Target = Annotated[
    float | None, Option(metavar="X", help="The value that it must reach.", rich_help_panel=_SEARCH)
]
Experiments = Annotated[int | None, Option(metavar="N", help="By default 20.", rich_help_panel=_SEARCH)]
Parallel = Annotated[
    int | None, Option(metavar="N", help="How many are made at once; by default 1.", rich_help_panel=_SEARCH)
]
Patience = Annotated[
    int | None,
    Option(metavar="N", help="More steps for a line that is behind; by default 2.", rich_help_panel=_SEARCH),
]
Protect = Annotated[
    list[str] | None,
    Option(metavar="GLOB", help="Paths that no experiment may change. Repeatable.", rich_help_panel="Guard"),
]


@run_flags(*CHANGE_FLAGS)
def optimize(
    metric: Command,
    goal: Annotated[
        str | None, typer.Argument(metavar="GOAL", help="What should get better, and what must not change.")
    ] = None,
    file: TextFile = None,
    minimize: Minimize = False,
    maximize: Maximize = False,
    metric_field: JsonField = None,
    metric_pattern: Pattern = None,
    metric_timeout: MetricTimeout = None,
    measurements: Measurements = None,
    overlap: Overlap = False,
    editable: Editable = None,
    target: Target = None,
    experiments: Experiments = None,
    parallel: Parallel = None,
    patience: Patience = None,
    protect: Protect = None,
    **flags: Any,
) -> None:
    """Run experiments to make a number better, and keep only gains beyond the noise.

    `time` and `hyperfine` print several numbers, so they need --metric-pattern. Times are converted to the
    baseline's unit, and sizes are not. The checks must pass at the start and in every experiment.

    Example: `loopwright optimize "Compress better" --metric ./bench.py --minimize --check ./check.py`
    """
    if minimize == maximize:
        raise LoopwrightError("Say which way is better: give one of --minimize and --maximize.")
    goal = goal_text(goal, file)
    search = {
        key: value for key, value in locals().items() if key not in ("flags", "file", "minimize", "maximize")
    }
    starter, direction = Starter(flags, offer_edits=True), "minimize" if minimize else "maximize"
    starter.follow(starter.client.optimize(direction=direction, **search, **starter.options))


def experiments(
    run_id: RunId,
    csv: Annotated[Path | None, Option(metavar="FILE", help="Write the table; `-` prints it.")] = None,
    chart: Annotated[Path | None, Option(metavar="FILE.svg", help="Draw the metric.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show an optimization's experiments, or write them as CSV, JSON or a chart.

    In each row, `relative_gain` is positive when better, and `run` is the id to give `loopwright diff`.

    Example: `loopwright experiments smaller --chart progress.svg`
    """
    from loopwright.domain.common.charts import as_svg
    from loopwright.features.experiments.logic.exports import as_csv, chart_of
    from loopwright.features.experiments.logic.terminal import experiment_lines

    if as_json and str(csv) == "-":
        raise LoopwrightError("--json and `--csv -` would both print. Give --csv a file.")
    if chart and chart.suffix.lower() != ".svg":
        raise LoopwrightError(f"The chart is an SVG image, so end its name in .svg, unlike {chart}.")
    run = with_run(run_id, lambda run: run.status())
    metric, see = run.metric, f"See: loopwright status {shlex.quote(run.id)}"
    if run.kind != "optimize":
        raise LoopwrightError(f"{run.id} is not a run of `loopwright optimize`. {see}")
    if chart:
        if not metric:
            raise LoopwrightError(f"{run.id} has no measured baseline, so there is nothing to draw. {see}")
        _write(chart, as_svg(chart_of(run.goal, metric, run.experiments)))
    if csv:
        _write(csv, as_csv(run.experiments))
    if as_json:
        emit(run.model_dump(mode="json", include={"id", "status", "reason", "metric", "experiments"}))
    elif not (csv or chart):
        out(f"{run.status}: {run.id}", "bold")
        out(f"{run.reason}\n" if run.reason else "")
        if not metric:
            out("No baseline has been measured.")
            return
        for line, style in experiment_lines(metric, run.experiments, console().width):
            out(line, style)
        if metric.analysis:
            out(f"\n{metric.analysis.strip()}")


def _write(path: Path, text: str) -> None:
    from loopwright.adapters.host.files import write_text

    if str(path) == "-":
        sys.stdout.write(text)
        return
    write_text(path, text)
    note(f"Wrote {path}")


COMMANDS: Commands = {"Start a run": [optimize], "Follow a run": [experiments]}
