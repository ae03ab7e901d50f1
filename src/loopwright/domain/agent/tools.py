"""The inputs of the agents' tools, and the editor's work on text.

A new tool needs a model of its input here and a line in `TOOLS`. What the model is told of it is in
`prompts/tools.toml`. An agent file with a `tools` list takes the new tool away, as it does any that it does
not name.
"""

import posixpath
from typing import Annotated, Literal

from pydantic import Field, ValidationError

from loopwright.domain.common.base import NonBlank, Record, explain, parse
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.names import EDITOR
from loopwright.domain.verify.criteria import Criterion
from loopwright.domain.verify.scenes import Scene
from loopwright.domain.workspace.install_requests import InstallRequest
from loopwright.features.memory.schema.distill import ReadSkill, Remember, SearchMemory

PAGE = 16_000
"""The most characters that one tool result shows."""


class Bash(Record):
    command: NonBlank


class EditFile(Record):
    command: Literal["view", "create", "str_replace", "insert"]
    path: NonBlank
    view_range: tuple[int, int] | None = None
    file_text: str | None = None
    old_str: str | None = None
    new_str: str | None = None
    insert_line: int | None = None
    insert_text: str | None = None


class ReadOutput(Record):
    id: str
    offset: Annotated[int, Field(ge=0)] = 0


class Delegate(Record):
    task: NonBlank
    tier: Literal["grader", "worker"] = "grader"


class TakeScreenshot(Record):
    criterion: str | None = None
    path: str | None = None
    viewport: str | None = None

    def scene(self, criteria: list[Criterion]) -> Scene:
        scenes = {each.id: each.scene for each in criteria if each.scene}
        if not (scene := scenes.get(self.criterion or next(iter(scenes), ""))):
            raise LoopwrightError(f"The visual criteria are: {', '.join(scenes) or 'none'}.")
        changes = {"path": self.path, "viewports": self.viewport and [self.viewport]}
        return parse(Scene, **scene.model_dump() | {name: value for name, value in changes.items() if value})


class Submit(Record):
    answer: Annotated[NonBlank, Field(max_length=200_000)]


class ReportBlocked(Record):
    reason: NonBlank


TOOLS: dict[str, type[Record]] = {
    "bash": Bash,
    EDITOR: EditFile,
    "read_output": ReadOutput,
    "search_memory": SearchMemory,
    "read_skill": ReadSkill,
    "screenshot": TakeScreenshot,
    "request_install": InstallRequest,
    "delegate": Delegate,
    "remember": Remember,
    "submit": Submit,
    "report_blocked": ReportBlocked,
}
"""Each tool's input, by the tool's name. The maker gets all of them, in this order."""


def parse_call(name: str, arguments: object, offered: tuple[str, ...]) -> Record:
    if name not in offered:
        raise LoopwrightError(f"There is no tool {name!r}. The tools are: {', '.join(offered)}.")
    try:
        return TOOLS[name].model_validate(arguments)
    except ValidationError as error:
        raise LoopwrightError(f"Invalid input: {explain(error, TOOLS[name])}") from None


def view(text: str, view_range: tuple[int, int] | None) -> str:
    lines = _lines(text)
    first, last = view_range or (1, -1)
    if not lines:
        return "(the file is empty)"
    if not 1 <= first <= len(lines) or (last != -1 and last < first):
        raise LoopwrightError(f"view_range must lie within lines 1 to {len(lines)}; -1 means the end.")
    shown = lines[first - 1 : None if last == -1 else last]
    return "\n".join(f"{number:6}\t" + line.rstrip("\r\n") for number, line in enumerate(shown, first))


def edited(text: str, edit: EditFile) -> str:
    """Apply a `str_replace` or an `insert`, and keep the text's line endings."""
    newline = "\r\n" if text.count("\r\n") * 2 > text.count("\n") else "\n"

    def native(part: str) -> str:
        return part.replace("\r\n", "\n").replace("\n", newline)

    if edit.command == "str_replace":
        if not edit.old_str:
            raise LoopwrightError("str_replace needs a non-empty `old_str`.")
        old = edit.old_str if edit.old_str in text else native(edit.old_str)
        if (matches := text.count(old)) != 1:
            raise LoopwrightError(
                f"`old_str` matches {matches} places in {edit.path}, and must match exactly one. "
                "View the file, and copy the text with enough of its surroundings."
            )
        return text.replace(old, native(edit.new_str or ""))

    lines = _lines(text)
    if edit.insert_text is None or edit.insert_line is None or not 0 <= edit.insert_line <= len(lines):
        raise LoopwrightError(f"insert needs `insert_text`, and an `insert_line` from 0 to {len(lines)}.")
    before, after = "".join(lines[: edit.insert_line]), "".join(lines[edit.insert_line :])
    if before and not before.endswith("\n"):
        before += newline
    return before + native(edit.insert_text.removesuffix("\n") + "\n") + after


def within(repo: str, path: str) -> str:
    """Return the path as a command at the repository's root would name it."""
    return "./" + posixpath.relpath(path, repo) if path.startswith("/") else f"./{path}"


def page(text: str, offset: int) -> str:
    if offset >= len(text):
        raise LoopwrightError(f"That output has only {len(text)} characters.")
    end = min(offset + PAGE, len(text))
    return f"{text[offset:end]}\n[characters {offset} to {end} of {len(text)}]"


def _lines(text: str) -> list[str]:
    """Split at newlines only, as git and grep number them; str.splitlines knows more breaks."""
    *whole, rest = text.split("\n")
    return [line + "\n" for line in whole] + ([rest] if rest else [])
