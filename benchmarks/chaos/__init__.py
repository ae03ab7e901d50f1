"""Faults at random moments, and what they do to goals, fan-outs and routines."""

import sys
from pathlib import Path

# The tests' helpers import each other by their bare names.
sys.path.append(str(Path(__file__).resolve().parents[2] / "tests/support"))
