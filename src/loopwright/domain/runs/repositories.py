"""Short names for repositories."""

import re
from collections import Counter
from collections.abc import Collection

from loopwright.domain.common.text import one_line


def parts_of(repo: str) -> list[str]:
    """Split a path or a URL. The URLs of one repository give the same parts, whatever their protocol."""
    if not repo.startswith("/"):
        repo = re.sub(r"^(\w[\w+]*://)?([^/@]*@)?", "", repo).replace(":", "/", 1)
        repo = repo.rstrip("/").removesuffix(".git")
    return [part for part in repo.split("/") if part]


def short_names(repos: Collection[str]) -> dict[str, str]:
    """Name each by its last part, with as many of those before it as tell it from the others."""
    endings = {repo: _endings(repo) for repo in repos}
    users = Counter(ending for each in endings.values() for ending in each)
    return {
        repo: one_line(next((ending for ending in each if users[ending] == 1), repo), 300)
        for repo, each in endings.items()
    }


def _endings(repo: str) -> list[str]:
    parts = parts_of(repo)
    return ["/".join(parts[-count:]) for count in range(1, len(parts) + 1)]
