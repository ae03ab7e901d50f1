"""The Messages API, through the official SDK. Only workers import this: the SDK is slow to load."""

import math
import os
from typing import Any

import anthropic
import httpx2
from anthropic.types import Message

from loopwright.domain.completions import Completion, Fault, ModelCall
from loopwright.domain.models import Usage

_CACHE = {"cache_control": {"type": "ephemeral"}}
_MID_STREAM_STATUS = {"overloaded_error": 529, "rate_limit_error": 429, "invalid_request_error": 400}


class Claude:
    def __init__(self) -> None:
        self._client: anthropic.AsyncAnthropic | None = None

    async def complete(self, call: ModelCall) -> Completion | Fault:
        """One attempt. The agent decides about another, since each may be billed."""
        if not (key := os.environ.get("ANTHROPIC_API_KEY")):
            return Fault("the worker has none", status=401)
        self._client = self._client or anthropic.AsyncAnthropic(api_key=key, max_retries=0)
        stream = None
        try:
            async with self._client.messages.stream(**request_body(call)) as stream:
                message = await stream.get_final_message()
        except anthropic.APIStatusError as error:
            return _status_fault(error, _usage_so_far(stream))
        except (anthropic.APIConnectionError, httpx2.HTTPError) as error:
            reached = stream is not None or isinstance(error.__cause__, httpx2.ReadTimeout)
            return Fault(str(error) or type(error).__name__, reached=reached, seen=_usage_so_far(stream))
        except (AssertionError, ValueError):  # how the SDK meets an empty or garbled stream
            if stream is None:
                raise
            return Fault("the stream was unreadable", reached=True, seen=_usage_so_far(stream))
        if message.stop_reason is None:
            return Fault("the stream ended early", reached=True, seen=_usage_so_far(stream))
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
    """Two cache breakpoints: the preamble, which runs share, and the end of the conversation."""
    *earlier, last = call.messages
    marked = [*last["content"][:-1], last["content"][-1] | _CACHE]
    output: dict[str, Any] = {}
    if call.info.efforts:
        output["effort"] = call.effort if call.effort in call.info.efforts else "high"
    if schema := call.preamble.output_schema:
        output["format"] = {"type": "json_schema", "schema": anthropic.transform_schema(schema)}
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


def _usage(message: Message) -> Usage:
    usage = message.usage
    for_an_hour = usage.cache_creation.ephemeral_1h_input_tokens if usage.cache_creation else 0
    return Usage(
        input=usage.input_tokens,
        output=usage.output_tokens,
        cache_read=usage.cache_read_input_tokens or 0,
        cache_write=max((usage.cache_creation_input_tokens or 0) - for_an_hour, 0),
        cache_write_1h=for_an_hour,
    )


def _usage_so_far(stream: Any) -> Usage | None:
    try:
        message = stream.current_message_snapshot
    except (AssertionError, AttributeError):
        return None
    streamed = sum(len(block.to_json()) for block in message.content) // 4
    return _usage(message).model_copy(update={"output": max(message.usage.output_tokens, streamed)})


def _status_fault(error: anthropic.APIStatusError, seen: Usage | None) -> Fault:
    headers, status = error.response.headers, error.status_code
    try:
        retry_after = float(headers.get("retry-after", ""))
    except ValueError:
        retry_after = 0
    return Fault(
        message=error.api_message or error.message,
        status=_MID_STREAM_STATUS.get(error.type or "", 500) if status == 200 else status,
        error_code=error.error_code,
        retry_after=retry_after if 0 < retry_after < math.inf else None,
        should_retry={"true": True, "false": False}.get(headers.get("x-should-retry", "")),
        reached=seen is not None,
        seen=seen,
    )
