"""Let one script drive any coding agent, whatever it calls its shell and however it ends."""

import json
from dataclasses import replace

from loopwright.testing.request import Request
from loopwright.testing.script import Reply, answer, bash, calls, say
from loopwright.testing.wire import Json

SUBMIT = "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
TITLE = "A scripted title"
CODEX_WAIT_MS = 30_000  # Codex leaves a command in the background after this, its longest wait.


def side_reply(request: Request) -> Reply | None:
    """Answer an agent that asks for its conversation's title, which is no step of a script."""
    if request.role != "titler":
        return None
    return answer({"title": TITLE}) if request.schema else say(TITLE)


def fit(reply: Reply, request: Request) -> Reply:
    if "bash" not in request.tools:
        return replace(reply, content=[_to_shell(block, request.tools) for block in reply.content])
    # mini-swe-agent takes no reply without a command, and its task names the one that ends it.
    if reply.stop_reason == "end_turn" and request.tools == ["bash"] and SUBMIT in request.task:
        return replace(reply, content=calls(reply, bash(f"echo {SUBMIT}")).content, stop_reason="tool_use")
    return reply


def _to_shell(block: Json, tools: list[str]) -> Json:
    if (block["type"], block.get("name")) != ("tool_use", "bash"):
        return block
    if "Bash" in tools:  # Claude Code
        return block | {"name": "Bash"}
    arguments = {"cmd": block["input"].get("command"), "yield_time_ms": CODEX_WAIT_MS}
    if "exec_command" in tools:  # Codex
        return block | {"name": "exec_command", "input": arguments}
    if "exec" in tools:  # With its newer models, Codex offers its tools only to JavaScript.
        code = f"text((await tools.exec_command({json.dumps(arguments)})).output)"
        return block | {"name": "exec", "input": {"input": code}}
    return block
