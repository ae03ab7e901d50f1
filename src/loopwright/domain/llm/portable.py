"""Makes a stored conversation fit any model, and a small server's reply fit the stored format."""

import json
import re
from dataclasses import replace
from typing import Any

from loopwright.domain.common.text import digest
from loopwright.domain.llm.attachments import Messages, images_in
from loopwright.domain.llm.completions import Completion, ModelCall, find_defect
from loopwright.domain.llm.models import ModelInfo
from loopwright.domain.llm.output_schemas import may_be_string
from loopwright.domain.llm.transcripts import (
    BYTES_A_TOKEN,
    Block,
    leaves,
    readable,
    text_block,
    text_of,
    tool_calls,
)

SERVED_BY = "served_by"
"""This key marks a stored block, from outside the Claude account, with parts that only its model can read."""
UNSEEN = "[An image is left out: this model cannot see images.]"

_THOUGHTS = ("thinking", "redacted_thinking")
_CALL_FIELDS = ("type", "id", "name", "input")
_PORTABLE_ID = re.compile(r"[\w-]{1,40}", re.ASCII)
_ID_LENGTH = 9  # Mistral's templates take no other.
_NEARLY_ALL = 0.95
_TOKENS_AN_IMAGE = 1600
_THINKING_ALOUD = re.compile(r"\A\s*<think>.*?</think>\s*", re.DOTALL)
_TAGGED_CALL = re.compile(r"<tool_call>(.*?)</tool_call>\s*", re.DOTALL)
_FUNCTION = re.compile(r"\s*<function=([\w.-]+)>(.*)</function>\s*", re.DOTALL)
_PARAMETER = re.compile(r"<parameter=([\w.-]+)>\n?(.*?)\n?</parameter>", re.DOTALL)
_FENCE = re.compile(r"\A```\w*|```\Z")


def messages_for(messages: Messages, model: str, info: ModelInfo) -> Messages:
    """Take out what this model cannot read, such as the signed thoughts of the one that it took over from."""
    reader = None if info.uses_claude_account else model

    def fitted(block: Block) -> Block | None:
        kind, is_own = block["type"], block.get(SERVED_BY) == reader
        if kind in _THOUGHTS or kind == "tool_use":
            if not is_own:
                return {name: block[name] for name in _CALL_FIELDS} if kind == "tool_use" else None
            return {name: value for name, value in block.items() if name != SERVED_BY} if reader else block
        if kind == "image":
            return block if info.has("vision") else text_block(UNSEEN)
        if kind == "tool_result":
            parts = block["content"]
            return block if isinstance(parts, str) else block | {"content": list(map(fitted, parts))}
        # What is left is text, which may cite a search, and the searches themselves.
        return block if info.has("web_search") else text_block(readable(block))

    return [
        message | {"content": list(filter(None, map(fitted, message["content"])))} for message in messages
    ]


def mended(completion: Completion, call: ModelCall) -> Completion:
    """Put right the slips of a small server whose meaning is plain. Any other stays a defect."""
    content, stop_reason = list(completion.content), completion.stop_reason
    is_whole = stop_reason in ("end_turn", "stop_sequence", "tool_use")
    if is_whole and not find_defect([each for each in content if each.get("type") != "tool_use"], "", []):
        schemas = {tool["name"]: tool.get("input_schema", {}) for tool in call.preamble.tools}
        content = [_decoded(block, schemas) for block in _with_written_calls(content, set(schemas))]
        content = _with_distinct_ids(content, call.messages)
        stop_reason = "tool_use" if tool_calls(content) else "end_turn"
    marked = [
        block | {SERVED_BY: call.model} if block.get("type") in (*_THOUGHTS, "tool_use") else block
        for block in content
    ]
    is_full = completion.usage.prompt + completion.usage.output >= call.info.context * _NEARLY_ALL
    if stop_reason == "max_tokens" and is_full:
        stop_reason = "model_context_window_exceeded"
    defect = completion.defect or find_defect(content, stop_reason, call.messages)
    return _with_usage(replace(completion, content=marked, stop_reason=stop_reason, defect=defect), call)


