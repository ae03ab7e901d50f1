"""Keeps copies of a maker's work that git leaves out, since its worktree goes with the run. Calls block."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from loopwright.adapters.git.command import Git
from loopwright.adapters.git.secrets import secrets_in_files
from loopwright.domain.common.secrets import mask_values
from loopwright.domain.workspace.ignored import may_be_work

LEFT_OUT = "left-out"
"""This folder of the home has one for each worktree, by the same name."""


def keep_copies(
    git: Git, base: str, paths: Iterable[str], folder: Path, room: int, secrets: dict[str, str]
) -> list[str]:
    """Copy files of git's folder while `folder` stays within `room` bytes, and name them. Skip secrets."""
    files = (git.folder / path for path in paths if may_be_work(path))
    plain = [file for file in files if os.path.realpath(file) == str(file) and os.path.isfile(file)]  # noqa: PTH113
    if not plain:
        return []
    kept, sizes = [], {copy: copy.stat().st_size for copy in folder.rglob("*") if copy.is_file()}
    for size, path in sorted((file.stat().st_size, file.relative_to(git.folder)) for file in plain):
        copy = folder / path
        if sum((sizes | {copy: size}).values()) > room:
            continue
        with contextlib.suppress(OSError):  # The commit matters more, and the warning names only the copies.
            data = (git.folder / path).read_bytes()
            if not secrets_in_files(git, [base], [bytes(path)], by_name=True):
                copy.parent.mkdir(parents=True, exist_ok=True)
                sizes[copy] = copy.write_bytes(mask_values(data, secrets))
                kept.append(str(path))
    return sorted(kept)
