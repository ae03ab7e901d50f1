"""Which model calls and commands were begun, and what they gave."""

from dataclasses import dataclass

from sqlalchemy import Connection, insert, select, update

from loopwright.adapters.store.schema import effects


@dataclass(frozen=True)
class Claim:
    result: str | None
    begun_before: bool


class EffectRows:
    def __init__(self, db: Connection) -> None:
        self._db = db

    def claim(self, key: str) -> Claim:
        row = self._db.execute(select(effects.c.result).where(effects.c.key == key)).first()
        if row is None:
            self._db.execute(insert(effects), {"key": key})
        return Claim(result=row.result if row else None, begun_before=row is not None)

    def result(self, key: str) -> str | None:
        result: str | None = self._db.scalar(select(effects.c.result).where(effects.c.key == key))
        return result

    def finish(self, key: str, result: str) -> None:
        self._db.execute(update(effects).where(effects.c.key == key), {"result": result})
