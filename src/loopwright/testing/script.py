"""What a script can answer, and ways to put scripts together."""

import json
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from loopwright.testing.request import Request
from loopwright.testing.wire import Json


@dataclass
class Reply:
    content: list[Json] = field(default_factory=list)
    stop_reason: str = "end_turn"
    stop_details: Json | None = None
    usage: Json = field(default_factory=dict)  # This overrides the billed fields.
    cut: bool = False  # Drop the connection midway.
    early: bool = False  # Close cleanly midway, with no stop reason.
    stream_error: str | None = None  # Send an error event of this type midway.
    stall: threading.Event | None = None  # Wait for this midway.
    rewrite: Callable[[list[Json]], list[Json]] | None = None  # Send these events in place of the stream's.


@dataclass
class Fault:
    """An HTTP error in place of a reply."""

    status: int
    type: str | None = None  # The default is the status's usual type.
    message: str = "A scripted fault."
    retry_after: float | None = None
    error_code: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    body: str | None = None  # Send this in place of the API's JSON, as a proxy would. It is HTML by default.


Script = Callable[[Request], Reply | Fault | str]
Item = Script | Reply | Fault | str


NO_MESSAGE = "The script has no commit message."


def say(text: str, stop_reason: str = "end_turn") -> Reply:
    return Reply([{"type": "text", "text": text}], stop_reason)


def call(name: str, /, **input: Any) -> Reply:
    """Call a tool. The call gets a new id each time that it is sent."""
    return Reply([{"type": "tool_use", "name": name, "input": input}], "tool_use")


def bash(command: str) -> Reply:
    return call("bash", command=command)


def calls(*replies: Reply) -> Reply:
    return Reply([block for reply in replies for block in reply.content], "tool_use")


def answer(obj: object) -> Reply:
    return say(json.dumps(obj))


def refusal(category: str | None = "cyber", after: Reply | None = None) -> Reply:
    details = {"type": "refusal", "category": category, "explanation": "A scripted refusal."}
    return Reply(list(after.content) if after else [], "refusal", details)


def verdict(
    request: Request,
    failing: Mapping[str, str] | None = None,
    needs_human: bool = False,
    evidence: str = "Scripted as met.",
) -> Reply:
    """Answer as a verifier. Each criterion is met unless `failing` gives evidence against it."""
    failing = failing or {}
    if unknown := sorted(set(failing) - set(request.criteria)):
        raise ValueError(f"cannot fail {unknown}: the request's criteria are {request.criteria}")
    criteria = [
        {"id": name, "met": name not in failing, "evidence": failing.get(name, evidence)}
        for name in request.criteria
    ]
    if needs_human:
        outcome, summary = "FAIL_REQUIRES_HUMAN", "A person has to decide."
    elif failing:
        outcome, summary = "FAIL_WITH_FIXABLE_GAPS", f"Not met: {', '.join(failing)}."
    else:
        outcome, summary = "PASS", "Every criterion is met."
    return answer({"criteria": criteria, "verdict": outcome, "summary": summary})


def play(item: Item, request: Request) -> Reply | Fault:
    while callable(item):
        item = item(request)
    if isinstance(item, str):
        return say(item)
    if not isinstance(item, Reply | Fault):
        raise TypeError(f"a script must give a Reply, a Fault or a str, not {item!r}")
    return item


def steps(first: Item, /, *rest: Item) -> Script:
    """Play one item a request, in order, then the last for ever."""
    items, counter, lock = (first, *rest), count(), threading.Lock()

    def script(request: Request) -> Reply | Fault:
        with lock:
            index = next(counter)
        return play(items[min(index, len(rest))], request)

    return script


def by_turn(first: Item, /, *rest: Item) -> Script:
    """Play as `steps` does, but by the conversation's turn, so a retried call gets the same item."""
    items = (first, *rest)
    return lambda request: play(items[min(request.turn, len(rest))], request)


def after_trying(item: Item, command: str = "true") -> Script:
    """As a verifier, run a command and then play the item. A PASS on changed code is refused without one."""
    return lambda request: play(
        item if request.turn or "bash" not in request.tools else bash(command), request
    )


def roles(**scripts: Item) -> Script:
    """Give each role a script. By default the verifier passes everything and nothing else is written."""
    known: dict[str, Item] = {
        "verifier": after_trying(verdict),
        "distiller": answer({"proposals": []}),
        "describer": NO_MESSAGE,
        **scripts,
    }

    def script(request: Request) -> Reply | Fault:
        if request.role not in known:
            raise LookupError(f"no script for the role {request.role!r}, only for {sorted(known)}")
        return play(known[request.role], request)

    return script
