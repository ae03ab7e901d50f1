"""Chooses the model of a verifier or of a lone agent, from a run's lineup and the user's agent files."""

from collections.abc import Callable

from loopwright.domain.agent.agent_files import AgentFile
from loopwright.domain.agent.makers import Maker
from loopwright.domain.llm.routing import Lineup
from loopwright.domain.runs.context import SoloAgent
from loopwright.domain.runs.options import Tier
from loopwright.domain.runs.requests import AgentRequest

FindFiles = Callable[[str, str], list[AgentFile]]
"""Gives the agent files for a role and a persona, the most specific last."""


def solo_agent(lineup: Lineup, files: FindFiles, request: AgentRequest, maker: Maker | None) -> SoloAgent:
    from loopwright.domain.agent.roles import ROLES  # Every command reads a spec, which imports this.

    role = ROLES[request.role]
    model = (
        lineup.tiers[request.tier]
        if request.tier
        else _model(lineup, files(request.role, request.agent), role.tier)
    )
    is_pinned = request.model or (request.role == "maker" and maker)
    return SoloAgent(
        role=request.role,
        model=(is_pinned and lineup.pinned) or model,
        persona=request.agent,
        isolated=request.isolated,
        structured=bool(request.output_schema or role.output),
    )


def verifier_model(lineup: Lineup, files: FindFiles, verifier: str, *, sees: bool) -> str:
    if sees:  # verifier.md is about reading, so it does not choose this model.
        return _model(lineup, files(verifier, verifier), "orchestrator")
    return _model(lineup, files("verifier", verifier), "grader")


def _model(lineup: Lineup, files: list[AgentFile], tier: Tier) -> str:
    for file in reversed(files):
        if model := file.model or (file.tier and lineup.tiers[file.tier]):
            return model
    return lineup.tiers[tier]
