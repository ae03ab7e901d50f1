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
    user: User | None = None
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
    subject_type: str | None = None
    line: int | None = None
    """The last line of its range. This is None once a later commit has changed those lines."""
    start_line: int | None = None
    side: str | None = None
    """LEFT is the base's version of the file, which has the deleted lines."""
    start_side: str | None = None
    original_line: int | None = None
    original_start_line: int | None = None
    original_commit_id: str = ""
    diff_hunk: str = ""

    @property
    def root(self) -> int:
        return self.in_reply_to_id or self.id


class Discussion(Record):
    author: str = ""
    """The login that opened the pull request, by which people address the agent."""
    reviews: list[Review] = []
    inline: list[ReviewComment] = []
    comments: list[Comment] = []


class Check(Record):
    """A check run, a commit status, or a job or workflow run of Actions."""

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
        return self.result in ("failure", "timed_out", "error", "startup_failure", "action_required")
