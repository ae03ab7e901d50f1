"""The one way that evidence is run: in the sandbox, on a commit's files, and once for each tree.

Briefings, proposals, rechecks and `memory add` all come through here. Results are kept by tree, so a failure
stands until the files change or the owner runs `memory recheck`.
"""

import asyncio
import math
import time
import weakref
from collections.abc import Awaitable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from loopwright.adapters.git.command import Git, readable
from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.git.setups import granted
from loopwright.adapters.git.worktrees import Worktrees
from loopwright.adapters.store.database import Store
from loopwright.domain.common.errors import LoopwrightError, Moved, Unavailable
from loopwright.domain.common.text import digest, one_line
from loopwright.domain.workspace.environment import CommandEnvironment, CommandOptions, Workspace
from loopwright.features.memory.io.evidence_worktree import TOO_SLOW, EvidenceWorktree
from loopwright.features.memory.logic.evidence import proof_key, states_facts
from loopwright.features.memory.schema.distill import ProofRun
from loopwright.features.memory.schema.entries import Proof

T = TypeVar("T")

LONGEST_PROOF = 120.0
_MAIN_LINES = ("main", "master", "trunk", "develop")


@dataclass
class Allowance:
    """The seconds that each command may take, and those left for all. `setup` counts towards neither."""

    each: float
    left: float = math.inf


class EvidenceRunner:
    def __init__(self, store: Store, worktrees: Worktrees, mirrors: Mirrors) -> None:
        self._store, self._worktrees, self._mirrors = store, worktrees, mirrors
        self._turns = weakref.WeakValueDictionary[str, asyncio.Lock]()

    async def run(
        self,
        site: CommandEnvironment,
        workspace: Workspace,
        proofs: Iterable[Proof],
        allowance: Allowance,
        afresh: bool = False,
    ) -> dict[str, ProofRun]:
        """Return a run for each proof, by `proof_key`. With `afresh`, no stored run is reused.

        A broken environment or a lack of time is no error: the proofs that it stops are `unchecked`.
        """
        if not (wanted := {proof_key(proof): proof for proof in proofs}):
            return {}
        commit = workspace.commit
        files, left_out = await self._mirrors.compare(site.mirror, commit, commit, _files_of)
        tree = digest(files, await self._environment(site, workspace.run))
        asked = time.monotonic()
        # Children that start together take turns, so that the later ones find the first one's results.
        async with self._turns.setdefault(tree, asyncio.Lock()):
            allowance.left -= time.monotonic() - asked
            runs = {} if afresh else await self._store.evidence_on_tree(tree, wanted)
            if allowance.left == math.inf:  # This caller can wait longer than the one that gave up.
                runs = {key: run for key, run in runs.items() if not run.unchecked}
            if missing := {key: proof for key, proof in wanted.items() if key not in runs}:
                worktree = EvidenceWorktree(self._worktrees, self._mirrors, site, workspace, left_out)
                try:
                    runs |= await self._run_each(worktree, tree, missing, allowance)
                finally:
                    await worktree.remove()
        return runs

    async def _run_each(
        self, worktree: EvidenceWorktree, tree: str, proofs: dict[str, Proof], allowance: Allowance
    ) -> dict[str, ProofRun]:
        runs = dict.fromkeys(proofs, _unchecked("the time for checking facts ran out"))
        if allowance.left > 0 and (trouble := await _attempt(worktree.make_ready())):
            return dict.fromkeys(proofs, trouble)
        for key, proof in proofs.items():
            if allowance.left <= 0:
                break
            began, seconds = time.monotonic(), min(allowance.each, allowance.left)
            run = runs[key] = await _attempt(worktree.run(proof, seconds))
            # An environment can be mended with no commit, but a slow command stays slow.
            if not run.unchecked or (run.unchecked == TOO_SLOW and seconds == allowance.each):
                await self._store.put_evidence(tree, key, run)
            allowance.left -= time.monotonic() - began
        return runs

    async def _environment(self, site: CommandEnvironment, run: str) -> tuple[object, ...]:
        installs = await self._store.read(granted, site.installs_of or run)
        options = site.model_dump_json(include=set(CommandOptions.model_fields))
        return site.origin, options, site.toolchain, bool(site.stranger_run), installs.commands


def is_main_line(site: CommandEnvironment, commit_files: str, in_checkout: bool) -> bool:
    """Tell whether these files are those at the tip of the repository's main line. This blocks.

    Memory that lies `in_checkout` belongs to the branch that is checked out, so that must have them too.
    """
    git = Git.as_user(Path(site.repo))
    tip = "HEAD" if site.url else _main_branch(git)
    lines = [tip, "HEAD"] if in_checkout else [tip]
    return bool(tip) and all(_files_of(git, line, line)[0] == commit_files for line in lines)


async def files_digest(mirrors: Mirrors, site: CommandEnvironment, commit: str) -> str:
    return (await mirrors.compare(site.mirror, commit, commit, _files_of))[0]


def _main_branch(git: Git) -> str:
    branches = git("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads").split("\n")
    default = git.attempt("symbolic-ref", "refs/remotes/origin/HEAD") or ""
    own = [name for name in branches if not name.startswith("loopwright/")]
    names = [default.removeprefix("refs/remotes/origin/"), *_MAIN_LINES, *(own if len(own) == 1 else [])]
    return next((f"refs/heads/{name}" for name in names if name and name in branches), "")


def _files_of(git: Git, commit: str, _: str) -> tuple[str, list[str]]:
    """Return a digest of the files that evidence sees, and the paths of those that it does not."""
    listings = (
        git.entries("ls-tree", "-z", "--end-of-options", commit),
        git.entries("ls-tree", "-r", "-z", "--end-of-options", commit, ".claude/"),
    )
    rows = {readable(row.partition(b"\t")[2]): row for listing in listings for row in listing}
    seen = [row for path, row in rows.items() if not states_facts(path) and path != ".claude"]
    return digest(seen), list(filter(states_facts, rows))


async def _attempt(work: Awaitable[T]) -> T | ProofRun:
    """A broken environment leaves a proof unchecked. An outage is for the workflow to wait out."""
    try:
        return await work
    except (Unavailable, Moved):
        raise
    except LoopwrightError as error:
        return _unchecked(str(error))


def _unchecked(why: str) -> ProofRun:
    return ProofRun(held=False, output="", unchecked=one_line(why, 1000))
