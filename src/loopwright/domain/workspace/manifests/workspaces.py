"""Which folders belong to a workspace."""

import re
from collections.abc import Iterable

from loopwright.domain.workspace.check_folders import plain


def members_of(root: str, patterns: list[str], folders: Iterable[str]) -> list[str]:
    """Return the folders below `root` that match a pattern, and none that begins with `!`."""
    prefix = f"{root}/" if root else ""
    wanted = [_pattern(each) for each in patterns if not each.startswith("!")]
    excluded = [_pattern(each[1:]) for each in patterns if each.startswith("!")]

    def matches(folder: str, among: list[re.Pattern[str]]) -> bool:
        return any(each.fullmatch(f"{folder.removeprefix(prefix)}/") for each in among)

    below = (folder for folder in folders if folder != root and folder.startswith(prefix))
    return [folder for folder in below if matches(folder, wanted) and not matches(folder, excluded)]


def _pattern(glob: str) -> re.Pattern[str]:
    def part(name: str) -> str:
        return "(?:[^/]+/)*" if name == "**" else "[^/]*".join(map(re.escape, name.split("*"))) + "/"

    return re.compile("".join(map(part, plain(glob).split("/"))))
