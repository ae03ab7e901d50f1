"""Finds where a result reached a branch, and what the owner changed on the way. Every call blocks."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from loopwright.adapters.git.history_reader import Change, Commit, HistoryReader
from loopwright.domain.workspace.likeness import Line, Patch, resembles, share

_MERGED_BRANCH = re.compile(r"Merge (?:remote-tracking branch '[^/']+/|branch ')([^']+)'")
_NEARLY_ALL = 0.8  # Two diffs of one change may pair its lines differently.
_MOST_TRIED = 20


class Arrival(NamedTuple):
    commit: str
    edits: bytes


@dataclass
class ResultSearch:
    history: HistoryReader
    change: Change
    run: str = ""
    tips: Sequence[str] = ()
    """The result's branch has been at these commits."""
    fast_forwards: Sequence[str] = ()
    others: Sequence[Change] = ()
    """These changes, such as other results, are not the owner's edits if they come in the same commit."""
    trunks: Sequence[str] = ()
    has_branch: bool = True

    def may_be_among(self, commits: list[Commit]) -> bool:
        """This is a quick test, which lets most results skip the search when a main line moves."""
        if any(each.id == self.change.commit or self._names_it(each) for each in commits):
            return True
        if not (touching := self._touching(commits)):
            return False
        subjects = [each.subject for each in self.history.commits([self.change.commit])]
        return not self._patch.lines or any(
            patch.lines & self._patch.lines or self._follows(commit, subjects) for commit, patch in touching
        )

    def find(self, line: str) -> Arrival | None:
        """Look in the history of the commit `line`."""
        history, (base, commit) = self.history, self.change
        if history.is_ancestor(commit, line):
            return self._arrival(commit, [base], line)
        if not (copy := self.whole_copy(line) or self._edited_copy(line)):
            return None
        found = self._arrival(copy.id, self._starts(copy), line)
        return found if found.edits else Arrival(found.commit, self._copied_additions(line))

    def whole_copy(self, line: str) -> Commit | None:
        """Return the commit with which a squash, a rebase or a cherry-pick completed the change."""
        seen, likely = set[Line](), []
        for commit, patch in self._touching(self._since(line)):
            seen |= (shared := patch.lines & self._patch.lines)
            if (shared or not self._patch.lines) and share(self._patch.lines, seen) >= _NEARLY_ALL:
                likely.append(commit)
        # Once a result is thrown away, the same change by another run does not bring it back.
        likely = [each for each in likely if self.has_branch or not self._is_anothers(each)]
        tried = (*likely[:_MOST_TRIED], *likely[_MOST_TRIED:][-1:])
        return next((each for each in tried if self.history.holds(each.id, self.change)), None)

    def edits_at(self, tip: str) -> bytes:
        """Return what was added to the result's own branch, without what was merged in from upstream."""
        return self._edits(self._upstream(self.change.commit, tip) or self.change.base, tip)

    def _edited_copy(self, line: str) -> Commit | None:
        since, subjects = self._since(line), [each.subject for each in self._own]
        similar = {
            commit.id
            for commit, patch in self._touching(since)
            if self._follows(commit, subjects) or resembles(self._patch, patch)
        }
        for commit in since:
            is_like = commit.id in similar and not self._is_anothers(commit)
            if self._names_it(commit) or (is_like and not self._is_explained(commit)):
                last = self._last_of_series(commit, since)
                # The owner may have picked the first commits, and have the others still to come.
                if not (self.has_branch and self._is_a_beginning(last)):
                    return last
        return None

    def _arrival(self, copy: str, starts: list[str], line: str) -> Arrival:
        later = self.history.descendants(copy, line)
        if merge := self._merge_of(copy, line, later):
            return Arrival(merge.id, self._edits(merge.parents[0], merge.id))
        merged_at = [tip for tip in self.fast_forwards if tip == copy or tip in later][:1]
        top = next(iter(merged_at or [each for each in later if each in self.tips]), copy)
        edits = []
        for start in [upstream] if (upstream := self._upstream(copy, top)) else starts:
            edits.append(self._edits(start, top))
            if not edits[-1]:
                break
        return Arrival(top, min(edits, key=len))

    def _merge_of(self, copy: str, line: str, later: dict[str, Commit]) -> Commit | None:
        """Return the merge that took in the result's branch. A `git pull` may have wrapped it in others."""
        found, at = None, line
        while commit := later.get(at):
            at = next(parent for parent in commit.parents if parent == copy or parent in later)
            if at != commit.parents[0]:
                named = _MERGED_BRANCH.match(commit.subject)
                found = None if named and named[1] in self.trunks else commit
        return found

    def _upstream(self, commit: str, tip: str) -> str | None:
        """Return the newest commit from elsewhere that was merged into the branch between these two."""
        later = self.history.descendants(commit, tip) if tip != commit else {}
        parents = (parent for each in later.values() for parent in each.parents)
        return next((each for each in parents if each != commit and each not in later), None)

    def _edits(self, before: str, after: str) -> bytes:
        history = self.history
        expected, conflicts = history.applied(self.change, before)
        # The first commits may have been picked earlier, and then conflict with the whole change.
        for picked in reversed(self._own[:-1][:_MOST_TRIED]) if conflicts else ():
            if history.holds(before, Change(self.change.base, picked.id)):
                expected = history.applied(Change(picked.id, self.change.commit), before)[0]
                break
        for other in self._others_within(Change(expected, after)):
            merged, conflicts = history.applied(other, expected)
            expected = merged if not conflicts and history.holds(after, other) else expected
        return history.diff(expected, after)

    def _copied_additions(self, line: str) -> bytes:
        """Return the edits in the owner's commits on the branch, if those were copied one by one too."""
        history, (base, commit) = self.history, self.change
        for tip in self.tips:
            if tip != commit and history.is_ancestor(commit, tip):
                whole = ResultSearch(history, Change(self._upstream(commit, tip) or base, tip))
                if whole.whole_copy(line):
                    return self.edits_at(tip)
        return b""

    def _starts(self, copy: Commit) -> list[str]:
        """List the commits on which the copy of a result of several commits may have begun."""
        earlier, subjects = [copy], [each.subject for each in self._own]
        while len(earlier) < min(len(self._own), _MOST_TRIED):
            if not (parent := self.history.commits(earlier[-1].parents[:1])) or not parent[0].parents:
                break
            earlier += parent
        while earlier[1:] and earlier[1].subject in subjects:
            del earlier[0]
        return [each.parents[0] for each in earlier]

    def _last_of_series(self, commit: Commit, since: list[Commit]) -> Commit:
        subjects = [each.subject for each in self._own[1:]]
        for each in since:
            if each.parents == [commit.id] and (each.subject in subjects or self._names_it(each)):
                commit = each
        return commit

    def _is_a_beginning(self, copy: Commit) -> bool:
        return any(
            not self.history.diff(self.history.applied(own.change, copy.parents[0])[0], copy.id)
            for own in self._own[:-1][:_MOST_TRIED]
        )

    def _is_explained(self, commit: Commit) -> bool:
        """Tell whether the commit is exactly another result, such as a second try at the same goal."""
        return any(
            not self.history.diff(self.history.applied(other, commit.parents[0])[0], commit.id)
            for other in self._others_within(commit.change)
        )

    def _others_within(self, change: Change) -> list[Change]:
        if change.base == change.commit or not (self.others and self.history.files([change])[0]):
            return []
        (files,), (patch,) = self.history.files([change]), self.history.patches([change])
        listed = zip(self.others, self.history.files(self.others), strict=True)
        near = [other for other, theirs in listed if theirs and theirs <= files and other != self.change]
        patches = zip(near, self.history.patches(near), strict=True)
        found = [other for other, theirs in patches if share(theirs.lines, patch.lines) >= 1 / 2]
        return found[:_MOST_TRIED]

    def _names_it(self, commit: Commit) -> bool:
        is_named = self.run in commit.runs or self.change.commit in commit.message
        return is_named and len(commit.parents) == 1

    def _follows(self, commit: Commit, subjects: list[str]) -> bool:
        """Tell whether it has the result's subject, as GitHub's squash does, or was its branch's tip."""
        return commit.id in self.tips or re.sub(r" \(#\d+\)$", "", commit.subject) in subjects

    def _is_anothers(self, commit: Commit) -> bool:
        ours = {self.run}.union(*(each.runs for each in self._own))
        return (
            not commit.runs & ours if commit.runs else any(commit.id == each.commit for each in self.others)
        )

    def _since(self, line: str) -> list[Commit]:
        own = {each.id for each in self._own}
        return [each for each in self.history.log(line, self.change.base) if each.id not in own]

    def _touching(self, commits: list[Commit]) -> list[tuple[Commit, Patch]]:
        plain = [each for each in commits if len(each.parents) == 1]
        ours, *theirs = self.history.files([self.change, *(each.change for each in plain)])
        found = [commit for commit, files in zip(plain, theirs, strict=True) if files & ours]
        return list(zip(found, self.history.patches([each.change for each in found]), strict=True))

    @cached_property
    def _own(self) -> list[Commit]:
        return [each for each in self.history.log(self.change.commit, self.change.base) if each.parents]

    @cached_property
    def _patch(self) -> Patch:
        return self.history.patches([self.change])[0]
