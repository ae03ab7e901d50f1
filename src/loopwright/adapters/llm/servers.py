"""What the providers for an entry's own server share: the connection, and the reading of a failure."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from importlib.metadata import version
from typing import Any, ClassVar, Protocol

import httpx2

from loopwright.adapters.llm.endpoints import Endpoint, Endpoints
from loopwright.adapters.llm.responses import describe, media_type, not_the_api
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.llm.access import Wire
from loopwright.domain.llm.completions import ApiFault, Completion, ModelCall
from loopwright.domain.llm.wires.replies import read_error

_TIMEOUT = httpx2.Timeout(600, connect=10)  # A server with no GPU is silent while it reads a long prompt.


class Assembly(Protocol):
    """A reply that is put together from its stream's events."""

    has_begun: bool

    def add(self, event: dict[str, Any]) -> None: ...

    def completion(self) -> Completion | None:
        """Return None if the stream has not said that the reply is over."""


class Server(ABC):
    """A `ModelProvider` that speaks one wire, through that wire's official SDK."""

    wire: ClassVar[Wire]

    def __init__(self, endpoints: Endpoints) -> None:
        self._endpoints = endpoints
        self._clients: dict[object, Any] = {}

    @abstractmethod
    def _new_client(self, **options: Any) -> Any: ...

    @abstractmethod
    async def _send(self, client: Any, endpoint: Endpoint, call: ModelCall) -> Completion | ApiFault: ...

    async def complete(self, call: ModelCall) -> Completion | ApiFault:
        try:
            endpoint = await self._endpoints.resolve(call.model, call.info, self.wire)
        except LoopwrightError as error:
            return ApiFault(str(error), status=401)
        key = (endpoint.base_url, *endpoint.headers.items())
        if key not in self._clients:
            options = {"base_url": endpoint.base_url, "http_client": _http_client(endpoint)}
            self._clients[key] = self._new_client(
                api_key="unsent", max_retries=0, timeout=_TIMEOUT, **options
            )
        outcome = await self._send(self._clients[key], endpoint, call)
        if isinstance(outcome, Completion):
            return outcome
        return replace(outcome, message=endpoint.masked(outcome.message))

    async def close(self) -> None:
        for client in self._clients.values():
            await client.close()


def _http_client(endpoint: Endpoint) -> httpx2.AsyncClient:
    """Both SDKs add keys and headers from the environment, so none of their headers is sent.

    A redirect is not followed, since it would take the entry's headers to another host.
    """
    usual = {
        "content-type": "application/json",
        "accept": "application/json, text/event-stream",
        "user-agent": f"loopwright/{version('loopwright')}",
    } | ({"anthropic-version": "2023-06-01"} if endpoint.wire == "messages" else {})

    async def only_the_endpoints(request: httpx2.Request) -> None:
        framing = {"host": request.url.netloc.decode(), "content-length": str(len(request.content))}
        request.headers = httpx2.Headers(usual | endpoint.headers | framing)

    return httpx2.AsyncClient(event_hooks={"request": [only_the_endpoints]}, follow_redirects=False)


async def read_reply(opening: Any, reply: Assembly, call: ModelCall) -> Completion | ApiFault:
    """Await an SDK's streamed request, and read it to its end. The two SDKs' errors have one shape."""
    stream = None
    try:
        async with await opening as stream:
            async for event in stream:
                had_begun = reply.has_begun
                reply.add(event.to_dict(warnings=False))
                if reply.has_begun and not had_begun:
                    call.on_start()
        if completion := reply.completion():
            return completion
        why = "the stream ended early"
    except Exception as error:  # The decoders raise errors of many kinds for a garbled stream.
        if stream is None:
            return _refusal(error)
        if isinstance(body := getattr(error, "body", None), dict):
            return replace(_error_in(body, 200), reached=reply.has_begun)
        why = "the stream broke, or was unreadable"
    if reply.has_begun or media_type(stream.response) == "text/event-stream":
        return ApiFault(why, reached=True)
    return not_the_api(stream.response)


def _refusal(error: Exception) -> ApiFault:
    response, body = getattr(error, "response", None), getattr(error, "body", None)
    if response is None:
        cause = error.__cause__ or error
        # Other errors can quote a header, and so the key.
        detail = str(cause) if isinstance(cause, httpx2.ConnectError) else type(cause).__name__
        return ApiFault(detail, reached=isinstance(cause, httpx2.ReadTimeout))
    try:
        wait = float(response.headers.get("retry-after", ""))
    except ValueError:
        wait = 0
    status = response.status_code
    foreign = not body or "html" in media_type(response) or status < 400
    fault = ApiFault(describe(response), status, foreign=True) if foreign else _error_in(body, status)
    return replace(fault, retry_after=wait if 0 < wait < math.inf else None)


def _error_in(body: Any, status: int) -> ApiFault:
    """Read an error's body, or its event if the status is 200. One SDK unwraps it, and the other does not."""
    error = body.get("error", body) if isinstance(body, dict) else body
    return ApiFault(*read_error(error, status))


def count(usage: Any, *path: str) -> int:
    """Read a number of tokens. One that is missing or is no count is 0."""
    for name in path:
        usage = usage.get(name) if isinstance(usage, dict) else None
    return int(usage) if isinstance(usage, int | float) and 0 < usage < 2**31 else 0
