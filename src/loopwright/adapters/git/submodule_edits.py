"""Finds what has changed inside a worktree's submodules, which no commit can hold. Every call blocks."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from loopwright.adapters.git.command import readable
from loopwright.adapters.git.filters import Conversions, Converter
from loopwright.adapters.git.staging import NEVER_ADDED
from loopwright.adapters.git.unpacking import harness_git, submodule_folder
from loopwright.domain.workspace.ignored import IgnoredFile, worth_naming


def edits_in(
    folder: Path, tree: Path, submodule: Path, mirror: Path, wrapper: Sequence[str], written: Collection[str]
) -> list[IgnoredFile]:
    """List the changes from the pinned commit. A new file is deliberate if it is among `written`.

    The submodule's own .git is the maker's, so ours in the worktree's `folder` is used.
    """
    own, root = submodule_folder(folder, submodule), tree / submodule
    # An earlier version kept no such folder, and the maker may have removed the submodule.
    if not (
        own.exists() and os.path.realpath(root) == str(root) and root.is_dir() and os.access(root, os.X_OK)
    ):
        return []
    git, changed = harness_git(own, root, mirror), list[bytes]()
    confined = replace(git, wrapper=tuple(wrapper))
    if (own / "conversions").exists():  # An empty submodule has none.
        record = Conversions.model_validate_json((own / "conversions").read_bytes())
        changed = Converter(git, folder, record).changed(confined)
    never = (f"--exclude={each}" for each in NEVER_ADDED)
    others = confined.entries("ls-files", "-z", "--others", "--exclude-standard", *never)
    edited, new = ([f"{submodule}/{readable(name)}" for name in names] for names in (changed, others))
    deliberate = {*edited, *written}
    return [
        IgnoredFile(path=path, submodule=str(submodule), is_deliberate=path in deliberate)
        for path in (*edited, *worth_naming(new, deliberate))
    ]
