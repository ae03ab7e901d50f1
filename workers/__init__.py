"""The wiring of adapters to activities, and the worker process."""
