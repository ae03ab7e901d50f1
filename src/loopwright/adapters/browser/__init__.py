"""Takes screenshots inside the sandbox."""
