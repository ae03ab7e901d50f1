"""The disk that a first start takes, for the programs that it fetches.

They are fetched into an empty cache. What is left is counted in blocks, since Temporal's program is a sparse
file.
"""

import argparse
import os
import tempfile
from pathlib import Path
from unittest import mock

from benchmarks.peers.processes import Model
from benchmarks.peers.results import Results
from benchmarks.rig import progress
from loopwright.adapters.stack.tools import find_bwrap, find_temporal
from loopwright.settings import Settings


async def tools(_model: Model, arguments: argparse.Namespace, results: Results) -> None:
    """Count all that is left in the cache, the home and the temporary folder, with neither tool on PATH."""
    with tempfile.TemporaryDirectory(prefix="loopwright-benchmark-") as folder:
        elsewhere = dict.fromkeys(("PATH", "HOME", "TMPDIR", "XDG_CACHE_HOME"), folder)
        settings = Settings(home=Path(folder, "home"), cache=Path(folder, "cache"))
        with mock.patch.dict(os.environ, elsewhere):
            find_temporal(settings, progress)
            if arguments.sandbox == "bubblewrap":
                find_bwrap(settings, progress)
        blocks = {each.st_ino: each.st_blocks for each in map(Path.lstat, Path(folder).rglob("*"))}
    results.conclude("tools_mb", sum(blocks.values()) * 512 / 1e6)
