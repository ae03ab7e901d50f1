"""Reads what a pull request's description needs from the mirror."""

from dataclasses import replace

from loopwright.adapters.git.command import Git
from loopwright.adapters.git.commits import read_commits
from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.git.needs import manifests_at
from loopwright.adapters.host.files import decode
from loopwright.domain.common.errors import LoopwrightError
from loopwright.features.publishing.logic.dependencies import added_dependencies
from loopwright.features.publishing.logic.description import Proposal
from loopwright.features.publishing.logic.template import LONGEST_TEMPLATE, template_among


async def completed(proposal: Proposal, mirrors: Mirrors, repo: str) -> Proposal:
    """Add the commits, the new dependencies, and the template as the base has it, which no maker wrote."""
    base, commit = proposal.receipt.base or "", proposal.receipt.commit or ""

    def read(git: Git, base: str, commit: str) -> tuple[Proposal, str | None]:
        before, after = manifests_at(git, base), manifests_at(git, commit)
        commits = list(read_commits(git, commit, f"^{base}").values())
        found = replace(proposal, commits=commits, dependencies=added_dependencies(before, after))
        return found, template_among(before.entries)

    found, path = await mirrors.compare(repo, base, commit, read)
    content = await mirrors.read(repo, base, path) if path else None
    if not content or len(content) > 10 * LONGEST_TEMPLATE:
        return found
    try:
        return replace(found, template=decode(content).text)
    except LoopwrightError:  # It is not text.
        return found
