"""Loading, cancelling, slow readers and stopping."""

import random
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc
import mock_hub
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from harness import (
    BUNDLED,
    MODELS,
    PATIENCE,
    Server,
    endless,
    eventually,
    failure,
    join,
    pb,
    request,
)

SERVING, NOT_SERVING = HealthCheckResponse.SERVING, HealthCheckResponse.NOT_SERVING


def bulky(**fields):
    """A request whose reply is far more than a stalling client's buffers hold."""
    defaults = {"n": 4, "max_tokens": 200, "ignore_eos": True}
    return request(logprobs=True, top_logprobs=20, **(defaults | fields))


def assert_alive_but_not_ready(server):
    assert server.check("liveness") == "SERVING"
    assert server.check("readiness") == server.check("") == "NOT_SERVING"
    assert (server.get("/healthz")[0], server.get("/readyz")[0]) == (200, 503)
    assert server.get("/metrics")[0] == 200
    for call in [
        server.generate,
        server.model,
        lambda: next(server.stub.GenerateStream(request())),
        lambda: server.stub.Tokenize(pb.TokenizeRequest(text="Hi")),
    ]:
        assert failure(call)[0] == "UNAVAILABLE"


def test_it_listens_while_downloading_and_a_watch_sees_each_change(hub):
    hub.open.clear()
    with Server(mock_hub.NAME, env=hub.env) as server:
        assert_alive_but_not_ready(server)
        watch = server.health.Watch(HealthCheckRequest(service="readiness"), timeout=PATIENCE)
        assert next(watch).status == NOT_SERVING

        hub.open.set()
        assert next(watch).status == SERVING
        assert server.check("") == server.check("liveness") == "SERVING"
        assert server.get("/readyz") == (200, "ok\n")
        assert server.model().name == mock_hub.NAME
        assert server.await_event("resolved", commit=mock_hub.COMMIT)

        server.terminate()
        assert next(watch).status == NOT_SERVING
        assert failure(lambda: next(watch))[0] == "UNAVAILABLE"


def test_an_unknown_health_name(server):
    assert failure(lambda: server.check("nonsense"))[0] == "NOT_FOUND"
    watch = server.health.Watch(HealthCheckRequest(service="nonsense"))
    assert next(watch).status == HealthCheckResponse.SERVICE_UNKNOWN
    watch.cancel()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_a_download(hub, number):
    hub.open.clear()
    with Server(mock_hub.NAME, env=hub.env) as server:
        server.process.send_signal(number)
        assert server.process.wait(PATIENCE) == 0


def test_cancelling_frees_the_pages(server):
    stream = server.stub.GenerateStream(endless(request_id="cancelled"))
    next(stream)
    assert server.metric("kv_cache_usage_perc") > 0
    assert server.metric("num_requests_running") > 0
    assert server.metric("num_requests_waiting") > 0
    stream.cancel()
    line = server.await_event("request", id="cancelled")
    assert line["status"] == "CANCELLED" and 0 < line["completion_tokens"] < 128 * 1000
    assert eventually(server.is_idle)


def test_a_deadline_frees_the_pages(server):
    asked = endless(request_id="late")
    assert failure(lambda: server.stub.Generate(asked, timeout=0.5))[0] == "DEADLINE_EXCEEDED"
    assert server.await_event("request", id="late")["status"] in {"DEADLINE_EXCEEDED", "CANCELLED"}
    assert eventually(server.is_idle)


def test_a_dropped_connection_frees_the_pages(server):
    channel = server.open_channel()
    stream = type(server.stub)(channel).GenerateStream(endless())
    next(stream)
    channel.close()
    assert eventually(server.is_idle)


