"""The scratch .git of a worktree, which lets commands use git. Nothing in it is trusted afterwards."""

import os
import shutil
from importlib.resources import files
from pathlib import Path

from loopwright.adapters.git.command import EMAIL, NAME
from loopwright.adapters.git.filters import Conversions
from loopwright.adapters.git.rules import Rules
from loopwright.domain.workspace.refs import HEADS, REMOTES, VisibleRefs

_ROOM_FOR_COPIES = 100_000_000


def make_scratch(
    tree: Path, commit: str, index: Path, objects: Path, shallow: Path, rules: Rules, config: dict[str, str]
) -> None:
    """Make a repository at `commit`, on no branch. Its commands find the mirror's objects at `objects`."""
    scratch = tree / ".git"
    rules.write(
        scratch, commit, Path(".git"), {"user.name": NAME, "user.email": EMAIL, "gc.auto": "0"} | config
    )
    (scratch / "objects/info/alternates").write_bytes(bytes(objects) + b"\n")
    (scratch / "HEAD").write_text(f"{commit}\n")
    shutil.copy2(index, scratch / "index")
    if shallow.exists() and shallow.stat().st_size:
        shutil.copy(shallow, scratch / "shallow")


def write_refs(tree: Path, refs: VisibleRefs, commit: str, branch: str) -> None:
    """Write the refs in one file, since there may be thousands, and put HEAD on `branch` if there is one."""
    scratch, tips = tree / ".git", refs.named | refs.trunks | refs.tags
    if branch:
        tips[HEADS + branch] = commit
        (scratch / "HEAD").write_bytes(f"ref: {HEADS}{branch}\n".encode())
    (scratch / "packed-refs").write_bytes("".join(f"{tip} {ref}\n" for ref, tip in tips.items()).encode())
    for head, target in refs.defaults.items():
        (scratch / head).parent.mkdir(parents=True, exist_ok=True)
        (scratch / head).write_bytes(f"ref: {target}\n".encode())


def tracking(refs: VisibleRefs, branch: str) -> dict[str, str]:
    """Return the settings behind `@{upstream}`. The remote gets no URL, which could hold a token."""
    if not refs.upstream:
        return {}
    remote, _, name = refs.upstream.removeprefix(REMOTES).partition("/")
    return {
        f"remote.{remote}.fetch": f"+{HEADS}*:{REMOTES}{remote}/*",
        f"branch.{branch}.remote": remote,
        f"branch.{branch}.merge": HEADS + name,
    }


def replay_filters(tree: Path, conversions: Conversions, rules: Rules) -> dict[str, str]:
    """Stand in for the owner's filters with a record of what they gave. Return the settings for that.

    The real ones need keys and servers, which commands must not have.
    """
    if not conversions.filtered:
        return {}
    folder, room = tree / ".git/filtered", _ROOM_FOR_COPIES
    folder.mkdir(parents=True)
    (folder / "replay.sh").write_bytes(files(__package__).joinpath("replay.sh").read_bytes())
    rows = (f"{each.stored} {each.plain} {os.fsdecode(each.name)}\n" for each in conversions.filtered)
    (folder / "list").write_bytes(os.fsencode("".join(rows)))
    paths = {each.stored: tree / os.fsdecode(each.name) for each in conversions.filtered}
    for stored, path in sorted(paths.items(), key=lambda pair: pair[1].stat().st_size):
        if (room := room - path.stat().st_size) >= 0:
            shutil.copyfile(path, folder / stored)
    config: dict[str, str] = {}
    for name in {each.filter for each in conversions.filtered}:
        config |= {
            f"filter.{name}.{way}": f"sh .git/filtered/replay.sh {way} %f" for way in ("clean", "smudge")
        }
        if f"diff.{name}.textconv" in rules.config:
            config[f"diff.{name}.textconv"] = "cat"  # Git smudges a file before it converts it.
    return config
