"""What a web page can and cannot do through its visitor's browser: Origin, Host and CORS."""

import json
from http.client import HTTPConnection

import pytest
from clients import PROMPT, events
from harness import BUNDLED, PATIENCE, Server, assert_refused, weft

PAGE = "https://chat.example.test"
ASKING_LEAVE = {
    "Access-Control-Request-Method": "POST",
    "Access-Control-Request-Headers": "authorization,content-type,x-stainless-os",
}


def send(server, method="POST", body=None, **headers):
    """Gives the response and its body. A text/plain POST needs no preflight."""
    connection = HTTPConnection(server.addresses["http"], timeout=PATIENCE)
    try:
        text = json.dumps({"prompt": PROMPT, "max_tokens": 2} | (body or {}))
        connection.request(
            method, "/v1/completions", text, {"Content-Type": "text/plain"} | headers
        )
        response = connection.getresponse()
        return response, response.read()
    finally:
        connection.close()


def status_for(server, host, port="http"):
    return server.get("/healthz", port, headers={"Host": host})[0]


@pytest.mark.parametrize("origin", [PAGE, "null", "http://localhost:1", "http://127.0.0.1"])
def test_a_foreign_origin_is_refused(server, origin):
    before = server.metric("prompt_tokens_total")
    for method, headers in [("POST", {}), ("OPTIONS", ASKING_LEAVE)]:
        response, body = send(server, method, Origin=origin, **headers)
        assert response.status == 403 and "--allowed-origins" in body.decode()
        assert "Access-Control-Allow-Origin" not in response.headers
    assert server.metric("prompt_tokens_total") == before


def test_the_servers_own_origin_is_served(server):
    assert send(server, Origin=f"http://{server.addresses['http']}")[0].status == 200


def test_a_keyless_loopback_server_answers_only_to_its_own_names():
    with Server(BUNDLED, "--admin-port", 0) as server:
        for host in ["localhost", "LocalHost.:8000", "app.localhost", "127.0.0.1:1", "[::1]:8000"]:
            assert status_for(server, host, "admin") == 200, host
        for host in [
            "other.test",
            "localhost.other.test",
            "127.0.0.1.other.test:80",
            "a@localhost",
        ]:
            assert status_for(server, host) == status_for(server, host, "admin") == 403, host
        assert "--allowed-hosts" in send(server, Host="other.test")[1].decode()


def test_a_proxys_name_can_be_allowed():
    flags = "--allowed-hosts", "LLM.example.test,second.test", "--allowed-hosts", "third.test"
    with Server(BUNDLED, *flags, "--api-key", "key") as server:
        for host in ["llm.example.test", "second.test:443", "third.test", "localhost"]:
            assert status_for(server, host) == 200
        assert status_for(server, "other.test") == 403


@pytest.mark.parametrize("flags", [("--api-key", "key"), ("--allowed-hosts", "*")])
def test_where_any_host_is_served_a_page_under_that_name_still_is_not(flags):
    with Server(BUNDLED, *flags) as server:
        assert status_for(server, "other.test") == 200
        assert send(server, Host="other.test", Origin="http://other.test")[0].status == 403


def test_an_allowed_page_gets_its_preflight_and_can_read_every_reply():
    origins = "http://localhost:3000, HTTPS://Chat.Example.Test:443/"
    with Server(BUNDLED, "--allowed-origins", origins, "--api-key", "key") as server:
        response, body = send(server.ready(), "OPTIONS", Origin=PAGE, **ASKING_LEAVE)
        assert (response.status, body) == (200, b"")
        assert response.headers["Access-Control-Allow-Origin"] == PAGE
        assert "POST" in response.headers["Access-Control-Allow-Methods"]
        allowed = response.headers["Access-Control-Allow-Headers"]
        assert allowed == ASKING_LEAVE["Access-Control-Request-Headers"]

        key = {"Authorization": "Bearer key"}
        for status, fields, headers in [
            (200, {}, key),
            (401, {}, {}),
            (413, {"prompt": "a" * (4 << 20)}, key),
            (200, {"stream": True}, key),
        ]:
            response, body = send(server, body=fields, Origin=PAGE, **headers)
            assert response.status == status and response.headers["Vary"] == "Origin"
            assert response.headers["Access-Control-Allow-Origin"] == PAGE
            assert "x-request-id" in response.headers["Access-Control-Expose-Headers"]
        assert events(body)[-1] == "[DONE]"

        for near in ["http://chat.example.test", f"{PAGE}:8443", f"{PAGE}.other.test"]:
            assert send(server, Origin=near, **key)[0].status == 403


def test_a_star_allows_any_page():
    with Server(BUNDLED, env={"WEFT_ALLOWED_ORIGINS": "*"}) as server:
        response, _ = send(server.ready(), Origin=PAGE)
        assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (200, PAGE)


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        ("--allowed-origins", "chat.example.test"),
        ("--allowed-origins", f"{PAGE}/app"),
        ("--allowed-origins", "https://*.example.test"),
        ("--allowed-origins", '["*"]'),
        ("--allowed-hosts", PAGE),
        ("--allowed-hosts", "a.test,"),
    ],
)
def test_a_value_that_no_browser_would_send_is_refused(flag, value):
    assert_refused(weft("serve", "m", flag, value), 2, flag, "such as")
