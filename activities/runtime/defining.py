"""What every activity shares: a name, a heartbeat, and a bound on retries."""

import asyncio
import functools
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.exceptions import ApplicationErrorCategory as Category

from loopwright.domain.common.errors import DiskFull, LoopwrightError, Unavailable
from loopwright.domain.common.names import Activity
from loopwright.domain.common.text import one_line
from loopwright.domain.workspace.disk import tells_of_a_full_disk

S = TypeVar("S")
A = TypeVar("A")
R = TypeVar("R")

_Method = Callable[[S, A], Coroutine[Any, Any, R]]

_MAX_ATTEMPTS = 10
_running: set[object] = set()


def implements(contract: Activity[A, R]) -> Callable[[_Method[S, A, R]], _Method[S, A, R]]:
    """Make a method the activity that `contract` names.

    Temporal retries it without limit after a worker's death, and gives up on an unexpected error after ten
    attempts. It does not retry a `LoopwrightError`. If that is an `Unavailable`, the workflow tries again.
    """

    def define(method: _Method[S, A, R]) -> _Method[S, A, R]:
        @functools.wraps(method)
        async def attempt(self: S, argument: A) -> R:
            heartbeat = asyncio.create_task(_send_heartbeats())
            _running.add(heartbeat)
            try:
                return await method(self, argument)
            except LoopwrightError as error:
                raise as_failure(error) from None
            except Exception as error:
                if isinstance(error, OSError) and tells_of_a_full_disk(str(error)):
                    raise as_failure(DiskFull(f"A disk is full: {error}. Free some space.")) from None
                if activity.info().attempt < _MAX_ATTEMPTS:
                    raise
                cause = one_line(repr(error), 500)
                message = f"{method.__name__} kept failing: {cause}. See the worker's log."
                raise ApplicationError(message, non_retryable=True) from error
            finally:
                heartbeat.cancel()
                _running.discard(heartbeat)

        attempt.contract = contract  # type: ignore[attr-defined]
        return activity.defn(name=contract.name)(attempt)

    return define


def as_failure(error: LoopwrightError) -> ApplicationError:
    """Mark an outage as benign. The SDK logs a traceback for any other failure, which would flood the log."""
    category = Category.BENIGN if isinstance(error, Unavailable) else Category.UNSPECIFIED
    return ApplicationError(str(error), type=error.failure_type, non_retryable=True, category=category)


def activities_of(holder: object) -> list[Callable[..., Any]]:
    return [getattr(holder, name) for name, each in vars(type(holder)).items() if hasattr(each, "contract")]


async def _send_heartbeats() -> None:
    """Use a timer, because healthy work can be silent. Slow down under load, to spare the server."""
    while True:
        await asyncio.sleep(min(1 + len(_running) / 100, 2.5))
        activity.heartbeat()
