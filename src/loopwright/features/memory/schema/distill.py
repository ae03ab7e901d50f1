"""The messages that pass between the Distill workflow and its activities."""

from datetime import datetime
from typing import Literal

from loopwright.domain.common.base import NonBlank, Record, Ref, UserInput
from loopwright.domain.common.names import Activity, StoredResult
from loopwright.domain.runs.context import RunContext
from loopwright.domain.runs.options import Tier
from loopwright.domain.runs.requests import RunInput, Text
from loopwright.domain.runs.status import Ending
from loopwright.domain.verify.verdicts import VerdictWord
from loopwright.domain.workspace.environment import Workspace
from loopwright.features.memory.schema.evidence import FAILED, IDLE

MOST_PROPOSALS = 30
LONGEST_ENTRY = 600
LONGEST_PROCEDURE = 1500

ProposalKind = Literal["fact", "rule", "failure", "lesson", "procedure", "failure_mode", "anti_pattern"]


class DistillRequest(RunInput):
    """Upkeep of a repository's memory."""

    workflow = "Distill"

    kind: Literal["distill"] = "distill"
    goal: Text = "Keep the memory in order"
    job: Literal["dream", "recheck", "corrections"] = "dream"

    @property
    def needs_a_model(self) -> bool:
        return self.job != "recheck"


class Proposal(UserInput):
    op: Literal["add", "amend", "resolve", "retire"] = "add"
    target: str = ""
    kind: ProposalKind = "lesson"
    text: str
    command: str = ""
    shows: str = ""
    cites: list[str] = []
    skill: str = ""
    skill_description: str = ""
    for_all_projects: bool = False
    quoted: bool = False

    @property
    def claims_something(self) -> bool:
        return bool(self.text.strip()) and self.op != "retire" and self.kind != "failure"


class Distilled(UserInput):
    """The distiller's structured answer."""

    proposals: list[Proposal]
    used: list[str] = []


class ClaimFinding(UserInput):
    id: str
    evidence: str
    narrowed: str = ""
    met: bool


class Confirmation(UserInput):
    """The confirmer's structured answer."""

    criteria: list[ClaimFinding]
    summary: str
    verdict: VerdictWord


class ProofRun(Record):
    held: bool
    output: str
    idle: bool = False
    """It passed, but also passes in an empty folder, so it proves nothing."""
    unchecked: str = ""
    """Why it could not be told whether the evidence holds."""

    @property
    def problem(self) -> str:
        """Say why the fact must be demoted, if it must."""
        return "" if self.held or self.unchecked else IDLE if self.idle else FAILED


class ProofRuns(Record):
    """The runs of proofs, keyed by each proposal's position."""

    runs: dict[int, ProofRun] = {}


class SearchMemory(Record):
    query: NonBlank


class ReadSkill(Record):
    name: NonBlank
    file: str | None = None


class Remember(Record):
    text: NonBlank
    kind: ProposalKind = "fact"
    command: str = ""
    shows: str = ""
    skill: str = ""
    skill_description: str = ""


MemoryCall = SearchMemory | ReadSkill | Remember


class DistillTask(Record):
    opened: RunContext
    name: str = "distill"
    commit: str
    branch: str | None = None
    ending: Ending | None = None


class DistillerInput(Record):
    record: Ref
    entries: Ref
    tier: Tier | None = "orchestrator"
    """The distiller's tier, or None if nothing calls for one."""


class LastReview(StoredResult):
    """When a model last reviewed a repository's memory. It is kept under the repository's name."""

    stored_kind = "LastReview"

    at: datetime
    spent_usd: float
    """What the repository's runs had cost by then."""


class GatherInput(Record):
    run: str
    answer: Ref | None
    with_the_makers: bool


class GatheredProposals(Record):
    proposals: Ref
    count: int
    has_proofs: bool


class ProofCall(Record):
    workspace: Workspace
    proposals: Ref


class ProofOutput(Record):
    runs: Ref


class Examination(Record):
    """Proposals on their way into memory, with what has been found so far."""

    run: str
    job: str
    proposals: Ref
    branch: str | None = None
    at_base: Ref | None = None
    at_result: Ref | None = None
    judgement: Ref | None = None
    distiller: str = ""
    """The key of the distiller's conversation, if there was one."""


COMPILE_DOSSIER = Activity[DistillTask, DistillerInput]("compile_dossier")
GATHER_PROPOSALS = Activity[GatherInput, GatheredProposals]("gather_proposals")
RUN_PROOFS = Activity[ProofCall, ProofOutput]("run_proofs")
STATE_CLAIMS = Activity[Examination, Ref | None]("state_claims")
WRITE_PROPOSALS = Activity[Examination, None]("write_proposals")
NOTE_SESSION = Activity[DistillTask, bool | None]("note_session")
"""Its result is True if there is nothing more to learn or tidy."""
ACCEPT_SCREENSHOTS = Activity[str, None]("accept_screenshots")
CLAIM_DREAM = Activity[str, bool]("claim_dream")
TIDY_MEMORY = Activity[str, None]("tidy_memory")
GATHER_FACTS = Activity[str, GatheredProposals]("gather_facts")
WRITE_RECHECK = Activity[Examination, None]("write_recheck")
