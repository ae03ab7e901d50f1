"""Screenshots: for the verifier, for the maker's own use, and for the next run."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from loopwright.activities.runtime.defining import durable
from loopwright.activities.runtime.effects import Effects, Recorder
from loopwright.adapters.browser.finding import programs_for
from loopwright.adapters.browser.images import PreparedImage, keep, prepare, read_reference, screenshot_files
from loopwright.domain.common.base import Ref
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.runs.spec import Spec
from loopwright.domain.runs.status import Event
from loopwright.domain.verify.scenes import CaptureResult, Scene, Shot
from loopwright.domain.verify.schema import CheckOutput, SceneCall
from loopwright.domain.workspace.environment import Workspace
from loopwright.features.memory.io.folders import locked
from loopwright.features.memory.io.reading import accepted_screenshots, design_tokens
from loopwright.features.memory.io.writer import MemoryWriter, today
from loopwright.features.memory.io.writing import keep_screenshot
from loopwright.features.memory.logic.upkeep import pointer

if TYPE_CHECKING:
    from loopwright.adapters.browser.camera import Screenshotter
    from loopwright.adapters.git.mirror import Mirrors
    from loopwright.adapters.store.database import Store, Tx
    from loopwright.features.memory.io.repository import MemoryRepository


@dataclass(frozen=True)
class Capture:
    sight: CaptureResult
    """Without its shots, which are not stored yet."""
    pictures: dict[str, PreparedImage]


async def capture(camera: Screenshotter, spec: Spec, workspace: Workspace, scene: Scene) -> Capture:
    seconds = spec.options.page_timeout if scene.serve else spec.options.check_timeout
    taken = await camera.take(spec.site, workspace, scene, seconds)
    faults, pictures = [taken.fault], {}
    for (name, label), image in zip(scene.shots.items(), taken.images, strict=False):
        try:
            pictures[name] = await asyncio.to_thread(prepare, image)
        except LoopwrightError as error:
            faults.append(f"{label} cannot be shown ({error})")
        else:
            faults += [f"{label} is blank"] if pictures[name].blank else []
    fault = "; ".join(filter(None, faults))
    return Capture(CaptureResult(fault=fault, errors=taken.errors, output=taken.output), pictures)


class ScreenshotActivities:
    def __init__(
        self,
        store: Store,
        effects: Effects,
        camera: Screenshotter,
        library: MemoryRepository,
        scribe: MemoryWriter,
    ):
        self._store, self._effects, self._camera = store, effects, camera
        self._library, self._scribe = library, scribe

    @durable
    async def take_screenshots(self, call: SceneCall) -> CheckOutput:
        workspace, spec = call.workspace, await self._store.spec(call.workspace.run)
        scene = next(c.scene for c in spec.criteria if c.scene and c.scene.key == call.scene)

        async def job(interrupted: bool) -> Recorder[CheckOutput]:
            seen = await capture(self._camera, spec, workspace, scene)

            def record(tx: Tx) -> CheckOutput:
                seen.sight.shots = [
                    Shot(name=name, label=scene.shots[name], picture=tx.blobs.put(keep(tx, prepared)))
                    for name, prepared in seen.pictures.items()
                ]
                return CheckOutput(result=tx.blobs.put(seen.sight))

            return record

        return await self._effects.once(f"{workspace.key}/screenshots", workspace.key, CheckOutput, job)

    @durable
    async def accept_screenshots(self, run: str) -> None:
        """Of a run that has succeeded."""
        spec = await self._store.spec(run)
        status = await self._store.read(lambda tx: tx.records.status(run))
        if spec.untrusted:
            return await self._warn(run, "the run read text from outside.")
        kept = []
        for name, data in (await self._store.read(lambda tx: screenshot_files(tx, status.criteria))).items():
            try:
                async with locked(spec.place.repo):
                    await asyncio.to_thread(keep_screenshot, spec.place, name, data)
                kept.append(name)
            except LoopwrightError as error:
                await self._warn(run, str(error))
        if kept:
            edit = pointer(kept, await self._library.read(spec.place), status.id, today())
            await self._scribe.write(run, "screenshots", [edit])
        return None

    async def _warn(self, run: str, why: str) -> None:
        event = Event(
            kind="warning", text=f"A screenshot was not kept in memory: {why}", at=datetime.now(UTC)
        )
        await self._store.write(lambda tx: tx.records.add_event(run, event))


async def pin_visual_baselines(spec: Spec, store: Store, mirrors: Mirrors) -> None:
    if not spec.scenes:
        return
    standards = spec.standards = spec.standards.model_copy(deep=True)

    async def stored(prepared: PreparedImage) -> Ref:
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


async def _reference(spec: Spec, path: str, mirrors: Mirrors) -> PreparedImage:
    """A model may have written a child's rubric, so that can name only what is committed."""
    if not spec.depth:
        return await asyncio.to_thread(read_reference, spec.site.repo, path)
    if (data := await mirrors.read(spec.site.mirror, spec.base, path)) is None:
        raise LoopwrightError(f"The reference {path} is not committed. Commit it, or correct the path.")
    return await asyncio.to_thread(prepare, data)
