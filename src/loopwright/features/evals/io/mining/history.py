"""Read a repository's commits as candidates for cases. Every call blocks."""

import os
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path

from loopwright.adapters.git.command import Git, GitError
from loopwright.adapters.git.commits import read_commits
from loopwright.adapters.git.reading import file_tree
from loopwright.domain.commits.series import Commit
from loopwright.domain.common.text import digest
from loopwright.domain.verify.guard.change import Edit
from loopwright.features.evals.io.mining.fixtures import data_among
from loopwright.features.evals.io.runs import as_text
from loopwright.features.evals.logic.copies import FROM_RUN
from loopwright.features.evals.logic.mining.commits import ChangedFile, PassedOver, SortedFiles, sort_files
from loopwright.features.evals.logic.mining.files import changes_nothing
from loopwright.features.evals.logic.mining.goals import goal_from
from loopwright.features.evals.logic.suites import EvalCase

CHANGE = "change:"
"""This begins the tag that a commit's case shares with those of its cherry-picks and rebased copies."""
_MOST_COMMITS = 5000
_MOST_HIDDEN_TEXT = 200_000
"""Further tests are named and not copied, so that a suite of many cases stays within its size."""


@dataclass(frozen=True)
class Candidate:
    case: EvalCase
    """Its goal is the commit's message, which may be empty, and it has no checks yet."""
    source: list[Edit]
    tests: list[Edit]
    """Only a run's case may have none. Its checks failed before it began."""


class History:
    """The commits that lead to `head` and touch `folder`."""

    def __init__(self, repo: str, head: str, folder: str) -> None:
        self._git, self._head, self._folder = Git.as_user(Path(repo)), head, folder
        self._sorted = cache(self._sort)

    def commits(self) -> list[Commit]:
        """List the newest first, since their tests are the likeliest to run today."""
        paths = ("--full-history", "--", f":(literal){self._folder}") if self._folder else ()
        revisions = (f"--max-count={_MOST_COMMITS}", self._head, *paths)
        return list(read_commits(self._git, *revisions).values())[::-1]

    def candidate(self, commit: Commit) -> Candidate:
        """Raise `PassedOver` if its paths rule it out. A merge counts as one change to its first parent."""
        if not commit.parents:
            raise PassedOver("no_parent")
        parent = commit.parents[0]
        if isinstance(files := self._sorted(parent, commit.id), PassedOver):
            raise files
        merged = [each for each in self._between(parent, commit) if each.id != commit.id]
        # A branch may hold the fix in one commit and its test in another. Only its merge is then a case.
        if any(
            each.parents and isinstance(self._sorted(each.parents[0], each.id), SortedFiles)
            for each in merged
        ):
            raise PassedOver("merge")
        old, new = file_tree(self._git, parent), file_tree(self._git, commit.id)
        paths = [file.path for file in files.tests if not file.is_deleted]
        source, tests = ([Edit(p, old.read(p), new.read(p)) for p in each] for each in (files.source, paths))
        if all(map(changes_nothing, tests)):
            raise PassedOver("no_tests")
        if all(map(changes_nothing, source)):
            raise PassedOver("no_source")
        texts = self._texts(commit.id, files.tests)
        parts = [commit, *(each for each in merged if not each.is_merge)]
        case = EvalCase(
            id=f"commit-{commit.id[:12]}",
            goal=goal_from([each.message for each in parts]),
            commit=parent,
            fix_commit=commit.id,
            memory_before=self._begun(parent, commit.id),
            hidden_files=texts,
            hidden_paths=[*(file.path for file in files.tests if file.path not in texts), *files.given],
            tags=["mined", *dict.fromkeys(f"{FROM_RUN}{each.run}" for each in parts if each.run)],
        )
        lines = [(e.path, e.added, Edit(e.path, e.after, e.before).added) for e in (*source, *tests)]
        case.tags.append(
            CHANGE + digest([(path, sorted(plus), sorted(minus)) for path, plus, minus in lines])
        )
        return Candidate(case, source, tests)

    def _between(self, parent: str, commit: Commit) -> list[Commit]:
        return list(read_commits(self._git, f"{parent}..{commit.id}").values()) if commit.is_merge else []

    def _sort(self, parent: str, commit: str) -> SortedFiles | PassedOver:
        options = ("-r", "-z", "--raw", "--numstat", "--no-renames", "--no-ext-diff", "--no-textconv")
        try:
            fields = [os.fsdecode(each) for each in self._git.entries("diff-tree", *options, parent, commit)]
            count = len(fields) // 3  # Each file has two fields in the first part, and one in the second.
            rows = zip(fields[: 2 * count : 2], fields[2 * count :], strict=True)
            files = [_changed_file(raw, counts) for raw, counts in rows]
            return sort_files(files, self._folder, partial(data_among, self._git, commit))
        except PassedOver as passed:
            return passed
        except GitError as error:  # A partial clone cannot always get its older files.
            return PassedOver("cannot_run", str(error))

    def _texts(self, commit: str, files: list[ChangedFile]) -> dict[str, str]:
        texts, room = {}, _MOST_HIDDEN_TEXT
        for file in (file for file in files if file.mode.startswith("100")):
            text = as_text(self._git.raw("cat-file", "blob", f"{commit}:{file.path}"))
            # A text carries no mode, and only a script is made executable again.
            if text is not None and len(text) <= room and (file.mode == "100644" or text.startswith("#!")):
                texts[file.path], room = text, room - len(text)
        return texts

    def _begun(self, parent: str, commit: str) -> datetime | None:
        """Return when the fix was first written, if a rebase or a merge has put a later commit before it."""
        log = ("log", "--no-show-signature")
        written = min(map(int, self._git(*log, "--format=%at", f"{parent}..{commit}", "--").split()))
        is_earlier = written < int(self._git(*log, "-1", "--format=%ct", parent, "--"))
        return datetime.fromtimestamp(written, UTC) if is_earlier else None


def _changed_file(raw: str, counts: str) -> ChangedFile:
    added, removed, path = counts.split("\t", 2)
    return ChangedFile(path, raw.split()[1], sum(int(each.strip("-") or 0) for each in (added, removed)))
