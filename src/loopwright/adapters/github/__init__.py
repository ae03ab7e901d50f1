"""GitHub: its API, and pushing to it."""
