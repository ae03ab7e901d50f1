"""Memory files: reading them, and changing them safely."""
