"""Runs commands that a model wrote, away from the user's secrets and network."""
