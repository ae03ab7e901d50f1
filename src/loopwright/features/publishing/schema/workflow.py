"""The activity that publishes a run's results."""

from loopwright.domain.common.base import Record
from loopwright.domain.common.names import Activity
from loopwright.domain.runs.status import Ending
from loopwright.features.publishing.schema.posts import Publication, Published


class PublishInput(Record):
    run: str
    ending: Ending
    attempt: int
    to: Publication | None = None
    """What to post for a run that has ended, in place of what it asked for."""


PUBLISH_RESULTS = Activity[PublishInput, Published]("publish_results")
