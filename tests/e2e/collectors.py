"""Collectors on loopback, made of OpenTelemetry's own protobuf and gRPC definitions."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import grpc
from harness import PATIENCE, eventually
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as otlp
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as otlp_grpc


def attributes(message: Any) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        kind = value.WhichOneof("value")
        if kind == "array_value":
            return [plain(item) for item in value.array_value.values]
        return getattr(value, kind)

    return {entry.key: plain(entry.value) for entry in message.attributes}


class Collector:
    def __init__(self) -> None:
        self.port = 0
        self.exports: list[Any] = []
        self.headers: dict[str, str] = {}  # Those of the last export, with its path.
        self.refuses = False
        self.answers = threading.Event()  # An export waits while this is clear.
        self.answers.set()

    def take(self, export: Any, headers: dict[str, str]) -> bool:
        self.answers.wait(PATIENCE)
        self.headers = headers
        if self.refuses:
            return False
        self.exports.append(export)
        return True

    def spans(self) -> list[Any]:
        groups = [group for export in self.exports for group in export.resource_spans]
        return [span for group in groups for scope in group.scope_spans for span in scope.spans]

    def span(self, request_id: str) -> Any:
        def find() -> list[Any]:
            return [s for s in self.spans() if attributes(s)["gen_ai.response.id"] == request_id]

        return eventually(find)[0]


@contextmanager
def http_collector() -> Iterator[Collector]:
    collector = Collector()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["Content-Length"]))
            headers = {name.lower(): value for name, value in self.headers.items()}
            export = otlp.ExportTraceServiceRequest.FromString(body)
            is_taken = collector.take(export, headers | {"path": self.path})
            with suppress(ConnectionError):
                self.send_response(200 if is_taken else 503)
                self.end_headers()

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        collector.port = server.server_port
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield collector
        finally:
            collector.answers.set()
            server.shutdown()


@contextmanager
def grpc_collector(credentials: Any = None) -> Iterator[Collector]:
    collector = Collector()

    class Service(otlp_grpc.TraceServiceServicer):
        def Export(self, request: Any, context: Any) -> Any:
            if not collector.take(request, dict(context.invocation_metadata())):
                context.abort(grpc.StatusCode.UNAVAILABLE, "busy")
            return otlp.ExportTraceServiceResponse()

    server = grpc.server(ThreadPoolExecutor(2))
    otlp_grpc.add_TraceServiceServicer_to_server(Service(), server)
    if credentials:
        collector.port = server.add_secure_port("127.0.0.1:0", credentials)
    else:
        collector.port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield collector
    finally:
        collector.answers.set()
        server.stop(0).wait()
