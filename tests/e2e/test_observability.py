"""Metrics, logs, the HTTP port and reflection."""

import http.client
import json
import re
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from harness import (
    BUNDLED,
    ROOT,
    Server,
    assert_refused,
    endless,
    environment,
    eventually,
    failure,
    request,
    weft,
)

TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


def test_metrics_count_what_happened():
    with Server(BUNDLED, "--served-name", 'a "name"', "--kv-cache-tokens", 4096) as server:
        first = server.ready().generate(max_tokens=8, n=2, ignore_eos=True)
        second = server.generate(stop_token_ids=[first.choices[0].token_ids[0]])
        failure(lambda: server.generate(n=0))

        prompt_tokens = first.usage.prompt_tokens + second.usage.prompt_tokens
        assert server.metric("prompt_tokens_total") == prompt_tokens
        assert server.metric("request_prompt_tokens_sum") == prompt_tokens
        assert server.metric("generation_tokens_total") == 17
        assert server.metric("request_generation_tokens_sum") == 17
        assert server.metric("request_params_n_sum") == 3
        assert server.metric("request_success_total", finished_reason="length") == 2
        assert server.metric("request_success_total", finished_reason="stop") == 1
        assert server.metric("request_params_max_tokens_sum") == 8 + 16
        assert server.metric("request_max_num_generation_tokens_sum") == 8 + 1
        assert server.metric("requests_total", protocol="grpc", status="OK") == 2
        assert server.metric("requests_total", protocol="grpc", status="INVALID_ARGUMENT") == 1
        assert server.metric("requests_total") == 3
        assert server.metric("cache_config_info", block_size="16", num_gpu_blocks="256") == 1
        assert server.metric("time_to_first_token_seconds_count") == 2
        assert server.metric("inter_token_latency_seconds_count") <= 14
        phases = [
            server.metric(f"request_{phase}_time_seconds_sum")
            for phase in ("queue", "prefill", "decode")
        ]
        assert min(phases) > 0 and sum(phases) < server.metric("e2e_request_latency_seconds_sum")
        assert {sample.labels["model_name"] for sample in server.samples()} == {'a "name"'}

        stream = server.stub.GenerateStream(endless())
        eventually(lambda: server.metric("num_preemptions_total"))
        assert server.metric("inter_token_latency_seconds_count") > 14
        stream.cancel()
        server.await_event("request", status="CANCELLED")
        assert server.metric("request_success_total", finished_reason="abort") == 128


def test_steps_and_memory_are_measured():
    with Server(BUNDLED, "--max-batch-tokens", 32, "--kv-cache-tokens", 4096) as server:
        server.ready().generate(tokens={"ids": [5] * 70}, max_tokens=4, ignore_eos=True)
        eventually(server.is_idle)
        # The prompt takes three steps, the last of which gives the first token.
        assert server.metric("step_time_seconds_count") == 3 + 3
        assert server.metric("iteration_tokens_count") == 3 + 3
        assert server.metric("iteration_tokens_bucket", le="1") == 3
        assert server.metric("iteration_tokens_sum") == 70 + 3
        assert server.metric("max_batch_tokens") == 32
        steps = server.metric("step_time_seconds_sum")
        assert 0 < steps < server.metric("e2e_request_latency_seconds_sum")

        config = json.loads((BUNDLED / "config.json").read_text())
        values = (
            2 * config["num_hidden_layers"] * config["num_key_value_heads"] * config["head_dim"]
        )
        assert server.metric("device_memory_bytes", use="kv_cache") == 4096 * values * 2
        assert server.metric("device_memory_bytes", use="weights") > 0
        capacity = server.metric("device_memory_capacity_bytes")
        assert 0 < server.metric("device_memory_free_bytes") <= capacity

        process = {sample.name: sample.value for sample in server.samples()}
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        resident = 1024 * int(re.search(r"VmRSS:\s*(\d+)", status)[1])
        assert process["process_resident_memory_bytes"] == pytest.approx(resident, rel=0.1)
        assert process["process_cpu_seconds_total"] > 0
        version = weft("--version").stdout.split()[-1]
        fingerprint = server.model().fingerprint
        assert server.metric("build_info", version=version, fingerprint=fingerprint) == 1


def test_refusals_have_reasons_and_make_no_new_series(tmp_path):
    (tmp_path / "keys").write_text("key")
    flags = "--api-keys", tmp_path / "keys", "--max-running", 1, "--max-queue", 1
    with Server(BUNDLED, *flags) as server:
        key = [("authorization", "Bearer key")]

        def series():
            return [(sample.name, sample.labels) for sample in server.samples()]

        def assert_refused_as(reason, metadata=key, **fields):
            before = server.metric("requests_refused_total")
            failure(lambda: server.stub.Generate(request(**fields), metadata=metadata))
            assert server.metric("requests_refused_total", reason=reason) == 1
            assert server.metric("requests_refused_total") == before + 1

        server.ready()
        at_first = series()
        assert_refused_as("unauthenticated", metadata=[])
        assert_refused_as("invalid", n=0)
        assert_refused_as("unknown_model", model="another")
        assert_refused_as("failed_precondition", expected_fingerprint="another")
        stream = server.stub.GenerateStream(endless(), metadata=key)
        next(stream)
        assert_refused_as("queue_full")
        server.terminate()
        server.await_event("draining")
        assert_refused_as("not_ready")
        assert series() == at_first
        stream.cancel()


