"""OpenAI's Responses API, as an outside agent speaks it."""

from loopwright.domain.agent.connectors import SEARCHES_A_CALL
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.llm.transcripts import Block, tool_calls
from loopwright.domain.llm.wires.blocks import call_block, result_block, said, search_block, words
from loopwright.domain.llm.wires.contract import Json, WireReply, WireRequest, openai_usage, server_tool

_OWN_TOOLS = ("function", "custom", "namespace", "local_shell", "apply_patch")
_REASONING = ("effort", "summary", "generate_summary", "context")
_ENDS = ("response.completed", "response.incomplete", "response.failed")


class Request(WireRequest):
    KEPT = (
        *("model", "input", "instructions", "tools", "tool_choice", "parallel_tool_calls", "stream"),
        *("stream_options", "reasoning", "text", "include", "temperature", "top_p", "top_logprobs"),
        *("truncation", "store", "metadata", "client_metadata", "user", "safety_identifier"),
        "prompt_cache_key",
    )
    REFUSED = ("previous_response_id", "conversation", "prompt", "background")
    LIMITS = ("max_output_tokens",)

    def __init__(self, body: Json, may_search: bool) -> None:
        super().__init__(body, may_search)
        if reasoning := self.body.get("reasoning"):
            self.body["reasoning"] = {name: each for name, each in reasoning.items() if name in _REASONING}
        if any(
            each.get("type") in (None, "item_reference") and "content" not in each for each in _items(body)
        ):
            raise LoopwrightError(
                "The request refers to an item that the vendor keeps, so its size is not known. "
                "Set the agent to send its whole conversation, with `store` off."
            )

    def vet_tool(self, tool: Json) -> None:
        kind = tool["type"]
        if kind.startswith("web_search"):
            self.grant_search()
            self.body["max_tool_calls"] = SEARCHES_A_CALL
        elif not _is_own(tool):
            raise server_tool(kind)

    def limit(self, max_tokens: int, has_own_server: bool) -> None:
        self.body["max_output_tokens"] = max_tokens

    @staticmethod
    def results(body: Json) -> list[Block]:
        return [
            result_block(
                item.get("call_id") or item["id"], item.get("output"), item.get("status") == "failed"
            )
            for item in _items(body)
            if item.get("type", "").endswith("_call_output")
        ]

    def placeholder(self, text: str) -> Json:
        return {"type": "input_text", "text": text}


class Reply(WireReply):
    def __init__(self) -> None:
        super().__init__()
        self._items: list[Json] = []
        self._content: list[Block] = []
        self._unfinished: list[str] = []

    def add(self, event: Json) -> None:
        kind = event.get("type", "")
        if kind.endswith(".delta"):
            self._unfinished.append(str(event.get("delta")))
        elif kind == "response.output_item.done":
            self._add_item(event["item"])
            self._unfinished.clear()
        elif kind in _ENDS:
            self.ended = True
            self.add_whole(event["response"])

    def add_whole(self, body: Json) -> None:
        if self.ended or "output" in body:
            self._conclude(body)

    def content(self) -> list[Block]:
        return self._content + said("text", "" if self.stop_reason else "".join(self._unfinished))

    def _conclude(self, response: Json) -> None:
        if items := response.get("output"):  # A stream's last event may leave out what it has sent.
            self._items, self._content = [], []
            for item in items:
                self._add_item(item)
        self.error = response.get("error")
        why = (response.get("incomplete_details") or {}).get("reason")
        parts = (part for item in self._items if item["type"] == "message" for part in item["content"])
        if why == "content_filter" or any(part["type"] == "refusal" for part in parts):
            self.stop_reason = "refusal"
        else:
            self.stop_reason = (
                "max_tokens" if why else "tool_use" if tool_calls(self._content) else "end_turn"
            )
        if usage := response.get("usage"):
            self.usage = openai_usage(usage, "input_tokens", "output_tokens")
            self.usage.searches = sum(item["type"] == "web_search_call" for item in self._items)
            self.has_final_usage = True

    def _add_item(self, item: Json) -> None:
        kind = item["type"]
        self._items.append(item)
        if kind == "message":
            self._content += said("text", words(item["content"]))
        elif kind == "reasoning":
            self._content += said("thinking", words(item.get("summary") or item.get("content")))
        elif kind == "web_search_call":
            self._content.append(search_block(item.get("id"), item.get("action")))
        elif kind.endswith("_call"):
            given: object = next(
                (item[name] for name in ("arguments", "input", "action", "operation") if name in item), {}
            )
            name = item.get("name") or kind.removesuffix("_call")
            self._content.append(call_block(item.get("call_id") or item.get("id"), name, given))


def _is_own(tool: Json) -> bool:
    match tool:
        case {"type": "shell", "environment": {"type": "local"}} | {
            "type": "tool_search",
            "execution": "client",
        }:
            return True
    return tool["type"] in _OWN_TOOLS


def _items(body: Json) -> list[Json]:
    items = body.get("input", [])
    return [] if isinstance(items, str) else items
