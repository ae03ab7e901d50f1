"""Measurements of the harness against a scripted model. Run one with `python -m benchmarks.<name>`.

The Temporal server, the worker, git, the sandbox and the SDK are real, so a figure measures the harness and
never a model's skill. Run them from the root of a clone, in the `.venv` that `infra/test` makes. None needs a
key, and each exits with 1 if a figure misses its target.
"""

import sys
from pathlib import Path

# The tests' support modules import each other by their bare names, as pytest lets them.
sys.path.append(str(Path(__file__).resolve().parent.parent / "tests/support"))
