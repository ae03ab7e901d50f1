"""A strict, scripted stand-in for the model APIs. It proves a harness, never a model."""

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
