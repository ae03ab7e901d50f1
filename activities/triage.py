"""Gathers the evidence on CI failures, and records what follows from it."""

import asyncio
from pathlib import Path

from loopwright.activities.runtime.defining import implements
from loopwright.activities.runtime.dependencies import SharedAdapters
from loopwright.activities.runtime.effects import Recorder
from loopwright.adapters.git.command import Git
from loopwright.adapters.git.reading import file_tree
from loopwright.adapters.host.finishing import Finisher
from loopwright.adapters.store.database import Tx
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.secrets import mask
from loopwright.domain.common.text import clip, plural, slug
from loopwright.domain.runs.requests import MAX_TEXT, MOST_CHECKS, GoalRequest
from loopwright.domain.runs.schema import ChildTask
from loopwright.domain.runs.spec import Spec
from loopwright.domain.workspace.environment import Workspace
from loopwright.features.memory.io.repository import MemoryRepository
from loopwright.features.memory.io.writer import MemoryWriter, today
from loopwright.features.triage.io.ci_reports import read_ci
from loopwright.features.triage.io.history import dependency_change, first_parents, good_commit
from loopwright.features.triage.io.reruns import Reruns
from loopwright.features.triage.logic import digest, verdicts
from loopwright.features.triage.logic.commands import usual_checks, without_fail_fast
from loopwright.features.triage.logic.inquiry import Investigation, inquiries
from loopwright.features.triage.logic.logs import CiReport
from loopwright.features.triage.logic.survey import ObservedRun, Survey
from loopwright.features.triage.schema import workflow as schema
from loopwright.features.triage.schema.findings import TriageFinding
from loopwright.prompts import render


