"""What every activity shares: a name, a heartbeat, and a bound on retries."""

import asyncio
import functools
from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec, TypeVar

from temporalio import activity
from temporalio.exceptions import ApplicationError

from loopwright.domain.common.errors import LoopwrightError, Moved, Unavailable
from loopwright.domain.common.text import one_line

P = ParamSpec("P")
R = TypeVar("R")

_MAX_ATTEMPTS = 10
_running: set[object] = set()


def durable(method: Callable[P, Coroutine[Any, Any, R]]) -> Callable[P, Coroutine[Any, Any, R]]:
    """Define an activity. A dead worker's are retried for ever; one that keeps raising is not."""

    @functools.wraps(method)
    async def attempt(*args: P.args, **kwargs: P.kwargs) -> R:
        pulse = asyncio.create_task(_beat())
        _running.add(pulse)
        try:
            return await method(*args, **kwargs)
        except Unavailable:
            raise
        except LoopwrightError as error:
            kind = Moved if isinstance(error, Moved) else LoopwrightError
            raise ApplicationError(str(error), type=kind.__name__, non_retryable=True) from None
        except Exception as error:
            if activity.info().attempt < _MAX_ATTEMPTS:
                raise
            message = f"{method.__name__} kept failing: {one_line(repr(error), 500)}. See the worker's log."
            raise ApplicationError(message, non_retryable=True) from error
        finally:
            pulse.cancel()
            _running.discard(pulse)

    attempt.durable = True  # type: ignore[attr-defined]
    return activity.defn(name=f"loopwright.{method.__name__}")(attempt)


def is_durable(method: object) -> bool:
    return hasattr(method, "durable")


async def _beat() -> None:
    """From a timer, since healthy work can be silent; slower under load, to spare the server."""
    while True:
        await asyncio.sleep(min(1 + len(_running) / 100, 2.5))
        activity.heartbeat()