def _with_written_calls(content: list[Block], offered: set[str]) -> list[Block]:
    """Read calls that the server left in the text: tagged ones at its end, or one that is the whole of it."""
    text = _THINKING_ALOUD.sub("", text_of(content))
    thoughts = [block for block in content if block["type"] in _THOUGHTS]
    if any(block["type"] not in ("text", *_THOUGHTS) for block in content):
        return content
    words, tag, rest = text.partition("<tool_call>")
    if tag and not _TAGGED_CALL.sub("", tag + rest):
        written = _TAGGED_CALL.findall(tag + rest)
    else:
        words, written = "", [_FENCE.sub("", text.strip())]
    calls = list(filter(None, (_read_call(each, offered) for each in written)))
    if len(calls) == len(written):
        return [*thoughts, text_block(words), *calls]
    return content if text == text_of(content) else [*thoughts, text_block(text)]


def _read_call(text: str, offered: set[str]) -> Block | None:
    """Read a call in JSON, or in the tags that Qwen's coding models write."""
    written = read_json(text)
    if (tags := _FUNCTION.fullmatch(text)) and not _PARAMETER.sub("", tags[2]).strip():
        written = {"name": tags[1], "arguments": dict(_PARAMETER.findall(tags[2]))}
    match written:
        case {"name": str(name), **rest} if name in offered and len(rest) == 1:
            arguments = rest.get("arguments", rest.get("parameters"))
            if isinstance(arguments, dict):
                return {"type": "tool_use", "id": "", "name": name, "input": arguments}
    return None


def _decoded(block: Block, schemas: dict[str, Any]) -> Block:
    """Read a call's arguments, or any one of them, that came as a string where the tool takes none."""
    given = block.get("input")
    arguments = read_json(given) if isinstance(given, str) else given
    if block["type"] != "tool_use" or not isinstance(arguments, dict):
        return block
    fields = schemas.get(str(block.get("name")), {}).get("properties", {})

    def meant(name: str, value: Any) -> Any:
        if not isinstance(value, str) or may_be_string(fields.get(name)):
            return value
        read = read_json(value.lower() if value in ("True", "False") else value)
        return value if read is None else read

    return block | {"input": {name: meant(name, value) for name, value in arguments.items()}}


def read_json(text: str) -> Any:
    """Return the value, or None if the text is not JSON that could be sent on."""
    try:
        value = json.loads(text)
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError):
        return None
    return value


def _with_distinct_ids(content: list[Block], earlier: Messages) -> list[Block]:
    used = {call["id"] for message in earlier for call in tool_calls(message["content"])}
    blocks = []
    for block in content:
        if block["type"] == "tool_use":
            name = block.get("id")
            while not (isinstance(name, str) and _PORTABLE_ID.fullmatch(name)) or name in used:
                name = digest(str(name), str(len(used)), length=_ID_LENGTH)
            used.add(name)
            block = block | {"id": name}
        blocks.append(block)
    return blocks


def _with_usage(completion: Completion, call: ModelCall) -> Completion:
    """Estimate the counts that the server left out, since no call may count as nothing."""
    usage = completion.usage.model_copy()
    if not usage.prompt:
        sent = [leaf for message in call.messages for block in message["content"] for leaf in leaves(block)]
        words = [call.preamble.system, call.preamble.tools, *(b for b in sent if b["type"] != "image")]
        usage.input = _tokens(words) + len(images_in(call.messages)) * _TOKENS_AN_IMAGE
    if not usage.output:
        usage.output = min(_tokens(completion.content), call.max_tokens)
    return replace(completion, usage=usage, estimated=usage != completion.usage)


def _tokens(value: object) -> int:
    return len(json.dumps(value)) // BYTES_A_TOKEN + 1
