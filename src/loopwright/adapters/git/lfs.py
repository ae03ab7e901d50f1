"""Uploads Git LFS objects. LFS does that in a hook, and loopwright runs no hooks. Every call blocks."""

from pathlib import Path

from loopwright.adapters.git.command import Git


def uses_lfs(mirror: Path, commit: str) -> bool:
    search = ("grep", "--quiet", "filter=lfs", commit, "--", ":(glob)**/.gitattributes")
    return Git.private(mirror).attempt(*search) is not None


def push_objects(owner: Git, remote: str, mirror: Path, commit: str) -> None:
    """Send what `remote` lacks for a commit of the mirror, or raise `GitError`.

    `owner` is in the checkout, which holds the objects and says which server takes them.
    """
    if owner.attempt("config", "--get-regexp", r"^filter\.lfs\."):
        owner.fetch(mirror, commit)
        # LFS would otherwise note in the owner's configuration whether the server has locks.
        owner.configured({"lfs.locksverify": "false"})("lfs", "push", remote, commit)
