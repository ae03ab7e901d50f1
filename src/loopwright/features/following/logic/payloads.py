"""The parts of GitHub's answers that following uses."""

from loopwright.domain.common.base import Record


class User(Record):
    login: str = ""
    type: str = "User"


class Side(Record):
    ref: str
    sha: str


class Pull(Record):
    state: str
    merged_at: str | None = None
    mergeable: bool | None = None
    """This is None until GitHub has tried the merge."""
    head: Side
    base: Side
    updated_at: str = ""


class Comment(Record):
    id: int
    user: User | None = None
    body: str | None = None
    html_url: str = ""
    created_at: str = ""
    updated_at: str = ""

    @property
    def person(self) -> str:
        """Return the author's login, or nothing for a bot or a deleted account."""
        return self.user.login if self.user and self.user.type != "Bot" else ""


class Review(Comment):
    state: str
    submitted_at: str | None = None


class ReviewComment(Comment):
    pull_request_review_id: int | None = None
    in_reply_to_id: int | None = None
    path: str = ""
    line: int | None = None
    original_line: int | None = None
    diff_hunk: str = ""

    @property
    def root(self) -> int:
        return self.in_reply_to_id or self.id


class Discussion(Record):
    reviews: list[Review] = []
    inline: list[ReviewComment] = []
    comments: list[Comment] = []


class Check(Record):
    """A check run or a commit status."""

    id: int
    name: str
    result: str | None
    """This is None while it runs."""
    is_job: bool = False
    """Whether it is a job of GitHub Actions, which has a log and can be run again."""
    suite: int | None = None
    text: str = ""

    @property
    def has_failed(self) -> bool:
        return self.result in ("failure", "timed_out", "error")
