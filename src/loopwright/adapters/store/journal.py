"""Keeps a script's steps, as effects, so that another worker can replay them."""

from loopwright.adapters.store.schema import Rows
from loopwright.domain.common.errors import LoopwrightError
from loopwright.features.scripting.schema import JournalEntry


class Journal(Rows):
    def add(self, run: str, step: int, entry: JournalEntry) -> bool:
        """Return False if an earlier attempt has added the entry."""
        if self._tx.effects.claim(_key(run, step)).begun_before:
            return False
        self._tx.effects.finish(_key(run, step), entry.model_dump_json())
        return True

    def entry(self, run: str, step: int) -> JournalEntry:
        if (stored := self._tx.effects.result(_key(run, step))) is None:
            raise LoopwrightError(f"Step {step} of the script is not in the store. Start the script again.")
        return JournalEntry.model_validate_json(stored)


def _key(run: str, step: int) -> str:
    return f"{run}/script/{step}"
