"""Renders reports as self-contained HTML, with no script, font or request."""

import base64
import functools
import shlex
from collections.abc import Callable
from datetime import datetime
from pathlib import PurePath

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from loopwright.domain.common.base import format_duration
from loopwright.domain.common.charts import as_svg
from loopwright.domain.common.text import clip, digest, dollars, one_line, plural, printable
from loopwright.domain.runs.progress import the_rest
from loopwright.domain.runs.receipts import cache_hit_rate, percent
from loopwright.features.experiments.schema.noise import figure
from loopwright.features.memory.schema.entries import SECTION_NAMES
from loopwright.features.reports.logic import markdown, runs, trends
from loopwright.features.reports.logic.highlights import visible
from loopwright.features.reports.logic.outcomes import METHOD


def run_page(report: runs.Report, home: PurePath | None = None) -> str:
    return printable(environment().get_template("run.html.j2").render(run_values(report, home)))


def trend_page(trend: trends.Trend) -> str:
    return printable(environment().get_template("trend.html.j2").render(trend_values(trend)))


def run_values(
    report: runs.Report, home: PurePath | None = None, run_url: Callable[[str], str] | None = None
) -> dict[str, object]:
    """A repository under `home` is named from `~`. A served page has `run_url`, from an id to its address."""
    repo, step = PurePath(report.repo), report.next_step
    if home and repo.is_relative_to(home):
        short = shlex.quote(str(repo.relative_to(home)))
        step = step.replace(f"git -C {shlex.quote(report.repo)}", f"git -C ~/{short}")
    charts = runs.charts_of(report)
    return {"run": report, "next_step": step, "repo": repo.name, "charts": charts, "run_url": run_url}


def trend_values(trend: trends.Trend) -> dict[str, object]:
    repo = PurePath(trend.repo).name if trend.repo else "all repositories"
    charts = trends.charts_of(trend)
    return {"method": METHOD, "trend": trend, "repo": repo, "charts": charts, "trends": trends}


@functools.cache
def environment() -> Environment:
    """Return the one environment. Pass what it renders through `printable`."""
    found = Environment(
        loader=PackageLoader("loopwright.features.reports.io"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        extensions=["jinja2.ext.do"],
    )
    for each in (clip, dollars, one_line, plural, figure, percent, the_rest, markdown.tone, markdown.words):
        found.filters[each.__name__] = each
    found.filters |= {
        "duration": format_duration,
        "cache_hit_rate": cache_hit_rate,
        "commas": "{:,}".format,
        "when": _when,
        "base64": lambda data: base64.b64encode(data).decode(),
        "section": SECTION_NAMES.get,
        "svg": lambda chart: Markup(as_svg(chart)),  # The SVG builder escapes its text.
        "anchor": _anchor,
        "visible": lambda text: Markup(visible(text)),
        "exact": _exact,
    }
    return found


def _when(at: datetime, form: str = "%d %b %Y, %H:%M %Z") -> str:
    return at.astimezone().strftime(form)


def _exact(text: str) -> Markup:
    """Escape an attribute's value so that even its control characters survive `printable`."""
    return Markup("".join(each if each.isprintable() else f"&#{ord(each)};" for each in escape(text)))


def _anchor(name: object, kind: str) -> str:
    """Make an element's id from any name. It is the same in every render of a live run."""
    return f"{kind}-{digest(name, length=10)}"
