"""Measurements of the harness against a scripted model. Run one with `python -m benchmarks.<name>`."""
