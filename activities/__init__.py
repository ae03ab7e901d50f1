"""Temporal activities: thin classes that hold adapters."""
