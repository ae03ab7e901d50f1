"""Finds what the people on a pull request have asked for, and whose words an agent may see.

Remarks that ask for nothing are known by English phrases. Any other remark by a writer costs a round.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

from loopwright.domain.common.text import clip, printable, unix_lines
from loopwright.features.following.logic.payloads import Comment, Discussion, ReviewComment
from loopwright.features.following.schema.follower import Thread
from loopwright.features.publishing.logic import MARKER

_SUBMITTED = ("COMMENTED", "CHANGES_REQUESTED", "APPROVED")
_MOST_TEXT, _HUNK_LINES, _EARLIER_COMMENTS = 50_000, 8, 5
_QUOTATION = re.compile(r"^(?: {0,3}>.*\n?)+", re.MULTILINE)
_HIDDEN = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)
_NO_WORD = re.compile(r"@[\w/-]+|:[\w+-]+:|^/[a-z][\w-]*(?: [\w@/.-]+)?$|\+1", re.MULTILINE)
_NAMES = r"(?:@[\w/-]+[ ,:]{0,3}){1,10}"
_PING = (
    r"(?:(?:can|could|would) you )?(?:please )?(?:also )?(?:ptal|fyi|wdyt|(?:any )?thoughts|"
    r"what do you think|review(?: this| it)?|(?:take|have) a(?:nother)? look(?: at (?:this|it|the \w+))?)"
    r"(?:,? please)?"
)
_BOT = r"@(?:dependabot|renovate|bors|mergify(?:io)?|coderabbitai|rustbot|[\w-]+(?:[-_]bot|\[bot\]))(?![\w-])"
_FOR_ANOTHER = re.compile(
    rf"^{_BOT}.*|(?<!\S)/?(?:cc|fyi|ping):? {_NAMES}|(?<!\S)(?:{_NAMES}{_PING}|{_PING},? {_NAMES})\??",
    re.MULTILINE,
)
_MERGE_TALK = re.compile(
    r"\b(?:(?:(?:i|we)(?:'ll| will| can)|will|let's|(?:going|happy|ready|good|ok) to) merge|merging)"
    r"(?: this| it)?(?: (?:soon|later|today|tomorrow|shortly)| (?:after|once|when) (?:the )?"
    r"(?:ci|checks?|tests?|build)(?: (?:is|are|goes|go) green| pass(?:es)?| finish(?:es)?)?)?\b"
)
_THANKS_FOR = re.compile(
    r"\b(?:thanks|thank you) for (?:(?:the|your|this) (?:contribution|patch|help|effort|pull request)s?|"
    r"\w+ing(?: on| into)?(?: this| it| that)?(?: up)?)\b"
)
_PRAISE = re.compile(
    r"\b(?:thanks?|thx|ty|cheers|appreciated?|lgtm|sgtm|ship ?it|approv(?:ed?|ing)|merging|resolved|done|ack|"
    r"good|great|nice|neat|cool|fine|ok|okay|perfect|excellent|awesome|amazing|beautiful|brilliant|fantastic|"
    r"wonderful|love|lovely|makes sense|works)\b"
)
# Beside praise these ask for nothing, so "not", "but", "please" and the imperatives are not among them.
_FILLER = re.compile(
    r"\b(?:(?:the|your|quick|nice|good|great) (?:fix(?:es)?|changes?|updates?|work|one|job|catch)(?: look)?|"
    r"(?:it|that)'s|a|addressing|all|and|everything|fixing|for|i|is|(?<!ship )it|its|looking|looks|lot|many|"
    r"me|much|now|otherwise|pr|really|so|sounds|super|that|the|this|to|very|well|you)\b"
)


@dataclass
class Point:
    """What was said in one place, which gets one reply."""

    thread: Thread
    text: str
    place: str = "the whole pull request"
    hunk: str = ""
    earlier: list[Comment] = field(default_factory=list)
    """The comments above it in its thread."""


@dataclass
class Request:
    """One review, or one comment on the conversation."""

    author: str
    at: str
    posts: list[str]
    points: list[Point]


def is_ours(body: str | None) -> bool:
    """The token's user is often the owner, so the login cannot tell. A quotation begins with ">"."""
    return (body or "").startswith(MARKER)


def asks_something(body: str | None, author: str = "") -> bool:
    """Tell whether a comment is more than thanks, praise, talk of merging, or a call to someone else.

    The pull request's `author` is the agent, so what is addressed to that login is never for someone else.
    """
    own = _QUOTATION.sub("", unix_lines(body or "").lower().replace("’", "'"))
    login = re.escape(author.lower().removesuffix("[bot]") or "loopwright")
    own = re.sub(rf"@(?:loopwright|{login})(?![\w/-])(?:\[bot\])?", "", own)
    own = _THANKS_FOR.sub("thanks", _MERGE_TALK.sub("ok", _NO_WORD.sub("", _FOR_ANOTHER.sub("", own))))
    rest = _PRAISE.sub("", _FILLER.sub("", own)) if _PRAISE.search(own) else own
    return not is_ours(body) and bool(re.search(r"[\w?]", rest))


