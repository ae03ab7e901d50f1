"""Serves an outside agent's model calls: admits each, passes it on with the real key, and charges it."""

import asyncio
import secrets

from loopwright.adapters.sandbox.dialling import Connection
from loopwright.domain.agent.schema import Turn, TurnResult
from loopwright.domain.runs.spec import Spec


class Meter:
    """Serves one launch of an agent, which may make at most `most_calls` calls."""

    def __init__(self, spec: Spec, turn: Turn, most_calls: int) -> None:
        self.key = f"dummy-{secrets.token_hex(16)}"
        """The agent's API key. It is good for this launch alone."""
        self.stop: asyncio.Future[TurnResult] = asyncio.get_running_loop().create_future()
        """Its result says why the agent must be stopped. Every later call is refused."""
        self.calls = 0
        """How many calls were passed on to a model."""
        self.failure: TurnResult | None = None
        """Why the latest call was refused or failed, if it did."""
        self.silent_since: float | None = None
        """When the latest call ended, or the launch began, by the monotonic clock. None during a call."""

    async def serve(self, client: Connection) -> None:
        raise NotImplementedError
