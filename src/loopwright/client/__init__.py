"""The Python API. The command line and the gateway drive runs through this package and nothing else."""

from loopwright.client.api import Client
from loopwright.client.handle import RunHandle
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.runs.status import RunStatus

__all__ = ["Client", "LoopwrightError", "RunHandle", "RunStatus"]
