"""Reads the answer to an outside agent's call as it passes, and says what came of the call."""

import contextlib
import json
from typing import Any

from loopwright.domain.llm.completions import ERROR_STATUS, ApiFault, Completion
from loopwright.domain.llm.models import Usage, Wire
from loopwright.domain.llm.wires import chat, messages, responses
from loopwright.domain.llm.wires.contract import MISSHAPEN, WireReply

_REPLIES: dict[Wire, type[WireReply]] = {
    "messages": messages.Reply,
    "responses": responses.Reply,
    "chat": chat.Reply,
}
_OPENAI_STATUS = {"insufficient_quota": 402, "context_length_exceeded": 413, "rate_limit_exceeded": 429}
_BYTES_AN_OUTPUT_TOKEN = 4


class ReplyReader:
    """Takes whatever a server sends. What it cannot read is skipped, and the charge is then an estimate."""

    def __init__(self, wire: Wire) -> None:
        self._reply = _REPLIES[wire]()
        self._data: list[bytes] = []
        self.has_begun = False

    @property
    def is_ending(self) -> bool:
        """Tell whether an agent that had read this far could take the call to be over."""
        return bool(self._reply.stop_reason or self.has_ended)

    @property
    def has_ended(self) -> bool:
        return bool(self._reply.ended or self._reply.error)

    @property
    def is_counted(self) -> bool:
        """Some servers give no usage, or zeros."""
        usage = self._reply.usage
        return bool(self._reply.has_final_usage and usage and (usage.prompt or usage.output))

    def add_lines(self, lines: bytes) -> None:
        """Take whole lines of server-sent events."""
        for line in lines.splitlines():
            if line.startswith(b"data:"):
                self._data.append(line[5:])
            elif not line and self._data:
                self._add_event(b"\n".join(self._data).strip())
                self._data = []

    def add_whole(self, data: bytes) -> None:
        with contextlib.suppress(*MISSHAPEN):
            body = json.loads(data)
            self._reply.error = body.get("error")
            self.has_begun = not self._reply.error
            self._reply.add_whole(body)

    def outcome(self, prompt: Usage, broken: str = "the reply ended early") -> Completion | ApiFault:
        """`prompt` is the estimate that stands in where the server has given no count."""
        reply, content = self._reply, self._reply.content()
        usage = reply.usage if reply.usage and (reply.usage.prompt or self.is_counted) else prompt
        if not self.is_counted:
            seen = len(json.dumps(content)) // _BYTES_AN_OUTPUT_TOKEN
            usage = usage.model_copy(update={"output": max(usage.output, seen)})
        if reply.stop_reason and not reply.error:
            return Completion(content, reply.stop_reason, usage, reply.category, region=reply.region)
        message, status, code = read_error(reply.error, 200) if reply.error else (broken, None, None)
        reached = self.has_begun or not reply.error
        return ApiFault(message, status, code, reached=reached, seen=usage, region=reply.region)

    def _add_event(self, data: bytes) -> None:
        if data == b"[DONE]":
            self._reply.ended = True
            return
        try:
            event = json.loads(data.decode(errors="replace"))
            if event.get("error") or event.get("type") == "error":
                self._reply.error = event.get("error") or event
            else:
                self.has_begun = True
                self._reply.add(event)
        except MISSHAPEN:
            return


def read_error(error: Any, status: int) -> tuple[str, int, str | None]:
    """Return an error's message, the status that Anthropic would give it, and its code."""
    fields = error if isinstance(error, dict) else {}
    details = fields.get("details")
    code = details.get("error_code") if isinstance(details, dict) else fields.get("code")
    if status == 200:  # Within a stream, llama.cpp and vLLM give the status as the code.
        is_status = isinstance(code, int) and 400 <= code < 600
        status = int(str(code)) if is_status else ERROR_STATUS.get(str(fields.get("type")), 500)
    return str(fields.get("message") or error), _OPENAI_STATUS.get(str(code), status), code and str(code)


def error_body(kind: str, message: str) -> bytes:
    """The clients of both vendors can read this form."""
    return json.dumps({"type": "error", "error": {"type": kind, "code": kind, "message": message}}).encode()
