"""Large texts, documents and images, stored once by hash; and the results of runs."""

import hashlib
import time
import zlib
from typing import TypeVar

from pydantic import BaseModel
from sqlalchemy import bindparam, insert, select, update

from loopwright.adapters.store.schema import Rows, blobs, results
from loopwright.domain.common.base import Ref
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.names import StoredResult
from loopwright.features.following.schema.follower import Follower

M = TypeVar("M", bound=BaseModel)
S = TypeVar("S", bound=StoredResult)

_DATA = select(blobs.c.data).where(blobs.c.hash == bindparam("ref"))
_TOUCH = update(blobs).where(blobs.c.hash == bindparam("ref"))
_PUT = insert(blobs)
_OF_KIND = select(results.c.content).filter_by(run=bindparam("run"), kind=bindparam("kind"))
_RESULT = _OF_KIND.filter_by(name=bindparam("name"))
_RESULTS = _OF_KIND.order_by(results.c.position)


class Blobs(Rows):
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


class Results(Rows):
    """Keeps each of a run's results, such as a trial, in its own row, so that a partial run can report."""

    def put(self, run: str, content: StoredResult, name: str = "") -> None:
        key, text = {"run": run, "kind": content.stored_kind, "name": name}, content.model_dump_json()
        if not self._db.execute(update(results).filter_by(**key), {"content": text}).rowcount:
            self._db.execute(insert(results), key | {"content": text})
        if isinstance(content, Follower):
            self._tx.standings.follow(content)

    def get(self, run: str, kind: type[S], name: str = "") -> S | None:
        text = self._db.scalar(_RESULT, {"run": run, "kind": kind.stored_kind, "name": name})
        return kind.model_validate_json(text) if text else None

    def one(self, run: str, kind: type[S], name: str = "") -> S:
        found = self.get(run, kind, name)
        assert found, f"run {run} has no {kind.stored_kind} {name}"
        return found

    def all(self, run: str, kind: type[S]) -> list[S]:
        """Return the results in the order in which they were first put."""
        texts = self._db.scalars(_RESULTS, {"run": run, "kind": kind.stored_kind})
        return [kind.model_validate_json(text) for text in texts]
