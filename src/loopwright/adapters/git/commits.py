"""Reads a run's commits, and how the repository's own are written. Every call blocks."""

import contextlib
import json
import re
import tomllib
from collections.abc import Iterable
from pathlib import Path

from loopwright.adapters.git.command import Git, GitError, readable
from loopwright.adapters.git.merging import with_history
from loopwright.domain.commits.messages import SNAPSHOT, UNVERIFIED
from loopwright.domain.commits.series import HARNESS, Commit, Person
from loopwright.domain.commits.style import CommitStyle, section_on_commits
from loopwright.domain.common.secrets import mask
from loopwright.domain.common.text import clip, one_line, printable, unix_lines

_FIELDS = ("%H", "%T", "%P", "%an", "%ae", "%cn", "%ce", "%cd", "%B")
_SUBJECTS, _LONGEST_RULE, _MOST_RULES = 15, 3000, 4
_GUIDE = re.compile(r"contributing(?:\.(?:md|rst|txt|adoc|markdown))?", re.IGNORECASE)
_RULES = re.compile(
    r"\.commitlintrc(?:\.\w+)?|commitlint\.config\.\w+|\.gitlint|\.?cz\.(?:toml|json|yaml)|\.czrc|cog\.toml|"
    r"\.?committed\.toml|\.gitmessage(?:\.txt)?|\.?(?:git[_-]?)?commit[_-](?:template|conventions?)(?:\.\w+)?",
    re.IGNORECASE,
)


def read_commits(git: Git, *revisions: str, stdin: bytes = b"") -> dict[str, Commit]:
    """Return the commits that `git log` selects, parents first."""
    options = ("-z", "--topo-order", "--reverse", "--date=raw", "--no-show-signature", "--encoding=UTF-8")
    fields = readable(
        git.raw("log", *options, f"--format={'%x00'.join(_FIELDS)}", *revisions, "--", stdin=stdin)
    ).split("\0")
    rows = zip(*[iter(fields)] * len(_FIELDS), strict=False)
    return {
        name: Commit(name, tree, parents.split(), Person(*who[:2]), Person(*who[2:]), date, message)
        for name, tree, parents, *who, date, message in rows
    }


def read_commit(git: Git, commit: str) -> Commit:
    return read_commits(git, "--max-count=1", commit)[commit]


def unshared(repo: str, mirror: Path, tip: str, ends: list[str], own_branches: Iterable[str]) -> set[str]:
    """Return the commits after `ends` that no remote, tag or branch holds, but for the run's own branches."""
    others = (*(f"--exclude={name}" for name in own_branches), "--branches", "--remotes", "--tags")
    git = Git.as_user(Path(repo)).borrowing(mirror / "objects")
    return set(git("rev-list", tip, "--not", *ends, *others, "--").split())


def has_markers(git: Git, before: str, tree: str) -> bool:
    return bool(git("diff-tree", "-r", "--name-only", "-G^(<{7}|>{7}) ", before, tree))


def read_style(mirror: Git, base: str, repo: str | None) -> CommitStyle:
    """Read the rules at `base`. Only with the owner's `repo` is their `commit.template` read too."""
    found = {}
    for row in map(readable, mirror.entries("ls-tree", "-z", base, "--", ".", ".github/", "docs/")):
        facts, _, path = row.partition("\t")
        name = path.rpartition("/")[2]
        is_wanted = (
            _GUIDE.fullmatch(name) or _RULES.fullmatch(name) or path in ("package.json", "pyproject.toml")
        )
        if is_wanted and facts.startswith("100"):
            found[path] = _rules_in(
                name, unix_lines(readable(mirror.raw("cat-file", "blob", facts.split()[2])))
            )
    user = Git.as_user(Path(repo)) if repo else None
    if user and (template := _template(user)) not in found.values():
        found["commit.template"] = template
    rules = [(path, clip(mask(printable(text.strip())), _LONGEST_RULE)) for path, text in found.items()]
    subjects = _subjects(with_history(mirror.folder), base)
    return CommitStyle(subjects=subjects, rules=dict([each for each in rules if each[1]][:_MOST_RULES]))


def _subjects(git: Git, base: str) -> list[str]:
    """Bots write in forms of their own, so their commits are no example."""
    with contextlib.suppress(GitError):
        recent = reversed(read_commits(git, "--no-merges", f"--max-count={4 * _SUBJECTS}", base).values())
        usual = (each for each in recent if each.committer != HARNESS and "[bot]" not in each.author.name)
        subjects = (one_line(mask(each.message.partition("\n")[0]), 120) for each in usual)
        return [each for each in subjects if not each.startswith((UNVERIFIED, SNAPSHOT))][:_SUBJECTS]
    return []


def _rules_in(name: str, text: str) -> str:
    with contextlib.suppress(ValueError, AttributeError):  # A broken manifest is for the checks to find.
        if name == "package.json":
            package = json.loads(text)
            rules = package.get("commitlint") or package.get("config", {}).get("commitizen")
            return json.dumps(rules) if rules else ""
        if name == "pyproject.toml":
            rules = tomllib.loads(text).get("tool", {}).get("commitizen")
            return json.dumps({"name": "cz_conventional_commits", **rules}, default=str) if rules else ""
        return section_on_commits(text) if _GUIDE.fullmatch(name) else text
    return ""


def _template(user: Git) -> str:
    """A template in the checkout may be a link that the repository points at any file of the owner's."""
    if not (named := user.attempt("config", "--type=path", "commit.template")):
        return ""
    file, root = user.folder / named, user.folder.resolve()
    with contextlib.suppress(OSError):
        is_inside = file.is_relative_to(user.folder) and not named.startswith("..")
        if file.is_file() and not (is_inside and file.resolve() != root / file.relative_to(user.folder)):
            return unix_lines(file.read_text(errors="replace"))
    return ""
