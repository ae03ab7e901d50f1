"""What the owner said of a run's work, or did to it."""

from typing import Literal

from loopwright.domain.common.names import StoredResult

CorrectionKind = Literal["feedback", "steering", "review", "rejection", "edits", "discard"]


class Correction(StoredResult):
    """It is kept under the run that it corrects."""

    stored_kind = "Correction"

    kind: CorrectionKind
    number: int = 0
    run: str
    task: str
    """This names the run's goal, in no words of an outsider's."""
    words: str
    """The owner's words, or the patch of their edits."""
    lesson: str = ""
    """The id of the entry that quotes it, if memory took one."""
    distilled_by: str = ""
    """The key of the run whose distiller was given it."""

    @property
    def name(self) -> str:
        return f"{self.kind}-{self.number}"

    @property
    def source(self) -> str:
        return f"{self.kind} {'during' if self.kind == 'steering' else 'of'} run {self.run}"


class Suspensions(StoredResult):
    """How often what a result's runs taught was suspended or restored. It is suspended while that is odd."""

    stored_kind = "Suspensions"

    changes: int = 0

    @property
    def is_in_force(self) -> bool:
        return self.changes % 2 == 1
