"""The tamper guard: decisions about tests and protected paths that need no model."""
