"""The openai and tritonclient packages, and bare sockets, pointed at a Server."""

import json
import queue
import resource
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from http.client import HTTPConnection, HTTPResponse
from typing import Any

import numpy as np
import openai
import tritonclient.grpc as triton
from harness import BUNDLED, PATIENCE, Server
from tritonclient.utils import np_to_triton_dtype

MODEL = BUNDLED.name
PROMPT = "The old man said"
ENDLESS = {"temperature": 1, "n": 128, "max_tokens": 2000, "ignore_eos": True}


def openai_client(server: Server, key: str = "unused", verify: Any = None) -> openai.OpenAI:
    return openai.OpenAI(
        base_url=f"{'https' if verify else 'http'}://{server.addresses['http']}/v1",
        api_key=key,
        max_retries=0,
        timeout=PATIENCE,
        http_client=openai.DefaultHttpxClient(trust_env=False, verify=verify or False),
    )


def post(server: Server, body: Any, path: str = "/v1/completions") -> tuple[int, Any]:
    """Sends bytes as they are, and anything else as JSON."""
    connection = HTTPConnection(server.addresses["http"], timeout=PATIENCE)
    try:
        connection.request("POST", path, body if isinstance(body, bytes) else json.dumps(body))
        response = connection.getresponse()
        return response.status, json.load(response)
    finally:
        connection.close()


def connect(server: Server, port: str = "http") -> socket.socket:
    host, number = server.addresses[port].split(":")
    return socket.create_connection((host, number), PATIENCE)


@contextmanager
def crowd(server: Server, port: str, count: int) -> Iterator[list[socket.socket]]:
    """Clients that connect and say nothing."""
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    with ExitStack() as stack:
        yield [stack.enter_context(connect(server, port)) for _ in range(count)]


def wire(body: Any, *headers: str, version: str = "1.1") -> bytes:
    """The bytes of a request for a completion."""
    text = json.dumps({"prompt": PROMPT, "temperature": 0} | body)
    lines = [f"POST /v1/completions HTTP/{version}", f"Content-Length: {len(text)}", *headers]
    return "\r\n".join([*lines, "", text]).encode()


def response_on(connection: socket.socket) -> HTTPResponse:
    response = HTTPResponse(connection)
    response.begin()
    return response


def events(body: bytes) -> list[Any]:
    """Of server-sent events. The closing one stays a string."""
    *blocks, rest = body.decode().split("\n\n")
    assert not rest and all(block.startswith("data: ") for block in blocks)
    return [block[6:] if block == "data: [DONE]" else json.loads(block[6:]) for block in blocks]


def triton_client(server: Server, **options: Any) -> Any:
    channel_args = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    return triton.InferenceServerClient(server.address, channel_args=channel_args, **options)


def tensors(**values: Any) -> list[Any]:
    """An array goes as it is, a dict as JSON, and anything else as one element."""
    inputs = []
    for name, value in values.items():
        if isinstance(value, dict):
            value = json.dumps(value)
        if not isinstance(value, np.ndarray):
            value = np.array([value], dtype=object if isinstance(value, str | bytes) else None)
        tensor = triton.InferInput(name, value.shape, np_to_triton_dtype(value.dtype))
        inputs.append(tensor.set_data_from_numpy(value))
    return inputs


def is_final(result: Any) -> bool:
    return result.get_response().parameters["triton_final_response"].bool_param


class TritonStream:
    def __init__(self, client: Any) -> None:
        self.client = client
        self.replies: queue.Queue[Any] = queue.Queue()

    def send(self, request_id: str, options: Any = None, **inputs: Any) -> None:
        self.client.async_stream_infer(
            MODEL, tensors(**inputs), request_id=request_id, **(options or {})
        )

    def next(self) -> Any:
        """A result, or an exception."""
        return self.replies.get(timeout=PATIENCE)

    def until_final(self) -> list[Any]:
        """The last is an exception if the request failed."""
        replies = [self.next()]
        while not (isinstance(replies[-1], Exception) or is_final(replies[-1])):
            replies.append(self.next())
        return replies


@contextmanager
def triton_stream(server: Server, headers: Any = None) -> Iterator[TritonStream]:
    with triton_client(server) as client:
        stream = TritonStream(client)
        client.start_stream(
            lambda result, error: stream.replies.put(error or result), headers=headers
        )
        try:
            yield stream
        finally:
            client.stop_stream(cancel_requests=True)
