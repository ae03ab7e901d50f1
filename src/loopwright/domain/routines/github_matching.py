"""Whether an event fires a routine."""

from fnmatch import fnmatchcase

from loopwright.domain.routines.github_events import Event
from loopwright.domain.routines.triggers import GitHubTrigger


def listens(wanted: GitHubTrigger, event: Event) -> bool:
    return wanted.event == event.name and _among([wanted.repository], event.trigger.repository)


def objection(wanted: GitHubTrigger, event: Event) -> str | None:
    """Why a table that listens for this event is not fired by it. None if it is."""
    branch = event.branch
    met = {
        "actions": _among(wanted.actions, event.action),
        "branches": not wanted.branches or any(branch and fnmatchcase(branch, b) for b in wanted.branches),
        "labels": _among(wanted.labels, *event.labels),
        "authors": _among(wanted.authors, event.author),
        "merged": wanted.merged in (None, event.merged),
    }
    if event.ignored:
        return event.ignored
    if unmet := [name for name, holds in met.items() if not holds]:
        return f"It does not match `{unmet[0]}`."
    if event.outsider and not wanted.anyone:
        return "Its author is no owner, member or collaborator, and the routine does not set `anyone`."
    return None


def _among(wanted: list[str], *found: str | None) -> bool:
    """GitHub's names ignore case. They are not globs, since `dependabot[bot]` would be one."""
    return not wanted or any(name.lower() == each.lower() for name in wanted for each in found if each)
