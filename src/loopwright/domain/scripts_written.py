"""The scripter's answer."""

from loopwright.domain.base import Strict


class Written(Strict):
    script: str
