"""Screenshots: for the verifier, for the maker's own use, and for the next run."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from loopwright.activities.effects import Effects, Recorder
from loopwright.activities.support import durable
from loopwright.activities.upkeep import Scribe, today
from loopwright.adapters.browser.files import screenshot_files
from loopwright.adapters.images import Prepared, keep, prepare
from loopwright.adapters.memory.folders import locked
from loopwright.adapters.memory.looks import keep_screenshot
from loopwright.domain.checks import Checked, SceneCall
from loopwright.domain.errors import LoopwrightError
from loopwright.domain.sandbox import Workspace
from loopwright.domain.specs import Spec
from loopwright.domain.status import Event
from loopwright.domain.visual.scenes import Scene, Shot, Sight
from loopwright.domain.visual.standards import pointer

if TYPE_CHECKING:
    from loopwright.adapters.browser.camera import Camera
    from loopwright.adapters.memory.library import Library
    from loopwright.adapters.store.database import Store, Tx


@dataclass(frozen=True)
class Look:
    sight: Sight
    """Without its shots, which are not stored yet."""
    pictures: dict[str, Prepared]


async def look(camera: Camera, spec: Spec, workspace: Workspace, scene: Scene) -> Look:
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
    return Look(Sight(fault=fault, errors=taken.errors, output=taken.output), pictures)


class Screenshots:
    def __init__(self, store: Store, effects: Effects, camera: Camera, library: Library, scribe: Scribe):
        self._store, self._effects, self._camera = store, effects, camera
        self._library, self._scribe = library, scribe

    @durable
    async def take_screenshots(self, call: SceneCall) -> Checked:
        workspace, spec = call.workspace, await self._store.spec(call.workspace.run)
        scene = next(c.scene for c in spec.criteria if c.scene and c.scene.key == call.scene)

        async def job(interrupted: bool) -> Recorder[Checked]:
            seen = await look(self._camera, spec, workspace, scene)

            def record(tx: Tx) -> Checked:
                seen.sight.shots = [
                    Shot(name=name, label=scene.shots[name], picture=tx.blobs.put(keep(tx, prepared)))
                    for name, prepared in seen.pictures.items()
                ]
                return Checked(result=tx.blobs.put(seen.sight))

            return record

        return await self._effects.once(f"{workspace.key}/screenshots", workspace.key, Checked, job)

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
