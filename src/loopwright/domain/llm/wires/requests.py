"""Reads an outside agent's request, and leaves nothing in it that could pass the budget or the sandbox."""

import contextlib
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from loopwright.domain.agent.connectors import SEARCHES_A_CALL, WEB_SEARCH
from loopwright.domain.agent.roles import ROLES
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.llm.budget import Quote
from loopwright.domain.llm.models import ModelInfo, Wire
from loopwright.domain.llm.transcripts import BYTES_A_TOKEN
from loopwright.domain.llm.wires import chat, messages, responses
from loopwright.domain.llm.wires.contract import MISSHAPEN, Json, WireRequest
from loopwright.domain.llm.wires.masking import masked
from loopwright.domain.runs.options import Options

WIRES: dict[str, Wire] = {
    "/v1/messages": "messages",
    "/v1/responses": "responses",
    "/v1/chat/completions": "chat",
}
LEFT_OUT = "[A file is left out, since its cost cannot be known. Extract its text with a command.]"

_REQUESTS: dict[Wire, type[WireRequest]] = {
    "messages": messages.Request,
    "responses": responses.Request,
    "chat": chat.Request,
}
_FREE_FORM = (
    "input_schema",
    "input_examples",
    "parameters",
    "schema",
    "metadata",
    "client_metadata",
    "arguments",
)
_FREE_IN_A_CALL = (*_FREE_FORM, "input")
_FETCHED = ("file_id", "file_url", "video_url", "audio_url")
_FILES = ("file_data", "file", "input_audio", "input_video")
_NOTABLE = {"tools", "definition", "ttl", "source", "image_url", *_FETCHED, *_FILES}
_MOST_REPLIES = 128


class Counted(NamedTuple):
    """The size of an earlier request, and the tokens that the API counted in it."""

    size: int = 0
    tokens: int = 0


class AgentCall:
    """A request with its secrets masked. Making or vetting one raises `LoopwrightError` to refuse it."""

    def __init__(self, wire: Wire, data: bytes, secrets: Mapping[str, str]) -> None:
        self.wire = wire
        self.size = len(data)
        """Once it is vetted, this counts an image as a text of as many tokens."""
        self._long_cache = False
        with self._refusing_bad_shapes():
            self._given = masked(json.loads(data, parse_constant=int), secrets)
            self.model: str = self._given["model"].strip()
            self.results = _REQUESTS[wire].results(self._given)

    def vet(self, options: Options) -> None:
        with self._refusing_bad_shapes():
            self._request = _REQUESTS[self.wire](self._given, WEB_SEARCH in options.connectors)
            self._inspect(self._request.body)
        if self._request.replies > _MOST_REPLIES:
            raise LoopwrightError(f"The request's `n` is over {_MOST_REPLIES}. Ask for fewer replies.")
        if options.retention == "zero" and self.wire != "messages":
            self._request.body["store"] = False

    def quote(self, info: ModelInfo, earlier: Counted) -> Quote:
        """A conversation that has grown has at least the tokens that it had, however dense its text is."""
        request, role = self._request, ROLES["maker"]
        known = earlier.tokens if earlier.size <= self.size else 0
        new_bytes = max(self.size - known * BYTES_A_TOKEN, self.size - earlier.size)
        each = min(request.asked or role.usual_tokens, info.max_output)
        usual, least = each * request.replies, min(each, role.least_tokens) * request.replies
        searches = SEARCHES_A_CALL if request.searches else 0
        uncounted = self.size - earlier.size if known else self.size
        return Quote(info, known, new_bytes, usual, least, searches, self._long_cache, uncounted)

    def body(self, info: ModelInfo, max_tokens: int) -> Json:
        """Send this, and never the agent's bytes, in which another parser might find other values."""
        self._request.limit(max_tokens, has_own_server=bool(info.base_url))
        return self._request.body

    @contextlib.contextmanager
    def _refusing_bad_shapes(self) -> Iterator[None]:
        try:
            yield
        except MISSHAPEN:
            path = next(path for path, wire in WIRES.items() if wire == self.wire)
            raise LoopwrightError(
                f"The request is not valid JSON of the form that {path} takes. "
                "Check that the agent is set to use this API."
            ) from None

    def _inspect(self, part: Json | list[Any]) -> None:
        """Look at every object, since messages too can hold tools, and results can hold images."""
        inner: Iterable[Any] = part
        if isinstance(part, dict):
            if not _NOTABLE.isdisjoint(part):
                for tool in _tools_in(part):
                    self._request.vet_tool(tool)
                self._long_cache |= part.get("ttl", "5m") != "5m"
                self._inspect_media(part)
            skipped = _FREE_IN_A_CALL if part.get("type") in ("tool_use", "server_tool_use") else _FREE_FORM
            inner = [each for name, each in part.items() if name not in skipped]
        for each in inner:
            if isinstance(each, (dict, list)):
                self._inspect(each)

    def _inspect_media(self, part: Json) -> None:
        source = part["source"] if isinstance(part.get("source"), dict) else {}
        image = part.get("image_url")
        url = image.get("url") if isinstance(image, dict) else image
        is_fetched = source.get("type") not in (None, "base64", "text", "content") or "url" in source
        if is_fetched or any(map(part.get, _FETCHED)) or (image and not str(url).startswith("data:")):
            raise LoopwrightError(
                "The request names a URL or a stored file for the vendor to fetch, which is a way out of the "
                "sandbox. Set the agent to send images inline."
            )
        data = str(url or (source.get("data") if source.get("type") == "base64" else "") or "")
        is_image = (
            data.startswith("data:image/") if url else source.get("media_type", "").startswith("image/")
        )
        if data and is_image:
            self.size += self._request.TOKENS_AN_IMAGE * BYTES_A_TOKEN - len(data)
        elif data or any(map(part.get, _FILES)):  # A small PDF can have hundreds of pages.
            self.size += len(LEFT_OUT) - _longest_text(part)
            part.clear()
            part.update(self._request.placeholder(LEFT_OUT))


def _tools_in(part: Json) -> list[Json]:
    return [part["definition"]] if part.get("type") == "tool_definition" else part.get("tools") or []


def _longest_text(part: object) -> int:
    if isinstance(part, dict):
        return max(map(_longest_text, part.values()), default=0)
    return len(part) if isinstance(part, str) else 0
