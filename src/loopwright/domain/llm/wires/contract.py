"""What the metering proxy needs to know of a wire. Each wire's module has a `Request` and a `Reply`.

A request is parsed and written anew from a list of known fields, so that an unknown one cannot raise the
price or leave the sandbox. When an API gains a field that agents need, add it to that wire's `KEPT`.
"""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.llm.models import Usage
from loopwright.domain.llm.transcripts import Block

Json = dict[str, Any]

MISSHAPEN = (AttributeError, LookupError, RecursionError, TypeError, ValueError)
"""Reading JSON of the wrong shape raises one of these."""


class WireRequest(ABC):
    """An agent's request, cut down to what can be priced. Any method may raise `LoopwrightError`."""

    KEPT: ClassVar[tuple[str, ...]]
    """Any other field is dropped, since a new one may buy a dearer tier, more replies or another model."""
    REFUSED: ClassVar[tuple[str, ...]]
    """These have the vendor keep or fetch things, and the request makes no sense without them."""
    LIMITS: ClassVar[tuple[str, ...]]
    TOKENS_AN_IMAGE: ClassVar[int] = 10_000

    def __init__(self, body: Json, may_search: bool) -> None:
        if refused := next((name for name in self.REFUSED if body.get(name)), None):
            raise LoopwrightError(
                f"The request has `{refused}`, which would reach past the sandbox or the budget. "
                "Turn that off in the agent's settings."
            )
        self.body = {name: value for name, value in body.items() if name in self.KEPT}
        self.asked = min((positive(body, name) for name in self.LIMITS if body.get(name)), default=None)
        """The agent's own limit on each reply."""
        self.replies = 1
        self.searches = False
        self._may_search = may_search

    @abstractmethod
    def vet_tool(self, tool: Json) -> None:
        """Refuse a tool that runs at the vendor's, or bound it if it was granted."""

    @abstractmethod
    def limit(self, max_tokens: int, has_own_server: bool) -> None:
        """Hold all of the call's output to this."""

    @staticmethod
    @abstractmethod
    def results(body: Json) -> list[Block]:
        """Return every tool result in the conversation."""

    @abstractmethod
    def placeholder(self, text: str) -> Json:
        """Make a part of a user's message that holds this text."""

    def grant_search(self) -> None:
        if not self._may_search:
            raise LoopwrightError(
                "The request asks for the vendor's web search, which this run was not granted. "
                "Add `web_search` to `connectors`, or turn the search off in the agent's settings."
            )
        self.searches = True


class WireReply(ABC):
    """Gathers a reply, from its events or from its whole body, in Anthropic's terms."""

    def __init__(self) -> None:
        self.usage: Usage | None = None
        self.has_final_usage = False
        self.stop_reason = ""
        self.category: str | None = None
        self.region: str | None = None
        self.error: Any = None
        self.ended = False

    @abstractmethod
    def add(self, event: Json) -> None: ...

    @abstractmethod
    def add_whole(self, body: Json) -> None: ...

    @abstractmethod
    def content(self) -> list[Block]: ...


def server_tool(kind: object) -> LoopwrightError:
    return LoopwrightError(
        f"The request has the tool {str(kind)[:60]!r}, which runs outside the sandbox and was not granted. "
        "Turn it off in the agent's settings."
    )


def positive(body: Json, name: str) -> int:
    if type(value := body[name]) is not int or value < 1:
        raise LoopwrightError(f"The request's `{name}` is not a positive whole number.")
    return value


def count(usage: Json | None, name: str) -> int:
    value = (usage or {}).get(name) or 0
    if type(value) is not int or not 0 <= value < 2**31:
        raise ValueError(f"{name} is no count of tokens")
    return value


def openai_usage(usage: Json, prompt: str, output: str) -> Usage:
    """OpenAI counts cached tokens inside the prompt's, and Anthropic beside them."""
    details = usage.get(f"{prompt}_details")
    read, written = count(details, "cached_tokens"), count(details, "cache_write_tokens")
    # Some compatible servers count reasoning only in the total.
    produced = max(count(usage, output), count(usage, "total_tokens") - count(usage, prompt))
    fresh = max(count(usage, prompt) - read - written, 0)
    return Usage(input=fresh, cache_read=read, cache_write=written, output=produced)
