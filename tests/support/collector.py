"""An OTLP/HTTP receiver on loopback, which decodes what it is sent."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import http_servers
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


class Collector(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.spans, self.metrics, self.bodies, self.headers = [], {}, [], {}
        self.answering = threading.Event()
        self.answering.set()

    def __enter__(self):
        http_servers.start(self)
        return self

    def __exit__(self, *_):
        self.answering.set()
        http_servers.stop(self)

    def trace_of(self, run, ending="invoke_workflow Goal"):
        """The spans of a run's trace, once the last has come."""
        last = [s for s in self.spans if s.name == ending and s.attributes.get("loopwright.run.id") == run]
        return [span for span in self.spans if last and span.trace == last[0].trace]

    def total(self, name, where=None):
        """Of a counter, or of a histogram's values, over the points with these attributes."""
        points = [p for labels, p in self.metrics.get(name, []) if (where or {}).items() <= labels.items()]
        return sum(p.sum if hasattr(p, "sum") else p.as_int + p.as_double for p in points)

    def take_spans(self, body):
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
            self.spans += [
                SimpleNamespace(
                    name=span.name,
                    trace=span.trace_id.hex(),
                    id=span.span_id.hex(),
                    parent=span.parent_span_id.hex(),
                    start=span.start_time_unix_nano,
                    end=span.end_time_unix_nano,
                    failed=span.status.code == span.status.STATUS_CODE_ERROR,
                    attributes=_plain(span.attributes),
                    resource=_plain(resource.resource.attributes),
                )
                for scope in resource.scope_spans
                for span in scope.spans
            ]

    def take_metrics(self, body):
        self.metrics = self.metrics | {
            metric.name: [
                (_plain(point.attributes), point)
                for point in getattr(metric, metric.WhichOneof("data")).data_points
            ]
            for resource in ExportMetricsServiceRequest.FromString(body).resource_metrics
            for scope in resource.scope_metrics
            for metric in scope.metrics
        }


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        collector, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        collector.bodies.append(body)
        if not collector.answering.is_set():
            collector.answering.wait()
            return
        collector.headers = {name.lower(): value for name, value in self.headers.items()}
        {"/v1/traces": collector.take_spans, "/v1/metrics": collector.take_metrics}[self.path](body)
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


def _plain(attributes):
    return {each.key: _value(each.value) for each in attributes}


def _value(value):
    kind = value.WhichOneof("value")
    return list(map(_value, value.array_value.values)) if kind == "array_value" else getattr(value, kind)
