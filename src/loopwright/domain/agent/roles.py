"""The roles that an agent can have. A role's prompt is the template of the same name."""

from dataclasses import dataclass

from pydantic import BaseModel

from loopwright.domain.agent.tools import TOOLS
from loopwright.domain.common.names import EDITOR
from loopwright.domain.llm.routing import Route
from loopwright.domain.runs.options import Effort, RoleName, Tier
from loopwright.domain.verify.criteria import RubricDraft
from loopwright.domain.verify.verdicts import Judgement
from loopwright.features.evals.schema.improvement import Improvement
from loopwright.features.experiments.schema.log import Ideas
from loopwright.features.fanout.schema import Plan
from loopwright.features.memory.schema.distill import Confirmation, Distilled
from loopwright.features.scripting.schema import WrittenScript


@dataclass(frozen=True)
class Role:
    tier: Tier
    effort: Effort
    tools: tuple[str, ...]
    usual_tokens: int
    least_tokens: int
    output: type[BaseModel] | None = None
    steered: bool = False
    """Whether the user's steering joins its conversation."""
    max_faults: int | None = None
    """Server errors in a row before it gives up. Outages and rate limits are waited out."""
    connected: bool = False
    """Whether it gets the connectors that the run was granted."""
    instructed: bool = False
    """Whether it is given the project's instructions for the files that it touches."""
    patient: bool = True
    """Whether it waits out outages, account problems and the daily cap. That would delay a finished run."""

    def tokens_at(self, effort: Effort) -> int:
        """Return a reply's `max_tokens`. Thinking counts toward it, and the top efforts think much longer."""
        return self.usual_tokens * (2 if effort in ("xhigh", "max") else 1)


_READING = ("read_output", "search_memory", "read_skill")
ALWAYS = (*_READING, "remember", "submit", "report_blocked")
"""No agent file can remove these tools from a role, because it has no names to grant them by."""
_LOOK = ("bash", EDITOR, *_READING)

ROLES: dict[RoleName, Role] = {
    "maker": Role(
        "worker", "high", tuple(TOOLS), 32_000, 2000, steered=True, connected=True, instructed=True
    ),
    "verifier": Role("grader", "high", _LOOK, 16_000, 2000, Judgement, steered=True, max_faults=4),
    "drafter": Role("orchestrator", "medium", _LOOK, 16_000, 2000, RubricDraft),
    "assistant": Role(
        "worker", "medium", (*_LOOK, "delegate"), 32_000, 2000, steered=True, connected=True, instructed=True
    ),
    "distiller": Role("worker", "medium", _LOOK, 16_000, 2000, Distilled, max_faults=4, patient=False),
    "confirmer": Role("grader", "medium", (), 8000, 1000, Confirmation, max_faults=4, patient=False),
    "planner": Role("orchestrator", "high", _LOOK, 32_000, 4000, Plan, steered=True, connected=True),
    "scripter": Role("orchestrator", "high", _LOOK, 32_000, 4000, WrittenScript, steered=True),
    "improver": Role("orchestrator", "high", _LOOK, 32_000, 4000, Improvement, steered=True),
    "experimenter": Role("orchestrator", "high", _LOOK, 32_000, 4000, Ideas, steered=True, connected=True),
    "describer": Role("grader", "low", (), 4000, 1000, max_faults=2, patient=False),
    "reporter": Role("grader", "low", (), 4000, 1000, max_faults=4, patient=False),
    "router": Role("grader", "low", (), 4000, 1000, Route, max_faults=4),
}
