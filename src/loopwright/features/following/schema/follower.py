"""What the store keeps of a pull request that is followed. Its workflow holds only the key."""

import shlex
from datetime import datetime
from typing import Literal

from loopwright.domain.common.base import Record, Ref
from loopwright.domain.common.names import StoredResult
from loopwright.domain.common.text import digest, dollars, plural
from loopwright.features.publishing.schema.posts import Post

Outcome = Literal["merged", "closed", "stopped"]


class Following(Record):
    """How the following of one pull request stands."""

    pull_request: str
    state: Literal["following"] | Outcome = "following"
    reason: str = ""
    """Why it has ended, or else what it last saw or did."""
    problem: str = ""
    """The fault that it is waiting out."""
    rounds: int = 0
    max_rounds: int
    cost_usd: float = 0.0
    """What the ended rounds cost."""
    budget: float
    until: datetime
    runs: list[str] = []
    """The ids of the rounds' runs."""
    workflow_id: str

    @property
    def is_live(self) -> bool:
        return self.state == "following"

    @property
    def usage(self) -> str:
        rounds = f"{self.rounds} of {plural(self.max_rounds, 'round')}"
        return f"{rounds}, {dollars(self.cost_usd)} of {dollars(self.budget)}"

    def next_step(self, run_id: str) -> str:
        name = shlex.quote(run_id)
        if self.state == "stopped":
            return f"`loopwright resume {name}` follows it again."
        if self.state == "closed":
            return f"If it is reopened, `loopwright resume {name}` follows it again."
        return f"`loopwright cancel {name}` stops following it." if self.is_live else ""


class Thread(Record):
    """A place that is owed one reply: a thread on the diff, or else the conversation."""

    post: str
    """This names the review or comment that is answered."""
    root: int | None = None
    """The id of the thread's first comment."""
    url: str = ""
    number: int = 0
    """The maker answers it by this number."""


class Reply(Record):
    to: Thread
    text: str


class Round(Record):
    """One revision, which is a run of its own."""

    id: str
    cause: Literal["review", "ci", "conflict"]
    request: Ref
    continues: str
    head: str
    budget: float
    threads: list[Thread] = []
    settles: list[str]
    """These count as handled once it has ended."""


class Ending(Record):
    state: Outcome
    reason: str
    looks: int = 0
    """How often it has since tried to post the last replies."""


class RedCi(Record):
    """What is known of the failed checks of one commit."""

    head: str = ""
    since: datetime | None = None
    has_had_rerun: bool = False
    reran: list[int] = []
    """The ids of the jobs that were asked to run again."""


class Follower(StoredResult):
    stored_kind = "Follower"

    key: str
    status: Following
    root: str
    """The key of the run that opened the pull request. Its settings hold."""
    run: str | None
    """The id of the run that made the branch. A triage's rollback has none."""
    repository: str
    number: int
    branch: str
    base: str = ""
    head: str = ""
    replaced_head: str = ""
    """A round has pushed past this commit, which GitHub may go on showing for a moment."""
    handled: list[str] = []
    numbered: int = 0
    started: int = 0
    round: Round | None = None
    outrun: Round | None = None
    """The last round, if it was verified but somebody pushed first."""
    is_spent: bool = False
    """Whether a round has failed for want of more than the budget had left."""
    outbox: list[Reply] = []
    ci: RedCi = RedCi()
    ending: Ending | None = None
    reopens_by: datetime | None = None
    """A closed pull request is watched until then, since people close and reopen one to restart CI."""
    news: str = ""
    """What the owner has yet to be told."""
    updated_at: str = ""
    quiet_since: datetime
    not_before: datetime
    """GitHub's rate limit lasts until then."""

    def is_watching(self, now: datetime) -> bool:
        return self.status.is_live or bool(self.reopens_by and now < self.reopens_by)


def follower_key(post: Post) -> str:
    """Every run of a chain has the same post, so each finds the same follower."""
    return digest("follower", post.url, post.branch)
