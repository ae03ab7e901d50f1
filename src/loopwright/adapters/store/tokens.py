"""The hash of each routine's token."""

from sqlalchemy import Connection, delete, insert, select

from loopwright.adapters.store.schema import tokens


class TokenRows:
    def __init__(self, db: Connection) -> None:
        self._db = db

    def put(self, routine: str, hashed: str) -> None:
        self.revoke(routine)
        self._db.execute(insert(tokens), {"routine": routine, "hash": hashed})

    def revoke(self, routine: str) -> None:
        self._db.execute(delete(tokens).where(tokens.c.routine == routine))

    def routine_of(self, hashed: str) -> str | None:
        found = self._db.scalar(select(tokens.c.routine).where(tokens.c.hash == hashed))
        return None if found is None else str(found)
