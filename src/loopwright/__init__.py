"""Turn a goal and a git repository into a verified branch."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from loopwright.client import Client, LoopwrightError, RunHandle, RunStatus
    from loopwright.workers.plugin import LoopwrightPlugin

__all__ = ["Client", "LoopwrightError", "LoopwrightPlugin", "RunHandle", "RunStatus"]

if not TYPE_CHECKING:  # Otherwise a type checker would accept any misspelt name.

    def __getattr__(name: str) -> Any:
        """Import on first use, so that `loopwright --help` stays fast."""
        if name == "LoopwrightPlugin":
            from loopwright.workers import plugin

            return plugin.LoopwrightPlugin
        if name in __all__:
            from loopwright import client

            return getattr(client, name)
        raise AttributeError(f"module 'loopwright' has no attribute {name!r}")
