"""Runs that start by themselves: on a schedule, an API call or a GitHub event."""
