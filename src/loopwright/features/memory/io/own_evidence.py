"""Runs the evidence that a person gives, from the command line, with no stack."""

import asyncio
import secrets
from collections.abc import Callable
from pathlib import Path

from loopwright.adapters.git.checkout import inspect_checkout
from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.git.worktrees import Worktrees
from loopwright.adapters.sandbox.backends import sandboxes
from loopwright.adapters.sandbox.toolchain import capture_toolchain
from loopwright.adapters.stack.cluster import stack_for
from loopwright.adapters.store.database import Store
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.secrets import mask
from loopwright.domain.common.text import one_line, printable
from loopwright.domain.workspace.environment import Workspace, environment_for
from loopwright.features.memory.io.evidence import LONGEST_PROOF, Allowance, EvidenceRunner
from loopwright.features.memory.logic.evidence import proof_key
from loopwright.features.memory.schema.distill import ProofRun
from loopwright.features.memory.schema.entries import MemoryLocation, Proof
from loopwright.settings import load_settings


async def require_evidence(
    store: Store, home: Path, place: MemoryLocation, proof: Proof, say: Callable[[str], None]
) -> None:
    """Raise unless the proof holds at HEAD, or else with the edits that have yet to be committed."""
    settings = load_settings(Path(place.repo), place.url, home=home)
    checkout = await asyncio.to_thread(inspect_checkout, place.repo)
    available = sandboxes(settings, lambda: stack_for(settings).ports())
    await asyncio.to_thread(available[settings.sandbox].probe, say)
    site = environment_for(checkout.root, settings, capture_toolchain()).at(checkout.head)
    site.url, site.checks = place.url, settings.checks
    mirrors, key = Mirrors(home), f"evidence-{secrets.token_hex(4)}"
    runner = EvidenceRunner(store, Worktrees(home, mirrors, available, say=say), mirrors)

    async def run_on(commit: str) -> ProofRun:
        workspace = Workspace(key=key, run=key, queue="", commit=commit)
        allowance = Allowance(min(settings.command_timeout, LONGEST_PROOF))
        return (await runner.run(site, workspace, [proof], allowance, afresh=True))[proof_key(proof)]

    await mirrors.fetch(site.repo, checkout.head)
    run = await run_on(checkout.head)
    if not (run.held or run.idle or place.url):
        edited = await mirrors.snapshot(site.repo, checkout.head, site.toolchain.git_variables)
        run = await run_on(edited) if edited != checkout.head else run
    if not run.held:
        raise LoopwrightError(mask(_refusal(proof, run)))
    await store.note_evidence(place.origin, {proof_key(proof): run}, True)


def _refusal(proof: Proof, run: ProofRun) -> str:
    command = f"`{one_line(proof.command, 200)}`"
    if run.idle:
        return (
            f"Nothing was added: {command} also passes in an empty folder, so it proves nothing. Give a "
            "command that needs the project's files, such as `grep -q cents db.sql` or "
            "`test -d src && ! grep -r TODO src`."
        )
    printed = (
        f"It printed:\n{printable(run.output).rstrip()}" if run.output.strip() else "It printed nothing."
    )
    if run.unchecked:
        return (
            f"Nothing was added: {command} could not be checked: {run.unchecked.rstrip('.')}. Give a "
            f"command that runs in the sandbox as a check does; `loopwright doctor` tries those. {printed}"
        )
    wanted = f" and print `{one_line(proof.shows)}`" if proof.shows else ""
    return (
        f"Nothing was added: the evidence does not hold. Give a command that will exit 0{wanted} at the "
        f"repository's root, which {command} did not. {printed}"
    )
