"""What `workers/` hands to the activities."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from temporalio.client import Client as TemporalClient

from loopwright.activities.runtime.effects import Effects
from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.git.worktrees import Worktrees
from loopwright.adapters.host.machine import Host
from loopwright.adapters.host.notifier import Notifier
from loopwright.adapters.store.database import Store
from loopwright.domain.runs.options import RoleName
from loopwright.domain.runs.spec import Spec
from loopwright.domain.workspace.environment import CommandEnvironment
from loopwright.features.memory.schema.distill import MemoryCall, Proposal
from loopwright.features.memory.schema.entries import Briefing, MemoryLocation
from loopwright.settings import Settings, load_settings


@dataclass(frozen=True)
class SharedAdapters:
    """The adapters of one worker. A feature's `build_activities` takes what it needs, and builds the rest."""

    settings: Settings
    temporal: TemporalClient
    task_queue: str
    store: Store
    effects: Effects
    host: Host
    mirrors: Mirrors
    worktrees: Worktrees
    notifier: Notifier
    secrets: Callable[[CommandEnvironment], list[str]]
    """Gives the values that must be masked in whatever leaves a run."""
    exits: contextlib.AsyncExitStack
    """Its callbacks run when the worker stops."""

    def current_settings(self) -> Settings:
        """Read the user's settings again, for those that take effect with no restart."""
        return load_settings(home=self.settings.home)


class RunMemory(Protocol):
    """What the core's activities need from the memory feature."""

    async def brief(self, key: str, spec: Spec, starter_skill: str) -> None:
        """Choose what the agents of the run `key` are told, and set `spec.briefing` to it.

        `starter_skill` names a shipped Skill to add, if any. Unreadable memory is a warning in `spec`.
        """

    async def checked(self, spec: Spec, run: str) -> Briefing | None:
        """Return `spec.briefing` once the evidence of its facts has run, on the run's host."""

    async def screen(self, spec: Spec, run: str, asked: str, text: str) -> str:
        """Return `text` without the withheld entries, if it holds memory's files as they are written.

        `asked` is the file's name, or the tool call that gave the text.
        """

    async def answer(self, spec: Spec, run: str, key: str, call: MemoryCall, role: RoleName) -> str:
        """Carry out a memory tool's `call` for the run `run`, and return the text for the agent.

        `key` names the call, so a repeat is harmless. Raise `LoopwrightError` if the call is refused.
        """

    async def skill(self, spec: Spec, run: str, name: str, file: str | None = None) -> str:
        """Return a Skill, or a `file` beside it, as agents may see it. This does not count as a use."""

    def design_tokens(self, location: MemoryLocation) -> dict[str, str]:
        """Return the design tokens at `location`, by file. This blocks.

        Raise `LoopwrightError` or `OSError` if they cannot be read.
        """

    def accepted_screenshots(self, location: MemoryLocation, names: set[str]) -> dict[str, bytes]:
        """Return the screenshots last accepted at `location` under `names`, by name. This blocks.

        Raise `LoopwrightError` or `OSError` if they cannot be read.
        """

    def proposals_in_edit(self, path: str, before: str, after: str) -> list[Proposal]:
        """Return the entries that a maker added by editing the file `path` from `before` to `after`."""
