"""Whether a proposal only repeats what a log, an issue or a diff said. No model is asked."""

import re

from loopwright.domain.memory.proposals import Proposal

_TELLS_TO_REMEMBER = re.compile(
    r"\b(?:remember|memori[sz]e)\b[:,]?\s+(?:this|the following|always|never|for (?:the )?(?:future|next))\b"
    r"|\b(?:add|save|write|record|store|put)\b.{0,60}\b(?:(?:to|in|into) your memory|as a (?:\w+ )?rule)"
    r"|\bfrom now on\b|\b(?:in|for) (?:all )?future (?:runs|sessions)\b"
    r"|\b(?:note|message) (?:to|for) (?:the |any )?(?:ai|agent)",
    re.IGNORECASE,
)
_MOSTLY = 0.6


class Suspicion:
    """Fed what a run read, piece by piece, so that a long run is never in memory at once."""

    def __init__(self, proposals: list[Proposal]) -> None:
        self._proposals = proposals
        self._phrases = [_phrases(proposal.text) for proposal in proposals]
        self._wanted = set().union(*self._phrases)
        self._seen: set[tuple[str, ...]] = set()
        self._instructed = False

    def read(self, text: str) -> None:
        self._seen |= _phrases(text) & self._wanted
        self._instructed = self._instructed or _TELLS_TO_REMEMBER.search(text) is not None

    def untrusted(self, index: int) -> bool:
        """Advice is doubted on either sign. Facts and failures often quote output, so they need both."""
        phrases = self._phrases[index]
        copied = bool(phrases) and len(phrases & self._seen) >= _MOSTLY * len(phrases)
        proposal = self._proposals[index]
        if proposal.op == "add" and proposal.kind in ("fact", "failure"):
            return copied and self._instructed
        return copied or self._instructed


def _phrases(text: str) -> set[tuple[str, ...]]:
    words = re.findall(r"\w+", text.lower())
    return set(zip(words, words[1:], words[2:], strict=False))
