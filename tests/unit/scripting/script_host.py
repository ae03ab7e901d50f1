"""The real interpreter, with a function in place of the workflow."""

from datetime import UTC, datetime

from loopwright.features.scripting.io.interpreter import Interpreter
from loopwright.features.scripting.logic import Program
from loopwright.features.scripting.schema import CallResult

FAILED = {"status": "out_of_budget", "reason": "No money."}


def program(source, args=None, **limits):
    now = datetime(2030, 1, 2, tzinfo=UTC)
    return Program(source=source, args=args or {}, seed="seed", now=now, **{"most_calls": 200} | limits)


def result(number, reply):
    """A reply is a result's fields, or just an answer."""
    fields = reply if isinstance(reply, dict) else {"answer": reply}
    return CallResult(**{"call": number, "status": "completed"} | fields)


async def play(source, host=lambda call: "ok", args=None, **limits):
    """Answer the oldest open call, one a step, until the script ends."""
    script = Interpreter(program(source, args, **limits))
    try:
        script.printed, number = await script.step([]), 0
        while not script.finish:
            script.printed += await script.step([result(number, host(script.calls[number]))])
            number += 1
    finally:
        await script.close()
    script.output, script.status = script.finish.output, script.finish.ending.status
    script.reason = script.finish.ending.reason
    return script
