"""Which of the owner's branches and tags a command sees."""

import re
from collections.abc import Iterable

from loopwright.domain.common.base import Record

HEADS, TAGS, REMOTES = "refs/heads/", "refs/tags/", "refs/remotes/"
UNNAMED = "work"
"""This is the branch of a commit that none of the owner's branches stands for."""
_TRUNKS = ("main", "master", "develop", "trunk")
_VERSION = re.compile(r"\d\.\d|(?:^|[/-])v\d")
_NAME = re.compile(r"[\w+#-]+(?:[./@][\w+#-]+)*")
_TAKES_A_REF = re.compile(r"(?i)\bgit\b.*|(?<![a-z])(?:base|since|branch|ref|rev|against|changed)(?![a-z]).*")


class VisibleRefs(Record):
    """The refs that commands get at one commit, as they were when a run last started from it."""

    commit: str
    branch: str = ""
    trunks: dict[str, str] = {}
    """These are the branches that checks compare with, by their full names."""
    upstream: str = ""
    """The branch tracks this ref, which is among `trunks`."""
    defaults: dict[str, str] = {}
    """Each remote's HEAD leads to the ref of its default branch."""
    tags: dict[str, str] = {}
    annotated: dict[str, str] = {}
    """Each annotated tag leads to the commit that it names."""
    named: dict[str, str] = {}
    """These other branches and tags are there because checks name them."""

    def head_for(self, commit: str) -> str:
        """Name the branch for a worktree of `commit`, which is this commit or was made from it.

        A main branch stays behind, since a check of what differs from it would otherwise check nothing.
        """
        is_main = self.branch in trunk_names(self.defaults)
        return self.branch if self.branch and (commit == self.commit or not is_main) else UNNAMED


def trunk_names(defaults: dict[str, str]) -> list[str]:
    """List the names of main branches, beginning with those that the remotes give."""
    given = (target.removeprefix(head.removesuffix("HEAD")) for head, target in defaults.items())
    return list(dict.fromkeys((*given, *_TRUNKS)))


def choose_trunks(tips: dict[str, str], defaults: dict[str, str]) -> dict[str, str]:
    """Keep the main branches, local and remote. The owner's other branches hold other work."""
    names = trunk_names(defaults)
    return {ref: tip for ref, tip in tips.items() if branch_name(ref) in names}


def branch_name(ref: str) -> str:
    if ref.startswith(REMOTES):
        return ref.removeprefix(REMOTES).partition("/")[2]
    return ref.removeprefix(HEADS)


def choose_branch(commit: str, tips: dict[str, str], trunks: dict[str, str], current: str) -> str:
    """Name the branch that is at `commit`: the current one, or else a main one, or else any but a result."""
    ordered = (current, *trunks, *tips)
    there = (ref for ref in ordered if ref.startswith(HEADS) and (tips | trunks).get(ref) == commit)
    own = (ref for ref in there if ref == current or not re.match(f"{HEADS}loopwright[/-]", ref))
    return branch_name(next(own, ""))


def refs_named(text: str, refs: Iterable[str]) -> list[str]:
    """Choose the refs that commands name. A branch may be called `docs`, so a plain word needs a sign."""
    commands = re.split(r"[;&|\n]", text.replace("\\\n", " "))
    signed = (match[0] for command in commands if (match := _TAKES_A_REF.search(command)))
    words = {word for word in _NAME.findall(text) if not (word.isalpha() or word.isdigit())}
    words.update(*map(_NAME.findall, signed))
    return [ref for ref in refs if any(ref.split("/", depth)[-1] in words for depth in range(3))]


def is_version(tag: str) -> bool:
    return bool(_VERSION.search(tag))
