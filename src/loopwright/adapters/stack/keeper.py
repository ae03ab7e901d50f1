"""The systemd unit runs this to restart the server or the worker whenever one is gone."""

import time
from functools import partial

from loopwright.adapters.stack.launcher import Stack
from loopwright.domain.common.errors import LoopwrightError
from loopwright.settings import load_settings

_POLL_SECONDS = 1
_RETRY_SECONDS = 10

_say = partial(print, flush=True)


def main() -> None:
    while True:
        try:
            stack = Stack(load_settings())  # Reloading picks up a corrected setting.
            if stack.find() is None or stack.needs_a_door():
                stack.revive(_say)
        except LoopwrightError as error:
            # Exiting would make systemd stop whichever of the two still works.
            _say(error)
            time.sleep(_RETRY_SECONDS)
        time.sleep(_POLL_SECONDS)


if __name__ == "__main__":
    main()
