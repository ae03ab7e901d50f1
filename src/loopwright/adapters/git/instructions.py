"""Reads a project's instructions from a commit, and the owner's personal ones from their checkout."""

import contextlib
import functools
import os
import posixpath
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from loopwright.adapters.git.attributes import attribute_lines, filters_of, index_of
from loopwright.adapters.git.command import Git, readable
from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.git.remotes import Remote
from loopwright.adapters.git.rules import Rules
from loopwright.adapters.git.staging import SUBMODULE
from loopwright.adapters.git.submodules import Submodule, absolute_url, declared, owners_copy
from loopwright.adapters.host.files import decode, read_text
from loopwright.domain.agent.instruction_files import (
    MAIN_FILES,
    PERSONAL_FILES,
    Files,
    Instructions,
    find_instructions,
    instruction_folders,
)
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.secrets import mask
from loopwright.domain.workspace.credentials import encrypts
from loopwright.domain.workspace.environment import CommandEnvironment

_LARGEST_FILE = 1_000_000
_LINK = "120000"


def read_instructions(git: Git, commit: str, site: CommandEnvironment, mirrors: Mirrors) -> Instructions:
    """This blocks. A stranger's run and an eval's trial get none of the owner's own."""
    checkout = None if site.stranger_run or site.sealed or site.url else Path(site.repo)
    tree = _Tree(git, functools.partial(_fetch, site, mirrors))
    tree.add("", commit, remote.url if (remote := Remote.behind(site.repo)) else "")
    for path in [path for path in tree.submodules if ".claude" in path.split("/")]:
        tree.enter(path)
    start = site.folder
    above = {"/".join(start.split("/")[:depth]) for depth in range(start.count("/") + 2)}
    personal = _personal(checkout, above | instruction_folders(tree.paths), tree.paths) if checkout else {}
    tree.paths.update(personal)

    def read(path: str) -> str:
        return personal[path] if path in personal else tree.read(path)

    def why_absent(path: str) -> str:
        if any(path.startswith(f"{each}/") for each in tree.empty):
            return "It is in a submodule that is not initialised."
        is_local = checkout and os.path.isfile(checkout / path)  # noqa: PTH113 - Path's may raise
        return "It is not committed, and only committed files are imported." if is_local else ""

    return find_instructions(
        Files(tree.paths, tree.links, functools.cache(read), tree.enter, why_absent), start
    )


class _Tree:
    """A commit's files. A submodule's join them once a path leads into it, since it may need fetching."""

    def __init__(self, git: Git, fetch: Callable[[str, str, str], bool]) -> None:
        self._git, self._fetch = git, fetch
        self.paths, self.links, self.empty, self._encrypted = set[str](), set[str](), set[str](), set[str]()
        self.submodules: dict[str, Callable[[], None]] = {}
        self._blobs: dict[str, str] = {}

    def add(self, prefix: str, commit: str, url: str) -> None:
        rows = (
            row.split(b"\t", 1)
            for row in self._git.entries("ls-tree", "-r", "-z", "--end-of-options", commit)
        )
        entries = {name: facts.decode().split() for facts, name in rows}
        for name, (mode, _, blob) in entries.items():
            path = prefix + readable(name)
            if mode == SUBMODULE:
                self.submodules[path] = functools.partial(self._open, path, blob, commit, readable(name), url)
                continue
            self._blobs[path] = blob
            self.paths.add(path)
            if mode == _LINK:
                self.links.add(path)
        has_attributes = any(name.endswith(b".gitattributes") for name in entries)
        if has_attributes and encrypts(readable(attribute_lines(self._git, commit))):
            with index_of(self._git, commit) as git:
                filters = filters_of(git, entries)
            self._encrypted |= {prefix + readable(name) for name, used in filters.items() if encrypts(used)}

    def enter(self, path: str) -> None:
        while found := next((each for each in self.submodules if f"{path}/".startswith(f"{each}/")), None):
            self.submodules.pop(found)()

    def read(self, path: str) -> str:
        if path in self._encrypted and path not in self.links:
            raise LoopwrightError("It is encrypted, and instructions are stored and sent in plain text.")
        with self._git.stream("cat-file", "blob", self._blobs[path]) as output:
            data = output.read(_LARGEST_FILE + 1)
        if len(data) > _LARGEST_FILE:
            raise LoopwrightError(f"It is larger than {_LARGEST_FILE:,} bytes.")
        return readable(data) if path in self.links or not data else decode(data).text

    def _open(self, path: str, commit: str, parent: str, name: str, parents_url: str) -> None:
        url = parents_url and absolute_url(declared(self._git, parent).get(name, ("", ""))[1], parents_url)
        if self._fetch(path, commit, url):
            self.add(f"{path}/", commit, url)
        else:
            self.empty.add(path)


def _fetch(site: CommandEnvironment, mirrors: Mirrors, path: str, commit: str, url: str) -> bool:
    copy = None if Remote.behind(site.repo) else owners_copy(Rules.of(Path(site.repo)), Path(path))
    return bool(mirrors.fetch_submodule(site, Submodule(Path(path), commit, copy, url)))


def _personal(checkout: Path, folders: Collection[str], committed: Collection[str]) -> dict[str, str]:
    """People note passwords in these files, so those are masked. A link could lead to any secret."""

    def present(names: Iterable[str]) -> list[str]:
        paths = {name: checkout / name for name in names if name not in committed}
        return [n for n, p in paths.items() if os.path.isfile(p) and os.path.realpath(p) == str(p)]  # noqa: PTH113

    names = present(posixpath.join(folder, name) for folder in folders for name in PERSONAL_FILES)
    rules = (rule for folder in folders for rule in (checkout / folder).glob(".claude/rules/**/*.md"))
    shared = [posixpath.join(folder, name) for folder in folders for name in MAIN_FILES]
    # An untracked file that git does not ignore is only work that has yet to be committed.
    if others := present({*shared, *(str(rule.relative_to(checkout)) for rule in rules)} - {*names}):
        listing = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--", *others)
        names += map(readable, Git.as_user(checkout).using(GIT_LITERAL_PATHSPECS="1").entries(*listing))
    found = {}
    for name in names:
        with contextlib.suppress(LoopwrightError, OSError):
            found[name] = mask(read_text(checkout / name, _LARGEST_FILE))
    return found
