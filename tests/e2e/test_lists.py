"""A list of prompts is one request, and the requests of one KServe stream share one reader."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from clients import MODEL, PROMPT, connect, post, tensors, triton_client, wire
from harness import BUNDLED, TINY, Server, eventually
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException


def peak_megabytes(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def texts(reply):
    return [choice["text"] for choice in reply["choices"]]


def test_a_list_names_a_seed_that_repeats_it(server):
    asked = {"prompt": [PROMPT, "It was", PROMPT], "temperature": 1, "ignore_eos": True}
    first = post(server, asked)[1]
    assert len(set(texts(first))) == 3
    assert texts(post(server, asked | {"seed": first["seed"]})[1]) == texts(first)


def test_each_prompt_is_echoed_and_scored_as_it_is_alone(server):
    prompts = [list(range(100, 700)), [5], list(range(300, 310))]
    for max_tokens in 0, 3:
        asked = {"echo": True, "logprobs": 2, "n": 2, "max_tokens": max_tokens, "seed": 1}
        together = post(server, asked | {"prompt": prompts})[1]["choices"]
        alone = [post(server, asked | {"prompt": prompt})[1]["choices"] for prompt in prompts]
        assert together == [alone[at // 2][at % 2] | {"index": at} for at in range(6)]


def test_a_bad_prompt_refuses_a_streamed_list_before_it_begins(server):
    computed = server.metric("computed_tokens_total")
    status, reply = post(server, {"prompt": [PROMPT] * 50 + [""], "stream": True})
    assert (status, reply["error"]["param"]) == (400, "prompt[50]")
    assert server.metric("computed_tokens_total") == computed


def test_an_idle_server_takes_a_list_that_is_over_the_queues_limit():
    with Server(BUNDLED, "--max-queue-tokens", 100, "--max-running", 1) as server:
        status, reply = post(server.ready(), {"prompt": [[5] * 60] * 40, "max_tokens": 1})
        assert status == 200 and len(reply["choices"]) == 40
        assert server.await_event("request")["prompt_tokens"] == 2400


@pytest.mark.parametrize(
    ("settings", "status"),
    [
        ({"logit_bias": dict.fromkeys(range(49152), 1)}, 400),
        ({"stop": [f"{index:01000}" for index in range(64)], "max_tokens": 8}, 200),
    ],
    ids=["logit_bias", "stop"],
)
def test_settings_are_not_copied_for_each_prompt(settings, status):
    body = {"prompt": ["a"] * 500, "ignore_eos": True} | settings
    with Server(TINY, "--max-running", 1) as server, ThreadPoolExecutor() as pool:
        before = peak_megabytes(server.ready())
        assert [reply[0] for reply in pool.map(post, [server] * 2, [body] * 2)] == [status] * 2
        assert peak_megabytes(server) - before < 150


def test_the_limit_of_a_whole_reply_is_for_the_list():
    asked = {"prompt": ["a"] * 1000, "logprobs": 20, "max_tokens": 30, "ignore_eos": True}
    with Server(TINY) as server:
        status, reply = post(server.ready(), asked)
        assert status == 400 and "stream it" in reply["error"]["message"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("field", ["echo", "return_token_ids"])
def test_the_prompts_that_a_reply_repeats_are_limited(field, stream):
    """A few hundred kilobytes would come back as tens of megabytes."""
    vocabulary = json.loads((BUNDLED / "tokenizer.json").read_text())["model"]["vocab"]
    word = vocabulary[max(vocabulary, key=len)]
    asked = {"prompt": [[word] * 2000] * 40, "n": 128, "max_tokens": 0, "stream": stream}
    with Server(BUNDLED, "--max-queue", 8192) as server:
        status, reply = post(server.ready(), asked | {field: True})
        assert (status, reply["error"]["param"]) == (400, field)
        assert "64 MiB" in reply["error"]["message"]


def test_the_prompts_that_a_kserve_reply_repeats_are_limited(server):
    prompts = np.array([["a" * 100_000]] * 8, object)
    with triton_client(server) as client, pytest.raises(InferenceServerException, match="64 MiB"):
        client.infer(MODEL, tensors(text_input=prompts, sampling_parameters={"n": 128}))


def test_a_kserve_stream_takes_no_more_while_its_errors_are_unread():
    requests = 100
    asked = service_pb2.ModelInferRequest(model_name=MODEL, id="a" * 2**20)
    with Server(TINY) as server:
        options = ("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)
        stub = service_pb2_grpc.GRPCInferenceServiceStub(server.ready().open_channel(*options))
        replies = stub.ModelStreamInfer(iter([asked] * requests))
        eventually(lambda: len(server.events("request")) >= 16)
        taken = 0
        while taken < (taken := len(server.events("request"))):
            time.sleep(1)
        assert taken < 50
        assert sum(bool(reply.error_message) for reply in replies) == requests


def test_an_unread_list_is_paused():
    asked = {"prompt": ["a"] * 100, "max_tokens": 500, "ignore_eos": True, "logprobs": 20}
    with Server(TINY) as server, connect(server.ready()) as connection:
        connection.sendall(wire(asked | {"stream": True}))
        eventually(lambda: server.metric("computed_tokens_total") and server.is_idle())
        assert server.metric("num_requests_paused") == 100


@pytest.mark.parametrize("streams", [False, True])
def test_the_requests_of_an_unread_kserve_stream_are_paused_together(streams):
    """Each is too short to fill an outbox."""
    requests, length = 400, 64
    settings = {"max_tokens": length, "ignore_eos": True, "logprobs": 1, "temperature": 0}
    inputs = [
        {"name": name, "datatype": datatype, "shape": [1], "contents": contents}
        for name, datatype, contents in [
            ("text_input", "BYTES", {"bytes_contents": [b"a"]}),
            ("sampling_parameters", "BYTES", {"bytes_contents": [json.dumps(settings).encode()]}),
            ("stream", "BOOL", {"bool_contents": [streams]}),
            ("return_logprobs", "BOOL", {"bool_contents": [True]}),
            ("return_num_output_tokens", "BOOL", {"bool_contents": [True]}),
        ]
    ]
    asked = service_pb2.ModelInferRequest(model_name=MODEL, inputs=inputs)
    with Server(TINY, "--served-name", MODEL) as server:
        options = ("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)
        stub = service_pb2_grpc.GRPCInferenceServiceStub(server.ready().open_channel(*options))
        replies = stub.ModelStreamInfer(iter([asked] * requests))
        eventually(lambda: server.metric("computed_tokens_total") > 16384 and server.is_idle())
        assert server.metric("num_requests_paused") > 0
        counts = [reply.infer_response.raw_output_contents[-1] for reply in replies]
        assert sum(int.from_bytes(count, "little") for count in counts) == requests * length
