"""The activities that read and write memory."""

from loopwright.activities.memory.checking import FactChecker
from loopwright.activities.memory.distill import DistillActivities
from loopwright.activities.memory.dossier import DossierActivities
from loopwright.activities.memory.proofs import ProofActivities
from loopwright.activities.memory.upkeep import UpkeepActivities
from loopwright.activities.runtime.dependencies import SharedAdapters
from loopwright.features.memory.io.corrections import Corrections
from loopwright.features.memory.io.repository import MemoryRepository
from loopwright.features.memory.io.writer import MemoryWriter


def build_activities(shared: SharedAdapters) -> list[object]:
    store, repository = shared.store, MemoryRepository(shared.store)
    writer = MemoryWriter(store, repository, shared.secrets)
    corrections = Corrections(store, shared.settings.home, shared.secrets)
    return [
        DossierActivities(store, repository, writer, corrections),
        DistillActivities(store, repository, writer),
        ProofActivities(shared),
        UpkeepActivities(store, repository, writer, FactChecker(shared, repository)),
    ]
