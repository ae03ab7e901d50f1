"""Finds the secrets that files or commits would add to a repository. Every call blocks."""

import contextlib
import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, NamedTuple

from loopwright.adapters.git.command import Git, GitError, readable
from loopwright.adapters.host.scanner import as_text, scan, text_blocks
from loopwright.domain.workspace.credentials import (
    CREDENTIALS,
    KEY_STORE,
    FoundSecret,
    is_credentials_file,
    is_key_store,
)

_WORD = re.compile(r"[^\s\"'\\]+")
_ESCAPED_BREAK = re.compile(r"\\+[rn]")


class _Candidate(NamedTuple):
    secret: FoundSecret
    name: bytes
    words: frozenset[str] = frozenset()
    """These make up its value, however that is wrapped or quoted. A whole file has none."""


def secrets_in_files(
    git: Git, commits: Sequence[str], names: Iterable[bytes], by_name: bool = False
) -> dict[bytes, list[FoundSecret]]:
    """Return the secrets in these files of git's folder that none of `commits` has, by file.

    With `by_name`, a file that is made to hold credentials counts whatever its values look like.
    """
    candidates: list[_Candidate] = []
    for name in names:
        path = git.folder / os.fsdecode(name)
        # Git cannot read a file that is gone or closed to us either, and of a link it stores only the target.
        with contextlib.suppress(OSError):
            if stat.S_ISREG(path.lstat().st_mode):
                with path.open("rb") as file:
                    candidates += _candidates(name, file, by_name)
    whole = (each.name for each in candidates if not each.words)
    blobs = {name: git("hash-object", "--", os.fsdecode(name)) for name in whole}
    found: dict[bytes, list[FoundSecret]] = {}
    for each in _new(git, commits, candidates, blobs):
        found.setdefault(each.name, []).append(each.secret)
    return found


def secrets_in_commits(git: Git, base: str, tip: str) -> list[FoundSecret]:
    """Return the secrets that `tip` adds to `base`, and those that only the commits between them hold."""
    found, seen, reported = [], set(), set()
    for commit, name, blob in _versions(git, base, tip):
        if (name, blob) in seen:
            continue
        seen.add((name, blob))
        with git.stream("cat-file", "blob", blob) as file:
            candidates = [each for each in _candidates(name, file) if (name, each.words) not in reported]
        reported |= {(name, each.words) for each in candidates}
        added = _new(git, [base], candidates, {name: blob})
        found += [each.secret.model_copy(update={"commit": commit}) for each in added]
    return found


def holds_a_secret(name: bytes, file: IO[bytes]) -> bool:
    """Tell whether the content shows a secret. The file's name alone does not count."""
    return any(each.words for each in _candidates(name, file))


def _versions(git: Git, base: str, tip: str) -> Iterator[tuple[str, bytes, str]]:
    """Yield the commit, name and blob of each changed file. The tip's come first, with no commit."""
    raw = ("--raw", "-z", "--no-renames", "--no-abbrev", "--diff-filter=d")
    result = git.entries("diff-tree", "-r", *raw, "--end-of-options", base, tip)
    history = git.entries("log", *raw, "--format=%H", "--end-of-options", f"{base}..{tip}", "--")
    fields, commit = iter([*result, *history]), ""
    for field in fields:
        if not (row := field.decode().strip()).startswith(":"):
            commit = row
            continue
        name, (_, mode, _, blob, _) = next(fields), row.split()
        if mode.startswith("10"):
            yield commit, name, blob


def _candidates(name: bytes, file: IO[bytes], by_name: bool = False) -> list[_Candidate]:
    path, blocks = readable(name), text_blocks(file)
    if is_key_store(path):
        return [_Candidate(FoundSecret(path=path, kind=KEY_STORE), name)]
    found, lines, text = [], 0, next(blocks, "")
    if (is_credentials := is_credentials_file(path, text)) and by_name:
        return [_Candidate(FoundSecret(path=path, kind=CREDENTIALS), name)]
    while text:
        for line, kind, value in scan(text, is_credentials):
            words = frozenset(_WORD.findall(_ESCAPED_BREAK.sub(" ", value)))
            found.append(_Candidate(FoundSecret(path=path, line=lines + line, kind=kind), name, words))
        lines, text = lines + text.count("\n"), next(blocks, "")
    return found


def _new(
    git: Git, commits: Sequence[str], candidates: list[_Candidate], blobs: dict[bytes, str]
) -> list[_Candidate]:
    """Drop what the commits hold already, under any path. `blobs` has the ids of the whole files."""
    if not candidates:
        return []
    words = {word for each in candidates for word in each.words}
    known, known_blobs = words_in(git, commits, words), set()
    for commit in commits:
        if any(not each.words for each in candidates):
            known_blobs |= {row.split()[2].decode() for row in git.entries("ls-tree", "-r", "-z", commit)}
        # Git cannot search UTF-16, so each file's own earlier version is read too.
        for name in {each.name for each in candidates if each.words - known}:
            with contextlib.suppress(GitError):
                before = as_text(git.raw("cat-file", "blob", f"{commit}:{os.fsdecode(name)}"))
                known |= {word for word in words if word in before}
    return [c for c in candidates if (c.words - known if c.words else blobs[c.name] not in known_blobs)]


def words_in(git: Git, commits: Sequence[str], words: set[str]) -> set[str]:
    """The words go through a pipe, because other users can read a command line."""
    if not words:
        return set()
    plain = ("--no-color", "--no-line-number", "--no-column", "--no-recurse-submodules", "-h")
    options = ("--text", "--only-matching", "--fixed-strings", "-f", "-")
    try:
        output = git.raw("grep", *plain, *options, *commits, "--", stdin="\n".join(words).encode())
    except GitError as error:
        if error.status != 1:  # This status means that nothing matched.
            raise
        return set()
    return set(readable(output).split())
