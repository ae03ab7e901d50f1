"""Words the one reply that each thread gets."""

import re
from collections.abc import Iterable

from loopwright.domain.commits.messages import shortened
from loopwright.domain.common.secrets import mask
from loopwright.domain.runs.status import SUCCESS, RunStatus
from loopwright.features.following.schema.follower import Reply, Thread
from loopwright.features.publishing.logic import PostDraft
from loopwright.features.publishing.logic.prose import as_prose

_LONGEST_WORDS = 3000  # The maker is told of this, and of "No reply", in _replies.j2.
_NO_REPLY = re.compile(r"\W*(?:no reply\W*)?", re.IGNORECASE)
_NUMBERED = re.compile(r"[ \t*_-]*\[(\d{1,6})\][*_]*:? *")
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
    """Read the parts that begin "[3]". A line of code may begin so too."""
    answers: dict[int, list[str]] = {}
    lines, is_fenced = list[str](), False
    for line in text.splitlines():
        if not is_fenced and (numbered := _NUMBERED.match(line)):
            lines = answers[int(numbered[1])] = []
            line = line[numbered.end() :]
        is_fenced ^= line.lstrip().startswith("```") and "```" not in line.lstrip().lstrip("`")
        lines.append(line)
    return {number: "\n".join(lines).strip() for number, lines in answers.items()}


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

    is_idle, made = run.status in SUCCESS and not (pushed or run.unpublished), []
    for thread in threads:
        words = answers.get(thread.number) or otherwise
        words = "" if _NO_REPLY.fullmatch(words) else words
        if words or not (is_idle and thread.post.startswith("comment:")):
            shown = "" if secrets is None else as_prose(shortened(mask(words, secrets), _LONGEST_WORDS))
            made.append(Reply(to=thread, text=f"{shown}\n\n{outcome}".strip()))
    return made


def at_a_bound(threads: list[Thread]) -> list[Reply]:
    """Tell each thread, and the conversation once. Which bound it was is the owner's business."""
    text = "Nothing was changed: loopwright has stopped following this pull request."
    places = {thread.root: thread for thread in threads}.values()
    # Its own name leaves room for the real reply, if the owner resumes.
    return [Reply(to=it.model_copy(update={"post": f"{it.post}:unmet"}), text=text) for it in places]


def as_post(reply: Reply) -> PostDraft:
    """The conversation has no threads, so a reply there links to what it answers."""
    to = reply.to
    link = f"[In reply]({to.url}): " if to.root is None and re.fullmatch(r"[\w:/.#-]+", to.url) else ""
    if link and re.match(r"```|[-*] |\d+[.)] ", reply.text):
        link = f"{link.rstrip()}\n\n"
    return PostDraft((f"reply:{to.post}",), "", link + reply.text)
