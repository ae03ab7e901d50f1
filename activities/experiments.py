"""Measures commits, and keeps the experiment log."""

import asyncio
import contextlib
from typing import Any

from loopwright.activities.runtime.defining import implements
from loopwright.activities.runtime.dependencies import SharedAdapters
from loopwright.activities.runtime.effects import Effects, Recorder
from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.git.worktrees import Worktrees
from loopwright.adapters.host.differences import obstacles_of
from loopwright.adapters.store.database import Store, Tx
from loopwright.adapters.test_reports.running import CheckRun
from loopwright.adapters.test_reports.wrapping import WrappedCheck
from loopwright.domain.common.base import Ref
from loopwright.domain.common.text import clip, one_line
from loopwright.domain.llm.routing import AUTO
from loopwright.domain.runs.requests import MAX_TEXT, AgentRequest
from loopwright.domain.runs.spec import Spec
from loopwright.domain.verify.verdicts import Verification
from loopwright.domain.workspace.environment import Workspace
from loopwright.domain.workspace.obstacles import CANNOT_PASS, describe
from loopwright.features.experiments.logic.readings import read_metric
from loopwright.features.experiments.schema import workflow as schema
from loopwright.features.experiments.schema.log import Experiment, Ideas, Metric, log_lines
from loopwright.features.experiments.schema.search import Reading, Search, SearchSettings
from loopwright.prompts import render

_LOG_ROOM = 60_000


