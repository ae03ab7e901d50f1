"""Start and find runs. A method imports its own feature, so that a command loads only the one it uses."""

import asyncio
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from loopwright.client import listing
from loopwright.client.handle import RunHandle
from loopwright.client.session import Session, make_request
from loopwright.domain.common.text import is_url
from loopwright.domain.runs.requests import AgentRequest, AnyRequest, GoalRequest, VerifyRequest
from loopwright.domain.runs.standings import read_statuses
from loopwright.domain.runs.status import RunStatus
from loopwright.settings import load_settings

if TYPE_CHECKING:
    from loopwright.features.backlog.service import Tasks


class Client:
    """Start and find runs. The client starts the Temporal server and the worker when it needs them.

    Every method but `get` and `runs` starts a run. They share the result, the errors and these keywords:

        repo: A git repository's path or URL. `land` takes it from its runs.
        id: A name that no run of this home has. By default one is generated.
        **options: The workflow's other input fields, and any setting of a run. None means not given.

    Args:
        home: The data folder, in place of `LOOPWRIGHT_HOME`.
        progress: Receives messages about slow steps, such as starting the server.

    Returns:
        A start method returns the `RunHandle`, once a worker has recorded the run.

    Raises:
        LoopwrightError: A setting or an argument is invalid, the id is taken, there is no API key, a busy
            worker has another key or endpoint than this process, or Temporal is out of reach. A run that
            fails later is a status, not an exception.
    """

    def __init__(self, home: str | Path | None = None, progress: Callable[[str], None] | None = None) -> None:
        settings = load_settings(home=home) if home else load_settings()
        self._session = Session(settings, progress or (lambda _: None))

    async def goal(
        self,
        goal: str | None = None,
        *,
        issue: int | str | None = None,
        repo: str | Path = ".",
        checks: Sequence[str] = (),
        id: str | None = None,
        **options: Any,
    ) -> RunHandle:
        """Work on `goal` until it is verified or a limit ends it. Each command in `checks` must exit 0.

        With `issue`, a number or a URL on GitHub, the goal is to resolve it, and `goal` adds your own words.
        A list as `maker` or `model` races them, and the best attempt is kept.
        """
        return await self._start(GoalRequest, id, goal=goal, issue=issue, repo=repo, checks=checks, **options)

    async def backlog(
        self,
        tasks: "Tasks | None" = None,
        *,
        issues: str | None = None,
        task_budget: float | None = None,
        repo: str | Path = ".",
        id: str | None = None,
        **options: Any,
    ) -> RunHandle:
        """Work on each task as a goal with its own branch. `budget` bounds them all, and `task_budget` each.

        `tasks` is the path of a Markdown checklist or a plan, or a list. A task in a list is a title, or a
        mapping with `title` and any of `details`, `checks`, `after`, `maker` and `issue`. With `issues`
        in its place, the tasks are the open issues on GitHub that have this label.
        """
        from loopwright.features.backlog.service import Backlogs

        options |= {"issues": issues, "task_budget": task_budget, "repo": repo}
        return await Backlogs(self._session).start(tasks, id=id, **options)

    async def fanout(
        self, goal: str, *, repo: str | Path = ".", id: str | None = None, **options: Any
    ) -> RunHandle:
        """Meet a goal in pieces. `options` are a goal's, plus `plan`, `each` and `plan_only`."""
        from loopwright.features.fanout.schema import FanOutRequest

        return await self._start(FanOutRequest, id, goal=goal, repo=repo, **options)

    async def triage(self, *, repo: str | Path = ".", id: str | None = None, **options: Any) -> RunHandle:
        """Classify what fails in `checks`, a `log` or a `junit` file, and draft the fixes."""
        from loopwright.features.triage.schema.workflow import TriageRequest

        return await self._start(TriageRequest, id, repo=repo, **options)

    async def evaluate(
        self,
        suite: str | Path | None = None,
        *,
        repo: str | Path = ".",
        id: str | None = None,
        **options: Any,
    ) -> RunHandle:
        """Run a suite, by path or Skill name. With `job="improve"` or `"ablate"`, work on a `target`.

        A list as `maker` or `model` makes them the arms.
        """
        from loopwright.features.evals.service.requests import evaluation_request

        request = evaluation_request(suite, repo=repo, **options)
        return RunHandle(self._session, *await self._session.start(id, request))

    async def optimize(
        self,
        goal: str,
        *,
        metric: str,
        direction: str,
        repo: str | Path = ".",
        id: str | None = None,
        **options: Any,
    ) -> RunHandle:
        """Run experiments to `minimize` or `maximize` the number that the command `metric` prints."""
        from loopwright.features.experiments.schema.workflow import OptimizeRequest

        search = {"goal": goal, "metric": metric, "direction": direction}
        return await self._start(OptimizeRequest, id, repo=repo, **search, **options)

    async def verify(
        self, ref: str = "HEAD", *, repo: str | Path = ".", id: str | None = None, **options: Any
    ) -> RunHandle:
        """Judge the branch or commit `ref`, whoever wrote it, by `checks`, a `rubric` or a `goal`."""
        return await self._start(VerifyRequest, id, ref=ref, repo=repo, **options)

    async def agent(
        self, task: str, *, repo: str | Path = ".", id: str | None = None, **options: Any
    ) -> RunHandle:
        """Give one agent a task in a throwaway worktree. Its reply is the `answer`; nothing verifies it."""
        return await self._start(AgentRequest, id, goal=task, repo=repo, **options)

    async def run(
        self,
        script: str | Path | None = None,
        *,
        task: str | None = None,
        repo: str | Path = ".",
        id: str | None = None,
        **options: Any,
    ) -> RunHandle:
        """Run a script, by path or name, with `args`; or have one written for a `task`."""
        from loopwright.adapters.git.remotes import Remote
        from loopwright.features.scripting.schema import ScriptRequest
        from loopwright.features.scripting.service import find_script, root_of

        remote = Remote.at(self._session.settings.home, str(repo)) if is_url(str(repo)) else None
        root = await asyncio.to_thread(remote.refresh) if remote else root_of(Path(repo))
        source = None if script is None else find_script(script, root)
        goal = task or (script and f"Run {Path(script).name}")
        return await self._start(ScriptRequest, id, goal=goal, script=source, task=task, repo=repo, **options)

    async def land(
        self, ids: Sequence[str], *, onto: str = "HEAD", id: str | None = None, **options: Any
    ) -> RunHandle:
        """Merge the verified runs `ids` onto `onto`, and verify them together on one new branch."""
        from loopwright.client.results import landing_request

        request = await landing_request(self._session, ids, onto, **options)
        return RunHandle(self._session, *await self._session.start(id, request))

    async def get(self, id: str) -> RunHandle:
        """Return the newest run with this id, or raise `LoopwrightError` if there is none."""
        if firing := await self._session.firing_without_a_run(id):
            from loopwright.features.routines.service import FiringHandle

            return FiringHandle(self._session, firing)
        key = await self._session.newest(id)
        return RunHandle(self._session, (await self._session.store.workflow_of(key))[0], key)

    async def runs(
        self,
        limit: int = 20,
        *,
        repos: Sequence[str] | None = None,
        repo: str | Path | None = None,
        status: str | Sequence[str] | None = None,
    ) -> list[RunStatus]:
        """Return all runs that wait for a person, then the newest others, up to `limit` in all.

        Here `tasks` also lists the goals of a script, a fan-out or a triage.

        Args:
            limit: How many to return.
            repos: Only the runs whose `repo` is exactly one of these.
            repo: Only the runs of the repository with this URL, or at or around this path.
            status: Only the runs that have such a status, or a task with one. `failed` means any failure.

        Raises:
            LoopwrightError: The status or the repository is unknown.
        """
        statuses, meant = read_statuses(status), await self._session.repos_meant(repo)
        if meant is not None:
            repos = [each for each in meant if repos is None or each in repos]
        return await listing.latest(self._session, limit, repos, statuses)

    async def _start(
        self, kind: type[AnyRequest], id: str | None, /, repo: str | Path, **options: Any
    ) -> RunHandle:
        request = make_request(kind, repo=str(repo), **options)
        return RunHandle(self._session, *await self._session.start(id, request))