class TriageActivities:
    def __init__(self, shared: SharedAdapters) -> None:
        self._store, self._effects, self._mirrors = shared.store, shared.effects, shared.mirrors
        self._reruns = Reruns(shared.worktrees, shared.mirrors)
        self._repository = MemoryRepository(shared.store)
        self._writer = MemoryWriter(shared.store, self._repository, shared.secrets)

    @implements(schema.SURVEY_FAILURES)
    async def survey_failures(self, workspace: Workspace) -> schema.SurveyResult:
        """Run the checks and cluster the failures. A quick check is repeated, since a flake can pass once."""
        spec = await self._store.spec(workspace.run)
        request = spec.request
        assert isinstance(request, schema.TriageRequest)
        survey = Survey(runs={}, reported=await asyncio.to_thread(self._reported, spec, request))
        line = await self._first_parents(spec, request)
        for number, check in enumerate(await self._checks(spec, survey.reported)):
            runs = survey.runs[check] = []
            while not runs or (
                len(runs) <= spec.options.flaky_reruns and not (runs[-1].slow or runs[-1].timed_out)
            ):
                runs.append(
                    await self._once(spec, workspace, f"{number}/{len(runs)}", without_fail_fast(check))
                )
        found, notes = await asyncio.to_thread(
            inquiries, survey, line, bool(request.last_good), request.reruns
        )
        leads = [await self._store.write_under(None, _lead, each) for each in found]
        return schema.SurveyResult(leads=leads, left_out=await self._store.put(schema.LeftOut(notes=notes)))

    @implements(schema.PROBE_FAILURE)
    async def probe_failure(self, probe: schema.ProbeInput) -> schema.InvestigationRef:
        workspace, spec = probe.workspace, await self._store.spec(probe.workspace.run)
        inquiry = await self._store.load(probe.inquiry, Investigation)
        trial, repo = inquiry.next_trial(), spec.site.repo
        assert trial
        if trial.purpose == "history":
            await self._mirrors.fetch(repo, trial.commit)
        runs = [await self._once(spec, workspace, str(n), each) for n, each in enumerate(trial.commands)]
        while inquiry.needs_rerun(trial, runs):
            runs.append(await self._once(spec, workspace, str(len(runs)), trial.commands[0]))
        inquiry.record(trial, runs)
        if between := inquiry.suspects():
            onto, mirror = spec.base if inquiry.last_good else None, self._mirrors.path(repo)
            inquiry.change = await asyncio.to_thread(dependency_change, mirror, *between, onto)
        return await self._store.write_under(None, _lead, inquiry)

    @implements(schema.DECIDE_ON_FAILURE)
    async def decide_on_failure(self, request: schema.DecideInput) -> schema.TriageDecision:
        """Classify a failure. A bug or dependency gets a goal, unless a rollback fixes it with no model."""
        run, spec = request.run, await self._store.spec(request.run.key)
        inquiry = await self._store.load(request.inquiry, Investigation)
        finding, name = verdicts.finding(inquiry), f"fix-{request.name}"
        if commit := verdicts.rollback(inquiry):
            await asyncio.to_thread(self._mirrors.keep, spec.site.repo, commit)
            finisher = Finisher(self._store, self._mirrors, run.key, spec)
            branch = await finisher.finish_beside(run.id, commit, f"rollback-{request.name}")
            finding = digest.after_rollback(finding, branch)

        def record(tx: Tx) -> schema.TriageDecision:
            headline = f"{finding.kind}: {digest.subject(finding)}"
            decided = schema.TriageDecision(finding=tx.blobs.put(finding), headline=headline)
            if finding.action == "not_fixed":
                goal = tx.blobs.put(_fix(spec, inquiry, finding))
                decided.ticket = ChildTask(name=name, kind="goal", request=goal, phase="fix", publish=True)
            return decided

        return await self._store.write_under(None, record)

    @implements(schema.CONCLUDE_TRIAGE)
    async def conclude_triage(self, request: schema.ConcludeInput) -> schema.TriageConclusion:
        fired = (await self._store.spec(request.run.key)).request.fired
        open_fixes = fired.open_fixes if fired else []

        def conclude(tx: Tx) -> schema.TriageConclusion:
            findings, notes = [], tx.blobs.load(request.left_out, schema.LeftOut).notes
            if request.missing:
                notes.append(f"{plural(request.missing, 'cluster')}, since the run ended early.")
            for each in request.decided:
                finding = tx.blobs.load(each.finding, TriageFinding)
                findings.append(digest.after_fix(finding, each.fix) if each.fix else finding)
            ref = tx.blobs.put(digest.digest_of(findings, notes))
            ending = digest.triage_ending(findings, notes, open_fixes)
            return schema.TriageConclusion(digest=ref, ending=ending)

        return await self._store.write_under(None, conclude)

    @implements(schema.REMEMBER_FAILURES)
    async def remember_failures(self, run: str) -> None:
        spec = await self._store.spec(run)
        status = await self._store.status(run)
        memory = await self._repository.read(spec.place)
        edits = digest.memory_edits(status.failures, memory, status.id, today())
        await self._writer.write(run, "triage", edits)

    def _reported(self, spec: Spec, request: schema.TriageRequest) -> CiReport | None:
        reported, secrets = read_ci(request, Path(spec.site.repo)), self._writer.secrets(spec.site)
        if reported:
            reported.tail = mask(reported.tail, secrets)
            reported.messages = {
                mask(test, secrets): mask(text, secrets) for test, text in reported.messages.items()
            }
        return reported

    async def _first_parents(self, spec: Spec, request: schema.TriageRequest) -> list[str]:
        repo = spec.site.repo
        good = request.last_good and await asyncio.to_thread(good_commit, repo, request.last_good, spec.base)
        return await asyncio.to_thread(first_parents, self._mirrors.path(repo), spec.base, good)

    async def _checks(self, spec: Spec, reported: CiReport | None) -> list[str]:
        if spec.options.checks or not reported:
            return list(dict.fromkeys(spec.options.checks))

        def guess(git: Git, base: str, _: str) -> list[str]:
            return usual_checks(reported.runners, file_tree(git, base), spec.site.folder)

        checks = await self._mirrors.compare(spec.site.repo, spec.base, spec.base, guess)
        if reported.messages and not checks:
            raise LoopwrightError(
                "The report does not show what runs these tests. Give the command with --check."
            )
        return checks if reported.messages else []

    async def _once(self, spec: Spec, workspace: Workspace, name: str, command: str) -> ObservedRun:
        async def job(_interrupted: bool) -> Recorder[ObservedRun]:
            observed = await self._reruns.observe(spec, workspace, command)
            return lambda _: observed

        return await self._effects.once(f"{workspace.key}/{name}", workspace.key, ObservedRun, job)


def _lead(tx: Tx, inquiry: Investigation) -> schema.InvestigationRef:
    trial = inquiry.next_trial()
    return schema.InvestigationRef(inquiry=tx.blobs.put(inquiry), commit=trial.commit if trial else None)


def _fix(spec: Spec, inquiry: Investigation, finding: TriageFinding) -> GoalRequest:
    """Make the goal of a fix. Test output goes in the context, because a goal is read for criteria."""
    checks, may_fail = verdicts.proof_of_fix(inquiry)
    name = slug(finding.tests[0].rpartition("::")[2]) if finding.tests else ""
    evidence = render("triage_evidence", finding=finding, message=inquiry.cluster.message)
    return GoalRequest(
        goal=render("triage_fix", kind=finding.kind, name=name),
        context=clip(evidence, MAX_TEXT // 2),
        repo=spec.site.repo,
        checks=checks[:MOST_CHECKS],
        allow_failing=may_fail,
    )


def build_activities(shared: SharedAdapters) -> list[object]:
    return [TriageActivities(shared)]
