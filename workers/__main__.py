"""The background worker. The launcher passes the server's address and the descriptor of the slot's lock."""

import gc
import os
import sys

from loopwright.domain.common.errors import LoopwrightError
from loopwright.settings import load_settings


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit("Start a worker with `loopwright up` or `loopwright worker`.")
    address, lock = sys.argv[1:]
    # A child that inherited the lock would pass for a live worker after this one died.
    os.set_inheritable(int(lock), False)

    # Imports make many permanent objects, which the garbage collector would scan again and again.
    gc.disable()
    from loopwright.workers.process import run_worker

    gc.freeze()
    gc.set_threshold(20_000)
    gc.enable()

    try:
        run_worker(load_settings(), address)
    except LoopwrightError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
