"""After an install, brings a maker's manifests and lock files up to date."""

import contextlib
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

from loopwright.adapters.git.layers import Layer, Layers
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.workspace.declaring import declare
from loopwright.domain.workspace.installs import InstallPlan


@dataclass(frozen=True)
class Manifests:
    """`read` and `write` go through the worktree's sandbox, since a maker may have left a link."""

    tree: Path
    read: Callable[[str], Awaitable[bytes]]
    write: Callable[[str, bytes], Awaitable[None]]
    at_the_base: Callable[[str], Awaitable[bytes | None]]

    async def update(self, layers: Layers, before: Layer, after: Layer) -> list[str]:
        """Take over the files that the install changed and the maker did not, and name them."""
        updated = []
        for path in after.changed:
            new, old = _file_of(layers, after, path), _file_of(layers, before, path)
            untouched = [new, old, await self.at_the_base(path)]
            with contextlib.suppress(LoopwrightError, IsADirectoryError):
                if new is not None and await self.read(path) in untouched:
                    await self.write(path, new)
                    updated.append(path)
        return updated

    async def declare(self, plan: InstallPlan, packages: list[str]) -> bool:
        """Add the packages to the maker's manifest. If that fails, the maker is told to do it."""
        with contextlib.suppress(LoopwrightError, IsADirectoryError, UnicodeDecodeError):
            is_new = plan.starts_manifest and not os.path.lexists(self.tree / plan.manifest)
            text = "" if is_new else (await self.read(plan.manifest)).decode()
            if declared := declare(plan.manifest, text, packages):
                await self.write(plan.manifest, declared.encode())
                return True
        return False


def _file_of(layers: Layers, layer: Layer, path: str) -> bytes | None:
    file = layers.tree(layer) / path
    is_plain = path in layer.changed and file.resolve() == file and file.is_file()
    return file.read_bytes() if is_plain else None
