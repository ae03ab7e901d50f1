"""Starts a backlog from any of its sources, or says what starting it would do."""

import asyncio
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from loopwright.adapters.host.files import read_text
from loopwright.adapters.host.machine import Host
from loopwright.client.handle import RunHandle
from loopwright.client.session import Session, make_request
from loopwright.domain.common.base import Record
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import printable
from loopwright.domain.runs.spec import Spec
from loopwright.domain.verify.rubrics.reading import criteria_in_goal
from loopwright.features.backlog.io.listing import plan_tasks
from loopwright.features.backlog.io.sources import MOST_BYTES, labelled_issues, read_tasks
from loopwright.features.backlog.logic.task_lists import LeftOut, TaskList
from loopwright.features.backlog.schema.tasks import Standing
from loopwright.features.backlog.schema.workflow import BacklogRequest
from loopwright.features.publishing.io.github import GitHub

Tasks = str | Path | Sequence[str | Mapping[str, Any]]
"""The path of a checklist or a plan, or the tasks themselves."""


class PreviewedTask(Record):
    title: str
    id: str | None
    """The id of its earlier goal, if there is one."""
    status: Standing
    branch: str | None
    starts: bool
    reason: str
    budget_usd: float
    details: str
    section: str
    checks: list[str]
    after: list[int]
    """The places of the tasks that it comes after, counted from 1."""
    maker: str | None
    line: int | None
    issue: int | str | None


class BacklogPreview(Record):
    source: str
    repo: str
    tasks: list[PreviewedTask]
    left_out: list[LeftOut]
    checks: list[str]
    checks_are_guessed: bool
    """If so, they hold only for the tasks that name none."""
    budget_usd: float
    tasks_usd: float
    """The most that the tasks may spend together."""
    learning_usd: float
    """What they cannot spend of the budget, and learning from them may."""
    following_usd: float
    """The most that following their pull requests may spend, outside the budget."""
    most_usd: float
    """The sum of those three."""
    warnings: list[str]


class Backlogs:
    """Each method takes one source: `tasks`, the `text` of a checklist or a plan, or a label of `issues`.

    Its other keywords are those of `Client.backlog`.
    """

    def __init__(self, session: Session) -> None:
        self._session = session

    async def start(self, tasks: Tasks | None = None, *, id: str | None = None, **given: Any) -> RunHandle:
        _, read, request = await self._read(tasks, **given)
        for surprise in read.surprises:
            self._session.progress(surprise)
        return RunHandle(self._session, *await self._session.start(id, request))

    async def preview(
        self, tasks: Tasks | None = None, *, id: str | None = None, **given: Any
    ) -> BacklogPreview:
        """This needs no API key, and starts no stack."""
        source, read, request = await self._read(tasks, **given)
        spec, after = await self._spec(request), request.prerequisites()
        plans = await plan_tasks(self._session.store, self._session.settings.home, spec)
        shown = [
            PreviewedTask(
                **task.model_dump(exclude={"after", "checks"})
                | plan.model_dump(exclude={"standing", "is_proposed"}),
                status=plan.standing,
                starts=plan.starts,
                checks=[
                    *task.checks,
                    *(each.command for each in criteria_in_goal(task.goal) if each.command),
                ],
                after=after[number],
                line=read.lines[number - 1] if read.lines else None,
            )
            for number, (task, plan) in enumerate(zip(request.tasks, plans, strict=True), 1)
        ]
        options, follows = spec.options, spec.publication and spec.publication.follow
        for_tasks = round(min(options.budget, sum(task.budget_usd for task in shown)), 6)
        for_learning = round(options.budget - for_tasks, 6) if options.learn and for_tasks else 0
        for_following = options.follow_budget * sum(plan.is_proposed for plan in plans) if follows else 0
        return BacklogPreview(
            source=source,
            repo=spec.site.origin,
            tasks=shown,
            left_out=read.left_out,
            checks=spec.options.checks,
            checks_are_guessed=bool(spec.checks_notice),
            budget_usd=spec.options.budget,
            tasks_usd=for_tasks,
            learning_usd=for_learning,
            following_usd=for_following,
            most_usd=round(for_tasks + for_learning + for_following, 6),
            warnings=[*read.warnings, *spec.warnings],
        )

    async def _read(
        self,
        tasks: Tasks | None,
        text: str | None = None,
        issues: str | None = None,
        repo: str | Path = ".",
        **options: Any,
    ) -> tuple[str, TaskList, BacklogRequest]:
        """Return the source's name, what it holds, and the request for that."""
        if sum(each is not None for each in (tasks, text, issues)) != 1:
            raise LoopwrightError("Give one source of tasks: a checklist, a plan, or the label of issues.")
        options["repo"] = str(repo)
        if issues is not None:
            source, read = f"the issues labelled {issues}", await self._issues(issues, options)
        elif isinstance(tasks, str | Path):
            source, read = str(tasks), read_tasks(read_text(Path(tasks), MOST_BYTES), str(tasks))
            options["source"] = printable(str(await asyncio.to_thread(Path(tasks).resolve)))
        elif text is not None:
            source, read = "the list", read_tasks(text, "the list")
        else:
            request = make_request(BacklogRequest, tasks=tasks, **options)
            return "the list", TaskList(tasks=request.tasks), request
        return source, read, make_request(BacklogRequest, tasks=read.tasks, **options)

    async def _issues(self, label: str, options: dict[str, Any]) -> TaskList:
        spec = await self._spec(make_request(BacklogRequest, tasks=[], **options))
        github, to = GitHub(lambda: self._session.settings.github_api), spec.publication
        return await labelled_issues(
            github, label, spec.site.repo, to.repository if to else None, spec.options.branch_prefix
        )

    async def _spec(self, request: BacklogRequest) -> Spec:
        return await asyncio.to_thread(Host(self._session.settings).prepare, request, self._session.progress)
