"""CI triage: what failed, what to run next to learn why, and what the evidence adds up to."""
