"""Traces, metrics and logs. Only a worker exports, and only when the `OTEL_*` variables ask it to.

No goal, prompt, command, path or output is exported unless the user asks for content, which is then masked
and clipped. A run joins the trace of `TRACEPARENT`, of the client's current span, of a gateway request's
`traceparent` or of Temporal's `_tracer-data` header. An unsampled parent keeps the whole run out, and
`tracestate` and baggage are not carried.

A terminated workflow has no span, and a killed worker loses its open calls and up to a second of spans. The
GenAI conventions are not yet stable, so names may have to follow them.
"""
