"""Writes what an outside agent said and did as the built-in maker's blocks, which every view reads."""

import json
import re
import shlex
from collections.abc import Iterable
from typing import Any

from loopwright.domain.agent.tools import PAGE
from loopwright.domain.common.names import EDITOR
from loopwright.domain.common.text import clip
from loopwright.domain.llm.transcripts import Block

_SHELLS = ("bash", "exec", "exec_command", "shell", "shell_command", "local_shell", "run_shell_command")
_EDITS = {
    "read": "view",
    "read_file": "view",
    "view_image": "view",
    "write": "create",
    "write_file": "create",
    "edit": "str_replace",
    "multiedit": "str_replace",
}
_PATCHED = re.compile(r"^\*\*\* (?:Add|Update|Delete) File: (.+)$", re.MULTILINE)
_COMMAND_IN_SCRIPT = re.compile(
    r"""\bcmd["']?\s*:\s*("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`(?:[^`\\]|\\.)*`)""", re.DOTALL
)
_ESCAPES = {"n": "\n", "t": "\t"}
_EXIT_STATUS = re.compile(
    r'(?:^Process exited with code |^Exit code:? |<returncode>|"(?:returncode|exit_code)": ?)-?(\d+)',
    re.MULTILINE,
)


def said(kind: str, text: object) -> list[Block]:
    """Make a `text` or a `thinking` block, unless it would be empty."""
    return [{"type": kind, kind: text}] if isinstance(text, str) and text.strip() else []


def call_block(call_id: object, name: object, given: Any) -> Block:
    """`given` is the call's input: an object, its JSON, or the free text that some tools take."""
    name, given = _as_ours(str(name), _as_object(given))
    return {"type": "tool_use", "id": str(call_id), "name": name, "input": given}


def search_block(call_id: object, given: Any) -> Block:
    return {"type": "server_tool_use", "id": str(call_id), "name": "web_search", "input": _as_object(given)}


def result_block(call_id: object, content: Any, failed: object = False) -> Block:
    return {
        "type": "tool_result",
        "tool_use_id": str(call_id),
        "content": words(content),
        "is_error": bool(failed),
    }


def as_recorded(result: Block) -> Block:
    """Cut a result to a page, and end that of a failed command with the line that our own has."""
    text = clip(result["content"], PAGE)
    if (status := _EXIT_STATUS.search(text)) and status[1].strip("0"):
        text = f"{text.rstrip()}\n[exit status {status[1]}]"
    return result | {"content": text}


def words(content: Any) -> str:
    """Return the text of a string or a list of parts. A part that has none is named by its type."""
    if not isinstance(content, list):
        return content if isinstance(content, str) else json.dumps(content) if content else ""
    return "\n".join(map(_words_of, content))


def note_answered(answered: set[str], blocks: Iterable[Block]) -> None:
    """Keep the ids of the calls whose results are on record. Some servers give an id out again."""
    for block in blocks:
        if block["type"] == "tool_result":
            answered.add(block["tool_use_id"])
        elif block["type"] == "tool_use":
            answered.discard(block["id"])


def _words_of(part: Any) -> str:
    if not isinstance(part, dict):
        return str(part)
    if "stdout" in part:
        status = part.get("outcome", {}).get("exit_code", 0)
        return f"Exit code {status}\n{part['stdout']}{part.get('stderr', '')}"
    return str(part.get("text", part.get("refusal", f"[{part.get('type')}]")))


def _as_object(given: Any) -> dict[str, Any]:
    try:
        read = json.loads(given or "{}") if isinstance(given, str) else given
    except (ValueError, RecursionError):
        read = given
    return read if isinstance(read, dict) else {"input": given}


def _as_ours(name: str, given: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    kind = name.lower()
    if kind in _SHELLS and (command := _command(given)):
        return "bash", {"command": command}
    path = given.get("file_path") or given.get("filePath") or given.get("path")
    if kind in _EDITS and path:
        return EDITOR, given | {"command": _EDITS[kind], "path": str(path)}
    if kind == "apply_patch" and (paths := path or ", ".join(_PATCHED.findall(words([*given.values()])))):
        return EDITOR, given | {"command": "patch", "path": str(paths)}
    return name, given


def _command(given: dict[str, Any]) -> str:
    match given:
        case {"command": str(command)} | {"cmd": str(command)} | {"command": [_, "-c" | "-lc", str(command)]}:
            return command
        case {"command": [*arguments]}:
            return shlex.join(map(str, arguments))
        case {"commands": [*commands]}:
            return "\n".join(map(str, commands))
        case {"input": str(script)}:  # Codex's `exec` takes JavaScript, which calls its other tools.
            return "\n".join(map(_unquoted, _COMMAND_IN_SCRIPT.findall(script))) or script
    return ""


def _unquoted(literal: str) -> str:
    return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), literal[1:-1])
