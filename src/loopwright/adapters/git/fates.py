"""Decides the fates of one repository's results from its branches. Every call blocks."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from loopwright.adapters.git.arrivals import Arrival, ResultSearch
from loopwright.adapters.git.command import GitError
from loopwright.adapters.git.history_reader import Change, HistoryReader, reading_history
from loopwright.adapters.git.owners_refs import OwnersRefs
from loopwright.domain.common.text import digest
from loopwright.domain.runs.fates import TAKEN, Decision, FateRecord, Result, fate_of_unmerged
from loopwright.domain.workspace.refs import HEADS, branch_name


class FateFinder:
    def __init__(self, repo: str, mirror: Path, is_current: bool) -> None:
        """A clone that is not current may never have had a result's branch, so its absence says nothing."""
        self._refs, self._mirror, self._is_current = OwnersRefs(repo), mirror, is_current

    def outdated(self, results: list[Result]) -> list[Result]:
        """Return the results for which something has moved. A merge is in doubt only if it was undone."""
        moved = [each for each in results if self._as_seen(each) != (each.last.seen, each.last.searched)]
        moved = [each for each in moved if not self._is_as_the_run_left_it(each)]
        by_line = defaultdict(list)
        for each in moved:
            if each.last.fate in TAKEN and each.last.branch in self._refs.tips:
                by_line[each.last.branch].append(each.last.arrival)
        standing = {(line, commit) for line, all_ in by_line.items() for commit in self._still_on(line, all_)}
        return [each for each in moved if (each.last.branch, each.last.arrival) not in standing]

    def decide(self, results: list[Result], neighbours: list[Result]) -> list[Decision]:
        """`neighbours` are the repository's recent results, which may have been merged in the same commit."""
        decisions = []
        with reading_history(self._refs.git, self._mirror) as history:
            ids = (each for result in (*results, *neighbours) for each in (result.base, result.commit))
            there = {commit.id for commit in history.commits(ids)}
            neighbours = [each for each in neighbours if {each.base, each.commit} <= there]
            changes = [
                Change(each.base, each.commit) for each in results if {each.base, each.commit} <= there
            ]
            history.files(changes)
            history.patches(changes)
            for result in results:
                with contextlib.suppress(GitError):  # One damaged result must not hide the others' fates.
                    decisions.append((result, *self._decide(history, result, neighbours)))
        return decisions

    def _decide(
        self, history: HistoryReader, result: Result, neighbours: list[Result]
    ) -> tuple[FateRecord, bytes]:
        last, pull, refs = result.last, result.pull, self._refs
        # A newer run may have taken the name of a deleted branch.
        taken = {each.commit for each in neighbours if each.branch == result.branch} - {result.commit}
        own = {ref: tip for ref, tip in refs.named(result.branch).items() if tip not in taken}
        own = own or (refs.renamed(result.branch) if result.branch else {})
        commit, (seen, searched) = result.commit or next(iter(own.values()), ""), self._as_seen(result)
        new = last.model_copy(update={"commit": commit, "seen": seen, "searched": searched, "edits": None})
        new.tip = next(iter(own.values()), last.tip)
        lines, search = self._lines(result), None
        if len(history.commits([result.base, commit])) == 2:
            search = self._search(history, result, commit, own, neighbours)
            if not own and result.branch and (last.seen != seen or last.fate != "discarded"):
                own, merged_into = self._other_holders(search, lines)
                lines |= merged_into
            if found := min(
                self._arrivals(search, result, lines), key=lambda a: len(a[1].edits), default=None
            ):
                new.branch, (new.arrival, edits) = found
                new.fate = "edited" if edits else "merged"
                return new, edits
        new.branch, new.arrival = next(iter(own), ""), ""
        unchanged = last.model_copy(update={"seen": seen, "searched": searched})
        if pull and pull.state == "merged":
            if not (search and history.commits([pull.head])):
                return unchanged, b""
            edits = search.edits_at(pull.head)
            new.fate, new.branch = "edited" if edits else "merged", ""
            return new, edits
        new.fate = fate_of_unmerged(pull, has_branch=bool(own or not result.branch))
        if last.fate in TAKEN and not own and not self._was_undone(last):
            return unchanged, b""
        if new.fate == "discarded" != last.fate and not pull and not self._can_be_gone(history, result):
            return last, b""
        # A revision or a landing would take these in as its own.
        tip = own.get(HEADS + result.branch, commit)
        return new, search.edits_at(tip) if search and tip != commit else b""

    def _search(
        self, history: HistoryReader, result: Result, commit: str, own: dict[str, str], others: list[Result]
    ) -> ResultSearch:
        refs, pushed = self._refs, [result.pull.head] if result.pull else []
        tips = dict.fromkeys((*pushed, *own.values(), *refs.left_at(result.branch), result.last.tip))
        changes = [Change(each.base, each.commit) for each in others if each.commit != commit]
        if result.last.snapshot:  # The owner made these edits before the run, and not to its result.
            changes[:0] = [each.change for each in history.commits([result.base]) if each.parents]
        names = dict.fromkeys((result.branch, *map(branch_name, own)))
        return ResultSearch(
            history,
            Change(result.base, commit),
            result.run,
            tips=[each.id for each in history.commits(tips)],
            fast_forwards=[tip for name in names for tip in refs.fast_forwards(name)],
            others=changes,
            trunks=[*refs.trunks, branch_name(result.last.target)],
            has_branch=bool(own or not result.branch or (result.pull and result.pull.state != "closed")),
        )

    def _arrivals(
        self, search: ResultSearch, result: Result, lines: dict[str, str]
    ) -> Iterator[tuple[str, Arrival]]:
        last, tried = result.last, set[str]()
        is_same = last.fate not in TAKEN and last.seen == self._as_seen(result)[0]
        searched, main = last.searched if is_same else [], self._refs.main_lines(last.target)
        for ref, tip in lines.items():
            if tip in tried or tip in searched or tip == result.base:
                continue
            tried.add(tip)
            if not search.may_be_among(search.history.log(tip, *searched or [result.base])):
                continue
            # Checking a result out, under any name, does not merge it.
            if ref and ref not in main and self._began_with(search, ref):
                continue
            if found := search.find(tip):
                yield ref, found
                if not found.edits:
                    return

    def _other_holders(
        self, search: ResultSearch, lines: dict[str, str]
    ) -> tuple[dict[str, str], dict[str, str]]:
        """Divide the branches that hold a result into copies of its own, and those it was merged into."""
        holders = self._refs.holding(search.change.commit)
        main = self._refs.main_lines("")
        copies = {
            ref: tip for ref, tip in holders.items() if ref not in main and self._began_with(search, ref)
        }
        return copies, {ref: tip for ref, tip in holders.items() if ref not in copies and ref not in lines}

    def _began_with(self, search: ResultSearch, ref: str) -> bool:
        return search.find(self._refs.first_tip(ref)) is not None

    def _lines(self, result: Result) -> dict[str, str]:
        """Return the tips of the branches that the result may have been merged into."""
        refs, last = self._refs, result.last
        others = (refs.checked_out, last.branch if last.fate in TAKEN else "")
        lines = refs.main_lines(last.target) | {ref: refs.tips[ref] for ref in others if ref in refs.tips}
        lines = {ref: tip for ref, tip in lines.items() if ref not in refs.named(result.branch)}
        return lines | ({"": result.pull.upstream} if result.pull and result.pull.upstream else {})

    def _as_seen(self, result: Result) -> tuple[str, list[str]]:
        refs, last = self._refs, result.last
        holder = last.branch if last.fate == "open" and last.branch != HEADS + result.branch else ""
        own = digest(refs.named(result.branch), refs.tips.get(holder), result.pull)
        return own, sorted(set(self._lines(result).values()))

    def _is_as_the_run_left_it(self, result: Result) -> bool:
        is_there = self._refs.named(result.branch) == {HEADS + result.branch: result.commit}
        is_new = not result.last.seen and not (result.pull and result.pull.state != "open")
        return is_there and is_new and set(self._lines(result).values()) <= {result.base}

    def _still_on(self, line: str, commits: list[str]) -> set[str]:
        git, asked = self._refs.git, "".join(f"{commit}\n" for commit in commits).encode()
        kinds = git("cat-file", "--batch-check=%(objectname) %(objecttype)", stdin=asked).split("\n")
        there = {each.removesuffix(" commit") for each in kinds if each.endswith(" commit")}
        lost = git("rev-list", "--ignore-missing", "--stdin", f"^{self._refs.tips[line]}", stdin=asked)
        return there - set(lost.split())

    def _was_undone(self, last: FateRecord) -> bool:
        """A merge stands if its branch has since been deleted, or a new clone has yet to fetch it."""
        return last.branch in self._refs.tips and self._refs.git.attempt("cat-file", "-e", last.arrival) == ""

    def _can_be_gone(self, history: HistoryReader, result: Result) -> bool:
        """Another repository in the place of this one says nothing of its results."""
        tips = set(self._lines(result).values()) or set(self._refs.tips.values())
        is_related = tips and history.git.attempt("merge-base", result.base, *tips)
        return bool(is_related and (self._is_current or result.last.tip))
