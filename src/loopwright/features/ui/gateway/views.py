"""What each page shows. The templates extend the report's."""

import asyncio
import functools
import os
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode

from jinja2 import ChoiceLoader, Environment, PackageLoader

from loopwright.account import user_home
from loopwright.client.home import Home
from loopwright.domain.common.base import parse
from loopwright.domain.common.text import is_url, printable
from loopwright.domain.runs.control import is_capped
from loopwright.features.reports.io import pages
from loopwright.features.reports.logic.inbox import Inbox
from loopwright.features.ui import logic, schema

_MOST_CHANGES = 500


class View(NamedTuple):
    render: Callable[[Home, dict[str, str]], Awaitable[str]]
    every: float
    """How many seconds an open page waits before it looks for a change."""


async def inbox(home: Home, query: dict[str, str]) -> str:
    asked = parse(schema.InboxQuery, **query)
    found = await home.reports().inbox(asked.repo, asked.limit)
    found.to_approve = {
        repo: count
        for repo, count in found.to_approve.items()
        if asked.repo in (None, repo) and _is_there(repo)
    }
    minute = datetime.now(UTC).replace(second=0, microsecond=0)
    return _inbox_page(found.model_dump_json(), asked.repo, asked.limit, minute)


@functools.lru_cache(maxsize=4)
def _inbox_page(found: str, repo: str | None, limit: int, now: datetime) -> str:
    """An open page asks every second, and rendering takes longer than reading."""
    asked = schema.InboxQuery(repo=repo, limit=limit)
    return render("inbox", inbox=Inbox.model_validate_json(found), asked=asked, now=now)


async def run(home: Home, query: dict[str, str]) -> str:
    run_id = parse(schema.RunQuery, **query).id
    report, root = await home.reports().of_run(run_id, whole=True), await home.root_of(run_id)
    return render(
        "review",
        root=root.id,
        actions=logic.actions_for(report, is_part=root.id != report.id),
        pull_request=logic.pull_request_of(report),
        latest=logic.latest_passages(report),
        **pages.run_values(report, user_home(), page_of),
    )


async def memory(home: Home, query: dict[str, str]) -> str:
    asked, known = parse(schema.MemoryQuery, **query), await home.reports().inbox(limit=1)
    known.repo_names = {repo: name for repo, name in known.repo_names.items() if _is_there(repo)}
    repo = asked.repo or next(filter(_is_there, [*known.to_approve, *known.repos]), ".")
    found = await asyncio.to_thread(home.memory, repo)  # For a URL, this fetches.
    stats = await found.stats()
    return render(
        "memory",
        inbox=known,
        origin=found.place.origin,
        since=asked.since,
        memory=await found.read(),
        waiting=await found.pending() + await found.candidates(),
        changes=logic.by_entry(await found.log(_MOST_CHANGES)),
        stats=stats,
        records={each.id: each for each in (*stats.consulted, *stats.skills_consulted)},
        **pages.trend_values(await home.reports().trend(asked.since, repo=found.place.origin)),
    )


async def start(home: Home, query: dict[str, str]) -> str:
    asked, repos = parse(schema.StartQuery, **query), (await home.reports().inbox(limit=1)).repos
    here = next((str(each) for each in (Path.cwd(), *Path.cwd().parents) if (each / ".git").exists()), None)
    offered = [repo for repo in dict.fromkeys((here, *repos)) if repo and _is_there(repo)]
    return render("start", kind=asked.kind, repos=offered)


def _is_there(repo: str) -> bool:
    """The store remembers a repository after its folder has been deleted."""
    return is_url(repo) or os.path.isdir(repo)  # noqa: PTH112 - Path.is_dir raises if access is denied.


VIEWS = {"": View(inbox, 1), "run": View(run, 1), "memory": View(memory, 60), "start": View(start, 3600)}


def page_of(run_id: str) -> str:
    """An id may hold slashes and dots, which a browser would resolve in a path."""
    return f"run?{urlencode({'id': run_id})}"


def render(template: str, **values: object) -> str:
    return printable(_environment().get_template(f"{template}.html.j2").render(values))


@functools.cache
def _environment() -> Environment:
    reports = pages.environment()
    assert reports.loader
    found = reports.overlay(loader=ChoiceLoader([PackageLoader(__package__), reports.loader]))
    own = (page_of, logic.age, logic.headline, is_capped)
    found.filters = found.filters | {each.__name__: each for each in own}
    return found
