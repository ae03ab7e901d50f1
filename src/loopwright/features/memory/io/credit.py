"""Reads the credit of a repository's entries and Skills."""

from loopwright.adapters.store.database import Store
from loopwright.adapters.store.memory_outcomes import attempts
from loopwright.features.memory.logic.credit import Credits, credits_of


async def read_credits(store: Store, repo: str) -> Credits:
    """`repo` is the `origin` of memory's location."""
    return credits_of(await store.read(attempts, repo))
