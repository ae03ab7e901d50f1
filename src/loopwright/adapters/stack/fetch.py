"""Install one conda-forge package: `python -m loopwright.adapters.stack.fetch SPEC SCRATCH PREFIX`.

The files go to SCRATCH/prefix, ready to be moved to PREFIX. This is a process of its own so that
a download can be interrupted, and so that callers never load rattler.
"""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def install(spec: str, scratch: Path, prefix: Path) -> None:
    records = await rattler.solve(
        ["conda-forge"],
        [spec],
        gateway=rattler.Gateway(cache_dir=scratch / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(
        records,
        scratch / "prefix",
        cache_dir=scratch / "packages",
        alternative_target_prefix=prefix,
        show_progress=False,
    )


if __name__ == "__main__":
    try:
        asyncio.run(install(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])))
    except Exception as error:  # Rattler's errors share no base class.
        print(error, file=sys.stderr, flush=True)
        os._exit(1)
    # Skip the interpreter's shutdown, which rattler's threads crash about once in 40 runs.
    os._exit(0)
