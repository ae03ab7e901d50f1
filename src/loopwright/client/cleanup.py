"""`gc`, as a client runs it."""

from pathlib import Path

from loopwright.adapters.host.cleanup import Cleaner, Cleanup
from loopwright.client.session import Session
from loopwright.domain.common.text import is_url

__all__ = ["Cleanup", "clean_up"]


async def clean_up(session: Session, older_than: float, dry_run: bool, forget: str | None = None) -> Cleanup:
    if await session.store.exists():
        for key in {folder.name.partition("-")[0] for folder in session.settings.home.glob("worktrees/*")}:
            if await session.store.has_run(key):
                await session.status(key)  # This ends the record of a run whose workflow is gone.
    repo = str(Path(forget).resolve()) if forget and not is_url(forget) else forget
    return await Cleaner(session.settings, session.store, older_than, dry_run).run(repo)
