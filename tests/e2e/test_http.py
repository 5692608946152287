"""The HTTP port under OpenAI's API: framing, limits, disconnects, overload and stopping."""

import json
import random
import resource
import select
import socket
from contextlib import ExitStack, suppress

import mock_hub
import openai
import pytest
from clients import (
    ENDLESS,
    MODEL,
    PROMPT,
    connect,
    events,
    openai_client,
    post,
    response_on,
    wire,
)
from harness import BUNDLED, PATIENCE, Server, endless, eventually


def is_closed(connection):
    """Waits for it."""
    with suppress(ConnectionError):
        while connection.recv(1 << 16):
            pass
    return True


def text_of(response):
    return json.load(response)["choices"][0]["text"]


def test_one_connection_carries_streams_errors_and_whole_replies(server):
    with connect(server) as connection:
        connection.sendall(wire({"stream": True}))
        response = response_on(connection)
        assert response.headers["content-type"] == "text/event-stream"
        *chunks, last = events(response.read())
        assert last == "[DONE]"
        connection.sendall(wire({"n": 0}))
        assert json.load(response_on(connection))["error"]["param"] == "n"
        connection.sendall(wire({}))
        text = "".join(chunk["choices"][0]["text"] for chunk in chunks)
        assert text_of(response_on(connection)) == text == server.choice().text


def test_pipelined_requests_are_answered_in_order(server):
    with connect(server) as connection, connection.makefile("rb") as incoming:
        first = wire({"max_tokens": 50}, "x-request-id: first")
        connection.sendall(first + wire({"n": 0}, "x-request-id: second", "Connection: close"))
        replies = incoming.read()
    assert 0 < replies.index(b"x-request-id: first") < replies.index(b"x-request-id: second")


def test_other_ways_to_send_a_request(server):
    wanted = server.choice().text
    head, body = wire({}, "Expect: 100-continue").split(b"\r\n\r\n")
    with connect(server) as connection:
        connection.sendall(head + b"\r\n\r\n")
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(body)
        assert text_of(response_on(connection)) == wanted

        connection.sendall(b"POST /v1/completions HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n")
        for piece in body[:9], body[9:], b"":
            connection.sendall(b"%x\r\n%s\r\n" % (len(piece), piece))
        assert text_of(response_on(connection)) == wanted

        # As nginx asks by default.
        connection.sendall(wire({"stream": True}, version="1.0"))
        response = response_on(connection)
        assert not response.chunked and events(response.read())[-1] == "[DONE]"


def test_routes(server):
    assert server.get("/health") == (200, "ok\n")
    assert server.get("/v1/completions")[0] == post(server, {}, "/v1/models")[0] == 405
    status, reply = post(server, {}, "/v1/embeddings")
    assert status == 404 and "/v1/embeddings; the API has /v1/chat" in reply["error"]["message"]


def test_the_body_is_bounded(server):
    body = json.dumps({"prompt": PROMPT}).encode().ljust(4 << 20)
    assert post(server, body)[0] == 200
    status, reply = post(server, body + b" ")
    assert status == 413 and "4194304" in reply["error"]["message"]


def test_bodies_that_are_arriving_are_bounded_together():
    almost = b"POST /v1/completions HTTP/1.1\r\nContent-Length: 4194304\r\n\r\n" + bytes(4_190_000)
    with Server(BUNDLED) as server, ExitStack() as stack:
        connections = [stack.enter_context(connect(server.ready())) for _ in range(66)]
        for connection in connections:
            connection.sendall(almost)
        answered = select.select(connections, [], [], PATIENCE)[0]
        assert response_on(answered[0]).status == 429
        assert post(server, {"prompt": PROMPT})[0] == 200


@pytest.mark.parametrize("stream", [False, True])
def test_a_disconnect_cancels(server, stream):
    eventually(server.is_idle)
    with connect(server) as connection:
        connection.sendall(wire(ENDLESS | {"stream": stream}, f"x-request-id: gone-{stream}"))
        eventually(lambda: server.metric("num_requests_running"))
    assert server.await_event("request", id=f"gone-{stream}")["status"] == "CANCELLED"
    eventually(server.is_idle)


