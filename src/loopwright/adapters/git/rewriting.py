"""Writes the commits that take the place of a run's drafts, in the mirror. Every call blocks."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from loopwright.adapters.git.command import Git
from loopwright.adapters.git.commits import has_markers
from loopwright.adapters.git.owner import Owner
from loopwright.domain.commits import messages
from loopwright.domain.commits.series import HARNESS, Step


@dataclass
class Rewriter:
    git: Git
    owner: Owner
    run_id: str
    why_unverified: str
    sign_off: bool
    refuses_to_sign: str
    """If the commits must not be signed, this says why."""
    moved: dict[str, str] = field(default_factory=dict)
    finished: dict[str, str] = field(default_factory=dict)
    """Maps each finished commit that was written to why it is not signed, if it should be."""

    def write(self, onto: str, steps: list[Step], words: Mapping[str, str], date: str) -> str:
        """Return the last commit. `words` has the message for each step of work, by its source."""
        signs = any(step.verified for step in steps) and self.owner.signs
        for step in steps:
            parents = [onto, *step.source.parents[1:]]
            message = step.message or words.get(step.source.id) or messages.merge_subject(step.source.message)
            if step.verified:
                onto = self._finish(step, parents, message, date, signs)
            else:
                has_conflicts = step.source.has_conflicts and has_markers(self.git, onto, step.tree)
                why = messages.CONFLICTS if has_conflicts else self.why_unverified
                text = messages.unverified(message, why, self.run_id)
                onto = self.owner.commit(step.tree, parents, text, date, committer=HARNESS)[0]
            self.moved[step.ends_at] = onto
        return onto

    def _finish(self, step: Step, parents: list[str], message: str, date: str, signs: bool) -> str:
        is_copy, owner = step.kind == "copy", self.owner
        trailers = [] if is_copy else [messages.run_trailer(self.run_id)]
        if self.sign_off and owner.committer != HARNESS:
            trailers.append(f"Signed-off-by: {owner.committer}")
        text, author = messages.with_trailers(message, *trailers), step.source.author if is_copy else None
        sign = signs and not self.refuses_to_sign
        commit, problem = owner.commit(step.tree, parents, text, date, author, sign=sign)
        self.finished[commit] = problem or (self.refuses_to_sign if signs else "")
        return commit
