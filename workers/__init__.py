"""The worker process, and the wiring of its adapters to activities."""
