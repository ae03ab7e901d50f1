"""Large texts, documents and images, stored once by hash; and the results of runs."""

import hashlib
import time
import zlib
from functools import cached_property
from typing import Any, TypeVar

from pydantic import BaseModel
from sqlalchemy import bindparam, select

from loopwright.adapters.store.locks import Lock, follower_lock
from loopwright.adapters.store.schema import Rows, blobs, results, upsert
from loopwright.domain.common.base import Ref
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.names import StoredResult
from loopwright.domain.runs.outages import UnsavedWork
from loopwright.features.following.schema.follower import Follower

M = TypeVar("M", bound=BaseModel)
S = TypeVar("S", bound=StoredResult)

_DATA = select(blobs.c.data).where(blobs.c.hash == bindparam("ref"))
_PUT = upsert(blobs, ["hash"], "used", kept=["data"])
_PUT_RESULT = upsert(results, ["run", "kind", "name"], "content")
_OF_KIND = select(results.c.content).filter_by(run=bindparam("run"), kind=bindparam("kind"))
_RESULT = _OF_KIND.filter_by(name=bindparam("name"))
_RESULTS = _OF_KIND.order_by(results.c.position)


class Blobs(Rows):
    """Any two runs may put the same blob, so beside other writers it is written just before the commit."""

    def put(self, content: str | BaseModel) -> Ref:
        text = content if isinstance(content, str) else content.model_dump_json()
        return self.put_bytes(text.encode(errors="replace"))

    def put_bytes(self, data: bytes) -> Ref:
        ref = hashlib.sha256(data).hexdigest()[:24]
        self._unwritten[ref] = zlib.compress(data, 1)
        if self._locks.is_alone:
            self.write_out()
        return ref

    def write_out(self) -> None:
        """Each row is locked as it is written, hence the order. A sweep is alone, so it cannot interleave."""
        for ref in sorted(self._unwritten):
            self._locks.none_needed().send(_PUT, hash=ref, used=time.time(), data=self._unwritten.pop(ref))

    def text(self, ref: Ref) -> str:
        try:
            return self.bytes(ref).decode()
        except UnicodeDecodeError:
            raise LoopwrightError(f"What is stored under the id {ref} is not text.") from None

    def bytes(self, ref: Ref) -> bytes:
        data = self._unwritten.get(ref) or self._sql.scalar(_DATA, ref=ref)
        if data is None:
            raise LoopwrightError(f"Nothing is stored under the id {ref!r:.40}.")
        return zlib.decompress(data)

    def load(self, ref: Ref, kind: type[M]) -> M:
        return kind.model_validate_json(self.text(ref))

    @cached_property
    def _unwritten(self) -> "dict[Ref, Any]":
        return {}


def shared_lock(key: str, content: StoredResult) -> Lock | None:
    """A follower is kept under a key of its own, since it outlives its run."""
    return follower_lock(key) if isinstance(content, Follower) else None


class Results(Rows):
    """Keeps each of a run's results, such as a trial, in its own row, so that a partial run can report."""

    def put(self, run: str, content: StoredResult, name: str = "", lock: Lock | None = None) -> None:
        """Give the `lock` that covers the row if `run` is no run's key, but a name that runs share."""
        if isinstance(content, UnsavedWork):
            self._locks.alone()  # Workers find these by position, so no later one may be committed first.
        lock = lock or shared_lock(run, content)
        sql = self._locks.under(lock) if lock else self._locks.in_tree(run)
        sql.send(_PUT_RESULT, run=run, kind=content.stored_kind, name=name, content=content.model_dump_json())
        if isinstance(content, Follower):
            self._tx.standings.follow(content)

    def get(self, run: str, kind: type[S], name: str = "") -> S | None:
        text = self._sql.scalar(_RESULT, run=run, kind=kind.stored_kind, name=name)
        return kind.model_validate_json(text) if text else None

    def one(self, run: str, kind: type[S], name: str = "") -> S:
        found = self.get(run, kind, name)
        assert found, f"run {run} has no {kind.stored_kind} {name}"
        return found

    def all(self, run: str, kind: type[S]) -> list[S]:
        """Return the results in the order in which they were first put."""
        rows = self._sql.all(_RESULTS, run=run, kind=kind.stored_kind)
        return [kind.model_validate_json(row.content) for row in rows]