def as_seen(body: str | None, limit: int) -> str:
    """Drop what a quotation hides, since the person who quoted it did not see that."""
    text = _QUOTATION.sub(lambda quoted: _HIDDEN.sub("\n", quoted[0]), unix_lines(body or ""))
    return clip(printable(text).strip(), limit)


def open_requests(discussion: Discussion, handled: Collection[str]) -> list[Request]:
    """List the requests that have had no answer, oldest first. Their authors' permission is not known."""
    found = []
    for review in discussion.reviews:
        if review.state in _SUBMITTED:
            inline = [each for each in discussion.inline if each.pull_request_review_id == review.id]
            found.append(_request("review", review, review.submitted_at or "", inline, discussion, handled))
    for lone in (each for each in discussion.inline if each.pull_request_review_id is None):
        wrapper = Comment(id=lone.id, user=lone.user)
        found.append(_request("lone", wrapper, lone.created_at, [lone], discussion, handled))
    found += [_request("comment", it, it.created_at, [], discussion, handled) for it in discussion.comments]
    return sorted((each for each in found if each), key=lambda each: each.at)


def _request(
    kind: str,
    post: Comment,
    at: str,
    inline: list[ReviewComment],
    discussion: Discussion,
    handled: Collection[str],
) -> Request | None:
    name = f"{kind}:{post.id}"
    has_body = name not in handled and asks_something(post.body, discussion.author)
    inline = [it for it in inline if it.person == post.person and not is_ours(it.body)]
    inline = [it for it in inline if _name(it) not in handled]
    if not (
        post.person and (has_body or any(asks_something(each.body, discussion.author) for each in inline))
    ):
        return None
    room = _MOST_TEXT // (len(inline) + 1)
    points = [Point(Thread(post=name, url=post.html_url), as_seen(post.body, room))] if has_body else []
    for root in dict.fromkeys(each.root for each in inline):
        said = [each for each in inline if each.root == root]
        first = said[0]
        points.append(
            Point(
                thread=Thread(post=_name(first), root=root),
                text="\n\n".join(as_seen(each.body, room) for each in said),
                place=_place(first),
                hunk=_hunk(first)[-(room // 2) :],
                earlier=[each for each in discussion.inline if each.root == root and each.id < first.id],
            )
        )
    return Request(post.person, at, [name, *map(_name, inline)], points)


def _lines(comment: ReviewComment) -> tuple[int, int]:
    """Return the first and last line that it is about, or zeros for a whole file."""
    first, last = comment.start_line, comment.line
    if not last:
        first, last = comment.original_start_line, comment.original_line
    return (first or last, last) if last and comment.subject_type != "file" else (0, 0)


def _place(comment: ReviewComment) -> str:
    (first, last), path, old = _lines(comment), printable(comment.path), " of the base's version"
    if not last:
        return path
    if comment.start_side == "LEFT" != comment.side:
        lines = f"line {first}{old} to line {last} of the new one"
    else:
        lines = f"line {last}" if first == last else f"lines {first} to {last}"
        lines += old if comment.side == "LEFT" else ""
    then = "" if comment.line else f", as it was at {comment.original_commit_id[:12] or 'an earlier commit'}"
    return f"{path}, {lines}{then}"


def _hunk(comment: ReviewComment) -> str:
    """A hunk ends at the last line of the range, and the other side's lines lie among those of the range."""
    (first, last), other = _lines(comment), "+" if comment.side == "LEFT" else "-"
    lines = comment.diff_hunk.splitlines()
    counted = [number for number, line in enumerate(lines) if not line.startswith(other)]
    shown = counted[-(abs(last - first) + _HUNK_LINES) :]
    return printable("\n".join(lines[shown[0] if len(shown) < len(counted) else 0 :]))


def _name(comment: ReviewComment) -> str:
    return f"inline:{comment.id}"


def background(point: Point, writers: Collection[str]) -> list[str]:
    """Return the earlier comments that a reply needs in order to make sense. They are data, not orders.

    Of what others wrote, that is only the comment that opened the thread, since a writer has answered it.
    """
    shown = [it for it in point.earlier if it.person in writers or it.id == point.thread.root]
    kept = [*shown[:1], *shown[1:][-_EARLIER_COMMENTS:]]
    return [clip(_HIDDEN.sub("", printable(each.body or "")).strip(), 2000) for each in kept]
