"""Turn a goal and a git repository into a verified branch."""
