"""The errors that users are meant to see."""


class LoopwrightError(Exception):
    """Something that the user can put right. The message names the cause, then the next step."""

    failure_type = "LoopwrightError"
    """This names the error in a workflow's history."""


class Unavailable(LoopwrightError):
    """A temporary fault, such as a full disk. Runs wait it out, until their deadline or a cancel."""

    failure_type = "Unavailable"


class DiskFull(Unavailable):
    """The home's disk has no room for a write, or none outside its reserve."""


class TimedOut(LoopwrightError):
    """A step used up all of its run's time."""

    failure_type = "TimedOut"


class PartlySaved(LoopwrightError):
    """A worktree holds files that its commit had to leave out."""


class Moved(LoopwrightError):
    """This host no longer holds the run. Its workflow asks the one that does."""

    failure_type = "Moved"
