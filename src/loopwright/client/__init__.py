"""The Python API. The command line and the gateway drive runs only through this package."""

from loopwright.client.api import Client
from loopwright.client.handle import RunHandle
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.runs.status import RunStatus

__all__ = ["Client", "LoopwrightError", "RunHandle", "RunStatus"]
