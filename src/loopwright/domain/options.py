"""The settings that shape a run. They are pinned when it starts, and none is a secret."""

from typing import Annotated, Literal

from pydantic import Field

from loopwright.domain.base import Duration, Strict
from loopwright.domain.sandbox import SandboxMode

Tier = Literal["orchestrator", "expert", "worker", "grader"]
Effort = Literal["low", "medium", "high", "xhigh", "max"]
Count = Annotated[int, Field(ge=1, le=1_000_000)]
Dollars = Annotated[float, Field(gt=0, le=1_000_000)]


class Limits(Strict):
    max_iterations: Count = 10
    max_turns: Count = 100
    budget: Dollars = 10.0
    daily_budget: Dollars = 50.0
    timeout: Duration = 24 * 3600.0
    max_wait: Duration = 7 * 86400.0


class Options(Limits):
    sandbox: SandboxMode = "bubblewrap"
