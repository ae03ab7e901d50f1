"""A server of an entry's own that speaks the Messages API, such as llama.cpp, vLLM or a gateway."""

from collections import defaultdict
from typing import Any

import anthropic

from loopwright.adapters.llm.endpoints import Endpoint
from loopwright.adapters.llm.requests import request_body
from loopwright.adapters.llm.servers import Server, count, read_reply
from loopwright.domain.llm.completions import NOT_WHOLE_JSON, ApiFault, Completion, ModelCall
from loopwright.domain.llm.models import Usage
from loopwright.domain.llm.portable import read_json
from loopwright.domain.llm.transcripts import Block


class MessagesServer(Server):
    wire = "messages"

    def _new_client(self, **options: Any) -> anthropic.AsyncAnthropic:
        return anthropic.AsyncAnthropic(open_telemetry=False, **options)

    async def _send(self, client: Any, endpoint: Endpoint, call: ModelCall) -> Completion | ApiFault:
        body = request_body(call) | {"model": endpoint.model}
        return await read_reply(client.messages.create(stream=True, **body), _Message(), call)


class _Message:
    """The SDK's own assembly fails on the fields that small servers leave out, such as usage."""

    def __init__(self) -> None:
        self.has_begun = False
        self._blocks: dict[int, Block] = {}
        self._inputs: dict[int, str] = defaultdict(str)
        self._usage: dict[str, Any] = {}
        self._ending: dict[str, Any] = {}

    def add(self, event: dict[str, Any]) -> None:
        self.has_begun = True
        usage = event.get("usage") or (event.get("message") or {}).get("usage") or {}
        self._usage |= {name: value for name, value in usage.items() if value}
        match event["type"]:
            case "content_block_start":
                self._blocks[event["index"]] = event["content_block"]
            case "content_block_delta":
                self._extend(event["index"], event["delta"])
            case "message_delta":
                self._ending |= {name: value for name, value in event["delta"].items() if value}
            case "message_stop":
                self._ending.setdefault("stop_reason", "end_turn")

    def _extend(self, index: int, delta: dict[str, Any]) -> None:
        block = self._blocks[index]
        self._inputs[index] += delta.get("partial_json") or ""
        for name in delta.keys() & {"text", "thinking", "signature"}:
            block[name] = (block.get(name) or "") + delta[name]
        if citation := delta.get("citation"):
            block["citations"] = [*(block.get("citations") or []), citation]

    def completion(self) -> Completion | None:
        if not (stop_reason := self._ending.get("stop_reason")):
            return None
        calls = {index: block for index, block in self._blocks.items() if "name" in block}
        for index, block in calls.items():
            written = self._inputs[index].strip()
            block["input"] = read_json(written) if written else block.get("input") or {}
        usage = self._usage
        for_an_hour = count(usage, "cache_creation", "ephemeral_1h_input_tokens")
        return Completion(
            content=list(self._blocks.values()),
            stop_reason=str(stop_reason),
            usage=Usage(
                input=count(usage, "input_tokens"),
                output=count(usage, "output_tokens"),
                cache_read=count(usage, "cache_read_input_tokens"),
                cache_write=max(count(usage, "cache_creation_input_tokens") - for_an_hour, 0),
                cache_write_1h=for_an_hour,
                searches=count(usage, "server_tool_use", "web_search_requests"),
            ),
            category=self._ending.get("stop_details", {}).get("category"),
            defect=NOT_WHOLE_JSON if any(block["input"] is None for block in calls.values()) else "",
            region=usage.get("inference_geo"),
        )
