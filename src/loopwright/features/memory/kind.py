"""The `distill` kind of run: upkeep of a repository's memory."""

from loopwright.adapters.host.kinds import RunKind
from loopwright.features.memory.schema.distill import DistillRequest


class DistillKind(RunKind[DistillRequest]):
    request_type = DistillRequest

    def uncommitted_warning(self, files: str) -> None:
        """Upkeep reads memory from the checkout, so it misses nothing."""


KIND = DistillKind()
