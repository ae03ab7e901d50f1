"""Runs transactions on threads, each with a connection of its own, and in the order that callers rely on."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

T = TypeVar("T")


class Threads:
    def __init__(self, count: int) -> None:
        self._pool, self._is_one = ThreadPoolExecutor(count, "store"), count == 1
        self._guard = threading.Lock()
        self._unfinished: set[Future[Any]] = set()
        self._awaited_by_all: set[Future[Any]] = set()
        self._last: dict[Hashable, Future[Any]] = {}

    def submit(self, job: Callable[[], T], queue: Hashable | None = None) -> Future[T]:
        """Jobs of one `queue` need the same lock, so they take turns here, where they hold no connection."""
        if self._is_one:
            return self._pool.submit(job)
        result: Future[T] = Future()
        with self._guard:
            earlier = [*self._awaited_by_all, *([self._last[queue]] if queue in self._last else [])]
            self._unfinished.add(result)
            if queue is not None:
                self._last[queue] = result

        def run() -> None:
            try:
                if result.set_running_or_notify_cancel():
                    result.set_result(job())
            except BaseException as error:
                result.set_exception(error)

        def start(_: object = None) -> None:
            if unfinished := next((each for each in earlier if not each.done()), None):
                unfinished.add_done_callback(start)
            else:
                self._pool.submit(run)

        result.add_done_callback(lambda _: self._forget(result, queue))
        try:
            start()
        except RuntimeError as error:  # The pool has been shut down.
            result.set_exception(error)
        return result

    def finish_first(self, job: Future[Any]) -> None:
        """Hold all later jobs until this one is done. Its caller has left, and takes it for done."""
        with self._guard:
            if job in self._unfinished:
                self._awaited_by_all.add(job)

    def close(self) -> None:
        with self._guard:
            unfinished = list(self._unfinished)
        wait(unfinished)
        self._pool.shutdown()

    def _forget(self, job: Future[Any], queue: Hashable | None) -> None:
        with self._guard:
            self._unfinished.discard(job)
            self._awaited_by_all.discard(job)
            if self._last.get(queue) is job:
                del self._last[queue]
