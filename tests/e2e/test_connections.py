"""Keepalive and the connection's age, seen in HTTP/2's frames."""

import socket
import time
from contextlib import suppress

from harness import BUNDLED, PATIENCE, Server, join, request

SETTINGS, PING, GOAWAY = 4, 6, 7


def frame(kind, flags=0, payload=b""):
    return len(payload).to_bytes(3) + bytes([kind, flags]) + bytes(4) + payload


def frames(server, answer_pings):
    """The kinds of frame that an idle client gets, until the server hangs up."""
    host, port = server.address.split(":")
    with (
        socket.create_connection((host, port), PATIENCE) as connection,
        connection.makefile("rb") as incoming,
        suppress(ConnectionError),
    ):
        connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(SETTINGS))
        while header := incoming.read(9):
            kind, is_answer = header[3], header[4] & 1
            payload = incoming.read(int.from_bytes(header[:3]))
            if not is_answer and (kind == SETTINGS or (kind == PING and answer_pings)):
                connection.sendall(frame(kind, 1, payload if kind == PING else b""))
            yield kind


def test_a_host_name_is_served_on_its_ipv4_address_whichever_comes_first():
    with Server(BUNDLED, "--host", "localhost") as server:
        for port in ("grpc", "http"):
            number = server.addresses[port].removeprefix("localhost:")
            socket.create_connection(("127.0.0.1", number)).close()
        assert server.ready().choice().text


def test_keepalive_keeps_a_live_peer_and_drops_a_silent_one():
    with Server(BUNDLED, "--keepalive", 0.5) as server:
        assert PING in list(frames(server, answer_pings=False))
        pings = (kind for kind in frames(server, answer_pings=True) if kind == PING)
        assert [next(pings) for _ in range(4)] == [PING] * 4


def test_an_old_connection_is_sent_away_and_its_stream_goes_on():
    with Server(BUNDLED, "--max-connection-age", 0.3) as server:
        asked = request(max_tokens=300, ignore_eos=True, logprobs=True, top_logprobs=20)
        asked.request_id = "old"
        stub = server.ready().stalling_stub()
        stream = stub.GenerateStream(asked)
        chunks = [next(stream)]
        assert GOAWAY in frames(server, answer_pings=True)
        time.sleep(0.6)
        assert not server.events("request", id="old"), "the client's buffers took the whole reply"
        assert join([*chunks, *stream]).choices == stub.Generate(asked).choices
