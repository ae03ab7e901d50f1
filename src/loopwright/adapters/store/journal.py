"""What each step of a script was given. Steps are effects, so they are kept and swept with the others."""

from loopwright.adapters.store.effects import EffectRows
from loopwright.domain.errors import LoopwrightError
from loopwright.domain.scripts import Entry


class Journal:
    def __init__(self, effects: EffectRows) -> None:
        self._effects = effects

    def add(self, run: str, step: int, entry: Entry) -> bool:
        """False if an earlier attempt has added it."""
        if self._effects.claim(_key(run, step)).begun_before:
            return False
        self._effects.finish(_key(run, step), entry.model_dump_json())
        return True

    def entry(self, run: str, step: int) -> Entry:
        if (stored := self._effects.result(_key(run, step))) is None:
            raise LoopwrightError(f"Step {step} of the script is not in the store. Start the script again.")
        return Entry.model_validate_json(stored)


def _key(run: str, step: int) -> str:
    return f"{run}/script/{step}"
