"""Runs independent steps at once."""

import asyncio
from collections.abc import Awaitable


async def side_by_side(*steps: Awaitable[object]) -> None:
    """Raise the first step's failure only once all have ended, so that a retry overlaps none of them."""
    for outcome in await asyncio.gather(*steps, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
