"""Renders reports as self-contained HTML, with no script, font or request."""

import base64
import shlex
from datetime import datetime
from pathlib import PurePath

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from loopwright.domain.common.base import format_duration
from loopwright.domain.common.charts import as_svg
from loopwright.domain.common.text import clip, dollars, one_line, plural, printable
from loopwright.domain.runs.receipts import cache_hit_rate, percent
from loopwright.features.experiments.schema.noise import figure
from loopwright.features.memory.schema.entries import SECTION_NAMES
from loopwright.features.reports.logic import markdown, runs, trends
from loopwright.features.reports.logic.outcomes import METHOD


def run_page(report: runs.Report, home: PurePath | None = None) -> str:
    """A repository under `home` is named from `~`."""
    repo, step = PurePath(report.repo), report.next_step
    if home and repo.is_relative_to(home):
        short = shlex.quote(str(repo.relative_to(home)))
        step = step.replace(f"git -C {shlex.quote(report.repo)}", f"git -C ~/{short}")
    return _render("run", run=report, next_step=step, repo=repo.name, charts=runs.charts_of(report))


def trend_page(trend: trends.Trend) -> str:
    repo = PurePath(trend.repo).name if trend.repo else "all repositories"
    return _render(
        "trend", method=METHOD, trend=trend, repo=repo, charts=trends.charts_of(trend), trends=trends
    )


def _render(template: str, **values: object) -> str:
    environment = Environment(
        loader=PackageLoader("loopwright.features.reports.io"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for each in (clip, dollars, one_line, plural, figure, percent, markdown.tone, markdown.words):
        environment.filters[each.__name__] = each
    environment.filters |= {
        "duration": format_duration,
        "cache_hit_rate": cache_hit_rate,
        "commas": "{:,}".format,
        "when": _when,
        "base64": lambda data: base64.b64encode(data).decode(),
        "section": SECTION_NAMES.get,
        "svg": lambda chart: Markup(as_svg(chart)),  # The SVG builder escapes its text.
    }
    return printable(environment.get_template(f"{template}.html.j2").render(values))


def _when(at: datetime, form: str = "%d %b %Y, %H:%M %Z") -> str:
    return at.astimezone().strftime(form)
