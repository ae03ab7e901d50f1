"""Prompt caching, billed by matching real prefixes."""

import json
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from itertools import pairwise

from loopwright.testing.prompt import Prefix, TokenizedPrompt
from loopwright.testing.wire import Json, Rejected

MAX_BREAKPOINTS = 4
LOOK_BACK = 20
TTL_SECONDS = {"5m": 300, "1h": 3600}


def check_breakpoints(prompt: TokenizedPrompt) -> None:
    if len(prompt.breakpoints) > MAX_BREAKPOINTS:
        path = prompt.breakpoints[MAX_BREAKPOINTS].path
        raise Rejected(path, f"a request may hold at most {MAX_BREAKPOINTS} cache breakpoints")
    for earlier, later in pairwise(prompt.breakpoints):
        if (earlier.ttl, later.ttl) == ("5m", "1h"):
            raise Rejected(later.path, "a 1h breakpoint cannot follow a 5m one")


@dataclass(frozen=True)
class Bill:
    usage: Json
    entries: dict[Hashable, str]  # Each entry to write or refresh has its time to live.


class Cache:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._entries: dict[Hashable, tuple[str, float]] = {}

    def bill(self, body: Json, prompt: TokenizedPrompt) -> Bill:
        """Price the input. Others can read what it writes only after `keep`."""
        model = prompt.model
        thinking = {"type": model.thinking_mode(body), **body.get("thinking", {})}
        choice = body.get("tool_choice", {"type": "auto"})
        settings = json.dumps([model.effort(body), thinking, choice], sort_keys=True)

        def key(prefix: Prefix) -> Hashable:
            scope = settings if prefix.in_messages else ""
            return body["model"], scope, prefix.digest, prefix.thoughts, prefix.last_thought

        entries: dict[Hashable, str] = {}
        read = 0
        for point in prompt.breakpoints:
            oldest = prompt.prefixes[point.length].position - LOOK_BACK
            for prefix in prompt.prefixes[point.length : 0 : -1]:
                if prefix.position <= oldest:
                    break
                if ttl := self._live(key(prefix)):
                    entries[key(prefix)], read = ttl, max(read, prefix.tokens)
                    break

        written, covered = dict.fromkeys(TTL_SECONDS, 0), read
        for point in prompt.breakpoints:
            prefix = prompt.prefixes[point.length]
            if prefix.tokens >= model.min_cached_tokens:
                entries.setdefault(key(prefix), point.ttl)
                written[point.ttl] += max(0, prefix.tokens - covered)
                covered = max(covered, prefix.tokens)
        usage = {
            "input_tokens": prompt.whole.tokens - covered,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": covered - read,
            "cache_creation": {f"ephemeral_{ttl}_input_tokens": tokens for ttl, tokens in written.items()},
        }
        return Bill(usage, entries)

    def keep(self, bill: Bill) -> None:
        with self._lock:
            for key, ttl in bill.entries.items():
                self._entries[key] = ttl, self._clock() + TTL_SECONDS[ttl]

    def _live(self, key: Hashable) -> str | None:
        with self._lock:
            ttl, expires = self._entries.get(key, (None, 0.0))
        return ttl if self._clock() < expires else None
