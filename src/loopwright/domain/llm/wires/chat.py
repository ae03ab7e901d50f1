"""OpenAI's Chat Completions API, as an outside agent speaks it."""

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

_NEWER_LIMIT, _USAGE_OPTION = "max_completion_tokens", "stream_options"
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
        *("thinking", "reasoning", "min_p", "chat_template_kwargs"),
    )
    REFUSED = ("audio",)
    LIMITS = (_NEWER_LIMIT, "max_tokens")

    def __init__(self, body: Json, may_search: bool) -> None:
        super().__init__(body, may_search)
        if body.get("web_search_options") is not None:  # Nothing bounds or counts this wire's searches.
            raise server_tool("web_search_options")
        if body.get("n") is not None:
            self.replies = positive(body, "n")
        if body.get("stream"):
            self.body[_USAGE_OPTION] = {"include_usage": True}
        self._limits = [name for name in self.LIMITS if body.get(name)]

    def vet_tool(self, tool: Json) -> None:
        if tool["type"] not in ("function", "custom"):
            raise server_tool(tool["type"])

    def limit(self, max_tokens: int, has_own_server: bool) -> None:
        """OpenAI's models refuse the older name, and many other servers ignore the newer."""
        names = self._limits or ["max_tokens" if has_own_server else _NEWER_LIMIT]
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
        self._calls: list[Json] = []
        self._by_index: dict[object, Json] = {}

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
        calls = [call_block(call["id"], call["name"], call["input"]) for call in self._calls]
        return [*said("thinking", "".join(self._thinking)), *said("text", "".join(self._text)), *calls]

    def _add_part(self, part: Json) -> None:
        self._thinking.append(words(part.get("reasoning_content") or part.get("reasoning")))
        self._text.append(words(part.get("content") or part.get("refusal")))
        self._refused |= bool(part.get("refusal"))
        for piece in part.get("tool_calls") or []:
            given, call = (
                piece.get("function") or piece.get("custom") or {},
                self._by_index.get(piece.get("index")),
            )
            if not call or (piece.get("id") or call["id"]) != call["id"]:  # Some servers give no index.
                call = self._by_index[piece.get("index")] = {"id": piece.get("id"), "name": "", "input": ""}
                self._calls.append(call)
            call["name"] = call["name"] or given.get("name")
            call["input"] += words(given.get("arguments") or given.get("input"))


def objections_in(error: str) -> set[str]:
    """Name the fields of ours that an error speaks of. Servers disagree on these two."""
    return {name for name in (_NEWER_LIMIT, _USAGE_OPTION) if name in error}


def heeding(body: Json, objections: set[str]) -> Json:
    body = dict(body)
    if _NEWER_LIMIT in objections and "max_tokens" in body:
        body[_NEWER_LIMIT] = body.pop("max_tokens")
    if _USAGE_OPTION in objections:
        body.pop(_USAGE_OPTION, None)
    return body
