"""Runs a command at any commit, with that commit's dependencies, to see which tests fail."""

import asyncio
from dataclasses import replace

from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.git.worktrees import Worktrees
from loopwright.adapters.host.differences import obstacles_of
from loopwright.adapters.sandbox.grants import secrets_of
from loopwright.adapters.test_reports.running import CheckRun
from loopwright.adapters.test_reports.wrapping import WrappedCheck, pytest_refused
from loopwright.domain.common.base import format_duration
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.secrets import mask
from loopwright.domain.runs.spec import Spec
from loopwright.domain.verify.checks import CheckResult, why_unrunnable
from loopwright.domain.verify.guard.results import ExecutedTests
from loopwright.domain.workspace.environment import CommandResult, Workspace
from loopwright.domain.workspace.obstacles import blame
from loopwright.features.triage.io.ci_reports import messages_in
from loopwright.features.triage.logic.commands import with_pytest_options
from loopwright.features.triage.logic.logs import MOST_FAILURES, read_log
from loopwright.features.triage.logic.matching import with_logged
from loopwright.features.triage.logic.survey import QUICK_SECONDS, WHOLE, ObservedRun
from loopwright.features.triage.schema.workflow import TriageRequest

_ONLY_IN_THE_SANDBOX = ("port", "socket", "file", "variable", "program")


class Reruns:
    def __init__(self, worktrees: Worktrees, mirrors: Mirrors) -> None:
        self._worktrees, self._mirrors = worktrees, mirrors

    async def observe(self, spec: Spec, workspace: Workspace, command: str) -> ObservedRun:
        """A command that cannot run is the user's error at the base commit, and evidence at any other."""
        try:
            return await self._observe(spec, workspace, command)
        except LoopwrightError:
            if workspace.commit == spec.base:
                raise
            return ObservedRun(succeeded=False, unrunnable=True)

    async def _observe(self, spec: Spec, workspace: Workspace, command: str) -> ObservedRun:
        site, timeout = spec.site, spec.options.check_timeout
        if workspace.commit != spec.base:
            # `setup` runs again if this commit's dependency files differ.
            site = site.at(workspace.commit)
            site.installs_of = f"{workspace.run}-{workspace.commit}"
        check = with_pytest_options(command, ["--continue-on-collection-errors"])
        wrapped = WrappedCheck(check, spec.options.test_report)
        await self._worktrees.restore(site, workspace)
        async with self._worktrees.progress.showing(workspace.run, command, until=wrapped.marker) as shown:
            ran = await self._worktrees.run(site, workspace, wrapped.script, timeout, watch=shown)
            if pytest_refused(ran.output):
                script = replace(wrapped, pytest=False).script
                ran = await self._worktrees.run(site, workspace, script, timeout, watch=shown)
        if workspace.commit == spec.base and _is_the_only_evidence(spec):
            run = CheckRun(
                command, ran, await asyncio.to_thread(wrapped.unwrap, ran.output, secrets_of(site))
            )
            found = await obstacles_of(run, site, workspace, self._worktrees, self._mirrors)
            if why := blame(
                command, (each for each in found if each.kind in _ONLY_IN_THE_SANDBOX), spec.goal
            ):
                raise LoopwrightError(why)
        return await asyncio.to_thread(_read, spec, command, wrapped, ran)


def _is_the_only_evidence(spec: Spec) -> bool:
    """With a report from CI, a lack that shows here too may be the very finding."""
    request = spec.request
    assert isinstance(request, TriageRequest)
    return not (request.log or request.junit or request.context or spec.options.run_anyway)


def _read(spec: Spec, command: str, wrapped: WrappedCheck, ran: CommandResult) -> ObservedRun:
    secrets = secrets_of(spec.site)
    seen = wrapped.unwrap(ran.output, secrets)
    cases, log = seen.report.cases, read_log(seen.output)
    tests, status = None if cases is None else ExecutedTests.of(cases), ran.exit_code or seen.hidden_status
    succeeded = status == 0 and not ran.timed_out
    messages = {} if succeeded else log.messages
    if tests:
        reported = messages_in(seen.report)
        failing = {test: reported.get(test, "") for test in tests.failing}
        logged = dict(list(messages.items())[:MOST_FAILURES])
        messages = with_logged(failing, tests.outcomes, logged, seen.report.finished)
        if len(messages) == 1:
            messages = {test: text or log.tail for test, text in messages.items()}
    if not (messages or cases):
        facts = ran.model_dump(exclude={"output"}) | {"exit_code": status, "not_found": seen.not_found}
        if why := why_unrunnable(CheckResult(command=command, excerpt=log.tail, output="", **facts), ""):
            raise LoopwrightError(why)
    if ran.timed_out:
        messages[WHOLE] = f"Error: it timed out after {format_duration(spec.options.check_timeout)}."
    elif not (succeeded or messages):
        messages[WHOLE] = f"It ended with exit status {status}.\n{log.tail}"
    return ObservedRun(
        succeeded=succeeded,
        slow=ran.seconds > QUICK_SECONDS,
        timed_out=ran.timed_out,
        tests=tests,
        messages={test: mask(text, secrets.values()) for test, text in messages.items()},
    )
