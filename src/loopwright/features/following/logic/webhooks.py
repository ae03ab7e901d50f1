"""Tells which followed pull requests a webhook's delivery is about. It only wakes them, and they then ask."""

from pydantic import ValidationError

from loopwright.domain.common.base import Record
from loopwright.features.following.schema.follower import Follower


class _Subject(Record):
    full_name: str = ""
    number: int | None = None
    head_sha: str | None = None


class Delivery(Record):
    repository: _Subject = _Subject()
    pull_request: _Subject = _Subject()
    issue: _Subject = _Subject()
    check_run: _Subject = _Subject()
    check_suite: _Subject = _Subject()
    workflow_run: _Subject = _Subject()
    sha: str | None = None
    ref: str | None = None

    def concerns(self, follower: Follower) -> bool:
        commits = self.sha, self.check_run.head_sha, self.check_suite.head_sha, self.workflow_run.head_sha
        return self.repository.full_name.lower() == follower.repository.lower() and (
            follower.number in (self.pull_request.number, self.issue.number)
            or follower.head in commits
            or self.ref in (f"refs/heads/{follower.base}", f"refs/heads/{follower.branch}")
        )


def read_delivery(body: bytes) -> Delivery:
    """A payload of another shape concerns nobody."""
    try:
        return Delivery.model_validate_json(body)
    except ValidationError:
        return Delivery()
