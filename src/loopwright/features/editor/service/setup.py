"""What `init` sets up for an editor: the Skill, and the words that register the server."""

import json
import os
import shlex
import sys
from importlib.resources import files
from pathlib import Path

from loopwright.domain.common.errors import LoopwrightError
from loopwright.features.memory.schema.entries import HANDOFF_SKILL, SKILLS

SKILL_FILE = f"{SKILLS}/{HANDOFF_SKILL}/SKILL.md"


def write_skill(root: Path) -> bool:
    """Return False, having changed nothing, if the file exists."""
    path = root / SKILL_FILE
    text = files("loopwright.prompts").joinpath("skills", HANDOFF_SKILL, "SKILL.md").read_bytes()
    if os.path.lexists(path):
        return False
    if not path.resolve().is_relative_to(root):
        raise LoopwrightError(
            f"A link leads {path} out of the repository. Make {SKILLS} a real folder first."
        )
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(text)
    except OSError as error:
        raise LoopwrightError(
            f"Cannot write {path}: {error}. Check the folder and its permissions."
        ) from None
    return True


def how_to_register(root: Path) -> list[str]:
    """Name every path in full, since an editor starts a server in any folder and with few variables."""
    arguments = ["-P", "-m", "loopwright", "mcp", "--repo", str(root)]
    variables = {name: os.environ[name] for name in ("PATH", "LOOPWRIGHT_HOME") if name in os.environ}
    flags = " ".join(f'-e {name}="${name}"' for name in variables)
    server = {"command": sys.executable, "args": arguments, "env": variables}
    return [
        "To hand work over from Claude Code:",
        f"  claude mcp add loopwright {flags} -- {shlex.join([sys.executable, *arguments])}",
        "For another editor, add this stdio server to its MCP settings:",
        f"  {json.dumps({'loopwright': server}, ensure_ascii=False)}",
    ]
