"""Siblings share a prompt's prefix, but can read it from the cache only once a response has begun."""

import contextlib
import time
from collections.abc import Hashable, Iterator

_STAYS_WARM = 240.0


class Warming:
    def __init__(self) -> None:
        self._leading: set[Hashable] = set()
        self._warm_until: dict[Hashable, float] = {}

    def must_wait(self, prefix: Hashable) -> bool:
        return prefix in self._leading and self._warm_until.get(prefix, 0) < time.monotonic()

    @contextlib.contextmanager
    def lead(self, prefix: Hashable) -> Iterator[None]:
        self._leading.add(prefix)
        try:
            yield
        finally:
            self._leading.discard(prefix)

    def warm(self, prefix: Hashable) -> None:
        now = time.monotonic()
        self._warm_until = {each: until for each, until in self._warm_until.items() if until > now}
        self._warm_until[prefix] = now + _STAYS_WARM
