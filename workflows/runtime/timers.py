"""Waits with a time limit, in a way that replays on every version of Python.

The SDK's own `wait_condition(timeout=...)` is built on `asyncio.wait_for`, which wakes its caller a pass or
two of the event loop later on Python 3.11 than on 3.12. That changes the order of a workflow's commands, so
a history from one version does not replay on the other.
"""

import asyncio
import contextlib
import sys
from collections.abc import Callable

from temporalio import workflow

from_another_python: set[str] = set()
"""The run ids of 0.1.0's workflows that failed to replay in this Python's order. The worker fills it."""


async def wait_until(condition: Callable[[], bool], seconds: float | None, summary: str) -> None:
    """Return once the condition holds, or the time has passed."""
    if seconds is None:
        await workflow.wait_condition(condition)
    elif workflow.patched("wait-alike-on-every-python"):
        timer = asyncio.create_task(workflow.sleep(seconds, summary=summary))
        try:
            await workflow.wait_condition(lambda: condition() or timer.done())
        finally:
            timer.cancel()
    else:
        await _wait_as_the_sdk_did(condition, seconds)


async def _wait_as_the_sdk_did(condition: Callable[[], bool], seconds: float) -> None:
    """A history of 0.1.0 does not say which Python wrote it. It was this one, unless a replay has failed."""
    on_3_11 = (sys.version_info < (3, 12)) != (workflow.info().run_id in from_another_python)
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            try:
                await workflow.wait_condition(condition)
            except asyncio.CancelledError:
                await _let_pass(2 if on_3_11 else 0)
                raise
            await _let_pass(1 if on_3_11 else 0)


async def _let_pass(passes: int) -> None:
    for _ in range(passes):
        await asyncio.sleep(0)
