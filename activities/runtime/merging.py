"""Merges results for `land`, and describes any merge's conflicts as a goal."""

import asyncio
import shlex

from loopwright.activities.runtime.defining import implements
from loopwright.adapters.git.landing import is_merged
from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.host.kinds import run_kind
from loopwright.adapters.host.machine import Host
from loopwright.adapters.store.database import Store
from loopwright.domain.common.base import Ref
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import one_line
from loopwright.domain.runs import schema
from loopwright.domain.runs.context import PendingMerge
from loopwright.domain.runs.landing import check_landable, take_rules
from loopwright.domain.runs.requests import within_limit
from loopwright.domain.runs.spec import Spec
from loopwright.domain.runs.status import RunStatus
from loopwright.features.fanout.schema import Plan
from loopwright.prompts import render


class ConflictActivities:
    def __init__(self, store: Store) -> None:
        self._store = store

    @implements(schema.ASK_TO_RESOLVE)
    async def ask_to_resolve(self, conflict: schema.Conflict) -> Ref:
        spec = await self._store.spec(conflict.run)
        files = shlex.join(f"./{name}" for name in conflict.files)
        no_markers = f"! cat {files} 2>/dev/null | grep -E '^(<{{7}}|>{{7}}) '"
        checks = within_limit([no_markers, *await self._checks_of_the_merged(spec, conflict)])
        goal = render("conflict", merged=conflict.piece, files=conflict.files)
        return await self._store.put(spec.part(goal, checks=checks))

    async def _checks_of_the_merged(self, spec: Spec, conflict: schema.Conflict) -> list[str]:
        """The checks of the whole may need results that are still to be merged."""
        if conflict.plan:
            plan = await self._store.load(conflict.plan, Plan)
            return next(piece.checks for piece in plan.pieces if piece.id == conflict.piece)
        if spec.request.kind == "verify":
            spec = await self._store.spec((await _result(self._store, conflict.piece))[0])
        elif not spec.legacy.accepted:  # They did not pass before the merge either.
            return []
        return [each.command for each in spec.criteria if each.command and not each.measured]


async def merge_results_into(spec: Spec, ids: list[str], store: Store, mirrors: Mirrors, host: Host) -> None:
    """Make the spec start on the merge of these runs' branches, and judge it by all their rules.

    From the first conflict on, the merges are left to the workflow.
    """
    repo, spec.base = spec.site.repo, spec.start
    results, answers = [], []
    for key, run in dict([await _result(store, run_id) for run_id in ids]).items():
        check_landable(run, spec.site.origin)
        result = await store.later_spec(key)
        # The user may have added to the branch, or deleted it.
        commit = await asyncio.to_thread(host.tip, repo, run.branch or "") or run.commit or result.start
        if run.continued_by:  # The branch has gone on to work that failed.
            found = (await store.spec(await store.find_begun_run(run.continued_by) or key)).adds_to
            commit = (found and found.commit) or run.commit or commit
            spec.warnings.append(f"{run.continued_by} is not verified, so {run.id} lands without its work.")
        await mirrors.fetch(repo, commit)
        was_edited_in = run.fate == "edited" and spec.request.base in (None, "HEAD")
        if was_edited_in or await asyncio.to_thread(is_merged, repo, result.base, commit, spec.base):
            raise LoopwrightError(f"{run.id} is merged already. Leave it out.")
        merged, conflicts = await mirrors.merge(repo, spec.start, commit, f"Land {one_line(run.id, 200)}\n")
        if conflicts or spec.merges:
            spec.merges.append(PendingMerge(commit=commit, label=run.id))
        else:
            spec.start = merged
        results.append(result)
        answers += [f"Of {run.id}:\n{run.answer}"] if run.answer else []
    take_rules(spec, results)
    if answers:
        spec.legacy.submission = await store.put("\n\n".join(answers))


async def _result(store: Store, run_id: str) -> tuple[str, RunStatus]:
    if not (key := await store.find_run(run_id)):
        raise LoopwrightError(f"There is no run {run_id!r} in this home. `loopwright list` shows them.")
    key = await store.revision_to_land(key)
    run = await store.status(key)
    submission = (await store.inherited(key)).submission
    run.answer = run_kind(run.kind).answer_to_judge(run, await store.text(submission) if submission else None)
    return key, run
