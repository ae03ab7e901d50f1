"""A request as one sequence of blocks. Thinking signatures and cache entries are bound to its prefixes."""

import hashlib
import json
from typing import NamedTuple

from loopwright.testing.images import image_tokens
from loopwright.testing.models import ModelLimits
from loopwright.testing.wire import Json, Rejected, blocks, leaves, utf8

BYTES_A_TOKEN = 4
_canonical = json.JSONEncoder(sort_keys=True, ensure_ascii=False, separators=(",", ":")).encode


class Prefix(NamedTuple):
    """Everything up to and including one block."""

    digest: bytes = b""  # It leaves out thinking, which a client may drop.
    thoughts: int = 0
    last_thought: str = ""
    tokens: int = 0
    position: int = 0  # Adjacent tool calls, or results, share one position.
    kind: str = ""
    in_messages: bool = False


class Breakpoint(NamedTuple):
    path: str
    ttl: str
    length: int  # It counts blocks.


class TokenizedPrompt:
    def __init__(self, body: Json, model: ModelLimits) -> None:
        self.model = model
        self.prefixes = [Prefix()]
        self.breakpoints: list[Breakpoint] = []
        for index, tool in enumerate(body.get("tools", [])):
            self._read(f"tools.{index}", "tools", tool)
        for index, block in enumerate(blocks(body.get("system"))):
            self._read(f"system.{index}", "preamble", block)
        for index, message in enumerate(body["messages"]):
            for at, block in enumerate(blocks(message["content"])):
                self._read(f"messages.{index}.content.{at}", message["role"], block)
        if marker := body.get("cache_control"):
            self._mark("cache_control", marker)

    @property
    def whole(self) -> Prefix:
        return self.prefixes[-1]

    def _read(self, path: str, role: str, block: Json) -> None:
        kind = block.get("type")
        if kind == "thinking":
            _check_signature(path, block, self.whole, self.model)
        self.prefixes.append(extend(self.whole, role, block, self.model))
        for marked_path, marked in [*(leaves(path, block) if kind == "tool_result" else ()), (path, block)]:
            if marker := marked.get("cache_control"):
                self._mark(f"{marked_path}.cache_control", marker)

    def _mark(self, path: str, marker: Json) -> None:
        self.breakpoints.append(Breakpoint(path, marker.get("ttl", "5m"), len(self.prefixes) - 1))


def extend(prefix: Prefix, role: str, block: Json, model: ModelLimits) -> Prefix:
    kind = block.get("type") or ""
    digest, thoughts, last_thought = prefix.digest, prefix.thoughts, prefix.last_thought
    if kind == "thinking":
        thoughts, last_thought = thoughts + 1, block["signature"].rpartition(".")[2]
    else:
        digest = hashlib.sha256(digest + utf8(role + _canonical(_as_seen(block)))).digest()
    same_run = kind == prefix.kind and kind in ("tool_use", "tool_result")
    tokens, position = prefix.tokens + block_tokens(block, model), prefix.position + (not same_run)
    return Prefix(digest, thoughts, last_thought, tokens, position, kind, role not in ("tools", "preamble"))


def block_tokens(block: Json, model: ModelLimits) -> int:
    match block.get("type"):
        case "text" | "thinking" as kind:
            text = block[kind]
        case "tool_use":
            text = block["name"] + _canonical(block["input"])
        case "tool_result":
            return 1 + sum(block_tokens(inner, model) for inner in blocks(block.get("content")))
        case "image":
            return image_tokens(block, model)
        case _:
            text = _canonical(_as_seen(block))
    return -(-len(utf8(text)) // BYTES_A_TOKEN)


def _as_seen(block: Json) -> Json:
    seen = {name: value for name, value in block.items() if name != "cache_control" and value is not None}
    if block.get("type") == "tool_result":
        seen["content"] = [_as_seen(inner) for inner in blocks(block.get("content"))]
    return seen


def sign(thinking: str, prefix: Prefix) -> str:
    """A signature holds all that is needed to check it, so a conversation can outlive its server."""
    claims = f"{prefix.digest.hex()[:16]}.{prefix.thoughts}.{prefix.last_thought}"
    return f"{claims}.{_seal(claims, thinking)}"


def _seal(claims: str, thinking: str) -> str:
    return hashlib.sha256(utf8(f"{claims}\n{thinking}")).hexdigest()[:16]


def _check_signature(path: str, block: Json, prefix: Prefix, model: ModelLimits) -> None:
    claims, _, seal = block["signature"].rpartition(".")
    if seal != _seal(claims, block["thinking"]):
        raise Rejected(path, "invalid signature in thinking block")
    if not model.binds_thinking:
        return
    digest, thoughts, last_thought = claims.split(".")
    if digest != prefix.digest.hex()[:16]:
        raise Rejected(path, "this thinking block is bound to a different conversation")
    # The oldest blocks may be dropped, so the first one sent can have had any before it.
    if prefix.thoughts and (last_thought != prefix.last_thought or prefix.thoughts > int(thoughts)):
        raise Rejected(path, "the thinking before this block has a gap, or was reordered or restored")
