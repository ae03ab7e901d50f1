"""The activity that follows a pull request."""

from loopwright.activities.following.looking import FollowActivities
from loopwright.activities.runtime.dependencies import SharedAdapters


def build_activities(shared: SharedAdapters) -> list[object]:
    return [FollowActivities(shared)]
