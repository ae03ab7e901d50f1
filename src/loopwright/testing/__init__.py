"""A strict, scripted stand-in for the model APIs. It proves a harness, never a model.

`StandIn(script)` serves Anthropic's Messages, and OpenAI's Responses and Chat Completions, on loopback. Its
own help has its options. For OpenAI's APIs, set OPENAI_BASE_URL to `server.url + "/v1"` and OPENAI_API_KEY to
`server.api_key`. It knows `gpt-5.5` there, and `models={"mine": "gpt-5.5"}` adds a name.

A script is a function from a `Request` to a `Reply`, a `Fault` or a string, and it may block. One script
works on every API, and `request.wire` says which was used. A request has `role`, `turn`, `tools`, `criteria`,
the raw `body`, `text` for all that the model was told, and `last` for the part since it spoke. These build
replies and scripts:

    say(text), answer(obj)       Text, or JSON.
    call(name, **input)          One tool call.
    bash(command)                A call of whichever shell tool the agent offers.
    calls(*replies)              Several tool calls in one reply.
    verdict(request, failing)    A verifier's answer. `failing` maps a criterion's id to evidence against it.
    after_trying(item)           A verifier that runs a command first, as one must to pass changed code.
    refusal(category)            The model refuses.
    Fault(429, retry_after=1)    An HTTP error. `Fault(200, body="<html>")` is a proxy's page.
    steps(*items)                The items in order, and then the last for ever.
    by_turn(*items)              The same by the conversation's turn, so a retried call gets the same item.
    roles(maker=, verifier=)     A script for each role.

For an outside maker, use `steps` and not `by_turn`, since agents number their turns in their own ways. Unless
`roles` is told otherwise, the verifier passes everything, the distiller proposes nothing, and the describer
gives no commit message. A maker gives one in a fenced `commit` block.

Use `dataclasses.replace` to spoil a reply. `usage` overrides its bill, and `rewrite` changes its events.
Midway through its stream, `cut` drops the connection, `early` closes it cleanly, `stream_error` sends an
error of that type, and `stall` waits for a `threading.Event`.

The stand-in rejects malformed requests and altered thinking, bills cache reads by matching prefixes, and
counts four bytes a token. Its rules follow the vendors' documentation and SDKs. Of beta fields it takes only
those that the shipped makers send, and it does not check a reply against the request's schema.
"""

from loopwright.testing.request import Request
from loopwright.testing.script import (
    Fault,
    Reply,
    Script,
    after_trying,
    answer,
    bash,
    by_turn,
    call,
    calls,
    refusal,
    roles,
    say,
    steps,
    verdict,
)
from loopwright.testing.standin import StandIn

__all__ = [
    "Fault",
    "Reply",
    "Request",
    "Script",
    "StandIn",
    "after_trying",
    "answer",
    "bash",
    "by_turn",
    "call",
    "calls",
    "refusal",
    "roles",
    "say",
    "steps",
    "verdict",
]
