"""A repository is given as a path or as a git URL."""

import re

from loopwright.domain.errors import LoopwrightError

_URL = re.compile(r"(?:https?|ssh|git|file)://|\w[\w.-]*@[\w.-]+:")


def is_url(repo: str) -> bool:
    if re.match(r"https?://[^/]*@|\w+://[^/]*:[^/]*@", repo):
        raise LoopwrightError(
            "A URL is stored with its run, so it may hold no token. Use a credential helper or SSH."
        )
    return bool(_URL.match(repo))


def refuse_url(repo: str) -> str:
    """For what reads or writes a working copy."""
    if is_url(repo):
        raise LoopwrightError(f"This needs a checkout, and {repo} is a URL. Clone it, and work there.")
    return repo
