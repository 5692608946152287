"""Spans, as OpenTelemetry's own definitions read them."""

import socket
import time

import grpc
import pytest
from certificates import issue
from clients import MODEL, openai_client
from collectors import attributes, grpc_collector, http_collector
from harness import BUNDLED, Server, assert_refused, eventually, failure, request, user, weft
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
PROMPTLY = {"OTEL_BSP_SCHEDULE_DELAY": 10}
PROTOCOLS = [(http_collector, "http"), (grpc_collector, "grpc")]


def traced(url, **variables):
    return Server(BUNDLED, "--otlp-traces-endpoint", url, env=PROMPTLY | variables)


def ask(server, name, traceparent=""):
    metadata = [("traceparent", traceparent)]
    return server.stub.Generate(request(request_id=name, max_tokens=2), metadata=metadata)


@pytest.mark.parametrize(("collect", "scheme"), PROTOCOLS)
def test_a_span_has_the_requests_figures_and_none_of_its_text(collect, scheme):
    variables = {
        "OTEL_EXPORTER_OTLP_HEADERS": "x-team=a%20b, x-key=k=1",
        "OTEL_RESOURCE_ATTRIBUTES": "service.name=old,zone=eu",
        "OTEL_SERVICE_NAME": "llm",
    }
    with collect() as collector, traced(f"{scheme}://127.0.0.1:{collector.port}", **variables) as s:
        began = time.time_ns()
        reply = openai_client(s.ready()).chat.completions.create(
            model=MODEL,
            **user("my secret"),
            stop="secret stop",
            max_tokens=12,
            temperature=0.5,
            seed=7,
            extra_headers={"traceparent": f"00-{TRACE}-{PARENT}-01", "x-request-id": "one"},
        )
        span = collector.span("one")
        ended = time.time_ns()
        failure(lambda: s.generate(request_id="two", model="secret model"))
        failed = collector.span("two")
        assert s.metric("spans_dropped_total") == 0

    assert (span.trace_id.hex(), span.parent_span_id.hex()) == (TRACE, PARENT)
    assert (span.name, span.kind, span.status.code) == (f"chat {MODEL}", Span.SPAN_KIND_SERVER, 0)
    assert began < span.start_time_unix_nano < span.end_time_unix_nano < ended
    found = {name.removeprefix("gen_ai."): value for name, value in attributes(span).items()}
    assert found.items() >= {
        ("operation.name", "chat"),
        ("request.model", MODEL),
        ("request.max_tokens", 12),
        ("request.temperature", 0.5),
        ("request.seed", 7),
        ("usage.input_tokens", reply.usage.prompt_tokens),
        ("usage.output_tokens", reply.usage.completion_tokens),
        ("weft.fingerprint", reply.system_fingerprint),
    }
    assert found["response.finish_reasons"] == [reply.choices[0].finish_reason]
    phases = [found[f"latency.time_in_{p}"] for p in ("queue", "model_prefill", "model_decode")]
    assert min(phases) > 0 and sum(phases) <= found["latency.e2e"]
    length = (span.end_time_unix_nano - span.start_time_unix_nano) / 1e9
    assert found["latency.e2e"] == pytest.approx(length)

    assert failed.status.code == Status.STATUS_CODE_ERROR
    assert attributes(failed)["error.type"] == "NOT_FOUND"
    assert (len(failed.trace_id), len(failed.span_id), failed.parent_span_id) == (16, 8, b"")
    for export in collector.exports:
        sent = export.SerializeToString()
        assert b"secret" not in sent and reply.choices[0].message.content.encode() not in sent
        export.DiscardUnknownFields()
        assert export.SerializeToString() == sent
    (group,) = collector.exports[0].resource_spans
    assert attributes(group.resource) == {"service.name": "llm", "zone": "eu"}
    assert collector.headers.items() >= {("x-team", "a b"), ("x-key", "k=1")}


