"""The worker's token. It is read where it is used, and is put nowhere else."""

import os
import re

from loopwright.domain.errors import LoopwrightError
from loopwright.domain.sandbox import SiteOptions

_VARIABLES = ("GITHUB_TOKEN", "GH_TOKEN")


def github_token() -> str:
    for name in _VARIABLES:
        if token := os.environ.get(name, "").strip():
            if not re.fullmatch("[!-~]+", token):
                raise LoopwrightError(f"{name} must hold the token and nothing else. Correct it.")
            return token
    raise LoopwrightError(
        "The worker has no GitHub token. Set GITHUB_TOKEN or GH_TOKEN, then run `loopwright up --restart`."
    )


def require_private_token(site: SiteOptions) -> None:
    token = github_token()
    for name in site.pass_env:
        if os.environ.get(name, "").strip() == token:
            raise LoopwrightError(
                f"`pass_env` gives agents {name}, the token that publishes. Pass them another one."
            )
