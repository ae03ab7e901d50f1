"""Traces, metrics and logs. Only a worker exports, and only when the `OTEL_*` variables ask it to."""
