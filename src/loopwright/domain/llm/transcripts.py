"""Conversations in the shape that the Messages API takes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from loopwright.domain.common.base import Record
from loopwright.domain.common.names import EDITOR
from loopwright.domain.common.text import clip, one_line

Block = dict[str, Any]

BYTES_A_TOKEN = 3  # Prose takes about four, so estimates err high.
_LONGEST_BLOCK = 1200


class Preamble(Record):
    """What precedes the messages. Thinking signatures cover it, so not even an upgrade may change it."""

    system: str
    tools: list[dict[str, Any]]
    output_schema: dict[str, Any] | None = None
    long_cache: bool = False
    """Whether to cache the prompt for an hour. No signature covers this or the schema."""


@dataclass(frozen=True)
class TranscriptEntry:
    position: int
    conversation: str
    role: str
    content: list[Block]


def text_block(text: str) -> Block:
    return {"type": "text", "text": text}


def text_of(content: list[Block]) -> str:
    return "".join(block["text"] for block in content if block["type"] == "text")


def leaves(block: Block) -> list[Block]:
    """Return what a tool result holds, or else the block itself."""
    if block["type"] != "tool_result":
        return [block]
    content = block["content"]
    return [text_block(content)] if isinstance(content, str) else content


def tool_calls(content: list[Block]) -> list[Block]:
    return [block for block in content if block["type"] == "tool_use"]


def tools_used(entries: list[TranscriptEntry]) -> set[str]:
    """Name the tools that were called and carried out."""
    blocks = [block for entry in entries for block in entry.content]
    done = {b["tool_use_id"] for b in blocks if b["type"] == "tool_result" and not b.get("is_error")}
    return {call["name"] for call in tool_calls(blocks) if call["id"] in done}


def sendable(content: list[Block], keep_calls: bool) -> list[Block]:
    """Drop the parts of a reply that the API refuses in a request."""
    kept = [
        block
        for block in content
        if (block["type"] != "text" or block["text"].strip()) and (keep_calls or block["type"] != "tool_use")
    ]
    while kept and kept[-1]["type"] in ("thinking", "redacted_thinking"):
        kept.pop()
    return kept


def search_is_pending(content: list[Block]) -> bool:
    """Tell whether a reply asks for a search that the API runs only at the next request."""
    answered = {block.get("tool_use_id") for block in content}
    return any(block["type"] == "server_tool_use" and block.get("id") not in answered for block in content)


def awaits_search(entries: list[TranscriptEntry]) -> bool:
    replies = (entry.content for entry in reversed(entries) if entry.role == "assistant")
    return search_is_pending(next(replies, []))


def as_messages(entries: list[TranscriptEntry]) -> tuple[list[dict[str, Any]], list[Block]]:
    """Return a request's messages, and the prompts that must wait for a later request.

    While a search is pending the API takes nothing but tool results, so prompts follow the next reply.
    """
    messages: list[dict[str, Any]] = []
    held: list[Block] = []
    pending = False

    def add(role: str, blocks: list[Block]) -> None:
        # Consecutive entries of one role make one message, as the results of parallel calls require.
        if messages and messages[-1]["role"] == role:
            messages[-1]["content"] += blocks
        elif blocks:
            messages.append({"role": role, "content": list(blocks)})

    def release() -> None:
        if not pending:
            add("user", held)
            held.clear()

    for entry in entries:
        if entry.role == "assistant":
            release()
            add("assistant", entry.content)
            pending = search_is_pending(entry.content)
        elif entry.role == "user":
            add("user", [block for block in entry.content if block["type"] == "tool_result"])
            held.extend(block for block in entry.content if block["type"] != "tool_result")
    release()
    return messages, held


def readable(block: Block) -> str:
    match block["type"]:
        case "text":
            return str(block["text"])
        case "thinking":
            return str(block["thinking"])
        case "tool_use":
            name, call = block["name"], block["input"]
            text = call.get("command") if name == "bash" else call.get("answer") or call.get("reason")
            return f"{name}: {text}" if text else summarise_call(name, call)
        case "server_tool_use":
            return f"{block['name']}: {block['input'].get('query')}"
        case "tool_result":
            return "\n".join(map(readable, leaves(block)))
    return f"[{block['type']}]"


def recent_activity(entries: list[TranscriptEntry], limit: int) -> str:
    """Return the last exchanges, which stand in for a summary when the model cannot give one."""
    lines = [clip(readable(block), 1000) for entry in entries[-60:] for block in entry.content]
    return "\n".join(filter(None, lines))[-limit:]


def outside_text(entries: list[TranscriptEntry]) -> Iterator[str]:
    """Yield the text from outside: tool results, and the output and diffs that prompts quote."""
    for block in (block for entry in entries if entry.role == "user" for block in entry.content):
        if block["type"] == "tool_result":
            yield readable(block)
        elif block["type"] == "text":
            for match in re.finditer(r"<(output|diff)\b(.*?)</\1>", block["text"], re.DOTALL):
                yield match[2]


def transcript(entries: list[TranscriptEntry], room: int) -> str:
    lines = (clip(readable(block), _LONGEST_BLOCK) for entry in entries for block in entry.content)
    return clip("\n".join(filter(None, lines)), room)


def summarise_call(name: str, arguments: dict[str, Any]) -> str:
    """Describe a call in one line, such as "bash: pytest -q"."""
    if name == EDITOR:
        return one_line(f"{arguments.get('command')}: {arguments.get('path')}", 80)
    return one_line(f"bash: {arguments.get('command')}" if name == "bash" else name, 80)
