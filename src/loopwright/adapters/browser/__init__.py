"""Taking screenshots inside the sandbox."""
