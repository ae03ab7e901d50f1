"""What the page's forms and links send."""

from typing import Annotated, Any, Literal

from pydantic import Field, Json, model_validator

from loopwright.domain.common.base import UserInput
from loopwright.domain.common.text import unix_lines


class Form(UserInput):
    @model_validator(mode="before")
    @classmethod
    def _as_typed(cls, given: dict[str, Any]) -> dict[str, Any]:
        """A browser sends every field, even an empty one, and ends its lines with CRLF."""
        if any("\0" in text for text in given.values() if isinstance(text, str)):
            raise ValueError("The text holds a NUL character. Take it out")
        texts = {name: unix_lines(text).strip() for name, text in given.items() if isinstance(text, str)}
        return {name: value for name, value in (given | texts).items() if value != ""}


class LineComment(UserInput):
    path: str
    side: Literal["old", "new"]
    line: Annotated[int, Field(ge=1)]
    text: str


class RunForm(Form):
    run: str
    """A field named `id` would hide the id of its form from htmx."""


class Decision(RunForm):
    request: str
    reason: str = ""


class Feedback(RunForm):
    text: str = ""
    comments: Json[list[LineComment]] = []
    budget: float | None = None
    rebase: bool = False


class Extension(RunForm):
    budget: float | None = None
    iterations: int | None = None
    timeout: str | None = None
    daily_budget: float | None = None


class Discard(RunForm):
    reason: str = ""


class Landing(Form):
    ids: list[str] = []
    pr: bool = False


class Start(Form):
    repo: str
    text: str = ""
    issues: str | None = None
    checks: str = ""
    budget: float | None = None
    task_budget: float | None = None
    maker: str | None = None
    require_approval: bool | None = None
    pr: bool = False


class MemoryDecision(Form):
    repo: str
    change: str


class RunQuery(Form):
    id: str


class InboxQuery(Form):
    repo: str | None = None
    limit: Annotated[int, Field(ge=1, le=1000)] = 30


class MemoryQuery(Form):
    repo: str | None = None
    since: str = "30d"


class StartQuery(Form):
    kind: Literal["goal", "backlog"] = "goal"