@pytest.mark.soak
def test_hanging_up_at_any_moment_harms_nothing(server):
    dice = random.Random(0)
    for _ in range(100):
        body = {"prompt": dice.choices([PROMPT, "It was", ""], [9, 9, 1], k=dice.randint(1, 3))}
        body |= {"stream": dice.random() < 0.7, "max_tokens": dice.choice([0, 1, 30])}
        sent = wire(body) * dice.randint(1, 2)
        with connect(server) as connection:
            if dice.random() < 0.2:
                connection.sendall(sent[: dice.randrange(len(sent))])
                continue
            connection.sendall(sent)
            if dice.random() < 0.6:
                assert connection.recv(dice.choice([1, 1000]))
    eventually(server.is_idle)
    assert post(server, {"prompt": PROMPT})[0] == 200


def test_idle_and_slow_connections_are_dropped_but_not_a_waiting_request():
    with Server(BUNDLED, "--http-timeout", 0.5, "--max-running", 1) as server:
        busy = server.ready().stub.GenerateStream(endless())
        next(busy)
        with connect(server) as waiting:
            waiting.sendall(wire({}))
            with connect(server) as silent, connect(server) as slow:
                slow.sendall(wire({})[:-1])
                assert is_closed(silent) and is_closed(slow)
            busy.cancel()
            assert text_of(response_on(waiting))
            assert is_closed(waiting)


def test_a_stream_that_is_not_read_is_dropped():
    with Server(BUNDLED, "--slow-reader-timeout", 0.2) as server, connect(server.ready()) as stuck:
        stuck.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        stuck.sendall(wire(ENDLESS | {"stream": True, "logprobs": 20}))
        assert server.await_event("request")["status"] == "ABORTED"
        eventually(server.is_idle)


def test_a_full_queue_gives_429():
    with Server(BUNDLED, "--max-running", 1, "--max-queue", 9) as server:
        busy = server.ready().stub.GenerateStream(endless())
        next(busy)
        with openai_client(server) as client, pytest.raises(openai.RateLimitError) as caught:
            client.completions.create(model=MODEL, prompt=PROMPT, stream=True)
        headers = caught.value.response.headers
        assert headers["retry-after"] == "1" and 500 <= int(headers["retry-after-ms"]) <= 1500
        assert server.metric("requests_total", protocol="openai", status="RESOURCE_EXHAUSTED") == 1


def test_probes_get_in_past_a_thousand_streams_and_a_full_port():
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    # A sixteenth of the connections is kept from POSTs, which leaves 1,000.
    flags = "--max-http-connections", 1066, "--max-running", 2, "--max-queue", 2000
    asked = wire({"stream": True, "max_tokens": 2000, "ignore_eos": True})
    with Server(BUNDLED, *flags) as server:
        busy = server.ready().stub.GenerateStream(endless(priority=-100))
        next(busy)
        with ExitStack() as stack:
            for _ in range(1000):
                stack.enter_context(connect(server)).sendall(asked)
            eventually(lambda: server.metric("num_requests_waiting") > 1000)
            status, reply = post(server, {"prompt": PROMPT})
            assert status == 429 and "--max-http-connections" in reply["error"]["message"]

            idle = [stack.enter_context(connect(server)) for _ in range(100)]
            assert server.get("/healthz")[0] == server.get("/metrics")[0] == 200
            assert is_closed(idle[0])
            assert not server.events("request", protocol="openai")
        busy.cancel()
        eventually(server.is_idle)


def test_while_loading_it_gives_503(hub):
    hub.open.clear()
    with Server(mock_hub.NAME, env=hub.env) as server:
        assert server.get("/v1/models")[0] == server.get("/health")[0] == 503
        status, reply = post(server, {"prompt": PROMPT})
        assert status == 503 and "loading" in reply["error"]["message"]


def test_a_drain_finishes_a_reply_and_refuses_new_requests():
    with Server(BUNDLED, "--max-running", 1) as server, connect(server.ready()) as connection:
        busy = server.stub.GenerateStream(endless())
        next(busy)
        connection.sendall(wire({"stream": True, "priority": 100, "n": 128, "max_tokens": 1}))
        eventually(lambda: server.metric("num_requests_waiting") > 128)
        server.terminate()
        server.await_event("draining")
        assert post(server, {"prompt": PROMPT})[0] == 503
        busy.cancel()
        assert events(response_on(connection).read())[-1] == "[DONE]"
        assert server.process.wait(PATIENCE) == 0


def test_a_stream_that_a_drain_cuts_ends_with_an_error():
    with Server(BUNDLED, "--drain-timeout", 0) as server, openai_client(server.ready()) as client:
        stream = client.completions.create(
            model=MODEL, prompt=PROMPT, stream=True, extra_body=ENDLESS | {"n": 4}
        )
        next(stream)
        server.terminate()
        with pytest.raises(openai.APIError) as caught:
            list(stream)
        assert caught.value.type == "server_error"
