"""Measurements of the harness against a scripted model. Run one with `python -m benchmarks.<name>`."""

import sys
from pathlib import Path

# The tests' support modules import each other by their bare names, as pytest lets them.
sys.path.append(str(Path(__file__).resolve().parent.parent / "tests/support"))
