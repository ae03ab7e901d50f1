"""The Python API. The command line and the gateway drive runs through this package and nothing else."""

from loopwright.client.api import Client
from loopwright.client.handle import RunHandle
from loopwright.domain.errors import LoopwrightError
from loopwright.domain.status import RunStatus

__all__ = ["Client", "LoopwrightError", "RunHandle", "RunStatus"]
