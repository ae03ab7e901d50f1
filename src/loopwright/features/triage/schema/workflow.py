"""What the `Triage` workflow and its activities pass to each other."""

from typing import Annotated, Literal

from pydantic import Field

from loopwright.domain.common.base import Record, Ref
from loopwright.domain.common.names import Activity
from loopwright.domain.runs.context import Run
from loopwright.domain.runs.requests import RunInput, Text
from loopwright.domain.runs.schema import ChildResult, ChildTask
from loopwright.domain.runs.status import Ending
from loopwright.domain.workspace.environment import Workspace


class TriageRequest(RunInput):
    workflow = "Triage"
    path_fields = {"rubric", "log", "junit"}

    kind: Literal["triage"] = "triage"
    goal: Text = "Triage the CI failures"
    log: Text | None = None
    """A file's path, like `rubric`. The worker reads it, so that no history holds it."""
    junit: Text | None = None
    last_good: Text | None = None
    reruns: Annotated[int, Field(ge=1, le=100)] = 5


class InvestigationRef(Record):
    """A reference to a stored `Investigation`."""

    inquiry: Ref
    commit: str | None
    """The commit to run at next, or None once the evidence is complete."""


class SurveyResult(Record):
    leads: list[InvestigationRef]
    left_out: Ref


class LeftOut(Record):
    notes: list[str]


class ProbeInput(Record):
    workspace: Workspace
    inquiry: Ref


class DecideInput(Record):
    run: Run
    name: str
    inquiry: Ref


class TriageDecision(Record):
    finding: Ref
    headline: str
    ticket: ChildTask | None = None
    """The goal that will fix the failure."""
    fix: ChildResult | None = None


class ConcludeInput(Record):
    run: Run
    decided: list[TriageDecision]
    missing: int
    """The number of clusters that the run did not reach."""
    left_out: Ref


class TriageConclusion(Record):
    digest: Ref
    ending: Ending


SURVEY_FAILURES = Activity[Workspace, SurveyResult]("survey_failures")
PROBE_FAILURE = Activity[ProbeInput, InvestigationRef]("probe_failure")
DECIDE_ON_FAILURE = Activity[DecideInput, TriageDecision]("decide_on_failure")
CONCLUDE_TRIAGE = Activity[ConcludeInput, TriageConclusion]("conclude_triage")
REMEMBER_FAILURES = Activity[str, None]("remember_failures")
