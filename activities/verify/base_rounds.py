"""Shares the rounds of a base commit's checks between the runs of one host, so that each is run once."""

import asyncio
import re
import time
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path

from loopwright.activities.runtime.dependencies import SharedAdapters
from loopwright.activities.verify.check_runner import CheckRunner, with_its_stop
from loopwright.adapters.host.kept_checks import (
    KeptCheck,
    KeptChecks,
    KeptRound,
    check_environment,
    last_edit,
)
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


@dataclass
class _Conditions:
    """What one run's rounds rest on, apart from their commands."""

    digest: str
    installed: list[Path]
    edited_at: float | None = None
    """This takes a search of all that is installed, so it is only found once a kept round is to be used."""


class BaseRounds:
    """A round is kept whole, since one check may need what the one before it has built."""

    def __init__(self, shared: SharedAdapters, runner: CheckRunner) -> None:
        self._store, self._mirrors, self._worktrees = shared.store, shared.mirrors, shared.worktrees
        self._runner, self._kept = runner, KeptChecks(shared.settings.home)
        self._conditions: OrderedDict[str, _Conditions] = OrderedDict()
        self._under_way: dict[str, asyncio.Future[bool]] = {}
        """Each future tells whether the run that took the round on has seen it through."""

    async def has(self, spec: Spec, checking: schema.CheckContext) -> bool:
        return is_shared(spec, checking) and bool(await self._kept_round(spec, checking))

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
            if kept := await self._kept_round(spec, checking):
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
        began = time.time()
        for name in checking.criteria:
            outputs[name] = output = await self._runner.run(spec, checking, name)
            if output.unrunnable and name != checking.criteria[-1]:
                # The run may end here, so it must not wait for the other checks first.
                return outputs
        if all(output.is_repeatable for output in outputs.values()):
            kept = await self._store.read(_copy, checking.workspace.run, began, outputs)
            await asyncio.to_thread(self._kept.put, key, kept)
        return outputs

    async def _kept_round(self, spec: Spec, checking: schema.CheckContext) -> KeptRound | None:
        kept = await asyncio.to_thread(self._kept.get, await self._key(spec, checking))
        if not kept or kept.run == checking.workspace.run:
            return kept
        conditions = await self._conditions_of(spec, checking)
        if conditions.edited_at is None:
            conditions.edited_at = await asyncio.to_thread(last_edit, conditions.installed)
        return kept if conditions.edited_at < kept.began else None

    async def _key(self, spec: Spec, checking: schema.CheckContext) -> str:
        conditions = await self._conditions_of(spec, checking)
        commands = {each.id: each.command for each in spec.criteria}
        return digest(conditions.digest, [commands[name] for name in checking.criteria], checking.rerun)

    async def _conditions_of(self, spec: Spec, checking: schema.CheckContext) -> _Conditions:
        run, options = checking.workspace.run, spec.options
        if run not in self._conditions:
            site = spec.site.for_checks(checking.beside_a_maker)
            _, launch = await self._worktrees.enter(site, checking.workspace)
            environment = await asyncio.to_thread(check_environment, site, launch)
            tree = await self._mirrors.tree(site.mirror, spec.base)
            rules = options.allow_failing, options.check_timeout, options.test_report
            self._conditions[run] = _Conditions(digest(tree, environment.digest, rules), environment.folders)
            if len(self._conditions) > _RUNS_REMEMBERED:
                self._conditions.popitem(last=False)
        return self._conditions[run]


def _copy(tx: Tx, run: str, began: float, outputs: Outputs) -> KeptRound:
    results = [tx.blobs.load(output.result, CheckResult) for output in outputs.values()]
    checks = [
        KeptCheck(result=each, texts=[tx.blobs.text(ref) for ref in (each.output, each.executed) if ref])
        for each in results
    ]
    return KeptRound(run=run, began=began, checks=checks)


def _take(tx: Tx, spec: Spec, checking: schema.CheckContext, kept: KeptRound) -> Outputs:
    outputs = {}
    for name, check in zip(checking.criteria, kept.checks, strict=True):
        for text in check.texts:
            tx.blobs.put(text)
        check.result.kept = kept.run != checking.workspace.run
        outputs[name] = with_its_stop(spec, checking, check.result, tx.blobs.put(check.result))
    return outputs
