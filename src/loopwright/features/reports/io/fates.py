"""Brings fates up to date before a digest or a report."""

from collections.abc import Collection

from loopwright.adapters.host.fates import refresh_fates
from loopwright.adapters.store.database import Store
from loopwright.adapters.store.fates import results_to_look_for
from loopwright.features.publishing.io.remote import has_github_token
from loopwright.settings import Settings


async def look_everywhere(store: Store, settings: Settings, keys: Collection[str] | None = None) -> None:
    """Ask GitHub, remotes and local repositories about the results behind these runs, or about all."""
    if has_github_token():
        from loopwright.features.publishing.io.fates import (
            ask_about_pull_requests,  # It loads an HTTP client.
        )

        found = await store.read(results_to_look_for, keys)
        wanted = {result.key for results in found.values() for result in results}
        await ask_about_pull_requests(store, settings.home, settings.github_api, wanted)
    await refresh_fates(store, settings.home, keys, may_fetch=lambda _: True)
