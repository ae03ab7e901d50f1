"""Reads a response as a completion or a fault. The SDK alone accepts much that is cut or malformed."""

import json
import math
from collections import defaultdict
from typing import Any

import anthropic
import httpx2
from anthropic.types import Message

from loopwright.domain.llm.completions import (
    ERROR_STATUS,
    NOT_WHOLE_JSON,
    ApiFault,
    Completion,
    ModelCall,
    find_defect,
)
from loopwright.domain.llm.models import Usage

_STREAM_TYPES = ("text/event-stream", "application/vnd.amazon.eventstream")


async def read_stream(stream: Any, call: ModelCall) -> Completion | ApiFault:
    """Read a response whose status was 200 to its end."""
    events = _EventLog()
    try:
        async for event in stream:
            events.add(event)
            if event.type == "message_start":
                call.on_start()
        if not events.messages:
            return not_the_api(stream.response)
        message = stream.current_message_snapshot
        if not message.stop_reason:
            return _broken("the stream ended early", stream)
        content = [block.to_dict(warnings=False) for block in message.content]
        return Completion(
            content=content,
            stop_reason=str(message.stop_reason),
            usage=_usage(message),
            category=getattr(message.stop_details, "category", None),
            defect=events.defect() or find_defect(content, message.stop_reason, call.messages),
            region=message.usage.inference_geo,
        )
    except anthropic.APIStatusError as error:
        return status_fault(error, stream)
    except (anthropic.APIConnectionError, httpx2.HTTPError) as error:
        if events.messages or media_type(stream.response) in _STREAM_TYPES:
            return _broken(str(error) or type(error).__name__, stream)
    except Exception:  # The decoders raise errors of many kinds for a garbled stream.
        if events.messages:
            return _broken("the stream was unreadable", stream)
    return not_the_api(stream.response)


def status_fault(error: anthropic.APIStatusError, stream: Any = None) -> ApiFault:
    """Read an error status, or an error event within `stream`."""
    response, status = error.response, error.status_code
    try:
        retry_after = float(response.headers.get("retry-after", ""))
    except ValueError:
        retry_after = 0
    is_page = "html" in media_type(response) or str(error.body).startswith("<")
    foreign = status != 200 and not error.api_message and (is_page or not error.body or status < 400)
    seen, region = _usage_so_far(stream)
    return ApiFault(
        message=describe(response) if foreign else str(error.api_message or error.message),
        status=ERROR_STATUS.get(str(error.type), 500) if status == 200 else status,
        error_code=error.error_code,
        retry_after=retry_after if 0 < retry_after < math.inf else None,
        should_retry={"true": True, "false": False}.get(response.headers.get("x-should-retry", "")),
        reached=seen is not None,
        seen=seen,
        region=region,
        foreign=foreign,
    )


def connection_fault(error: anthropic.APIConnectionError) -> ApiFault:
    cause = error.__cause__ or error
    # Other errors can quote a header, and so the key.
    detail = str(cause) if isinstance(cause, httpx2.ConnectError) else ""
    return ApiFault(
        f"{error.request.url.host}: {detail or type(cause).__name__}",
        reached=isinstance(cause, httpx2.ReadTimeout),
        foreign=isinstance(cause, httpx2.TooManyRedirects),
    )


class _EventLog:
    """Keeps what the SDK's finished message hides: blocks that never ended, and tool input as it was sent."""

    def __init__(self) -> None:
        self.messages = 0
        self._started: list[int] = []
        self._stopped: set[int] = set()
        self._inputs: dict[int, str] = defaultdict(str)

    def add(self, event: Any) -> None:
        match event.type:
            case "message_start":
                self.messages += 1
            case "content_block_start":
                self._started.append(event.index)
            case "content_block_stop":
                self._stopped.add(event.index)
            case "content_block_delta" if event.delta.type == "input_json_delta":
                self._inputs[event.index] += event.delta.partial_json

    def defect(self) -> str:
        if self.messages > 1 or self._started != list(range(len(self._started))):
            return "its parts came out of order"
        if self._stopped != set(self._started):
            return "a part of it never ended"
        try:
            for text in filter(None, self._inputs.values()):
                json.dumps(json.loads(text), allow_nan=False)
        except ValueError:
            return NOT_WHOLE_JSON
        return ""


def _broken(message: str, stream: Any) -> ApiFault:
    seen, region = _usage_so_far(stream)
    return ApiFault(message, reached=True, seen=seen, region=region)


def not_the_api(response: httpx2.Response) -> ApiFault:
    return ApiFault(describe(response), status=response.status_code, foreign=True)


def describe(response: httpx2.Response) -> str:
    """Say who answered, and with what. The page is a stranger's text and a URL may hold a password."""
    kind = media_type(response)
    what = "an HTML page" if "html" in kind else f"{kind or 'a body'} that holds no message"
    redirect = "after a redirect, " if response.history else ""
    return f"{redirect}{response.url.host} answered {response.status_code} with {what}"


def media_type(response: httpx2.Response) -> str:
    return str(response.headers.get("content-type", "")).partition(";")[0].strip().lower()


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


def _usage_so_far(stream: Any) -> tuple[Usage | None, str | None]:
    """Return what a broken stream had used, and in which region."""
    try:
        message = stream.current_message_snapshot
        streamed = sum(len(block.to_json(warnings=False)) for block in message.content) // 4
        usage = _usage(message)
    except (AssertionError, AttributeError, TypeError, ValueError):  # It had not begun, or lacks its counts.
        return None, None
    return usage.model_copy(update={"output": max(usage.output, streamed)}), message.usage.inference_geo
