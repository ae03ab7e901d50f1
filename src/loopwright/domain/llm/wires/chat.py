"""OpenAI's Chat Completions API, as an outside agent speaks it."""

from collections import defaultdict

from loopwright.domain.llm.transcripts import Block, text_block
from loopwright.domain.llm.wires.blocks import call_block, result_block, said, words
from loopwright.domain.llm.wires.contract import (
    Json,
    WireReply,
    WireRequest,
    openai_usage,
    positive,
    server_tool,
)

_STOP_REASONS = {"length": "max_tokens", "content_filter": "refusal", "tool_calls": "tool_use"}


class Request(WireRequest):
    KEPT = (
        *("model", "messages", "tools", "tool_choice", "parallel_tool_calls", "functions", "function_call"),
        *("stream", "n", "stop", "seed", "response_format", "reasoning_effort", "verbosity", "temperature"),
        *(
            "top_p",
            "top_k",
            "frequency_penalty",
            "presence_penalty",
            "logit_bias",
            "logprobs",
            "top_logprobs",
        ),
        *("store", "metadata", "user", "safety_identifier", "prompt_cache_key"),
    )
    REFUSED = ("audio",)
    LIMITS = ("max_completion_tokens", "max_tokens")

    def __init__(self, body: Json, may_search: bool) -> None:
        super().__init__(body, may_search)
        if body.get("web_search_options") is not None:  # Nothing bounds or counts this wire's searches.
            raise server_tool("web_search_options")
        if body.get("n") is not None:
            self.replies = positive(body, "n")
        if body.get("stream"):
            self.body["stream_options"] = {"include_usage": True}
        self._limits = [name for name in self.LIMITS if body.get(name)]

    def vet_tool(self, tool: Json) -> None:
        if tool["type"] not in ("function", "custom"):
            raise server_tool(tool["type"])

    def limit(self, max_tokens: int, has_own_server: bool) -> None:
        """OpenAI's models refuse the older name, and many other servers ignore the newer."""
        names = [*self._limits, "max_tokens"] if has_own_server else ["max_completion_tokens"]
        self.body.pop("max_tokens", None)
        self.body |= dict.fromkeys(names, max_tokens // self.replies)

    @staticmethod
    def results(body: Json) -> list[Block]:
        results = (message for message in body["messages"] if message["role"] == "tool")
        return [result_block(each["tool_call_id"], each.get("content")) for each in results]

    def placeholder(self, text: str) -> Json:
        return text_block(text)


class Reply(WireReply):
    """Only the first choice is kept. The usage covers them all."""

    def __init__(self) -> None:
        super().__init__()
        self._thinking: list[str] = []
        self._text: list[str] = []
        self._refused = False
        self._calls: dict[int, Json] = defaultdict(lambda: {"id": "", "name": "", "input": ""})

    def add(self, event: Json) -> None:
        for choice in event.get("choices") or []:
            if not choice.get("index"):
                self._add_part(choice.get("delta") or choice.get("message") or {})
                if reason := choice.get("finish_reason"):
                    self.stop_reason = "refusal" if self._refused else _STOP_REASONS.get(reason, "end_turn")
        if usage := event.get("usage"):
            self.usage = openai_usage(usage, "prompt_tokens", "completion_tokens")
            self.has_final_usage = bool(self.stop_reason)

    def add_whole(self, body: Json) -> None:
        self.add(body)
        if body["choices"] and not self.stop_reason:
            self.stop_reason, self.has_final_usage = "end_turn", bool(self.usage)

    def content(self) -> list[Block]:
        calls = [call_block(call["id"], call["name"], call["input"]) for call in self._calls.values()]
        return [*said("thinking", "".join(self._thinking)), *said("text", "".join(self._text)), *calls]

    def _add_part(self, part: Json) -> None:
        self._thinking.append(words(part.get("reasoning_content") or part.get("reasoning")))
        self._text.append(words(part.get("content") or part.get("refusal")))
        self._refused |= bool(part.get("refusal"))
        for position, piece in enumerate(part.get("tool_calls") or []):
            call, given = (
                self._calls[piece.get("index", position)],
                piece.get("function") or piece.get("custom") or {},
            )
            call["id"], call["name"] = call["id"] or piece.get("id"), call["name"] or given.get("name")
            call["input"] += words(given.get("arguments") or given.get("input"))
