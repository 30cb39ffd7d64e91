"""An OpenTelemetry collector on loopback that remembers what it is sent."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        content = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.received += content
        for batch in ExportTraceServiceRequest.FromString(content).resource_spans:
            names = {a.key: a.value.string_value for a in batch.resource.attributes}
            for span in (span for scope in batch.scope_spans for span in scope.spans):
                self.server.spans.append((span.trace_id.hex(), names["service.name"], span.name))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


class Collector(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.spans, self.received = [], bytearray()
        self.environment = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self.server_port}",
            "OTEL_BSP_SCHEDULE_DELAY": "100",
        }
        threading.Thread(target=self.serve_forever, daemon=True).start()
