"""Anthropic's Messages API, as an outside agent speaks it."""

import re
from collections import defaultdict

from loopwright.domain.agent.connectors import SEARCHES_A_CALL, WEB_SEARCH_TOOL
from loopwright.domain.llm.models import Usage
from loopwright.domain.llm.transcripts import Block, text_block
from loopwright.domain.llm.wires.blocks import call_block, result_block, said, search_block
from loopwright.domain.llm.wires.contract import Json, WireReply, WireRequest, count, positive, server_tool

# The agent runs these itself.
_OWN_TOOL = re.compile(r"custom|(?:bash|text_editor|memory|computer)_\d{8}")
_LEAST_THINKING = 1024


class Request(WireRequest):
    KEPT = (
        *("model", "messages", "system", "tools", "tool_choice", "stream", "metadata", "stop_sequences"),
        *("thinking", "output_config", "output_format", "temperature", "top_p", "top_k"),
        *("cache_control", "context_management", "compaction", "inference_geo"),
    )
    REFUSED = ("mcp_servers", "container", "thread")
    LIMITS = ("max_tokens",)
    TOKENS_AN_IMAGE = 5000

    def __init__(self, body: Json, may_search: bool) -> None:
        super().__init__(body, may_search)
        if managed := self.body.get("context_management"):  # Compacting is a second pass over the prompt.
            edits = [edit for edit in managed.get("edits", []) if edit["type"].startswith("clear_")]
            self.body["context_management"] = {"edits": edits}
        thinking = self.body.get("thinking") or {}
        self._thinking = positive(thinking, "budget_tokens") if thinking.get("budget_tokens") else 0

    def vet_tool(self, tool: Json) -> None:
        kind = tool.get("type") or "custom"
        if kind.startswith("web_search_"):
            self.grant_search()
            uses = positive(tool, "max_uses") if tool.get("max_uses") else SEARCHES_A_CALL
            # Later versions of the tool run code at the vendor's to filter what they find.
            tool.update(WEB_SEARCH_TOOL, max_uses=min(uses, SEARCHES_A_CALL))
        elif not _OWN_TOOL.fullmatch(kind):
            raise server_tool(kind)

    def limit(self, max_tokens: int, has_own_server: bool) -> None:
        self.body["max_tokens"] = max_tokens
        if self._thinking and max_tokens <= _LEAST_THINKING:
            del self.body["thinking"]
        elif self._thinking >= max_tokens:
            self.body["thinking"]["budget_tokens"] = max(max_tokens // 2, _LEAST_THINKING)

    @staticmethod
    def results(body: Json) -> list[Block]:
        contents = (message["content"] for message in body["messages"])
        return [
            result_block(block["tool_use_id"], block.get("content"), block.get("is_error"))
            for content in contents
            if isinstance(content, list)
            for block in content
            if block["type"] == "tool_result"
        ]

    def placeholder(self, text: str) -> Json:
        return text_block(text)


class Reply(WireReply):
    def __init__(self) -> None:
        super().__init__()
        self._counts: Json = {}
        self._blocks: dict[int, Json] = {}
        self._parts: dict[int, list[str]] = defaultdict(list)

    def add(self, event: Json) -> None:
        match event.get("type"):
            case "content_block_delta":
                delta = event["delta"]
                part = delta.get("text") or delta.get("thinking") or delta.get("partial_json") or ""
                self._parts[event["index"]].append(str(part))
            case "content_block_start":
                self._blocks[event["index"]] = dict(event["content_block"])
            case "message_start":
                self._count(event["message"].get("usage"))
            case "message_delta":
                self._conclude(event["delta"], event.get("usage"))
            case "message_stop":
                self.ended = True

    def add_whole(self, body: Json) -> None:
        self._blocks = dict(enumerate(map(dict, body["content"])))
        self._conclude(body, body.get("usage"))

    def content(self) -> list[Block]:
        found: list[Block] = []
        for index, block in self._blocks.items():
            kind, streamed = block.get("type"), "".join(self._parts[index])
            if kind in ("text", "thinking"):
                found += said(kind, f"{block.get(kind) or ''}{streamed}")
            elif kind == "tool_use":
                found.append(call_block(block.get("id"), block.get("name"), streamed or block.get("input")))
            elif kind == "server_tool_use" and block.get("name") == "web_search":
                found.append(search_block(block.get("id"), streamed or block.get("input")))
        return found

    def _conclude(self, ending: Json, usage: Json | None) -> None:
        self.stop_reason = str(ending.get("stop_reason") or "")
        self.category = (ending.get("stop_details") or {}).get("category")
        self._count(usage)
        self.has_final_usage = "output_tokens" in (usage or {})

    def _count(self, usage: Json | None) -> None:
        """A stream's counts are running totals, and each event may give only some of them."""
        self._counts |= {name: value for name, value in (usage or {}).items() if value}
        self.region = self._counts.get("inference_geo")
        # The top level leaves out a compaction, which is billed too.
        steps = [each for each in self._counts.get("iterations", []) if each["type"] == "compaction"]
        steps.append(self._counts)
        written = sum(count(each, "cache_creation_input_tokens") for each in steps)
        for_an_hour = sum(count(each.get("cache_creation"), "ephemeral_1h_input_tokens") for each in steps)
        self.usage = Usage(
            input=sum(count(each, "input_tokens") for each in steps),
            output=sum(count(each, "output_tokens") for each in steps),
            cache_read=sum(count(each, "cache_read_input_tokens") for each in steps),
            cache_write=max(written - for_an_hour, 0),
            cache_write_1h=for_an_hour,
            searches=count(self._counts.get("server_tool_use"), "web_search_requests"),
        )
