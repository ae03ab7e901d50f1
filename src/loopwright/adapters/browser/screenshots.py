"""Runs the driver in a worktree's sandbox, and accepts only a report that it has signed."""

import asyncio
import base64
import hmac
import json
import os
import secrets
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import quote, quote_plus

from loopwright.adapters.browser import driver
from loopwright.adapters.browser.programs import libraries, programs_for
from loopwright.adapters.git.worktrees import Worktrees
from loopwright.adapters.sandbox.contract import LaunchConfig, Mount
from loopwright.adapters.sandbox.grants import secrets_of
from loopwright.adapters.sandbox.process import as_text
from loopwright.adapters.sandbox.shell import prelude
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.secrets import SHORTEST, mask_values
from loopwright.domain.common.text import clip, one_line
from loopwright.domain.verify.scenes import Scene
from loopwright.domain.workspace.environment import CommandEnvironment, Workspace

_DRIVER_HOME = Path("/loopwright/camera")
_REPORT_BYTES = 200_000_000
_BROWSER_SECONDS = 120
_ENCODINGS = ((quote, "!'()*"), (quote, "!'()*#$&+,/:;=?@"), (quote_plus, "*"))
"""These encode as encodeURIComponent, encodeURI and a form do."""


@dataclass(frozen=True)
class RawCapture:
    images: list[bytes] = field(default_factory=list)
    """They follow the order of the scene's shots. After a fault there may be fewer."""
    fault: str = ""
    errors: list[str] = field(default_factory=list)
    output: str = ""


class Screenshotter:
    def __init__(self, worktrees: Worktrees) -> None:
        self._worktrees = worktrees

    async def take(
        self, site: CommandEnvironment, workspace: Workspace, scene: Scene, seconds: float
    ) -> RawCapture:
        """Capture a scene. The server's start, each step of a page load, or drawing may take `seconds`."""
        python, browser = await asyncio.to_thread(programs_for, site, scene)
        script, imports = Path(driver.__file__), libraries()
        mounts = [Mount(path, _DRIVER_HOME / path.name) for path in (script, *imports)]
        extended = _with_programs(site, python, browser)
        sandbox, launch = await self._worktrees.enter(extended, workspace, mounts)
        folders = [str(path.parent) for path in imports]
        if site.capabilities.mounts:
            script, folders = _DRIVER_HOME / script.name, [str(_DRIVER_HOME)]
        key = secrets.token_hex(16)
        job = {
            "key": key,
            "scene": scene.model_dump(),
            "script": prelude(site) + scene.command,
            "environment": launch.environment,
            "browser": browser and str(browser),
            "libraries": folders,
            "seconds": seconds,
        }
        # The driver's output is its report, so no line of it is shown.
        async with self._worktrees.progress.showing(
            workspace.run, scene.command, kind="screenshots"
        ) as shown:
            shown.begin("running")
            done = await sandbox.run(
                replace(launch, environment=_driver_variables(site, launch)),
                [str(python), "-I", "-S", "-B", str(script)],
                json.dumps(job).encode(),
                _BROWSER_SECONDS + seconds * (1 + 3 * len(scene.viewports)),
                _REPORT_BYTES,
            )
            if not done.timed_out:
                shown.ended(done.seconds)
        return await asyncio.to_thread(_read, done.output, key, secrets_of(site))


def _with_programs(site: CommandEnvironment, *programs: Path | None) -> CommandEnvironment:
    """Put the programs on the toolchain's path, so that the sandbox mounts their installations."""
    folders = [str(path.parent) for each in programs if each for path in (each, each.resolve())]
    toolchain = site.toolchain.model_copy(update={"path": [*site.toolchain.path, *folders]})
    return site.model_copy(update={"toolchain": toolchain})


def _driver_variables(site: CommandEnvironment, launch: LaunchConfig) -> dict[str, str]:
    """Keep the project's programs and variables from the browser, whose launcher is a shell script."""
    entries, project = launch.environment["PATH"].split(os.pathsep), (Path(site.repo), launch.folders.tree)
    path = [entry for entry in entries if not any(map(Path(entry).is_relative_to, project))]
    return {"PATH": os.pathsep.join(path), "LANG": launch.environment["LANG"]}


def _mask_encoded(data: bytes, hidden: dict[str, str]) -> bytes:
    """Mask URL-encoded secrets, as a failed request or a server's log shows them."""
    values = {name: os.fsencode(value) for name, value in hidden.items() if len(value) >= SHORTEST}
    for encode, kept in _ENCODINGS:
        data = mask_values(data, {name: encode(value, kept) for name, value in values.items()})
    return data


def _read(output: bytes, key: str, hidden: dict[str, str]) -> RawCapture:
    def text(data: bytes) -> str:
        return as_text(_mask_encoded(mask_values(data, hidden), hidden))

    for line in output.split(b"\n"):
        signature, _, body = line.partition(b" ")
        if signature == hmac.new(key.encode(), body, "sha256").hexdigest().encode():
            report = json.loads(body)
            break
    else:
        fault = "the browser hung, or was ended or disturbed"
        return RawCapture(fault=fault, output=clip(text(output), 4000))
    if report["trouble"]:
        why = one_line(text(report["trouble"].encode(errors="replace")), 600)
        raise LoopwrightError(
            f"No screenshot could be taken: {why} Check the browser, or set `browser` to another."
        )
    lines = (report["fault"], *report["errors"])
    fault, *errors = (one_line(text(line.encode(errors="replace")), 300) for line in lines)
    images = [base64.b64decode(image) for image in report["images"]]
    return RawCapture(images, fault, errors, clip(text(base64.b64decode(report["output"])), 4000))
