"""The Messages API, through the official SDK. Only workers import this: the SDK is slow to load."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import anthropic
import httpx2
from anthropic.types import Message

from loopwright.adapters.llm.credentials import ApiKey, require_extra
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.llm.completions import ApiFault, Completion, ModelCall
from loopwright.domain.llm.models import Usage
from loopwright.settings import Settings

_CACHE = {"cache_control": {"type": "ephemeral"}}
_MID_STREAM_STATUS = {
    "overloaded_error": 529,
    "rate_limit_error": 429,
    "invalid_request_error": 400,
    # These are Bedrock's names for the same three.
    "serviceUnavailableException": 529,
    "throttlingException": 429,
    "validationException": 400,
}
_CLIENTS: dict[str, Any] = {
    "anthropic": anthropic.AsyncAnthropic,
    "bedrock": anthropic.AsyncAnthropicBedrock,
    "vertex": anthropic.AsyncAnthropicVertex,
    "foundry": anthropic.AsyncAnthropicFoundry,
}


class Claude:
    def __init__(self, settings: Settings) -> None:
        self._provider = settings.provider
        self._key = ApiKey(settings.api_key_command)
        self._client: Any = None
        self._credentials: dict[str, str] = {}

    async def complete(self, call: ModelCall) -> Completion | ApiFault:
        """Make one attempt that may be billed. The agent decides whether to retry."""
        try:
            body = request_body(call) | {"model": call.info.id_at(self._provider, call.model)}
        except LoopwrightError as error:
            return ApiFault(str(error), status=400)
        send = self._with_key if self._provider == "anthropic" else self._in_cloud
        try:
            return await send(body, call.on_start)
        except LoopwrightError as error:
            return ApiFault(str(error), status=401)

    async def _with_key(self, body: dict[str, Any], on_start: Callable[[], None]) -> Completion | ApiFault:
        """A rejected key costs nothing, so a fresh one from the key command is tried at once."""
        key = await self._key.get()
        outcome = await self._try_key(key, body, on_start)
        rejected = isinstance(outcome, ApiFault) and outcome.status == 401
        if rejected and (fresh := await self._key.get()) != key:
            return await self._try_key(fresh, body, on_start)
        return outcome

    async def _try_key(
        self, key: str, body: dict[str, Any], on_start: Callable[[], None]
    ) -> Completion | ApiFault:
        outcome = await self._send(body, on_start, api_key=key)
        if isinstance(outcome, Completion):
            return outcome
        if outcome.status == 401:
            self._key.reject(key)
        return replace(outcome, message=outcome.message.replace(key, "[the key]"))  # A gateway may quote it.

    async def _in_cloud(self, body: dict[str, Any], on_start: Callable[[], None]) -> Completion | ApiFault:
        require_extra(self._provider)
        try:
            outcome = await self._send(body, on_start)
        except Exception as error:  # The clouds' sign-in errors share no base class.
            return ApiFault(f"cannot sign in to {self._provider}: {error}", status=401)
        # The clouds answer 403 to expired credentials and to a missing permission alike.
        if isinstance(outcome, ApiFault) and outcome.status in (401, 403):
            return replace(outcome, status=401, message=f"{self._provider} denied access: {outcome.message}")
        return outcome

    async def _send(
        self, body: dict[str, Any], on_start: Callable[[], None], **credentials: str
    ) -> Completion | ApiFault:
        if not self._client:
            self._client = _CLIENTS[self._provider](max_retries=0, open_telemetry=False, **credentials)
        elif credentials != self._credentials:
            self._client = self._client.with_options(**credentials)
        self._credentials, stream = credentials, None
        try:
            async with self._client.messages.stream(**body) as stream:
                on_start()
                message = await stream.get_final_message()
        except anthropic.APIStatusError as error:
            return _status_fault(error, _usage_so_far(stream))
        except (anthropic.APIConnectionError, httpx2.HTTPError) as error:
            reached = stream is not None or isinstance(error.__cause__, httpx2.ReadTimeout)
            return ApiFault(str(error) or type(error).__name__, reached=reached, seen=_usage_so_far(stream))
        except Exception:  # The decoders raise errors of many kinds for an empty or garbled stream.
            if stream is None:
                raise
            return ApiFault("the stream was unreadable", reached=True, seen=_usage_so_far(stream))
        if message.stop_reason is None:
            return ApiFault("the stream ended early", reached=True, seen=_usage_so_far(stream))
        return Completion(
            content=[block.to_dict() for block in message.content],
            stop_reason=message.stop_reason,
            usage=_usage(message),
            category=getattr(message.stop_details, "category", None),
        )

    async def close(self) -> None:
        if self._client:
            await self._client.close()


def request_body(call: ModelCall) -> dict[str, Any]:
    """Set two cache breakpoints: after the preamble, which runs share, and after the conversation."""
    *earlier, last = call.messages
    marked = [*last["content"][:-1], last["content"][-1] | _CACHE]
    output: dict[str, Any] = {}
    if call.info.efforts:
        output["effort"] = call.effort if call.effort in call.info.efforts else "high"
    if schema := call.preamble.output_schema:
        output["format"] = {"type": "json_schema", "schema": _accepted(schema)}
    body = {
        "model": call.model,
        "max_tokens": call.max_tokens,
        "system": [{"type": "text", "text": call.preamble.system, **_CACHE}],
        "tools": call.preamble.tools,
        "messages": [*earlier, last | {"content": marked}],
        "thinking": {"type": "adaptive"} if call.info.adaptive_thinking else None,
        "output_config": output,
    }
    return {name: value for name, value in body.items() if value}


def _accepted(schema: dict[str, Any]) -> dict[str, Any]:
    try:
        return anthropic.transform_schema(schema)
    except (ValueError, TypeError, AttributeError):
        raise LoopwrightError("the output schema cannot be used. Give each part of it a `type`") from None


def _usage(message: Message) -> Usage:
    usage = message.usage
    for_an_hour = usage.cache_creation.ephemeral_1h_input_tokens if usage.cache_creation else 0
    return Usage(
        input=usage.input_tokens,
        output=usage.output_tokens,
        cache_read=usage.cache_read_input_tokens or 0,
        cache_write=max((usage.cache_creation_input_tokens or 0) - for_an_hour, 0),
        cache_write_1h=for_an_hour,
        searches=usage.server_tool_use.web_search_requests if usage.server_tool_use else 0,
    )


def _usage_so_far(stream: Any) -> Usage | None:
    try:
        message = stream.current_message_snapshot
    except (AssertionError, AttributeError):
        return None
    streamed = sum(len(block.to_json()) for block in message.content) // 4
    return _usage(message).model_copy(update={"output": max(message.usage.output_tokens, streamed)})


def _status_fault(error: anthropic.APIStatusError, seen: Usage | None) -> ApiFault:
    headers, status = error.response.headers, error.status_code
    try:
        retry_after = float(headers.get("retry-after", ""))
    except ValueError:
        retry_after = 0
    return ApiFault(
        message=error.api_message or error.message,
        status=_MID_STREAM_STATUS.get(error.type or "", 500) if status == 200 else status,
        error_code=error.error_code,
        retry_after=retry_after if 0 < retry_after < math.inf else None,
        should_retry={"true": True, "false": False}.get(headers.get("x-should-retry", "")),
        reached=seen is not None,
        seen=seen,
    )
