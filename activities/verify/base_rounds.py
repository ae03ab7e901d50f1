"""Shares the rounds of a base commit's checks between the runs of one host, so that each is run once."""

import asyncio
import re
from collections import OrderedDict

from loopwright.activities.runtime.dependencies import SharedAdapters
from loopwright.activities.verify.check_runner import CheckRunner, with_its_stop
from loopwright.adapters.host.kept_checks import KeptCheck, KeptChecks, KeptRound, environment_digest
from loopwright.adapters.store.database import Tx
from loopwright.domain.common.text import digest
from loopwright.domain.runs.spec import Spec
from loopwright.domain.verify import schema
from loopwright.domain.verify.checks import CheckResult

Outputs = dict[str, schema.CheckOutput]

_RUNS_REMEMBERED = 256
_READS_HISTORY = re.compile(r"\bgit\b")


def is_shared(spec: Spec, checking: schema.CheckContext) -> bool:
    """Tell whether another run on the same files would see the same. Trials and forks share nothing."""
    site, criteria = spec.site, [each for each in spec.criteria if each.id in checking.criteria]
    varies = any(each.measured or _READS_HISTORY.search(each.command or "") for each in criteria)
    return checking.reuses and site.is_self_contained and not (varies or site.sealed or site.stranger_run)


class BaseRounds:
    """A round is kept whole, since one check may need what the one before it has built."""

    def __init__(self, shared: SharedAdapters, runner: CheckRunner) -> None:
        self._store, self._mirrors, self._worktrees = shared.store, shared.mirrors, shared.worktrees
        self._runner, self._kept = runner, KeptChecks(shared.settings.home)
        self._conditions: OrderedDict[str, str] = OrderedDict()
        self._under_way: dict[str, asyncio.Future[bool]] = {}
        """Each future tells whether the run that took the round on has seen it through."""

    async def has(self, spec: Spec, checking: schema.CheckContext) -> bool:
        if not is_shared(spec, checking):
            return False
        return bool(await asyncio.to_thread(self._kept.get, await self._key(spec, checking)))

    async def outputs(self, spec: Spec, checking: schema.CheckContext) -> Outputs:
        """Take the round that is kept, or that another run is measuring, or else measure it."""
        key = await self._key(spec, checking)
        if key in self._under_way:
            async with self._runner.showing(spec, checking, checking.criteria[0]):
                # If that run is stopped, one of those that wait takes over. If its round cannot be kept,
                # each measures its own.
                while (other := self._under_way.get(key)) and not await asyncio.shield(other):
                    pass
        ended = self._under_way[key] = asyncio.Future()
        outputs: Outputs = {}
        try:
            if kept := await asyncio.to_thread(self._kept.get, key):
                outputs = await self._store.write_under(None, _take, spec, checking, kept)
            else:
                outputs = await self._measure(spec, checking, key)
            return outputs
        finally:
            ended.set_result(bool(outputs))
            if self._under_way.get(key) is ended:
                del self._under_way[key]

    async def _measure(self, spec: Spec, checking: schema.CheckContext, key: str) -> Outputs:
        outputs: Outputs = {}
        for name in checking.criteria:
            outputs[name] = output = await self._runner.run(spec, checking, name)
            if output.unrunnable and name != checking.criteria[-1]:
                # The run may end here, so it must not wait for the other checks first.
                return outputs
        if all(output.is_repeatable for output in outputs.values()):
            kept = await self._store.read(_copy, checking.workspace.run, outputs)
            await asyncio.to_thread(self._kept.put, key, kept)
        return outputs

    async def _key(self, spec: Spec, checking: schema.CheckContext) -> str:
        run, options = checking.workspace.run, spec.options
        if run not in self._conditions:
            site = spec.site.for_checks(checking.beside_a_maker)
            _, launch = await self._worktrees.enter(site, checking.workspace)
            environment = await asyncio.to_thread(environment_digest, site, launch)
            rules = options.allow_failing, options.check_timeout, options.test_report
            self._conditions[run] = digest(
                await self._mirrors.tree(site.mirror, spec.base), environment, rules
            )
            if len(self._conditions) > _RUNS_REMEMBERED:
                self._conditions.popitem(last=False)
        commands = {each.id: each.command for each in spec.criteria}
        return digest(self._conditions[run], [commands[name] for name in checking.criteria], checking.rerun)


def _copy(tx: Tx, run: str, outputs: Outputs) -> KeptRound:
    results = [tx.blobs.load(output.result, CheckResult) for output in outputs.values()]
    checks = [
        KeptCheck(result=each, texts=[tx.blobs.text(ref) for ref in (each.output, each.executed) if ref])
        for each in results
    ]
    return KeptRound(run=run, checks=checks)


def _take(tx: Tx, spec: Spec, checking: schema.CheckContext, kept: KeptRound) -> Outputs:
    outputs = {}
    for name, check in zip(checking.criteria, kept.checks, strict=True):
        for text in check.texts:
            tx.blobs.put(text)
        check.result.kept = kept.run != checking.workspace.run
        outputs[name] = with_its_stop(spec, checking, check.result, tx.blobs.put(check.result))
    return outputs
