"""Takes screenshots, and stores the images that they are compared with."""

import asyncio
from dataclasses import dataclass

from loopwright.activities.runtime.defining import implements
from loopwright.activities.runtime.dependencies import RunMemory
from loopwright.activities.runtime.effects import Effects, Recorder
from loopwright.adapters.browser.images import PreparedImage, keep, prepare, read_reference
from loopwright.adapters.browser.programs import programs_for
from loopwright.adapters.browser.screenshots import Screenshotter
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
    """The result without its shots, which are not stored yet."""
    pictures: dict[str, PreparedImage]


async def capture(browser: Screenshotter, spec: Spec, workspace: Workspace, scene: Scene) -> Capture:
    seconds = spec.options.page_timeout if scene.serve else spec.options.check_timeout
    taken = await browser.take(spec.site, workspace, scene, seconds)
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
    def __init__(self, store: Store, effects: Effects, browser: Screenshotter) -> None:
        self._store, self._effects, self._browser = store, effects, browser

    @implements(TAKE_SCREENSHOTS)
    async def take_screenshots(self, call: SceneCall) -> CheckOutput:
        workspace, spec = call.workspace, await self._store.spec(call.workspace.run)
        scene = next(c.scene for c in spec.criteria if c.scene and c.scene.key == call.scene)

        async def job(interrupted: bool) -> Recorder[CheckOutput]:
            seen = await capture(self._browser, spec, workspace, scene)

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
    baselines = spec.standards = spec.standards.model_copy(deep=True)

    async def stored(prepared: PreparedImage) -> Ref:
        return await store.put(await store.write_under(None, keep, prepared))

    for scene in spec.scenes:
        await asyncio.to_thread(programs_for, spec.site, scene)
        if scene.reference and scene.reference not in baselines.references:
            reference = await _reference(spec, scene.reference, mirrors)
            baselines.references[scene.reference] = await stored(reference)
    place, shots = spec.reads or spec.place, {name for scene in spec.scenes for name in scene.shots}
    try:
        baselines.tokens = await asyncio.to_thread(memory.design_tokens, place)
        accepted = await asyncio.to_thread(memory.accepted_screenshots, place, shots)
    except (LoopwrightError, OSError) as error:
        spec.warnings.append(f"Design tokens or accepted screenshots could not be read: {error}")
        return
    for name, data in accepted.items():
        try:
            baselines.accepted[name] = await stored(await asyncio.to_thread(prepare, data))
        except LoopwrightError as error:
            spec.warnings.append(f"The accepted screenshot {name} is left out. {error}")


async def _reference(spec: Spec, path: str, mirrors: Mirrors) -> PreparedImage:
    """Read a reference image. A child can name only a committed one, as a model may write its rubric."""
    if not spec.depth:
        return await asyncio.to_thread(read_reference, spec.site.repo, path)
    if (data := await mirrors.read(spec.site.mirror, spec.base, path)) is None:
        raise LoopwrightError(f"The reference {path} is not committed. Commit it, or correct the path.")
    return await asyncio.to_thread(prepare, data)
