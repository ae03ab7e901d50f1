"""Claude Code's agent files: `.claude/agents/<name>.md`."""

import re

from loopwright.domain.common.base import Record
from loopwright.domain.common.frontmatter import FrontMatter, split_front_matter
from loopwright.domain.common.names import EDITOR
from loopwright.domain.runs.options import Tier

_TIERS: dict[str, Tier] = {"haiku": "grader", "sonnet": "worker", "opus": "expert", "fable": "orchestrator"}
_WRITERS = {"edit", "write", "multiedit", "notebookedit", EDITOR}
_READERS = {"read", "glob", "grep", "ls"}


class AgentFile(Record):
    name: str
    description: str = ""
    model: str | None = None
    tier: Tier | None = None
    tools: tuple[str, ...] | None = None
    """The granted tools that loopwright has, by its own names. None if the file sets no limit."""
    read_only: bool = False
    """Whether the file grants no tool that edits files."""
    prompt: str = ""


def read_agent_file(text: str, default_name: str) -> AgentFile:
    front = split_front_matter(text)
    model = front.text("model")
    alias = model.lower().removesuffix("[1m]")
    allowed = _names(front, "tools", "allowed-tools", "allowed_tools", "allowedtools")
    denied = _names(front, "disallowedtools", "disallowed-tools", "disallowed_tools") or set()
    if allowed is None or allowed & {"*", "all", "inherit"}:
        allowed = {"bash", "read", "edit", "write"} if denied else None
    granted = None if allowed is None else allowed - denied
    return AgentFile(
        name=front.text("name") or default_name,
        description=front.text("description"),
        model=None if alias in ("", "inherit", "default", "null", "~", *_TIERS) else model,
        tier=_TIERS.get(alias),
        tools=None if granted is None else _ours(granted),
        read_only=granted is not None and not granted & _WRITERS,
        prompt=front.body.strip(),
    )


def _names(front: FrontMatter, *keys: str) -> set[str] | None:
    """Read tool names in lower case, without patterns such as the one in `Bash(git diff:*)`."""
    for key in keys:
        if front.fields.get(key, "") != "":
            return set(re.findall(r"[\w*-]+", re.sub(r"\([^()]*\)", " ", front.text(key).lower())))
    return None


def _ours(names: set[str]) -> tuple[str, ...]:
    wanted = {"bash": {"bash"}, EDITOR: _READERS | _WRITERS, "read_output": {"bash"} | _READERS | _WRITERS}
    return tuple(tool for tool, theirs in wanted.items() if names & theirs)
