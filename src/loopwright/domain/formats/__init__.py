"""Readers of the files that people write by hand. They take text or bytes, never a path."""
