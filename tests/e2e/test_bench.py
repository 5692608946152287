"""`weft bench` against OpenAI endpoints, and the shapes of its load."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from harness import BUNDLED, Server, assert_refused, endless, weft

SHAPE = "--concurrency", 3, "--input-tokens", "5-40", "--output-tokens", "2-9"
LOAD = "--requests", 12, *SHAPE


def bench(*flags):
    result = weft("bench", "--json", *flags)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


class OtherServer(BaseHTTPRequestHandler):
    """Sends the role and the end in events of their own, with CRLF, and no usage."""

    def do_GET(self):
        self.answer(json.dumps({"data": [{"id": "first"}, {"id": "second"}]}))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.seen.append((self.path, self.headers["authorization"], body))
        choices = [{"delta": {"role": "assistant", "content": None}}]
        choices += [{"delta": {"content": "a"}}] * 3
        choices += [{"delta": {}, "finish_reason": "stop"}][: not self.server.breaks]
        data = "".join(f"data:{json.dumps({'choices': [choice]})}\r\n\r\n" for choice in choices)
        self.answer(": hello\r\n\r\n" + data)

    def answer(self, text):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def other():
    with ThreadingHTTPServer(("127.0.0.1", 0), OtherServer) as mock:
        mock.seen, mock.breaks, mock.url = [], False, f"http://127.0.0.1:{mock.server_port}"
        threading.Thread(target=mock.serve_forever, args=(0.02,)).start()
        yield mock
        mock.shutdown()


@pytest.mark.parametrize("prompts", ["tokens", "text", "chat"])
def test_both_ports_get_the_same_load(server, prompts):
    flags = *LOAD, "--prompts", prompts, "--shared-prefix", 32
    native = bench("--address", server.address, *flags)
    over_http = bench("--url", server.addresses["http"], *flags)
    for count in "model", "requests", "prompt_tokens", "output_tokens", "cached_tokens":
        assert over_http[count] == native[count]
    assert native["cached_tokens"] >= 12 * 32
    assert 0 < over_http["time_to_first_token_p50_ms"] <= over_http["request_latency_p50_ms"]


def test_lengths_and_the_shared_prefix(other):
    bench("--url", other.url, *SHAPE, "--requests", 60, "--shared-prefix", 8, "--vocabulary", 100)
    assert {(path, body["model"]) for path, _, body in other.seen} == {("/v1/completions", "first")}
    prompts = [body["prompt"] for _, _, body in other.seen]
    assert len({tuple(prompt[:8]) for prompt in prompts}) == 1
    assert len({tuple(prompt) for prompt in prompts}) == 61 and max(map(max, prompts)) == 99
    assert 13 <= min(map(len, prompts)) < 18 and 43 < max(map(len, prompts)) <= 48
    assert {body["max_tokens"] for _, _, body in other.seen} == set(range(2, 10))


def test_a_server_with_other_habits(other):
    flags = "--url", other.url + "/api/v2/", "--prompts", "chat", "--model", "second"
    flags += "--standard-fields", "--api-key", "sesame", "--requests", 2
    result = weft("bench", *flags, "--json")
    assert json.loads(result.stdout)["output_tokens"] == 6
    assert "2 replies were shorter" in result.stderr
    path, authorization, body = other.seen[0]
    assert (path, authorization) == ("/api/v2/chat/completions", "Bearer sesame")
    assert body["model"] == "second" and not body.keys() & {"ignore_eos", "cache_salt"}
    other.breaks = True
    assert_refused(weft("bench", *flags), 1, "not a whole stream")


def test_a_rate_spaces_the_requests(other):
    # 39 gaps of 10 ms on average. A slow machine can only make it longer.
    assert bench("--url", other.url, "--rate", 100, "--requests", 40)["seconds"] > 0.25


def test_refusals_are_counted():
    with Server(BUNDLED, "--max-running", 1, "--max-queue", 1) as server:
        url = "--url", server.ready().addresses["http"]
        report = bench(*url, "--rate", 1e6, "--requests", 20, "--output-tokens", 500)
        assert report["refused"] == server.metric("requests_total", status="RESOURCE_EXHAUSTED") > 0
        assert report["requests"] + report["refused"] == 20
        busy = server.stub.GenerateStream(endless())
        next(busy)
        assert_refused(weft("bench", *url), 1, 429, "queue")
        busy.cancel()


def test_errors(server):
    url = "--url", server.addresses["http"]
    assert_refused(weft("bench", *url, "--model", "other"), 1, 404, "has only")
    assert_refused(weft("bench", *url, "--shared-prefix", 2000), 1, 2256, 2048)
    assert_refused(weft("bench", *url, "--input-tokens", "9-3"), 2, "--input-tokens", "range")
