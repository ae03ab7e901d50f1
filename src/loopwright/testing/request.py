"""A request as a script sees it."""

import base64
import html
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import takewhile

from loopwright.domain.llm.models import Wire
from loopwright.testing.wire import Json, blocks, leaves


@dataclass
class Request:
    body: Json  # It is as it was sent.
    headers: Mapping[str, str] = field(default_factory=dict)  # Names are in lower case.
    usage: Json = field(default_factory=dict)  # It is empty until the reply is billed, and after a fault.
    wire: Wire = "messages"
    form: Json = field(default_factory=dict)  # This is the body as the model gets it, in Messages form.

    def __post_init__(self) -> None:
        self.form = self.form or self.body

    @property
    def model(self) -> str:
        return str(self.form["model"])

    @property
    def max_tokens(self) -> int:
        """The output limit, which is the model's own if the request sets none."""
        return int(self.form["max_tokens"])

    @property
    def system(self) -> str:
        return "\n".join(block["text"] for block in blocks(self.form.get("system")))

    @property
    def messages(self) -> list[Json]:
        return list(self.form["messages"])

    @property
    def tools(self) -> list[str]:
        return [tool["name"] for tool in self.form.get("tools", [])]

    @property
    def schema(self) -> Json | None:
        output_format = self.form.get("output_config", {}).get("format")
        return output_format["schema"] if output_format else None

    @property
    def text(self) -> str:
        """Everything that the model was told: the system prompt, user text and tool results."""
        return "\n".join(filter(None, [self.system, _input_text(self.messages)]))

    @property
    def last(self) -> str:
        """What the model was told since it last spoke."""
        spoke = [index for index, message in enumerate(self.messages) if message["role"] == "assistant"]
        return _input_text(self.messages[max(spoke, default=-1) + 1 :])

    @property
    def images(self) -> list[bytes]:
        sources = (leaf["source"] for leaf in _leaves(self.messages) if leaf["type"] == "image")
        return [base64.b64decode(source["data"]) for source in sources if source["type"] == "base64"]

    @property
    def turn(self) -> int:
        return sum(message["role"] == "assistant" for message in self.messages)

    @property
    def role(self) -> str:
        """The word in the system prompt's opening "You are the <word>".

        An outside agent has its own system prompt, and is told in its task that it is the maker.
        It may also ask for a title for its conversation, and then the role is "titler".
        """
        if opening := re.match(r"\s*You are the (\w+)", self.system):
            return opening[1]
        if not self.tools and re.search(r"\btitle\b", self.system):
            return "titler"
        return "maker" if "You are the maker" in self.task else ""

    @property
    def task(self) -> str:
        """What the model was told, beyond the system prompt, before it first spoke."""
        return _input_text(takewhile(lambda message: message["role"] != "assistant", self.messages))

    @property
    def criteria(self) -> list[str]:
        found = re.findall(r'<criterion id="([^"]+)"', _input_text(self.messages))
        return list(dict.fromkeys(map(html.unescape, found)))


def _input_text(messages: Iterable[Json]) -> str:
    inputs = (message for message in messages if message["role"] != "assistant")
    return "\n".join(leaf["text"] for leaf in _leaves(inputs) if leaf["type"] == "text")


def _leaves(messages: Iterable[Json]) -> list[Json]:
    content = (block for message in messages for block in blocks(message["content"]))
    return [leaf for block in content for _, leaf in leaves("", block)]
