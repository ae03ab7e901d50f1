"""Screenshots: for the verifier, for the maker's own use, and for the next run."""

import asyncio
from dataclasses import dataclass

from loopwright.activities.runtime.defining import implements
from loopwright.activities.runtime.dependencies import RunMemory
from loopwright.activities.runtime.effects import Effects, Recorder
from loopwright.adapters.browser.camera import Screenshotter
from loopwright.adapters.browser.finding import programs_for
from loopwright.adapters.browser.images import PreparedImage, keep, prepare, read_reference
from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.store.database import Store, Tx
from loopwright.domain.common.base import Ref
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.runs.spec import Spec
from loopwright.domain.verify.scenes import CaptureResult, Scene, Shot
from loopwright.domain.verify.schema import TAKE_SCREENSHOTS, CheckOutput, SceneCall
from loopwright.domain.workspace.environment import Workspace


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
    def __init__(self, store: Store, effects: Effects, camera: Screenshotter) -> None:
        self._store, self._effects, self._camera = store, effects, camera

    @implements(TAKE_SCREENSHOTS)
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


async def pin_visual_baselines(spec: Spec, store: Store, mirrors: Mirrors, memory: RunMemory) -> None:
    if not spec.scenes:
        return
    standards = spec.standards = spec.standards.model_copy(deep=True)

    async def stored(prepared: PreparedImage) -> Ref:
        return await store.put(await store.write(keep, prepared))

    for scene in spec.scenes:
        await asyncio.to_thread(programs_for, spec.site, scene)
        if scene.reference and scene.reference not in standards.references:
            standards.references[scene.reference] = await stored(
                await _reference(spec, scene.reference, mirrors)
            )
    place, shots = spec.reads or spec.place, {name for scene in spec.scenes for name in scene.shots}
    try:
        standards.tokens = await asyncio.to_thread(memory.design_tokens, place)
        accepted = await asyncio.to_thread(memory.accepted_screenshots, place, shots)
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
