"""Large texts, documents and images, stored once by hash."""

import hashlib
import time
import zlib
from typing import TypeVar

from pydantic import BaseModel
from sqlalchemy import Connection, bindparam, insert, select, update

from loopwright.adapters.store.schema import blobs
from loopwright.domain.base import Ref
from loopwright.domain.errors import LoopwrightError

M = TypeVar("M", bound=BaseModel)

_DATA = select(blobs.c.data).where(blobs.c.hash == bindparam("ref"))
_TOUCH = update(blobs).where(blobs.c.hash == bindparam("ref"))
_PUT = insert(blobs)


class Blobs:
    def __init__(self, db: Connection) -> None:
        self._db = db

    def put(self, content: str | BaseModel) -> Ref:
        text = content if isinstance(content, str) else content.model_dump_json()
        return self.put_bytes(text.encode(errors="replace"))

    def put_bytes(self, data: bytes) -> Ref:
        ref = hashlib.sha256(data).hexdigest()[:24]
        now = {"used": time.time()}
        if not self._db.execute(_TOUCH, now | {"ref": ref}).rowcount:
            self._db.execute(_PUT, now | {"hash": ref, "data": zlib.compress(data, 1)})
        return ref

    def text(self, ref: Ref) -> str:
        try:
            return self.bytes(ref).decode()
        except UnicodeDecodeError:
            raise LoopwrightError(f"What is stored under the id {ref} is not text.") from None

    def bytes(self, ref: Ref) -> bytes:
        data = self._db.scalar(_DATA, {"ref": ref})
        if data is None:
            raise LoopwrightError(f"Nothing is stored under the id {ref!r:.40}.")
        return zlib.decompress(data)

    def load(self, ref: Ref, kind: type[M]) -> M:
        return kind.model_validate_json(self.text(ref))
