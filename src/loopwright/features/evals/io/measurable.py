"""Choose the cases on which memory can be measured."""

import asyncio

from loopwright.adapters.store.database import Store
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.runs.spec import Spec
from loopwright.features.evals.io.past import memory_before
from loopwright.features.evals.logic.copies import MemoryCopy
from loopwright.features.evals.logic.needs import NO_MEMORY, require_memory
from loopwright.features.evals.logic.suites import EvalCase


async def cases_with_memory(
    store: Store, spec: Spec, memory: MemoryCopy, cases: list[EvalCase]
) -> list[EvalCase]:
    """Leave out the cases that get no memory, since their arms are alike. Raise if too few are left."""
    if memory.is_empty:
        raise LoopwrightError(NO_MEMORY)
    found = []
    for case in cases:
        past = await memory_before(store, spec.place, memory, case)
        if not (await asyncio.to_thread(past.for_case, case)).is_empty:
            found.append(case)
    require_memory(len(found), len(cases))
    return found
