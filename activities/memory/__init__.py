"""The activities that read and write memory."""

from loopwright.activities.memory.distill import DistillActivities
from loopwright.activities.memory.proofs import ProofActivities
from loopwright.activities.memory.upkeep import UpkeepActivities
from loopwright.activities.runtime.dependencies import SharedAdapters
from loopwright.features.memory.io.repository import MemoryRepository
from loopwright.features.memory.io.writer import MemoryWriter


def build_activities(shared: SharedAdapters) -> list[object]:
    store, repository = shared.store, MemoryRepository(shared.store)
    writer = MemoryWriter(store, repository, shared.secrets)
    return [
        DistillActivities(store, repository, writer),
        ProofActivities(store, shared.effects, shared.worktrees),
        UpkeepActivities(store, repository, writer, shared.host),
    ]
