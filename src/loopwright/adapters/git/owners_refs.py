"""The branches of the owner's repository at one moment, and what its reflogs tell. Every call blocks."""

import re
from collections import defaultdict
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from loopwright.adapters.git.command import Git
from loopwright.adapters.git.remotes import Remote
from loopwright.domain.workspace.refs import HEADS, REMOTES, branch_name, trunk_names

_CLONES_HEAD = "refs/loopwright/head"
_RENAMED = re.compile(r"Branch: renamed refs/heads/(\S+) to ")
_FAST_FORWARD = re.compile(r"(?:merge|pull)\b.* (\S+): Fast-forward")
_LEFT = re.compile(r"checkout: moving from (\S+) to ")


class OwnersRefs:
    def __init__(self, repo: str) -> None:
        """Raise `LoopwrightError` if the repository is missing."""
        # Without the ceiling, a folder that has lost its .git would answer for a repository around it.
        self.git = Git.as_user(Path(repo)).using(GIT_CEILING_DIRECTORIES=Path(repo).parent)
        self.tips: dict[str, str] = {}
        self.checked_out, defaults = "", {}
        wanted = (HEADS, _CLONES_HEAD if Remote.behind(repo) else REMOTES)  # Our clones prune only branches.
        listed = self.git("for-each-ref", "--format=%(refname) %(objectname) %(symref) %(HEAD)", *wanted)
        for ref, tip, leads_to, mark in (line.split(" ", 3) for line in listed.split("\n") if line):
            if leads_to:
                defaults[ref] = leads_to
            else:
                self.tips[ref] = tip
                self.checked_out = ref if mark == "*" else self.checked_out
        self.trunks = trunk_names(defaults)
        self._by_name = defaultdict[str, dict[str, str]](dict)
        for ref, tip in self.tips.items():
            self._by_name[branch_name(ref)][ref] = tip

    def named(self, branch: str) -> dict[str, str]:
        """Return the tips of the local branch and of the remotes' branches of this name, in that order."""
        return self._by_name.get(branch, {})

    def main_lines(self, target: str) -> dict[str, str]:
        """Return the tips of the branch that a result is for, and of the main branches."""
        names = (branch_name(target), *self.trunks, _CLONES_HEAD)
        return {ref: tip for name in names for ref, tip in self.named(name).items()}

    def holding(self, commit: str) -> dict[str, str]:
        listed = self.git.attempt("for-each-ref", "--format=%(refname)", "--contains", commit) or ""
        return {ref: self.tips[ref] for ref in listed.split("\n") if ref in self.tips}

    def first_tip(self, ref: str) -> str:
        """Return where the branch began, as far as its reflog goes back."""
        return next((commit for commit, _ in self._reflogs.get(ref, [])), self.tips[ref])

    def renamed(self, branch: str) -> dict[str, str]:
        return {ref: self.tips[ref] for ref, _ in self._mentions(_RENAMED, branch) if ref in self.tips}

    def fast_forwards(self, branch: str) -> list[str]:
        """List the tips that the branch had when it was merged so. The graph alone does not show them."""
        names = (branch, *(ref.removeprefix(REMOTES) for ref in self.named(branch) if ref != HEADS + branch))
        return [commit for name in names for _, commit in self._mentions(_FAST_FORWARD, name)]

    def left_at(self, branch: str) -> list[str]:
        """Return the tip at which the owner last switched away from the branch, if they did."""
        return self._departures.get(branch, [])

    def _mentions(self, pattern: re.Pattern[str], branch: str) -> list[tuple[str, str]]:
        return self._index.get((pattern, branch), [])

    @cached_property
    def _index(self) -> dict[tuple[re.Pattern[str], str], list[tuple[str, str]]]:
        found = defaultdict(list)
        for ref, entries in self._reflogs.items():
            for commit, action in entries:
                for pattern in (_RENAMED, _FAST_FORWARD):
                    if named := pattern.match(action):
                        found[pattern, named[1]].append((ref, commit))
        return found

    @cached_property
    def _departures(self) -> dict[str, list[str]]:
        steps = pairwise(self._reflogs.get("HEAD", []))
        return {left[1]: [commit] for (commit, _), (_, action) in steps if (left := _LEFT.match(action))}

    @cached_property
    def _reflogs(self) -> dict[str, list[tuple[str, str]]]:
        """Map each ref to its entries, oldest first."""
        names = "\n".join(("HEAD", *self.tips, "")).encode(errors="surrogateescape")
        options = ("--walk-reflogs", "--no-show-signature", "--ignore-missing", "--format=%gD %H %gs")
        found = defaultdict(list)
        for line in reversed(self.git("log", *options, "--stdin", "--", stdin=names).split("\n")):
            if line:
                selector, commit, action = line.split(" ", 2)
                found[selector.rpartition("@{")[0]].append((commit, action))
        return found
