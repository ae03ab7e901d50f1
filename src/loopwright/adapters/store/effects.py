"""Records which model calls, commands and script steps were begun, and their results."""

from dataclasses import dataclass

from sqlalchemy import bindparam, insert, select

from loopwright.adapters.store.locks import run_of
from loopwright.adapters.store.schema import Rows, effects, upsert

_RESULT = select(effects.c.result).where(effects.c.key == bindparam("effect"))
_BEGIN = insert(effects)
_FINISH = upsert(effects, ["key"], "result")


@dataclass(frozen=True)
class Claim:
    result: str | None
    begun_before: bool


class EffectRows(Rows):
    def look(self, key: str) -> Claim:
        row = self._sql.first(_RESULT, effect=key)
        return Claim(result=row.result if row else None, begun_before=row is not None)

    def claim(self, key: str) -> Claim:
        if not (claim := self.look(key)).begun_before:
            self._locks.in_tree(run_of(key)).send(_BEGIN, key=key)
        return claim

    def result(self, key: str) -> str | None:
        return self.look(key).result

    def finish(self, key: str, result: str) -> None:
        self._locks.in_tree(run_of(key)).send(_FINISH, key=key, result=result)
