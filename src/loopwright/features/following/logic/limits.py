"""When a follower looks again, and when it must stop."""

from datetime import datetime, timedelta

from loopwright.domain.common.markdown import literal
from loopwright.domain.common.text import dollars, plural
from loopwright.domain.runs.options import Options
from loopwright.features.following.schema.follower import Ending, Follower, Following

# These are multiples of `backoff`.
_SHORTEST_PAUSE, _LONGEST_PAUSE, _REOPENS_WITHIN = 10, 600, 600

OUT_OF_TIME = "Its time is up (`follow_timeout`)."


def pause(follower: Follower, now: datetime, backoff: float) -> float:
    """Wait a quarter of the quiet so far: a lively pull request is answered soon, and a still one seldom."""
    if follower.ending and follower.round:
        return backoff  # The round has been cancelled, and ends in a moment.
    quiet = (now - follower.quiet_since).total_seconds()
    seconds = min(max(quiet / 4, _SHORTEST_PAUSE * backoff), _LONGEST_PAUSE * backoff)
    seconds = max(seconds, (follower.not_before - now).total_seconds())
    left = (follower.status.until - now).total_seconds()
    return min(seconds, left) if left > 0 else seconds


def bound_reached(follower: Follower, now: datetime) -> str | None:
    """Say why there can be no further round."""
    status = follower.status
    if follower.run is None:
        return "No goal made its branch, so there is none to revise."
    if now >= status.until:
        return OUT_OF_TIME
    if status.rounds >= status.max_rounds:
        return f"It has had its {plural(status.max_rounds, 'round')} (`follow_rounds`)."
    if follower.is_spent or status.cost_usd >= status.budget:
        return f"Its budget of {dollars(status.budget)} is used up (`follow_budget`)."
    return None


def renew(follower: Follower, options: Options, now: datetime) -> None:
    """Follow again, with a whole allowance on top of what has been used."""
    status = follower.status
    status.max_rounds = status.rounds + options.follow_rounds
    status.budget = status.cost_usd + options.follow_budget
    status.until = now + timedelta(seconds=options.follow_timeout)
    follower.is_spent = False
    revive(follower, now)


def revive(follower: Follower, now: datetime) -> None:
    status = follower.status
    status.state, status.reason, status.problem = "following", "", ""
    follower.ending, follower.reopens_by, follower.news, follower.quiet_since = None, None, "", now


def end(follower: Follower, ending: Ending, now: datetime, backoff: float) -> None:
    status = follower.status
    status.state, status.reason = ending.state, ending.reason
    status.problem, follower.news = status.problem if follower.outbox else "", ending.reason
    if ending.state == "closed":
        follower.reopens_by = now + timedelta(seconds=_REOPENS_WITHIN * backoff)


def details(status: Following) -> str:
    """Describe it for Temporal's UI."""
    return f"**{status.state}** · {status.usage} · {literal(status.problem or status.reason, 300)}".strip(
        " ·"
    )
