"""Tokens, each of which opens one routine at the gateway."""

import hashlib
import secrets

from loopwright.adapters.store.database import Store, Tx
from loopwright.domain.errors import LoopwrightError


class Tokens:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def issue(self, routine: str) -> str:
        """A new token, in place of the routine's last. Only its hash is kept."""
        token = f"lw_{secrets.token_urlsafe(32)}"

        def put(tx: Tx) -> bool:
            if known := tx.routines.get(routine) is not None:
                tx.tokens.put(routine, _hashed(token))
            return known

        if not (await self._store.exists() and await self._store.write(put)):
            raise LoopwrightError(
                f"No routine {routine!r:.60} is applied. `loopwright routine list` shows them."
            )
        return token

    async def opens(self, routine: str, token: str) -> bool:
        if not await self._store.exists():
            return False
        return await self._store.read(lambda tx: tx.tokens.routine_of(_hashed(token))) == routine


def _hashed(token: str) -> str:
    """256 random bits cannot be guessed, so the hash needs no salt and need not be slow."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
