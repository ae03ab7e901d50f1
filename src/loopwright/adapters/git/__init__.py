"""The user's checkout, its private mirror, and the worktrees cut from that."""
