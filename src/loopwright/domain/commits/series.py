"""Decides which commits take the place of a run's drafts. It reads nothing but the commit graph.

A draft is a commit that the harness made as work went on. A finished commit is one that it made of verified
drafts. Every other commit is a person's.

Only drafts are replaced, unless the owner asks for a rebase. A commit that a remote, a tag or another branch
holds stays too. A push to a bare URL leaves no ref, so that push is not seen.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from loopwright.domain.commits.messages import CONFLICTS, UNVERIFIED, run_named_in, without_trailers


class Person(NamedTuple):
    name: str
    email: str

    def __str__(self) -> str:
        return f"{self.name} <{self.email}>"


HARNESS = Person("loopwright", "loopwright@localhost")


@dataclass(frozen=True)
class Commit:
    id: str
    tree: str
    parents: list[str]
    author: Person
    committer: Person
    date: str
    message: str

    @property
    def run(self) -> str:
        return run_named_in(self.message)

    @property
    def is_draft(self) -> bool:
        """A person who amends or rebases a draft becomes its committer, and so makes it their own."""
        return self.committer == HARNESS and (self.message.startswith(UNVERIFIED) or not self.run)

    @property
    def is_merge(self) -> bool:
        return len(self.parents) > 1

    @property
    def has_conflicts(self) -> bool:
        return self.is_draft and self.is_merge and CONFLICTS in self.message


@dataclass
class Step:
    """One commit of the result."""

    kind: Literal["work", "copy", "merge"]
    """Drafts that need a message; a finished commit, which keeps its own; or a merge that stays one."""
    source: Commit
    tree: str
    ends_at: str
    """The commit of the run's own line that has this tree, if there is one."""
    verified: bool
    message: str = ""


@dataclass
class History:
    commits: dict[str, Commit]
    """The commits that the base lacks, parents first."""
    finished: Collection[str]
    shared: Collection[str]
    """These were pushed, or lie on another branch."""
    merge: Callable[[str, str], tuple[str, str] | None]
    """Gives the commit and the tree of a merge, or None if it has conflicts."""
    stages: Collection[str] = field(default_factory=set)
    """A stage was verified at each of these."""
    run: str = ""
    """The id of the run that is being finished."""
    branch_tip: str = ""
    """Where a revision found its branch."""

    def series(self, tip: str, verified: bool) -> tuple[str, list[Step]]:
        """Return the last commit that stays as it is, and the steps that lead from it to the tip's tree."""
        line: list[Commit] = []
        while tip in self.commits and tip not in self.shared and self._is_ours(self.commits[tip]):
            line.insert(0, self.commits[tip])
            tip = line[0].parents[0]
        while line and not line[0].is_draft:
            tip = line.pop(0).id
        steps: list[Step] = []
        for number, commit in enumerate(line):
            is_verified = verified or any(each.id in self.stages for each in line[number:])
            if steps and self._resolves(commit) and steps[-1].ends_at not in self.stages:
                steps[-1].tree, steps[-1].ends_at = commit.tree, commit.id
                continue
            for step in self._steps_of(commit, is_verified):
                if steps and step.kind == steps[-1].kind == "work" and steps[-1].ends_at not in self.stages:
                    steps.pop()
                steps.append(step)
        return tip, steps

    def _steps_of(self, commit: Commit, verified: bool) -> list[Step]:
        if not commit.is_draft:
            return [Step("copy", commit, commit.tree, commit.id, True, commit.message)]
        if not commit.is_merge:
            return [Step("work", commit, commit.tree, commit.id, verified)]
        # Pieces that passed alone may fail together, so only a verified merge is flattened.
        pieces = self._pieces(commit) if verified else []
        return self._flattened(commit, pieces) or [Step("merge", commit, commit.tree, commit.id, verified)]

    def _pieces(self, merge: Commit) -> list[Commit]:
        """List the commits that a merge brings, unless they must stay as they are."""
        ids = self._ancestry(merge.parents[1]) - self._ancestry(merge.parents[0])
        brought = [commit for commit in self.commits.values() if commit.id in ids]
        if not all(map(self._is_ours, brought)) or (
            self.branch_tip in ids and self.branch_tip in self.shared
        ):
            return []
        return [commit for commit in brought if not (commit.is_merge or self._resolves(commit))]

    def _flattened(self, merge: Commit, pieces: list[Commit]) -> list[Step]:
        """Apply each piece in turn. One that conflicts joins the next, since only the whole is resolved."""
        steps, so_far, waiting = [], merge.parents[0], list[Commit]()
        for piece in pieces:
            waiting.append(piece)
            is_last = piece is pieces[-1]
            if not (merged := (merge.id, merge.tree) if is_last else self.merge(so_far, piece.id)):
                continue
            so_far, tree = merged
            step = Step("work", piece, tree, merge.id if is_last else "", True)
            if finished := [each for each in waiting if not each.is_draft]:
                words = [without_trailers(each.message) for each in finished[:-1]]
                step.kind, step.source = "copy", finished[-1]
                step.message = "\n\n".join([*words, finished[-1].message])
            steps.append(step)
            waiting = []
        return steps

    def _resolves(self, commit: Commit) -> bool:
        """Tell whether this is a draft of the run that began on a merge with conflicts."""
        run, at = commit.run, commit
        while at.is_draft and not at.is_merge and at.run == run and at.parents[0] in self.commits:
            at = self.commits[at.parents[0]]
        # A child resolves a merge of this run's, perhaps with no commit. What the run adds then is new work.
        return at is not commit and at.has_conflicts and bool(run != self.run or at.run)

    def _is_ours(self, commit: Commit) -> bool:
        return bool(commit.parents) and (commit.is_draft or commit.id in self.finished)

    def _ancestry(self, tip: str) -> set[str]:
        found = {tip}
        for commit in reversed(self.commits.values()):
            if commit.id in found:
                found.update(commit.parents)
        return found
