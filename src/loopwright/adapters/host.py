"""This machine, as a place to start runs on."""

import secrets
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from loopwright.adapters.git.checkout import inspect_checkout, resolve
from loopwright.adapters.sandbox.toolchain import capture_toolchain
from loopwright.adapters.stack.tools import Progress, find_bwrap
from loopwright.domain.errors import LoopwrightError
from loopwright.domain.routing import Lineup
from loopwright.domain.runs import RunInput
from loopwright.domain.sandbox import Checkout, Site, site_for
from loopwright.settings import Settings, load_settings


@dataclass(frozen=True)
class Start:
    checkout: Checkout
    base: str
    settings: Settings
    lineup: Lineup
    site: Site


class Host:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    @cached_property
    def queue(self) -> str:
        """The task queue of this home's worktrees. It is kept in a file, since host names change."""
        path = self._settings.home / "host"
        if not path.exists() or not path.read_text():
            path.write_text(secrets.token_hex(4))
        return f"loopwright@{path.read_text().strip()}"

    def prepare(self, request: RunInput, progress: Progress | None = None) -> Start:
        """Everything that can be wrong before any spend. The client asks first, and the worker again."""
        checkout = inspect_checkout(request.repo)
        base = resolve(checkout.root, request.base) if request.base else checkout.head
        if request.include_uncommitted and base != checkout.head:
            raise LoopwrightError("Uncommitted changes lie on HEAD: drop --base or --include-uncommitted.")
        settings = load_settings(Path(checkout.root), **request.overrides() | {"home": self._settings.home})
        lineup = settings.lineup
        if settings.sandbox != "none":
            find_bwrap(self._settings, progress)
        site = site_for(checkout.root, settings, request.toolchain or capture_toolchain())
        return Start(checkout, base, settings, lineup, site)

    def tip(self, repo: str, branch: str) -> str | None:
        try:
            return resolve(repo, f"refs/heads/{branch}")
        except LoopwrightError:
            return None
