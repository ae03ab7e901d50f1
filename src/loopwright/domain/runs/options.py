"""The settings that shape a run. They are pinned when it starts, and none is a secret."""

from typing import Annotated, Any, Literal

from pydantic import Field

from loopwright.domain.agent.makers import BUILT_IN, Maker, MakerName
from loopwright.domain.commits.branches import PREFIX, BranchPrefix
from loopwright.domain.common.base import Duration, NonBlank, Record, UserInput
from loopwright.domain.workspace.environment import COMMAND_OPTIONS_A_REPOSITORY_MAY_SET, CommandOptions
from loopwright.features.memory.schema.entries import BRIEFING_SIZE, KNOWLEDGE, NotesMode

Tier = Literal["orchestrator", "expert", "worker", "grader"]
RoleName = Literal[
    "maker",
    "verifier",
    "router",
    "drafter",
    "assistant",
    "distiller",
    "confirmer",
    "planner",
    "scripter",
    "improver",
    "experimenter",
    "describer",
    "reporter",
]
Effort = Literal["low", "medium", "high", "xhigh", "max"]
Count = Annotated[int, Field(ge=1, le=1_000_000)]
Dollars = Annotated[float, Field(gt=0, le=1_000_000)]
# A counted repeat of Unicode's `\w` would take every command some 10 ms to compile.
Label = Annotated[str, Field(pattern=r"^[\w.-]+$", max_length=40)]

HOUR = 3600.0


class Limits(UserInput):
    """What the workflows count. Whichever is reached first ends the run."""

    max_iterations: Count = 10
    max_turns: Count = 100
    max_stalls: Count = 3
    budget: Dollars = 10.0
    daily_budget: Dollars = 50.0
    timeout: Duration = 24 * HOUR
    max_wait: Duration = 7 * 24 * HOUR
    approval_timeout: Duration = 72 * HOUR


class Allowance(Record):
    """How much of its root's budget a child run may spend."""

    dollars: float | None = None
    share: float = 1.0
    """Without `dollars` it gets this fraction, which grows when the root is extended."""

    def of(self, budget: float) -> float:
        return min(self.dollars or budget * self.share, budget)


class Options(Limits, CommandOptions):
    checks: list[NonBlank] = []
    protect: list[NonBlank] = []
    allow_failing: list[NonBlank] = []
    allow_test_changes: bool = False
    run_anyway: bool = False
    flaky_reruns: Annotated[int, Field(ge=0, le=100)] = 2
    test_report: str | None = None
    maker: MakerName = BUILT_IN
    makers: dict[MakerName, Maker] = {}
    model: str | None = None
    preset: Literal["current", "earlier"] = "current"
    tiers: dict[Literal[Tier, "all"], str] = {}
    second_verifier: NonBlank | None = None
    token_budget: Annotated[int, Field(ge=1000, le=10**12)] = 10_000_000
    effort: dict[RoleName, Effort] = {}
    models: dict[str, dict[str, Any]] = {}
    escalate_after: Count = 2
    retention: Literal["standard", "zero"] = "standard"
    agents_at_once: Annotated[int, Field(ge=1, le=1000)] = 16
    max_agents: Count = 1000
    max_depth: Annotated[int, Field(ge=1, le=10)] = 2
    connectors: list[NonBlank] = []
    learn: bool = True
    memory: Literal["checkout", "branch"] = "checkout"
    memory_notes: NotesMode = "auto"
    knowledge: list[NonBlank] = [KNOWLEDGE]
    briefing_size: Annotated[int, Field(ge=1000, le=200_000)] = BRIEFING_SIZE
    memory_expiry: Duration = 60 * 24 * HOUR
    dream_every: Count = 10
    distill_timeout: Duration = 900.0
    require_approval: bool = False
    branch_prefix: BranchPrefix = PREFIX
    sign_off: bool = False
    describe_commits: bool = True
    command_timeout: Duration = 600.0
    check_timeout: Duration = 1800.0
    page_timeout: Duration = 60.0
    compact_at: Annotated[int, Field(ge=1000)] = 150_000
    label: Label | None = None
    host_timeout: Duration = 120.0
    follow_rounds: Count = 10
    follow_budget: Dollars = 20.0
    follow_timeout: Duration = 14 * 24 * HOUR
    backoff: Duration = 1.0
    history_events: Annotated[int, Field(ge=20, le=10_000)] = 2000

    @property
    def limits(self) -> Limits:
        return Limits(**{name: getattr(self, name) for name in Limits.model_fields})


ENTRY_TABLES = frozenset({"models", "makers"})

REPOSITORY_MAY_SET = COMMAND_OPTIONS_A_REPOSITORY_MAY_SET.union(
    {
        *("agents_at_once", "max_agents", "max_depth"),
        *("learn", "memory", "memory_notes", "knowledge", "briefing_size", "memory_expiry"),
        *("dream_every", "distill_timeout"),
        *("checks", "protect", "allow_failing", "flaky_reruns", "test_report", "page_timeout"),
        *("max_iterations", "max_turns", "max_stalls", "timeout", "command_timeout", "check_timeout"),
        *("model", "preset", "tiers", "effort", "escalate_after", "compact_at", "require_approval"),
        *("branch_prefix", "describe_commits"),
    }
)
"""A repository must not widen its own powers, so it can set only the settings listed here."""
