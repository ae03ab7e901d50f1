"""Pinning what a run's screenshots are held against."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from loopwright.adapters.browser.files import read_reference
from loopwright.adapters.browser.finding import programs_for
from loopwright.adapters.images import Prepared, keep, prepare
from loopwright.adapters.memory.looks import accepted_screenshots, design_tokens
from loopwright.domain.base import Ref
from loopwright.domain.errors import LoopwrightError
from loopwright.domain.specs import Spec

if TYPE_CHECKING:
    from loopwright.adapters.git.mirror import Mirrors
    from loopwright.adapters.store.database import Store


async def pin_standards(spec: Spec, store: Store, mirrors: Mirrors) -> None:
    if not spec.scenes:
        return
    standards = spec.standards = spec.standards.model_copy(deep=True)

    async def stored(prepared: Prepared) -> Ref:
        return await store.write(lambda tx: tx.blobs.put(keep(tx, prepared)))

    for scene in spec.scenes:
        await asyncio.to_thread(programs_for, spec.site, scene)
        if scene.reference and scene.reference not in standards.references:
            standards.references[scene.reference] = await stored(
                await _reference(spec, scene.reference, mirrors)
            )
    place, shots = spec.reads or spec.place, {name for scene in spec.scenes for name in scene.shots}
    try:
        standards.tokens = await asyncio.to_thread(design_tokens, place)
        accepted = await asyncio.to_thread(accepted_screenshots, place, shots)
    except (LoopwrightError, OSError) as error:
        spec.warnings.append(f"Design tokens or accepted screenshots could not be read: {error}")
        return
    for name, data in accepted.items():
        try:
            standards.accepted[name] = await stored(await asyncio.to_thread(prepare, data))
        except LoopwrightError as error:
            spec.warnings.append(f"The accepted screenshot {name} is left out. {error}")


async def _reference(spec: Spec, path: str, mirrors: Mirrors) -> Prepared:
    """A model may have written a child's rubric, so that can name only what is committed."""
    if not spec.depth:
        return await asyncio.to_thread(read_reference, spec.site.repo, path)
    if (data := await mirrors.read(spec.site.mirror, spec.base, path)) is None:
        raise LoopwrightError(f"The reference {path} is not committed. Commit it, or correct the path.")
    return await asyncio.to_thread(prepare, data)
