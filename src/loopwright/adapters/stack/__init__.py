"""The Temporal server and the worker that run in the background, one pair for each home."""
