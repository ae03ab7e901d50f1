"""Whether this Temporal namespace knows loopwright's search attributes."""

import asyncio
import logging
from datetime import timedelta

from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from loopwright.domain.runs import SEARCH_ATTRIBUTES

logger = logging.getLogger(__name__)

_REFUSALS = (RPCStatusCode.INVALID_ARGUMENT, RPCStatusCode.PERMISSION_DENIED, RPCStatusCode.UNIMPLEMENTED)


class SearchAttributes:
    """A workflow that set an unknown one would fail its task for ever, so the worker finds out first."""

    def __init__(self, client: Client) -> None:
        self._client, self._asking = client, asyncio.Lock()
        self._known: bool | None = None

    async def are_known(self) -> bool:
        async with self._asking:
            if self._known is None:
                self._known = await self._ask()
        return bool(self._known)

    async def _ask(self) -> bool | None:
        """By searching with them, which needs no operator's rights. None if the server could not say."""
        query = " AND ".join(f"{name} = 'none'" for name in SEARCH_ATTRIBUTES)
        try:
            await self._client.count_workflows(query, rpc_timeout=timedelta(seconds=5))
        except RPCError as error:
            logger.warning("Runs will have no search attributes. Temporal said: %s", error)
            return False if error.status in _REFUSALS else None
        return True
