"""File operations that are safe to cut short."""

import os
import shutil
from pathlib import Path


def write_whole(path: Path, text: str) -> None:
    """The caller holds a lock on the folder."""
    draft = path.with_name(f"{path.name}.draft")
    draft.write_text(text)
    draft.replace(path)


def delete(path: Path) -> None:
    """Delete whatever is there, read-only folders too, without following links."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    path.chmod(0o700)
    for parent, folders, _ in os.walk(path):
        for folder in (Path(parent, name) for name in folders):
            if not folder.is_symlink():
                folder.chmod(0o700)
    shutil.rmtree(path)