def test_cancelling_at_any_moment_harms_nothing(server):
    alone = server.choice()

    def meddle(seed):
        chance = random.Random(seed)
        asked = request(max_tokens=chance.randrange(6), n=chance.randint(1, 2))
        stream = server.stub.GenerateStream(asked, timeout=chance.choice([0.002, 0.02, PATIENCE]))
        with suppress(grpc.RpcError):
            for _ in range(chance.randrange(4)):
                next(stream, None)
        stream.cancel()
        server.stub.Generate.future(asked).cancel()

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(meddle, range(400)))
    assert server.choice() == alone
    assert eventually(server.is_idle)


def test_a_slow_reader_holds_no_pages_and_gets_merged_chunks(server):
    text = server.choice(max_tokens=200, ignore_eos=True).text
    # Left unseen, these stop strings would let each choice run to the end of the context.
    stop = max((text[start : start + 24] for start in range(len(text) - 24)), key=text.index)
    asked = bulky(n=16, max_tokens=None, stop=[stop], request_id="slow", template_time=0)
    asked.sampling.seed = 0
    stream = server.stalling_stub().GenerateStream(asked)
    chunks = [next(stream)]
    eventually(server.is_idle)
    assert not server.events("request", id="slow"), "the client's buffers took the whole reply"

    chunks += stream
    reply = join(chunks)
    assert reply == server.stub.Generate(asked)
    assert reply.choices[0].finish_reason == pb.FINISH_REASON_STOP
    assert max(len(delta.token_ids) for chunk in chunks for delta in chunk.choices) > 4


def test_sigterm_lets_admitted_requests_finish():
    with Server(BUNDLED, "--max-running", 1) as server:
        stream = server.ready().stalling_stub().GenerateStream(bulky())
        chunks = [next(stream)]
        alone = server.choice()
        running = server.stub.GenerateStream(endless())
        next(running)
        queued = server.stub.Generate.future(request())
        eventually(lambda: server.metric("num_requests_waiting") == 128)
        server.terminate()
        server.await_event("draining", requests=3)
        assert_alive_but_not_ready(server)
        running.cancel()
        assert queued.result().choices[0] == alone
        assert join([*chunks, *stream]).usage.completion_tokens == 800
        assert server.process.wait(PATIENCE) == 0


@pytest.mark.parametrize(("timeout", "signals"), [(0.2, 1), (3600, 2)])
def test_the_drain_ends_at_its_timeout_or_a_second_signal(timeout, signals):
    with Server(BUNDLED, "--drain-timeout", timeout, "--max-running", 4) as server:
        stalled = server.ready().stalling_stub().GenerateStream(bulky())
        next(stalled)
        unary = server.stub.Generate.future(endless())
        eventually(lambda: server.metric("num_requests_waiting") > 100)
        for _ in range(signals):
            server.terminate()
            server.await_event("draining")
        assert failure(unary.result) == ("UNAVAILABLE", "the server is shutting down")
        assert server.process.wait(PATIENCE) == 0
        assert len(server.events("request")) == 2
        assert failure(lambda: list(stalled))[0] == "UNAVAILABLE"


def test_a_device_fault_fails_the_requests_and_both_probes():
    flags = "--device", "cuda", "--max-batch-tokens", 16, "--max-running", 1, "--max-context", 64
    flags += "--proof-tokens", 2
    # Later than the start-up's last launch.
    fault = {"WEFT_GPUSIM_FAIL_AT_LAUNCH": 600}
    with Server(MODELS / "gptj-f16", *flags, binary="weft-gpusim", env=fault) as server:
        watch = server.ready().health.Watch(HealthCheckRequest(service="liveness"))
        assert next(watch).status == SERVING
        code, message = failure(lambda: server.stub.Generate(endless(), timeout=PATIENCE))
        assert code == "UNAVAILABLE" and "device failed" in message
        assert next(watch).status == NOT_SERVING
        assert server.check("readiness") == "NOT_SERVING"
        assert server.get("/healthz")[0] == server.get("/readyz")[0] == 503
        assert failure(server.generate) == (code, message)
        server.await_event("no longer serving", level="error")
