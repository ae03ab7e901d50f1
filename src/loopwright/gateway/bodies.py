"""What the gateway takes and gives."""

from typing import Annotated

from pydantic import Field

from loopwright.domain.base import Model, Strict
from loopwright.domain.routines.triggers import LONGEST_TEXT


class Fire(Strict):
    text: Annotated[str, Field(max_length=LONGEST_TEXT, description="Given to agents as untrusted.")] = ""


class Started(Model):
    id: str
    routine: str
    url: Annotated[str, Field(description="Where the routine's token reads the run's status.")]


class Delivered(Model):
    started: list[Started] = []
    skipped: Annotated[dict[str, str], Field(description="By routine, why it was not fired.")] = {}


class Progress(Model):
    """A run's status, without the paths, commands and output that only its owner should see."""

    id: str
    status: str
    reason: str
    iterations: int
    branch: str | None
    commit: str | None
    answer: str | None
    cost_usd: float


class Refusal(Model):
    detail: str
