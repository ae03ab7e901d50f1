"""An OpenAI-compatible server, through the official SDK. Calls are translated to Chat Completions."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import openai

from loopwright.adapters.llm.endpoints import Endpoint, Endpoints
from loopwright.adapters.llm.requests import effort_of, output_format
from loopwright.adapters.llm.servers import Server, count, read_reply
from loopwright.domain.llm.completions import NOT_WHOLE_JSON, ApiFault, Completion, ModelCall
from loopwright.domain.llm.models import Usage
from loopwright.domain.llm.portable import read_json
from loopwright.domain.llm.transcripts import Block, leaves, text_block, text_of, tool_calls

_STOP_REASONS = {
    "stop": "end_turn",
    "eos": "end_turn",
    "tool_calls": "tool_use",
    "length": "max_tokens",
    "content_filter": "refusal",
}
_REASONING = ("reasoning_content", "reasoning")
_NEWER_LIMIT, _USAGE_OPTION = "max_completion_tokens", "stream_options"
_SEALED = "extra_content"  # Gemini signs a call here, and wants the signature back.


class ChatServer(Server):
    wire = "chat"

    def __init__(self, endpoints: Endpoints) -> None:
        super().__init__(endpoints)
        self._objections: dict[tuple[str, str], set[str]] = defaultdict(set)

    def _new_client(self, **options: Any) -> openai.AsyncOpenAI:
        return openai.AsyncOpenAI(**options)

    async def _send(self, client: Any, endpoint: Endpoint, call: ModelCall) -> Completion | ApiFault:
        """Servers disagree on two fields. A refusal that names one costs nothing, and is remembered.

        `max_tokens` goes first, because a server that lacks the newer name would write without a limit.
        """
        known = self._objections[endpoint.base_url, endpoint.model]
        heeded = set(known)
        body = chat_body(call) | {"model": endpoint.model}
        body[_NEWER_LIMIT if _NEWER_LIMIT in heeded else "max_tokens"] = call.max_tokens
        if _USAGE_OPTION not in heeded:
            body[_USAGE_OPTION] = {"include_usage": True}
        outcome = await read_reply(client.chat.completions.create(stream=True, **body), _Choice(), call)
        if isinstance(outcome, ApiFault) and outcome.status in (400, 422) and not outcome.reached:
            named = {name for name in (_NEWER_LIMIT, _USAGE_OPTION) if name in outcome.message}
            if named - heeded and not outcome.is_overflow:
                known |= named
                return await self._send(client, endpoint, call)
        return outcome


def chat_body(call: ModelCall) -> dict[str, Any]:
    messages: list[dict[str, Any]] = [{"role": "system", "content": call.preamble.system}]
    for message in call.messages:
        content = message["content"]
        messages += [_from_assistant(content)] if message["role"] == "assistant" else _from_user(content)
    schema = output_format(call)
    answer = {"name": "answer", "schema": schema}
    body = {
        "messages": messages,
        "tools": [_function(tool) for tool in call.preamble.tools],
        "reasoning_effort": effort_of(call),
        "response_format": schema and {"type": "json_schema", "json_schema": answer},
    }
    return {name: value for name, value in body.items() if value}


def _function(tool: dict[str, Any]) -> dict[str, Any]:
    about = {"name": tool["name"], "description": tool["description"], "parameters": tool["input_schema"]}
    return {"type": "function", "function": about}


def _from_assistant(content: list[Block]) -> dict[str, Any]:
    message: dict[str, Any] = {"role": "assistant", "content": text_of(content)}
    if calls := tool_calls(content):
        message["tool_calls"] = [
            {
                "id": call["id"],
                "type": "function",
                "function": {
                    "name": call["name"],
                    "arguments": json.dumps(call["input"], ensure_ascii=False),
                },
            }
            | ({_SEALED: call[_SEALED]} if _SEALED in call else {})
            for call in calls
        ]
        # Some servers need their own reasoning back for as long as the model calls tools.
        message |= {block["field"]: block["thinking"] for block in content if block.get("field")}
    return message


def _from_user(content: list[Block]) -> Iterator[dict[str, Any]]:
    """A tool's message holds only text, so its images follow in the user's."""
    rest = []
    for block in content:
        if block["type"] == "tool_result":
            parts = leaves(block)
            text = ("Error: " if block.get("is_error") else "") + _joined(parts)
            yield {"role": "tool", "tool_call_id": block["tool_use_id"], "content": text}
            rest += [part for part in parts if part["type"] == "image"]
        else:
            rest.append(block)
    if any(block["type"] == "image" for block in rest):
        yield {"role": "user", "content": [_part(block) for block in rest]}
    elif rest:  # Some servers take only a string.
        yield {"role": "user", "content": _joined(rest)}


def _joined(blocks: list[Block]) -> str:
    return "\n\n".join(block["text"] for block in blocks if block["type"] == "text")


def _part(block: Block) -> dict[str, Any]:
    if block["type"] == "text":
        return text_block(block["text"])
    source = block["source"]
    return {"type": "image_url", "image_url": {"url": f"data:{source['media_type']};base64,{source['data']}"}}


class _Choice:
    """The SDK's own assembly fails on calls that lack an index, which several servers send."""

    def __init__(self) -> None:
        self.has_begun = False
        self._texts: dict[str, str] = defaultdict(str)
        self._calls: list[dict[str, Any]] = []
        self._by_index: dict[object, dict[str, Any]] = {}
        self._usage: object = None
        self._finish = ""

    def add(self, event: dict[str, Any]) -> None:
        self.has_begun = True
        self._usage = event.get("usage") or self._usage
        for choice in (event.get("choices") or [])[:1]:
            delta = choice.get("delta") or {}
            self._finish = choice.get("finish_reason") or self._finish
            for name in ("content", "refusal", *_REASONING):
                text = delta.get(name) or ""
                # Mistral's reasoning models send a list of parts, whose thoughts they do not need back.
                self._texts[name] += text if isinstance(text, str) else _joined(text)
            for part in delta.get("tool_calls") or []:
                self._add_to_call(part)

    def _add_to_call(self, part: dict[str, Any]) -> None:
        function, call = part.get("function") or {}, self._by_index.get(part.get("index"))
        # Some servers give every call the same index, so a name after whole arguments begins another.
        if not call or (function.get("name") and read_json(call["arguments"]) is not None):
            call = self._by_index[part.get("index")] = {"arguments": ""}
            self._calls.append(call)
        given = {"id": part.get("id"), "name": function.get("name"), _SEALED: part.get(_SEALED)}
        call |= {name: value for name, value in given.items() if value}
        arguments = function.get("arguments") or ""
        call["arguments"] += arguments if isinstance(arguments, str) else json.dumps(arguments)

    def completion(self) -> Completion | None:
        if not self._finish:
            return None
        texts, usage = self._texts, self._usage
        thoughts = [{"type": "thinking", "thinking": texts[n], "field": n} for n in _REASONING if texts[n]]
        calls = [
            {"type": "tool_use", "input": read_json(call.pop("arguments").strip() or "{}"), **call}
            for call in map(dict, self._calls)
        ]
        prompt, cached = count(usage, "prompt_tokens"), count(usage, "prompt_tokens_details", "cached_tokens")
        # Some servers leave reasoning out of the completion's count, but not out of the total.
        output = max(
            count(usage, "completion_tokens"), count(usage, "total_tokens") - prompt if prompt else 0
        )
        return Completion(
            content=[*thoughts[:1], text_block(texts["content"] + texts["refusal"]), *calls],
            stop_reason="refusal" if texts["refusal"] else _STOP_REASONS.get(self._finish, self._finish),
            usage=Usage(input=max(prompt - cached, 0), cache_read=cached, output=output),
            defect=NOT_WHOLE_JSON if any(call["input"] is None for call in calls) else "",
        )
