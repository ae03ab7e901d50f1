"""Reads a backlog's tasks from a file's text, or from the issues with a label.

GitHub shows pull requests but not failures, so a new home tries a failed issue again.
"""

import asyncio
import re
from typing import Any

from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import one_line, unix_lines
from loopwright.features.backlog.logic import branch_for
from loopwright.features.backlog.logic.checklist.reading import read_checklist
from loopwright.features.backlog.logic.plans import tasks_of
from loopwright.features.backlog.logic.task_lists import LeftOut, TaskList
from loopwright.features.backlog.schema.workflow import MOST_TASKS, Task
from loopwright.features.fanout.io import read_plan
from loopwright.features.publishing.io.github import GitHub, GitHubRefused
from loopwright.features.publishing.io.issues import repositories_of
from loopwright.features.publishing.io.remote import has_github_token
from loopwright.features.publishing.logic.issues import issues_closed_by
from loopwright.features.publishing.logic.prose import visible

MOST_BYTES = 1_000_000

_PLAN_FILES = (".json", ".yaml", ".yml", ".toml")
_PLAN = re.compile(
    r"(?:[ \t]*(?:#.*|---)?\n)*\s*(?:\{|\[\s*\{|pieces:|- id:|(?P<toml>\[\[pieces]]|pieces *=))"
)


def read_tasks(text: str, name: str) -> TaskList:
    """Read a checklist or a plan. Unless `name` has a telling suffix, the text's opening says which."""
    text, lower = unix_lines(text), name.lower()
    opening = None if lower.endswith((".md", ".markdown")) else _PLAN.match(text)
    if opening or lower.endswith(_PLAN_FILES):
        return tasks_of(read_plan(text, name, lower.endswith(".toml") or bool(opening and opening["toml"])))
    try:
        return read_checklist(text)
    except LoopwrightError as error:
        raise LoopwrightError(f"In {name}: {error}") from None


def repository_for(repo: str, api: str, publishes_to: str | None) -> str:
    """Return the repository on GitHub whose issues a backlog takes. This blocks."""
    if not (repositories := repositories_of(repo, api, publishes_to)):
        raise LoopwrightError(
            "No remote is on GitHub, so there are no issues. For Enterprise, set `github_api`."
        )
    return repositories[0]


async def labelled_issues(
    github: GitHub, label: str, repo: str, publishes_to: str | None, branch_prefix: str
) -> TaskList:
    """Take only each issue's number, and its title as a label. Its goal fetches the text, as untrusted."""
    repository = await asyncio.to_thread(repository_for, repo, github.api(), publishes_to)
    try:
        return await _unanswered(github, repository, label, branch_prefix)
    except GitHubRefused as error:
        hint = "" if has_github_token() else " GITHUB_TOKEN is not set, and a private repository needs it."
        raise LoopwrightError(f"Could not list the issues of {repository}. {error}{hint}") from None


async def _unanswered(github: GitHub, repository: str, label: str, branch_prefix: str) -> TaskList:
    """GitHub says which issues have a pull request, since the home that opened one may be gone."""
    read, issues = TaskList(tasks=[]), await github.labelled_issues(repository, label)
    if not issues:
        read.warnings.append(f"No open issue of {repository} has the label {one_line(label)!r}.")
        return read
    pulls = {
        number: pull
        for pull in await github.open_pull_requests(repository)
        if _is_from(repository, pull)  # Anyone can open one from a fork, and so could hold an issue back.
        for number in issues_closed_by(pull.get("body") or "", repository)
    }
    for issue in issues:
        number = issue["number"]
        task = Task(title=one_line(visible(issue["title"]), 256) or f"Issue #{number}", issue=number)
        pull, has_room = pulls.get(number), len(read.tasks) < MOST_TASKS
        if has_room and not pull and has_github_token():
            pull = await github.find_pull_request(repository, branch_prefix + branch_for(task.subject, 0))
        if pull or not has_room:
            reason = _why_not(pull, number) if pull else f"A backlog takes the {MOST_TASKS} oldest."
            read.left_out.append(LeftOut(title=task.title, reason=reason, issue=number))
        else:
            read.tasks.append(task)
    return read


def _is_from(repository: str, pull: dict[str, Any]) -> bool:
    return str((pull["head"].get("repo") or {}).get("full_name")).lower() == repository.lower()


def _why_not(pull: dict[str, Any], issue: int) -> str:
    if pull["state"] == "open":
        return f"Its pull request #{pull['number']} is open."
    fate = "merged" if pull.get("merged_at") else "closed"
    return f"Its pull request #{pull['number']} was {fate}. `loopwright goal --issue {issue}` tries again."
