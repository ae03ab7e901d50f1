"""Passes a model's answer to an outside agent as it arrives, reads it on the way, and takes the key out."""

import asyncio
import contextlib
import json
import math
import time
from dataclasses import replace

import httpx2

from loopwright.adapters.llm.forwarding import Route, allowed
from loopwright.adapters.llm.serving import JSON, MOST_BODY_BYTES, AgentConnection, GoneError
from loopwright.domain.common.secrets import SHORTEST
from loopwright.domain.llm.completions import ApiFault, Completion
from loopwright.domain.llm.models import Usage
from loopwright.domain.llm.wires.contract import MISSHAPEN, Json
from loopwright.domain.llm.wires.masking import DISTINCTIVE
from loopwright.domain.llm.wires.outcomes import Attempt
from loopwright.domain.llm.wires.replies import ReplyReader, error_body, read_error

_SENT_BACK = ("content-type", "retry-after", "retry-after-ms", "x-should-retry", "request-id", "x-request-id")
_LINGER_SECONDS = 0.05


class Relay:
    """One call. The end of its answer waits for `finish`, or the agent might hang up before the usage."""

    def __init__(self, agent: AgentConnection, route: Route, prompt: Usage) -> None:
        """`prompt` is the estimate that stands in where the server gives no count."""
        self._agent, self._route, self._prompt = agent, route, prompt
        self._reader = ReplyReader(route.wire)
        self._whole: tuple[int, list[tuple[str, str]], bytes] | None = None
        self._held, self._is_finished = b"", False

    @property
    def is_streaming(self) -> bool:
        """Tell whether the agent has had a 200 already."""
        return self._whole is None

    async def run(self, body: Json) -> Attempt:
        if self._agent.is_gone:
            return Attempt(ApiFault("the agent hung up"), dropped_after=0)
        began = time.monotonic()
        try:
            return Attempt(await self._agent.unless_gone(self._call(body)), self._reader.is_counted)
        except GoneError:
            seconds = time.monotonic() - began
            return Attempt(self._so_far("the agent hung up"), self._reader.is_counted, seconds)

    def finish(self) -> None:
        if self._is_finished:
            return
        self._is_finished = True
        if self._whole:
            self._agent.answer(*self._whole)
        elif not self._reader.is_ending:  # The agent must see the cut, or it might use half a reply.
            self._agent.close()
        else:
            self._agent.end(self._held)

    async def _call(self, body: Json) -> Completion | ApiFault:
        try:
            response = await self._route.send(body, self._agent.query, self._agent.headers)
        except httpx2.HTTPError as error:
            # Other errors can quote a header, and so the key.
            why = str(error) if isinstance(error, httpx2.ConnectError) else ""
            message = f"{self._route.host}: {why or type(error).__name__}"
            return self._failed(ApiFault(message, reached=isinstance(error, httpx2.ReadTimeout)))
        async with contextlib.aclosing(response):
            is_stream = "text/event-stream" in response.headers.get("content-type", "")
            read = self._stream if response.status_code == 200 and is_stream else self._read
            outcome = await read(response)
        if isinstance(outcome, ApiFault):
            said = self._without_key(outcome.message.encode(errors="replace"), is_error=True)
            return replace(outcome, message=said.decode())
        return outcome

    def _so_far(self, broken: str) -> Completion | ApiFault:
        return self._reader.outcome(self._prompt, broken)

    async def _stream(self, response: httpx2.Response) -> Completion | ApiFault:
        """Pass on whole lines, so that no secret is split between two of the parts that are masked."""
        self._agent.begin(200, self._headers(response))
        rest = b""
        with contextlib.suppress(httpx2.HTTPError, TimeoutError):
            async with asyncio.timeout(None) as patience:
                async for chunk in response.aiter_bytes():
                    lines, newline, rest = (rest + chunk).rpartition(b"\n")
                    await self._pass_on(lines + newline)
                    if len(rest) + len(self._held) > MOST_BODY_BYTES:
                        break
                    if self._reader.has_ended and not patience.when():  # A finished connection is used again.
                        patience.reschedule(asyncio.get_running_loop().time() + _LINGER_SECONDS)
        if rest or not self._reader.has_ended:
            self._reader.add_lines(self._without_key(rest) + b"\n\n")
            self._held += self._without_key(rest)
        outcome = self._so_far("the stream ended early")
        if isinstance(outcome, ApiFault):
            self._held = self._without_key(self._held, is_error=True)
        return outcome

    async def _pass_on(self, lines: bytes) -> None:
        lines = self._without_key(lines)
        self._reader.add_lines(lines)
        if self._reader.is_ending:
            self._held += lines
        else:
            await self._agent.send(lines)

    async def _read(self, response: httpx2.Response) -> Completion | ApiFault:
        status, data = response.status_code, bytearray()
        try:
            async for chunk in response.aiter_bytes():
                data += chunk
                if len(data) > MOST_BODY_BYTES:
                    raise httpx2.DecodingError("too large")
        except httpx2.HTTPError as error:
            return self._failed(
                ApiFault(f"{self._route.host}: {type(error).__name__}", reached=status == 200)
            )
        if status == 200:
            self._reader.add_whole(self._without_key(bytes(data)))
        if status < 400 and not (self._reader.has_begun or self._reader.has_ended):
            return self._failed(self._foreign(status))
        outcome = self._so_far("it holds no reply") if status == 200 else self._error(response, bytes(data))
        body = self._without_key(bytes(data), is_error=isinstance(outcome, ApiFault))
        self._whole = (status, self._headers(response), body)
        return outcome

    def _error(self, response: httpx2.Response, data: bytes) -> ApiFault:
        try:
            body = json.loads(data)
            message, status, code = read_error(body.get("error") or body, response.status_code)
            fault = ApiFault(message, status, code)
        except MISSHAPEN:
            fault = self._foreign(response.status_code)
        seconds = 0.0
        with contextlib.suppress(ValueError):
            seconds = float(response.headers.get("retry-after", ""))
        retry = {"true": True, "false": False}.get(response.headers.get("x-should-retry", ""))
        return replace(fault, retry_after=seconds if 0 < seconds < math.inf else None, should_retry=retry)

    def _foreign(self, status: int) -> ApiFault:
        return ApiFault(
            f"{self._route.host} answered {status} with a body that holds no message", status, foreign=True
        )

    def _failed(self, fault: ApiFault) -> ApiFault:
        self._whole = (502, JSON, error_body("api_error", f"The model did not answer ({fault.message})."))
        return fault

    def _headers(self, response: httpx2.Response) -> list[tuple[str, str]]:
        found = allowed(response.headers, _SENT_BACK).items()
        return [
            (name, self._without_key(value.encode(), name != "content-type").decode())
            for name, value in found
        ]

    def _without_key(self, data: bytes, is_error: bool = False) -> bytes:
        """A local server's key may be a plain word, and masking that in a reply would damage code."""
        for secret in sorted(self._route.secrets, key=len, reverse=True):
            if len(secret) >= (SHORTEST if is_error else DISTINCTIVE):
                escaped = json.dumps(secret)[1:-1]
                for form in (secret, escaped, escaped.replace("/", "\\/")):
                    data = data.replace(form.encode(), b"[the key]")
        return data
