"""A run's record, from pinning its inputs to its final status."""

from __future__ import annotations

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING

from loopwright.activities.support import durable
from loopwright.domain.criteria import criteria_for
from loopwright.domain.errors import LoopwrightError
from loopwright.domain.guard.protection import ALWAYS_PROTECTED
from loopwright.domain.models import to_dollars
from loopwright.domain.runs import (
    Checkpoint,
    GoalRequest,
    Legacy,
    Opened,
    Run,
    Snapshot,
    Spec,
    left_out_warning,
    run_key,
)
from loopwright.domain.status import RunStatus
from loopwright.domain.steps import OpenRun
from loopwright.domain.text import clip, digest, one_line

if TYPE_CHECKING:
    from loopwright.adapters.git.mirror import Mirrors
    from loopwright.adapters.host import Host
    from loopwright.adapters.store.database import Store, Tx

_INSTRUCTION_FILES = ("CLAUDE.md", ".claude/CLAUDE.md", "AGENTS.md")
_LONGEST_INSTRUCTIONS = 40_000


class Runs:
    def __init__(self, store: Store, host: Host, mirrors: Mirrors) -> None:
        self._store, self._host, self._mirrors = store, host, mirrors

    @durable
    async def open_run(self, opening: OpenRun) -> Opened:
        """Mint the run's key, fill in the settings that the input lacks, and pin them with the base."""
        key = run_key(opening.execution)
        known = await self._store.read(lambda tx: tx.records.exists(key))
        spec = await (self._store.spec(key) if known else self._pin(opening.request))
        run = Run(
            key=key,
            id=opening.id,
            root_key=key,
            root_id=opening.id,
            queue=self._host.queue,
            base=spec.base,
            history_events=spec.options.history_events,
        )
        await self._store.write(lambda tx: tx.records.create(run, opening.execution, spec))
        return Opened(
            run=run,
            limits=spec.options.limits,
            base_tree=await self._mirrors.tree(spec.site.repo, spec.base),
            start=Checkpoint(commit=spec.start, tree=await self._mirrors.tree(spec.site.repo, spec.start)),
            gaps=spec.legacy.evidence,
            submission=spec.legacy.submission,
            steered=len(spec.legacy.steering),
            checks={c.id: (c.stage, one_line(c.command, 80)) for c in spec.criteria if c.command},
            flaky_reruns=spec.options.flaky_reruns,
            allow_deps=spec.options.allow_deps,
            tiers=spec.lineup.tiers,
            model=spec.options.model,
            escalate_after=spec.options.escalate_after,
            require_approval=spec.options.require_approval,
            notes=[("warning", text) for text in spec.warnings]
            + [("routing", text) for text in spec.lineup.choices],
        )

    @durable
    async def record(self, snapshot: Snapshot) -> float:
        """Returns what the run has spent, for the `status` query."""

        def save(tx: Tx) -> float:
            tx.records.save(snapshot)
            return to_dollars(tx.ledger.account(snapshot.run).spent)

        return await self._store.write(save)

    @durable
    async def close_run(self, snapshot: Snapshot) -> RunStatus:
        def save(tx: Tx) -> RunStatus:
            tx.records.save(snapshot)
            return tx.records.status(snapshot.run).in_brief()

        return await self._store.write(save)

    async def _pin(self, request: GoalRequest) -> Spec:
        if not Path(request.repo).is_absolute():
            raise LoopwrightError(f"`repo` must be an absolute path, not {request.repo!r}.")
        start = await asyncio.to_thread(self._host.prepare, request)
        repo, base = start.checkout.root, start.base
        await self._mirrors.fetch(repo, base)
        if request.include_uncommitted:
            base = await self._mirrors.snapshot(repo, base)
        first, legacy = base, Legacy()
        if request.continues:
            base, first, legacy = await self._inherit(request.continues, repo)
        options, subjects = start.settings.options, [f"goal:{digest(repo, request.goal)}"]
        start.lineup.avoid(await self._store.read(lambda tx: tx.records.refusals(subjects)))
        return Spec(
            request=request,
            goal=request.goal,
            criteria=criteria_for(options.checks, [], 0),
            protected=[*ALWAYS_PROTECTED, *options.protect],
            site=start.site,
            base=base,
            snapshot=request.include_uncommitted and base != start.base,
            start=first,
            legacy=legacy,
            subjects=subjects,
            options=options,
            lineup=start.lineup,
            instructions=await self._instructions(repo, base),
            warnings=left_out_warning(request, start.checkout),
        )

    async def _inherit(self, run_id: str, repo: str) -> tuple[str, str, Legacy]:
        """The base stays, so that the whole change is judged. The user may have added to the branch."""
        key = await self._store.read(lambda tx: tx.records.find(run_id)) or ""
        earlier = await self._store.read(lambda tx: tx.records.status(key)) if key else None
        if not (earlier and earlier.ended and earlier.base and earlier.repo == repo):
            raise LoopwrightError(
                f"{run_id!r} is not an ended run of this repository. See `loopwright list`."
            )
        tip = await asyncio.to_thread(self._host.tip, repo, earlier.branch) if earlier.branch else None
        if tip:
            await self._mirrors.fetch(repo, tip)
        legacy = await self._store.read(lambda tx: tx.records.legacy(key))
        return earlier.base, tip or earlier.commit or earlier.base, legacy

    async def _instructions(self, repo: str, commit: str) -> dict[str, str]:
        found: dict[str, str] = {}
        for name in _INSTRUCTION_FILES:
            data = await self._mirrors.read(repo, commit, name) or b""
            text = clip(data.decode("utf-8-sig", errors="replace"), _LONGEST_INSTRUCTIONS)
            if text.strip() and text not in found.values():  # one is often a link to the other
                found[name] = text
        return found
