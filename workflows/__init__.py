"""Deterministic Temporal code: no I/O and no prompt text."""