@pytest.mark.parametrize(
    ("variable", "ending", "path"),
    [("ENDPOINT", "/base/", "/base/v1/traces"), ("TRACES_ENDPOINT", "/own", "/own")],
)
def test_the_standard_variables_are_enough_and_a_stop_sends_what_is_left(variable, ending, path):
    with http_collector() as collector:
        url = f"http://127.0.0.1:{collector.port}{ending}"
        variables = {f"OTEL_EXPORTER_OTLP_{variable}": url, "OTEL_BSP_SCHEDULE_DELAY": 3_000_000}
        with Server(BUNDLED, env=variables) as server:
            ask(server.ready(), "one")
        assert len(collector.spans()) == 1 and collector.headers["path"] == path


@pytest.mark.parametrize(
    ("variables", "exported"),
    [
        ({}, {"sampled", "root", "malformed"}),
        ({"OTEL_TRACES_SAMPLER": "always_on"}, {"sampled", "unsampled", "root", "malformed"}),
        (
            {"OTEL_TRACES_SAMPLER": "parentbased_traceidratio", "OTEL_TRACES_SAMPLER_ARG": 0},
            {"sampled"},
        ),
        ({"OTEL_SDK_DISABLED": "true"}, set()),
        ({"OTEL_TRACES_EXPORTER": "none"}, set()),
        ({"OTEL_TRACES_SAMPLER": "xray"}, {"sampled", "root", "malformed"}),
    ],
)
def test_sampling(variables, exported):
    with http_collector() as collector:
        endpoint = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.port}"}
        with Server(BUNDLED, env=endpoint | variables) as server:
            ask(server.ready(), "sampled", f"00-{TRACE}-{PARENT}-01")
            ask(server, "unsampled", f"00-{TRACE}-{PARENT}-00")
            ask(server, "malformed", f"00-{'0' * 32}-{PARENT}-01")
            ask(server, "root")
        assert {attributes(span)["gen_ai.response.id"] for span in collector.spans()} == exported
        assert all(any(span.trace_id) for span in collector.spans())


def test_grpc_over_mutual_tls(tmp_path):
    authority = issue(tmp_path / "authority", authority=True)
    theirs, ours = (issue(tmp_path / name, authority) for name in ("collector", "weft"))
    pair = theirs.key.read_bytes(), theirs.cert.read_bytes()
    credentials = grpc.ssl_server_credentials([pair], authority.cert.read_bytes(), True)
    settings = {"PROTOCOL": "grpc", "CERTIFICATE": authority.cert}
    settings |= {"CLIENT_CERTIFICATE": ours.cert, "CLIENT_KEY": ours.key}
    variables = {f"OTEL_EXPORTER_OTLP_{name}": value for name, value in settings.items()}
    with (
        grpc_collector(credentials) as collector,
        traced(f"127.0.0.1:{collector.port}", **variables) as server,
    ):
        ask(server.ready(), "one")
        collector.span("one")


@pytest.mark.parametrize(("collect", "scheme"), PROTOCOLS)
def test_a_slow_or_refusing_collector_costs_only_spans(collect, scheme):
    limits = {"OTEL_BSP_MAX_QUEUE_SIZE": 4, "OTEL_EXPORTER_OTLP_TIMEOUT": 3_000_000}
    with collect() as collector, traced(f"{scheme}://127.0.0.1:{collector.port}", **limits) as s:
        collector.answers.clear()
        for number in range(30):
            ask(s.ready(), str(number))
        # One batch is on its way, and one waits.
        dropped = s.metric("spans_dropped_total")
        assert 22 <= dropped <= 25
        collector.answers.set()
        eventually(lambda: len(collector.spans()) == 30 - dropped)

        collector.refuses = True
        ask(s, "refused")
        s.await_event("dropping spans")
        assert s.metric("spans_dropped_total") == dropped + 1
        collector.refuses = False
        ask(s, "again")
        s.await_event("exporting spans again")

        collector.answers.clear()
        ask(s, "last")
        s.terminate()
        s.await_event("stopped")


def test_an_absent_collector_is_logged_once():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with traced(f"http://127.0.0.1:{closed.getsockname()[1]}") as server:
            for count in (1, 2):
                ask(server.ready(), "one")
                eventually(lambda: server.metric("spans_dropped_total") == count)  # noqa: B023
            assert len(server.events("dropping spans")) == 1
    refused = weft("serve", BUNDLED, "--otlp-traces-endpoint", "file:///tmp/spans")
    assert_refused(refused, 2, "--otlp-traces-endpoint", "http://")
