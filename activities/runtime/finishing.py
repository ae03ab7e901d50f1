"""Finishes a run's commits, and pins how the repository's own are written."""

from loopwright.activities.runtime.defining import implements
from loopwright.activities.runtime.dependencies import SharedAdapters
from loopwright.adapters.git.commits import read_style
from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.git.reading import short_diff
from loopwright.adapters.host.finishing import Finisher, Plan
from loopwright.domain.commits.messages import split_message
from loopwright.domain.common.base import Ref
from loopwright.domain.common.text import clip
from loopwright.domain.runs import schema
from loopwright.domain.runs.spec import Spec

_MOST_WRITTEN = 10
_LONGEST_DIFF = 24_000


class FinishingActivities:
    def __init__(self, shared: SharedAdapters) -> None:
        self._store, self._mirrors, self._secrets = shared.store, shared.mirrors, shared.secrets

    @implements(schema.FINISH)
    async def finish(self, request: schema.FinishInput) -> schema.Finished:
        """Make the result's commits. If messages are missing and a model may write them, only say which."""
        spec, work = await self._store.spec(request.run), request.work
        finisher = Finisher(self._store, self._mirrors, request.run, spec, self._secrets(spec.site))
        if await finisher.rewrite_of(work.commit):
            return await finisher.finish(work)
        words = {
            draft: split_message(await self._store.text(ref))[1] for draft, ref in request.written.items()
        }
        plan = await finisher.plan(work, words)
        if request.may_ask and spec.options.describe_commits and plan.unwritten:
            return schema.Finished(commit=work.commit, unwritten=await self._diffs(spec, plan))
        return await finisher.finish(work, plan)

    async def _diffs(self, spec: Spec, plan: Plan) -> dict[str, Ref]:
        diffs = {}
        for step in plan.unwritten[:_MOST_WRITTEN]:
            before = plan.trees_before[step.source.id]
            diff = await self._mirrors.compare(spec.site.repo, before, step.tree, short_diff)
            diffs[step.source.id] = await self._store.put(clip(diff, _LONGEST_DIFF))
        return diffs


async def pin_commit_style(spec: Spec, mirrors: Mirrors) -> None:
    own = None if spec.site.stranger_run else spec.site.repo
    spec.commit_style = await mirrors.compare(
        spec.site.repo, spec.base, spec.base, lambda git, base, _: read_style(git, base, own)
    )
