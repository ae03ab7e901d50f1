"""Switching on test runners' own reports, however the runners are wrapped, and reading them."""