def test_the_vllm_prefix_gives_what_its_tools_ask_for():
    with Server(BUNDLED, "--metrics-prefix", "vllm:") as server:
        server.ready().generate()
        page = server.get("/metrics")[1]
    names = set(re.findall(r"^([\w:]+)\{", page, re.MULTILINE))
    assert all(name.startswith(("vllm:", "process_")) for name in names)
    picker = "num_requests_waiting num_requests_running kv_cache_usage_perc cache_config_info"
    for name in f"{picker} lora_requests_info iteration_tokens_total_sum".split():
        assert f"vllm:{name}" in names
    assert not [name for name in names if re.search(r":gpu_|:time_per_output|swapped", name)]


@pytest.mark.parametrize("prefix", ["1st", "my-model_", "a b", 'a{b="'])
def test_a_prefix_that_would_break_the_page_is_refused(prefix):
    assert_refused(weft("serve", "m", "--metrics-prefix", prefix), 2, "--metrics-prefix")


def test_the_docs_list_exactly_the_metrics(server):
    served = re.findall(r"^# TYPE weft_(\w+)", server.get("/metrics")[1], re.MULTILINE)
    documented = re.findall(r"`weft_(\w+)`", (ROOT / "docs/metrics.md").read_text())
    assert set(served) == set(documented)


def test_a_request_is_one_line_of_the_log(server):
    reply = server.stub.Generate(request(), metadata=[("traceparent", TRACEPARENT)])
    (line,) = eventually(lambda: server.events("request", id=reply.request_id))
    assert (line["method"], line["status"], line["traceparent"]) == ("Generate", "OK", TRACEPARENT)
    assert line["prompt_tokens"] == reply.usage.prompt_tokens
    assert line["completion_tokens"] == reply.usage.completion_tokens
    assert 0 < line["queue_ms"] + line["prefill_ms"] + line["decode_ms"] <= line["total_ms"]
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", line["time"])


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_the_log_holds_no_text_and_no_forged_line(log_format):
    forged = 'a" status=OK\n\x1b[2J\u2028é'
    with Server(BUNDLED, "--log-format", log_format, "--log-level", "debug") as server:
        before = server.ready().log()
        reply = server.stub.Generate(
            request(text="my secret", request_id=forged), metadata=[("traceparent", "my secret")]
        )
        chat = {"messages": [{"role": "my secret", "content": "my secret"}]}
        assert "my secret" in failure(lambda: server.generate(chat=chat))[1]
        failure(lambda: server.generate(request_id="é" * 100_000))
        eventually(lambda: server.log().removeprefix(before).count("\n") >= 3)
        log = server.log().removeprefix(before)
    assert reply.request_id == forged and json.dumps(forged) in log
    assert "secret" not in log and reply.choices[0].text.strip() not in log
    assert log.isascii() and len(log.splitlines()) == 3 and len(log) < 2000


def test_the_json_log_is_all_json_and_names_what_was_loaded(server):
    messages = [json.loads(line)["message"] for line in server.log().splitlines()]
    assert any("context limit 2048" in message for message in messages)


def test_the_admin_port_takes_the_routes():
    with Server(BUNDLED, "--admin-port", 0) as server:
        for path in ("/metrics", "/healthz", "/readyz"):
            assert server.ready().get(path, port="admin")[0] == 200
            assert server.get(path)[0] == 404


def test_http_manners(server):
    assert server.get("/readyz?verbose") == (200, "ok\n")
    assert server.get("/other")[0] == 404
    assert server.get("/metrics", method="POST")[0] == 405

    connection = http.client.HTTPConnection(server.addresses["http"])
    for method, body in [("HEAD", b""), ("GET", b"ok\n")]:
        connection.request(method, "/healthz")
        response = connection.getresponse()
        assert (response.read(), response.will_close) == (body, False)
    connection.close()


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"nonsense\r\n\r\n", b"400"),
        (b"GET /healthz HTTP/1.1\r\nX: " + b"x" * 9000 + b"\r\n\r\n", b"431"),
        (b"GET /healthz HTTP/1.1\r\nContent-Length: 1000000000\r\n\r\n", b"413"),
    ],
    ids=["garbage", "header", "body"],
)
def test_a_bad_http_request_is_refused(server, sent, status):
    host, port = server.addresses["http"].split(":")
    with socket.create_connection((host, port)), socket.create_connection((host, port)) as bad:
        bad.sendall(sent)
        assert bad.recv(100).split()[1] == status
        # The other connection is still open and silent.
        assert server.get("/healthz")[0] == 200


def test_reflection(server):
    database = ProtoReflectionDescriptorDatabase(server.channel)
    assert {"weft.v1.InferenceService", "grpc.health.v1.Health"} <= set(database.get_services())
    (service,) = database.FindFileContainingSymbol("weft.v1.InferenceService").service
    methods = {"Generate", "GenerateStream", "Tokenize", "Detokenize", "GetModel"}
    assert {method.name for method in service.method} == methods | {"LoadAdapter", "UnloadAdapter"}


@pytest.mark.all
@pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not on the PATH")
def test_grpcurl_works_through_reflection(server):
    def grpcurl(method, body):
        command = ["grpcurl", "-plaintext", "-d", json.dumps(body), server.address, method]
        output = subprocess.check_output(command, text=True, env=environment(None))
        return json.loads("[" + output.replace("}\n{", "},{") + "]")

    chat = {"messages": [{"role": "user", "content": "Hi"}], "template_variables": {"a": 1}}
    body = {"chat": chat, "max_tokens": 16, "sampling": {"temperature": 0}}
    chunks = grpcurl("weft.v1.InferenceService/GenerateStream", body)
    text = "".join(chunk["choices"][0].get("text", "") for chunk in chunks)
    assert text == server.choice(chat=chat).text
    assert grpcurl("weft.v1.InferenceService/GetModel", {})[0]["name"] == "llama-gptq"
    assert grpcurl("grpc.health.v1.Health/Check", {}) == [{"status": "SERVING"}]
