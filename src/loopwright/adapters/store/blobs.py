"""Large texts, documents and images, stored once by hash."""

import hashlib
import time
import zlib
from typing import TypeVar

from pydantic import BaseModel
from sqlalchemy import Connection, bindparam, insert, select, update

from loopwright.adapters.store.schema import blobs, results
from loopwright.domain.common.base import Ref
from loopwright.domain.common.errors import LoopwrightError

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


class Results:
    """A row's kind is the name of its model, so renaming one needs a migration."""

    def __init__(self, db: Connection) -> None:
        self._db = db

    def put(self, run: str, content: BaseModel, name: str = "") -> None:
        key, text = {"run": run, "kind": type(content).__name__, "name": name}, content.model_dump_json()
        if not self._db.execute(update(results).filter_by(**key), {"content": text}).rowcount:
            self._db.execute(insert(results), key | {"content": text})

    def get(self, run: str, kind: type[M], name: str = "") -> M | None:
        text = self._db.scalar(select(results.c.content).filter_by(run=run, kind=kind.__name__, name=name))
        return kind.model_validate_json(text) if text else None

    def one(self, run: str, kind: type[M], name: str = "") -> M:
        found = self.get(run, kind, name)
        assert found, f"run {run} has no {kind.__name__} {name}"
        return found

    def all(self, run: str, kind: type[M]) -> list[M]:
        """In the order in which they were first put."""
        query = select(results.c.content).filter_by(run=run, kind=kind.__name__).order_by(results.c.position)
        return [kind.model_validate_json(text) for text in self._db.scalars(query)]
