"""Runs a check with its test reports switched on, and makes its result."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass, replace

from loopwright.adapters.test_reports.wrapping import Unwrapped, WrappedCheck, pytest_refused
from loopwright.domain.common.base import Ref
from loopwright.domain.verify.checks import CheckResult
from loopwright.domain.verify.guard.results import ExecutedTests, TestCounts
from loopwright.domain.verify.output import excerpt
from loopwright.domain.workspace.environment import CommandResult

_EXCERPT = 8000


@dataclass(frozen=True)
class CheckRun:
    command: str
    ran: CommandResult
    seen: Unwrapped

    @property
    def tests(self) -> ExecutedTests | None:
        cases = self.seen.report.cases
        return None if cases is None else ExecutedTests.of(cases)

    def failures(self, exempt: Collection[str] = ()) -> dict[str, str]:
        """Map each failing test that is not exempt to its message, and "" to any output that must explain."""
        ran, seen, tests = self.ran, self.seen, self.tests
        failing = tests.failing if tests else []
        messages = {test: seen.report.messages.get(test, "") for test in failing if test not in exempt}
        failed_otherwise = not failing and (ran.exit_code or seen.hidden_status or ran.timed_out)
        # A runner that reports a failure without its message has printed it.
        if failed_otherwise or not all(messages.values()):
            messages[""] = seen.output
        return {} if ran.lacked_room else messages

    def result(self, output: Ref = "") -> CheckResult:
        """`output` refers to the whole output, if that is stored."""
        seen, cases = self.seen, self.seen.report.cases
        return CheckResult(
            command=self.command,
            excerpt=excerpt(seen.output, _EXCERPT, output),
            output=output,
            lacked_room=self.ran.lacked_room,
            cpu_seconds=round(seen.cpu_seconds, 2),
            hidden_status=seen.hidden_status,
            not_found=seen.not_found[:20],
            unfinished=not seen.report.finished,
            tests=None if cases is None else TestCounts.of(cases),
            **self.ran.model_dump(include={"exit_code", "timed_out", "seconds"}),
        )


async def run_check(
    wrapped: WrappedCheck, shell: Callable[[str], Awaitable[CommandResult]], secrets: Mapping[str, str]
) -> CheckRun:
    ran = await shell(wrapped.script)
    seen = await asyncio.to_thread(wrapped.unwrap, ran.output, secrets)
    if wrapped.pytest and pytest_refused(seen.output):
        return await run_check(replace(wrapped, pytest=False), shell, secrets)
    if ran.lacked_room and str(ran.no_room) not in seen.output:  # It was stopped amid its reports.
        seen = replace(seen, output=f"{seen.output}[{ran.no_room}]\n")
    return CheckRun(wrapped.check, ran, seen)
