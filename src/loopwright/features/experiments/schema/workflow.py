"""The messages that pass between the Optimize workflow and its activities."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from loopwright.domain.common.base import Duration, Record, Ref
from loopwright.domain.common.names import Activity
from loopwright.domain.runs.context import RunState
from loopwright.domain.runs.options import HOUR
from loopwright.domain.runs.requests import RunInput, Text
from loopwright.domain.workspace.environment import Workspace
from loopwright.features.experiments.schema.log import SearchStep
from loopwright.features.experiments.schema.search import Reading, Search


def _is_a_pattern(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise ValueError(f"it is not a regular expression ({error})") from None
    return text


class OptimizeRequest(RunInput):
    workflow = "Optimize"

    kind: Literal["optimize"] = "optimize"
    metric: Text
    """A command. The metric is the last number that it prints, unless a field or a pattern names it."""
    direction: Literal["minimize", "maximize"]
    metric_field: Text | None = None
    metric_pattern: Annotated[Text, AfterValidator(_is_a_pattern)] | None = None
    metric_timeout: Duration = 12 * HOUR
    editable: list[Text] = []
    """Paths that experiments may change although they seem to be the metric's own."""
    target: float | None = None
    experiments: Annotated[int, Field(ge=1, le=500)] = 20
    parallel: Annotated[int, Field(ge=1, le=16)] = 1
    patience: Annotated[int, Field(ge=0, le=100)] = 2
    """How many more steps a line may take once it has fallen behind the best."""
    measurements: Annotated[int, Field(ge=3, le=50)] = 5
    overlap: bool = False

    @model_validator(mode="after")
    def _names_the_number_once(self) -> Self:
        if self.metric_field and self.metric_pattern:
            raise ValueError("Give `metric_field` or `metric_pattern`, and not both")
        return self

    def overrides(self) -> dict[str, Any]:
        """An experiment counts as an iteration, so that `extend` adds some."""
        return super().overrides() | {"max_iterations": self.max_iterations or self.experiments}


class SearchContinuation(Record):
    state: RunState
    search: Search


class IdeasInput(Record):
    run: str
    wanted: int
    """How many ideas to ask for. 0 asks for the analysis alone."""
    left: int
    structural: bool
    insists: bool
    """Whether the last answer was refused for not being structural."""
    open_lines: dict[int, int]
    gaps: Ref | None


class ProposedExperiment(Record):
    structural: bool
    builds_on: int | None
    hypothesis: Ref
    request: Ref


class LogExperimentInput(Record):
    run: str
    step: SearchStep
    hypothesis: Ref | None = None
    combines: int | None = None
    reason: str = ""
    evidence: Ref | None = None
    measurements: list[float] = []
    maker: str = ""


OPEN_SEARCH = Activity[str, Search]("open_search")
MEASURE = Activity[Workspace, Reading]("measure")
RECORD_SEARCH = Activity[tuple[str, Search], Ref]("record_search")
ENTER_EXPERIMENT = Activity[LogExperimentInput, None]("enter_experiment")
ASK_FOR_IDEAS = Activity[IdeasInput, Ref]("ask_for_ideas")
READ_IDEAS = Activity[tuple[str, str], list[ProposedExperiment]]("read_ideas")
