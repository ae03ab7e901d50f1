"""Putting results together on one tip, as a run that lands them is pinned."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from loopwright.adapters.git.landing import is_merged
from loopwright.domain.errors import LoopwrightError
from loopwright.domain.landing import check_landable, conflict, take_rules
from loopwright.domain.specs import Spec
from loopwright.domain.status import RunStatus
from loopwright.domain.text import one_line

if TYPE_CHECKING:
    from loopwright.adapters.git.mirror import Mirrors
    from loopwright.adapters.host import Host
    from loopwright.adapters.store.database import Store


async def combine(spec: Spec, ids: list[str], store: Store, mirrors: Mirrors, host: Host) -> None:
    """Make the spec start on the merge of these runs' branches, and judge it by all their rules."""
    repo, spec.base = spec.site.repo, spec.start
    results, answers, changed = [], [], dict[str, list[str]]()
    for run_id in dict.fromkeys(ids):
        key, run = await _result(store, run_id)
        check_landable(run, spec.site.origin)
        result = await store.spec(key)
        # The user may have added to the branch, or deleted it.
        commit = await asyncio.to_thread(host.tip, repo, run.branch or "") or run.commit or result.start
        await mirrors.fetch(repo, commit)
        if await asyncio.to_thread(is_merged, repo, result.base, commit, spec.base):
            raise LoopwrightError(f"{run_id} is merged already. Leave it out.")
        spec.start, files = await mirrors.merge(repo, spec.start, commit, f"Land {one_line(run_id, 200)}\n")
        if files:
            raise conflict(run_id, files, changed)
        changed[run_id] = await mirrors.changed(repo, result.base, commit)
        results.append(result)
        answers += [f"Of {run_id}:\n{run.answer}"] if run.answer else []
    take_rules(spec, results)
    if answers:
        spec.legacy.submission = await store.write(lambda tx: tx.blobs.put("\n\n".join(answers)))


async def _result(store: Store, run_id: str) -> tuple[str, RunStatus]:
    if not (key := await store.read(lambda tx: tx.records.find(run_id))):
        raise LoopwrightError(f"There is no run {run_id!r} in this home. `loopwright list` shows them.")
    run = await store.read(lambda tx: tx.records.status(key))
    if run.kind == "optimize" and (log := (await store.read(lambda tx: tx.records.legacy(key))).submission):
        run.answer = await store.read(lambda tx: tx.blobs.text(log))  # its rubric may be about the log
    return key, run