class ExperimentActivities:
    def __init__(self, store: Store, effects: Effects, worktrees: Worktrees, mirrors: Mirrors) -> None:
        self._mirrors = mirrors
        self._store, self._effects, self._worktrees = store, effects, worktrees
        self._machine = asyncio.Lock()  # The lock is fair, so no run starves.

    @implements(schema.OPEN_SEARCH)
    async def open_search(self, run: str) -> Search:
        spec = await self._store.spec(run)
        request = _request(spec)
        fields = request.model_dump(include=set(SearchSettings.model_fields))
        sign, has_rubric = 1 if request.direction == "maximize" else -1, any(c.stage for c in spec.criteria)
        return Search(terms=SearchSettings(sign=sign, has_rubric=has_rubric, **fields), base=spec.base)

    @implements(schema.MEASURE)
    async def measure(self, workspace: Workspace) -> Reading:
        """Measure a commit. The worker measures one at a time, unless the run allows overlap."""
        spec = await self._store.spec(workspace.run)
        request = _request(spec)

        async def job(interrupted: bool) -> Recorder[Reading]:
            async with contextlib.nullcontext() if request.overlap else self._machine:
                if interrupted:
                    await self._worktrees.remove(workspace)
                ran = await self._worktrees.run_shown(
                    spec.site, workspace, request.metric, request.metric_timeout, "metric"
                )
            reading = read_metric(ran, request.metric_field, request.metric_pattern)
            if reading.fault and workspace.commit == spec.base:
                run = CheckRun(request.metric, ran, WrappedCheck(request.metric).unwrap(ran.output, {}))
                found = await obstacles_of(run, spec.site, workspace, self._worktrees, self._mirrors)
                if certain := [each for each in found if each.certain]:
                    reading.fault = f"The metric {CANNOT_PASS}: {describe(certain)}"
            return lambda _: reading

        return await self._effects.once(f"{workspace.key}/measure", workspace.key, Reading, job)

    @implements(schema.RECORD_SEARCH)
    async def record_search(self, searched: tuple[str, Search]) -> Ref:
        """Store the state of the search, and return its findings for the verifier and the user."""
        (run, search), spec = searched, await self._store.spec(searched[0])
        request = _request(spec)

        def record(tx: Tx) -> Ref:
            earlier = tx.results.get(run, Metric)
            metric = Metric(
                command=request.metric,
                protected=spec.metric_files,
                baseline=search.baseline,
                best_experiment=search.best,
                deterministic=search.exact,
                confirmation=search.confirmation,
                analysis=earlier.analysis if earlier else "",
                **request.model_dump(include={"direction", "target"}),
            )
            tx.results.put(run, metric)
            return tx.blobs.put(render("findings", **_log(tx, run)))

        return await self._store.write_in(run, record)

    @implements(schema.ENTER_EXPERIMENT)
    async def enter_experiment(self, entered: schema.LogExperimentInput) -> None:
        run, step = entered.run, entered.step
        better = max if _request(await self._store.spec(run)).direction == "maximize" else min

        def enter(tx: Tx) -> None:
            earlier_row = tx.results.get(run, Experiment, str(step.number))
            row = Experiment(**dict(earlier_row or {}) | step.model_dump(exclude={"line"}))
            row.reason, row.run = entered.reason, entered.maker or row.run
            row.measurements = entered.measurements
            for each in tx.blobs.load(entered.evidence, Verification).criteria if entered.evidence else []:
                if each.check and each.met is False and (printed := each.check.excerpt.strip()):
                    row.reason += f". It printed: {one_line(printed[-200:], 200)}"
            row.hypothesis = tx.blobs.text(entered.hypothesis) if entered.hypothesis else row.hypothesis
            if entered.combines:
                row.hypothesis = f"The gains of {step.builds_on} and {entered.combines} add up."
            if step.result != "running" and (baseline := tx.results.one(run, Metric).baseline):
                earlier = [e for e in tx.results.all(run, Experiment) if e.number < step.number]
                kept = [e.value for e in (*earlier, row) if e.result == "kept" and e.value is not None]
                row.best_value = better([baseline.mean, *kept])
            tx.results.put(run, row, str(step.number))

        await self._store.write_in(run, enter)

    @implements(schema.ASK_FOR_IDEAS)
    async def ask_for_ideas(self, asking: schema.IdeasInput) -> Ref:
        spec = await self._store.spec(asking.run)

        def ask(tx: Tx) -> Ref:
            judged = tx.blobs.load(asking.gaps, Verification).criteria if asking.gaps else []
            unmet, values = [c for c in judged if c.met is False], dict(spec) | _log(tx, asking.run)
            goal = render("propose", goal=clip(spec.goal, 20_000), asking=asking, unmet=unmet, **values)
            return tx.blobs.put(_agent(spec, goal, role="experimenter"))

        return await self._store.write_under(None, ask)

    @implements(schema.READ_IDEAS)
    async def read_ideas(self, asked: tuple[str, str]) -> list[schema.ProposedExperiment]:
        (run, experimenter), spec = asked, await self._store.spec(asked[0])
        given = {"request": spec.request, "checks": spec.options.checks, "protected": spec.protected}
        model = spec.options.model if spec.options.model != AUTO else None

        def read(tx: Tx) -> list[schema.ProposedExperiment]:
            ideas = Ideas.model_validate_json(tx.records.status(experimenter).answer or "")
            metric = tx.results.one(run, Metric)
            metric.analysis = clip(ideas.analysis, 20_000) or metric.analysis
            tx.results.put(run, metric)
            proposed = []
            for idea in ideas.experiments[: _request(spec).parallel]:
                goal = render("experiment", goal=clip(spec.goal, 20_000), idea=idea, **given)
                experiment = schema.ProposedExperiment(
                    structural=idea.kind == "structural",
                    builds_on=idea.builds_on,
                    hypothesis=tx.blobs.put(one_line(idea.hypothesis, 600)),
                    request=tx.blobs.put(_agent(spec, goal, role="maker", isolated=True, model=model)),
                )
                proposed.append(experiment)
            return proposed

        return await self._store.write_in(run, read)


def _request(spec: Spec) -> schema.OptimizeRequest:
    assert isinstance(spec.request, schema.OptimizeRequest)
    return spec.request


def _agent(spec: Spec, goal: str, **fields: Any) -> AgentRequest:
    text = clip(goal.replace("\0", ""), MAX_TEXT - 200)
    return AgentRequest(goal=text, repo=spec.site.repo, context=spec.request.context, **fields)


def _log(tx: Tx, run: str) -> dict[str, Any]:
    """Return the log's template values. A long log shortens each experiment, and leaves none out."""
    experiments = tx.results.all(run, Experiment)
    width = max(min(300, _LOG_ROOM // (2 * len(experiments) + 1) - 25), 20)
    lines = log_lines(experiments, width)
    return {"metric": tx.results.one(run, Metric), "experiments": experiments, "lines": lines}


def build_activities(shared: SharedAdapters) -> list[object]:
    return [ExperimentActivities(shared.store, shared.effects, shared.worktrees, shared.mirrors)]
