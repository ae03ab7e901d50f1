"""The activities of a routine's firing."""

from loopwright.activities.routines.firings import FiringActivities
from loopwright.activities.routines.launch import LaunchActivities
from loopwright.activities.runtime.dependencies import SharedAdapters
from loopwright.features.publishing.io.github import GitHub
from loopwright.features.routines.io.schedules import Schedules


def build_activities(shared: SharedAdapters) -> list[object]:
    github = GitHub(lambda: shared.current_settings().github_api)
    schedules = Schedules(shared.temporal, shared.task_queue)
    return [
        FiringActivities(shared.store, shared.effects, shared.notifier, schedules),
        LaunchActivities(shared.store, shared.host, shared.mirrors, github),
    ]
