"""Writes a commit's files and its submodules' as the owner's git would, each with a scratch .git."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from loopwright.adapters.git import scratch
from loopwright.adapters.git.command import Git
from loopwright.adapters.git.filters import Conversions, Converter
from loopwright.adapters.git.history import shallow_file
from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.git.remotes import Remote
from loopwright.adapters.git.rules import Rules
from loopwright.adapters.git.staging import SUBMODULE, index_entries
from loopwright.adapters.git.submodules import Submodule, absolute_url, declared, owners_copy
from loopwright.adapters.host.files import write_atomically
from loopwright.adapters.sandbox.contract import OBJECTS
from loopwright.domain.common.text import digest
from loopwright.domain.workspace.environment import CommandEnvironment
from loopwright.domain.workspace.refs import VisibleRefs


def harness_git(own: Path, tree: Path, mirror: Path) -> Git:
    """Return our git for `tree`. The folder `own` has its index and its git directory."""
    # A worktree that an earlier version made has no git directory of its own.
    git = Git.private(own / "git" if (own / "git").exists() else mirror)
    where = {
        "GIT_WORK_TREE": tree,
        "GIT_INDEX_FILE": own / "index",
        "GIT_OBJECT_DIRECTORY": mirror / "objects",
    }
    return replace(git.using(**where), folder=tree)


def submodule_folder(folder: Path, path: Path) -> Path:
    """Return where, in a worktree's folder, our index and git directory for a submodule are."""
    return folder / "submodules" / digest(bytes(path).hex())


@dataclass(frozen=True)
class Unpacker:
    """Fills a new worktree, in which no command has run yet. Every call blocks."""

    site: CommandEnvironment
    mirrors: Mirrors
    folder: Path
    tree: Path
    rules: Rules

    def unpack(self, commit: str) -> list[Path]:
        """Return the paths of the submodules, nested ones too."""
        site, base = self.site, self.site.base or commit
        rules = own = self.rules.for_a_stranger() if site.stranger_run else self.rules
        if rules.sparse and commit != base:  # The checks must see all of the change.
            changed = Git.private(self._mirror).entries("diff-tree", "-r", "--name-only", "-z", base, commit)
            own = rules.showing(map(os.fsdecode, changed))
        git, conversions = self._write(self.folder, self.tree, own, base, commit)
        remote = Remote.behind(site.repo)
        paths, config = self._submodules(git, base, remote.url if remote else "")
        refs = self.mirrors.visible_refs(site, commit)
        branch = refs.head_for(commit)
        config |= scratch.tracking(refs, branch) | scratch.replay_filters(self.tree, conversions, rules)
        index, shallow = self.folder / "index", shallow_file(self._mirror)
        scratch.make_scratch(self.tree, commit, index, self._objects, shallow, rules, config)
        scratch.write_refs(self.tree, refs, commit, branch)
        return paths

    @property
    def _mirror(self) -> Path:
        return self.mirrors.path(self.site.mirror)

    @property
    def _objects(self) -> Path:
        return OBJECTS if self.site.capabilities.mounts else self._mirror / "objects"

    def _write(self, own: Path, tree: Path, rules: Rules, base: str, commit: str) -> tuple[Git, Conversions]:
        rules.write(own / "git", commit, own / "git")
        git = harness_git(own, tree, self._mirror)
        git("read-tree", "--reset", "-u", "--end-of-options", commit)
        conversions = Conversions(
            checkout=rules.root,
            base=base,
            path=self.site.toolchain.path,
            for_a_stranger=bool(self.site.stranger_run),
            as_written=self.mirrors.path(self.site.repo) / "as-written",
        )
        Converter(git, self.folder, conversions).check_out(rules, Git.private(self._mirror), commit)
        write_atomically(own / "conversions", conversions.model_dump_json())
        return git, conversions

    def _submodules(self, git: Git, base: str, url: str) -> tuple[list[Path], dict[str, str]]:
        """Fill the submodules. Return their paths, and the settings that mark them as initialised.

        Their URLs come from `base`, so that a maker's .gitmodules chooses no server.
        """
        if not (git.folder / ".gitmodules").exists():
            return [], {}
        paths, config, named = [], dict[str, str](), declared(git, base)
        for name, entry in index_entries(git).items():
            tree = git.folder / os.fsdecode(name)
            if entry.mode != SUBMODULE or not tree.is_dir():
                continue
            paths.append(path := tree.relative_to(self.tree))
            known_as, given = named.get(os.fsdecode(name), ("", ""))
            copy = None if url else owners_copy(self.rules, path)
            submodule = Submodule(path, entry.blob, copy, url and absolute_url(given, url))
            if refs := self.mirrors.fetch_submodule(self.site, submodule):
                paths += self._fill(tree, submodule, refs)
                if known_as:
                    config |= {
                        f"submodule.{known_as}.active": "true",
                        f"submodule.{known_as}.url": f"./{path}",
                    }
            else:
                own = submodule_folder(self.folder, path) / "git"
                Rules(self.rules.root, self.rules.common_dir).write(own, entry.blob, own)
        return paths, config

    def _fill(self, tree: Path, submodule: Submodule, refs: VisibleRefs) -> list[Path]:
        own, commit = submodule_folder(self.folder, submodule.path), submodule.commit
        rules = Rules.of(submodule.copy) if submodule.copy else Rules(self.rules.root, self.rules.common_dir)
        git, conversions = self._write(own, tree, rules, commit, commit)
        nested, config = self._submodules(git, commit, submodule.url)
        config |= scratch.replay_filters(tree, conversions, rules)
        scratch.make_scratch(
            tree, commit, own / "index", self._objects, self._mirror / "shallow", rules, config
        )
        scratch.write_refs(tree, refs, commit, "")
        return nested
