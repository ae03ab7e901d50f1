"""Speaks HTTP to an outside agent: reads its requests one by one, and sends each its answer."""

import asyncio
import contextlib
from collections.abc import Awaitable, Iterable
from http import HTTPStatus
from typing import TypeVar

import h11

from loopwright.adapters.sandbox.dialling import Connection
from loopwright.domain.common.errors import LoopwrightError

T = TypeVar("T")

JSON = [("content-type", "application/json")]
MOST_BODY_BYTES = 32 * 2**20
_MOST_HEAD_BYTES = 64 * 1024
_PHRASES = {status.value: status.phrase for status in HTTPStatus}


class GoneError(Exception):
    """The agent has closed its connection, or has sent something that is not HTTP."""


class AgentConnection:
    def __init__(self, client: Connection) -> None:
        self._reader, self._writer = client.reader, client.writer
        self._http = h11.Connection(h11.SERVER, _MOST_HEAD_BYTES)
        self._gone = asyncio.Event()
        self._watching: asyncio.Task[None] | None = None
        self.method, self.path, self.query = "", "", ""
        self.headers: dict[str, str] = {}

    async def next_request(self) -> None:
        """Read the head of the next request."""
        if self._watching:
            self._watching.cancel()
            await asyncio.wait([self._watching])
        if self._http.states == {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
            self._http.start_next_cycle()
        is_open = self._http.their_state is h11.IDLE and not self.is_gone
        if not (is_open and isinstance(head := await self._next(), h11.Request)):
            raise GoneError
        self.method = head.method.decode()
        self.path, _, self.query = head.target.decode().partition("?")
        self.headers = {}
        for name, value in ((name.decode(), value.decode("latin-1")) for name, value in head.headers):
            self.headers[name] = f"{self.headers[name]},{value}" if name in self.headers else value

    async def body(self, most: int = MOST_BODY_BYTES) -> bytes:
        """Raise `LoopwrightError` if it is too large. It is still read, or the agent sees no answer."""
        if self._http.they_are_waiting_for_100_continue:
            self._write(h11.InformationalResponse(status_code=100, headers=[]))
        parts, size = [], 0
        while isinstance(event := await self._next(), h11.Data):
            if (size := size + len(event.data)) <= most:
                parts.append(event.data)
        self._watching = asyncio.create_task(self._watch())
        if size > most:
            raise LoopwrightError(
                f"The request is over {most // 2**20} MB. Have the agent send less at once."
            )
        return b"".join(parts)

    async def skip_body(self) -> None:
        with contextlib.suppress(LoopwrightError):
            await self.body(most=0)

    async def unless_gone(self, work: Awaitable[T]) -> T:
        """Return the work's result, or stop it and raise `GoneError` as soon as the agent goes."""
        task, gone = asyncio.ensure_future(work), asyncio.ensure_future(self._gone.wait())
        try:
            await asyncio.wait([task, gone], return_when=asyncio.FIRST_COMPLETED)
        finally:
            gone.cancel()
            while task.cancel():  # A library may swallow a cancel that meets one of its own.
                await asyncio.wait([task], timeout=1)
        if task.cancelled():
            raise GoneError
        return task.result()

    @property
    def is_gone(self) -> bool:
        return self._gone.is_set()

    def answer(self, status: int, headers: Iterable[tuple[str, str]], body: bytes) -> None:
        self.begin(status, [*headers, ("content-length", str(len(body)))])
        self.end(b"" if self.method == "HEAD" else body)

    def begin(self, status: int, headers: list[tuple[str, str]]) -> None:
        self._write(h11.Response(status_code=status, headers=headers, reason=_PHRASES.get(status, "")))

    async def send(self, data: bytes) -> None:
        self._write(h11.Data(data))
        try:
            await self._writer.drain()
        except OSError:
            self.close()

    def end(self, data: bytes) -> None:
        self._write(h11.Data(data), h11.EndOfMessage())

    def close(self) -> None:
        self._gone.set()
        self._writer.close()
        self._reader.feed_eof()  # The socket stays open for as long as the agent leaves an answer unread.
        if self._watching:
            self._watching.cancel()

    def _write(self, *events: h11.Event) -> None:
        if not (self.is_gone or self._writer.is_closing()):
            sent = (each for each in events if not isinstance(each, h11.Data) or each.data)
            self._writer.write(b"".join(self._http.send(event) or b"" for event in sent))

    async def _next(self) -> object:
        try:
            while (event := self._http.next_event()) is h11.NEED_DATA:
                self._http.receive_data(await self._reader.read(_MOST_HEAD_BYTES))
        except (OSError, h11.RemoteProtocolError):
            raise GoneError from None
        return event

    async def _watch(self) -> None:
        """Only a read shows that the agent has gone. What it sends meanwhile is its next request."""
        with contextlib.suppress(OSError):
            while data := await self._reader.read(_MOST_HEAD_BYTES):
                self._http.receive_data(data)
                if len(self._http.trailing_data[0]) > _MOST_HEAD_BYTES:
                    return
        self._gone.set()
