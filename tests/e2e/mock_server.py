"""A gRPC server whose streams break where a test says."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import grpc
from harness import pb, pb_grpc


class MockServer(pb_grpc.InferenceServiceServicer):
    """Each stream gives `chunks`, and then `code`. Adapters exist only as names."""

    def __init__(self) -> None:
        self.address = ""
        self.chunks: Sequence[Any] = ()
        self.code = grpc.StatusCode.UNAVAILABLE
        self.trailers: Sequence[tuple[str, str]] = ()
        self.requests: list[Any] = []
        self.adapters: dict[str, str] = {}

    def GenerateStream(self, request: Any, context: Any) -> Iterator[Any]:
        self.requests.append(request)
        yield from self.chunks
        context.set_trailing_metadata(self.trailers)
        context.abort(self.code, "as scripted")

    def LoadAdapter(self, request: Any, context: Any) -> Any:
        if request.name in self.adapters and not request.replace:
            context.abort(grpc.StatusCode.ALREADY_EXISTS, "the name is in use")
        self.adapters[request.name] = request.path
        return pb.LoadAdapterResponse(adapter={"name": request.name, "rank": 8})

    def UnloadAdapter(self, request: Any, context: Any) -> Any:
        del self.adapters[request.name]
        return pb.UnloadAdapterResponse()


@contextmanager
def mock_server() -> Iterator[MockServer]:
    mock = MockServer()
    with ThreadPoolExecutor(1) as threads:
        server = grpc.server(threads)
        pb_grpc.add_InferenceServiceServicer_to_server(mock, server)
        mock.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        server.start()
        try:
            yield mock
        finally:
            server.stop(0).wait()
