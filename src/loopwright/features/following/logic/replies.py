"""Words the one reply that each thread gets."""

import re
from collections.abc import Iterable

from loopwright.domain.common.markdown import literal
from loopwright.domain.common.secrets import mask
from loopwright.domain.runs.status import SUCCESS, RunStatus
from loopwright.features.following.schema.follower import Reply, Thread
from loopwright.features.publishing.logic import PostDraft

_LONGEST_WORDS = 600
_NUMBERED = re.compile(r"^[ \t*_-]*\[(\d{1,6})\][*_]*:?", re.MULTILINE)
# Other reasons can quote a command's output or a path of the owner's, so only these words are posted.
_WHY_NOT = {
    "blocked": "it needs a person's decision",
    "cancelled": "the revision was cancelled",
    "error": "the revision ended in an error",
    "out_of_budget": "the revision ran out of budget",
    "refused": "the model declined the work",
    "rejected": "the owner turned the revision down",
    "timed_out": "the revision ran out of time",
}


def answers_in(text: str) -> dict[int, str]:
    """Read the paragraphs that begin "[3]"."""
    _, *parts = _NUMBERED.split(text)
    return {int(number): words.strip() for number, words in zip(parts[::2], parts[1::2], strict=True)}


def after_round(
    threads: list[Thread], run: RunStatus, pushed: str | None, secrets: Iterable[str] | None
) -> list[Reply]:
    """Say what a round changed, or why not. With no `secrets`, as for a fork, no model is quoted."""
    answers = answers_in(run.closing_words) | answers_in(run.answer or "")
    otherwise = "" if answers_in(run.closing_words) else run.closing_words
    if run.status not in SUCCESS:
        outcome = f"Nothing was changed: {_WHY_NOT.get(run.status, 'no revision passed verification')}."
        answers, otherwise = {}, run.reason if run.status == "blocked" else ""
    elif pushed:
        outcome = f"The verified revision is {pushed}."
    elif run.unpublished:
        outcome = "A revision was verified, but could not be pushed."
        answers, otherwise = {}, ""
    else:
        outcome = "Nothing was changed."

    def text(thread: Thread) -> str:
        words = "" if secrets is None else mask(answers.get(thread.number) or otherwise, secrets)
        return f"{literal(words, _LONGEST_WORDS)}\n\n{outcome}".strip()

    return [Reply(to=thread, text=text(thread)) for thread in threads]


def at_a_bound(threads: list[Thread], bound: str) -> list[Reply]:
    text = f"Nothing was changed: loopwright has stopped following this pull request. {bound}"
    # Its own name leaves room for the real reply, if the owner resumes.
    return [Reply(to=it.model_copy(update={"post": f"{it.post}:unmet"}), text=text) for it in threads]


def as_post(reply: Reply) -> PostDraft:
    """The conversation has no threads, so a reply there links to what it answers."""
    to = reply.to
    link = f"[In reply]({to.url}): " if to.root is None and re.fullmatch(r"[\w:/.#-]+", to.url) else ""
    return PostDraft((f"reply:{to.post}",), "", link + reply.text)
