"""KServe's protocol with Triton's extensions, through the tritonclient package."""

import json
import random
import struct

import mock_hub
import numpy as np
import pytest
import tritonclient.grpc as triton
from clients import (
    ENDLESS,
    MODEL,
    PROMPT,
    is_final,
    tensors,
    triton_client,
    triton_stream,
)
from harness import BUNDLED, PATIENCE, Server, endless, eventually, failure
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException

GREEDY = {"temperature": 0}


@pytest.fixture(scope="module")
def client(server):
    with triton_client(server) as opened:
        yield opened


def texts(result, name="text_output"):
    return [element.decode() for element in result.as_numpy(name)]


def infer(client, options=None, **inputs):
    inputs = {"text_input": PROMPT, "sampling_parameters": GREEDY} | inputs
    given = {name: value for name, value in inputs.items() if value is not None}
    return client.infer(MODEL, tensors(**given), **(options or {}))


def message(**fields):
    """A request with typed contents, as clients that were generated from the .proto send it."""
    text = {"name": "text_input", "datatype": "BYTES", "shape": [1]}
    text["contents"] = {"bytes_contents": [PROMPT.encode()]}
    inputs = [text, *fields.pop("inputs", [])]
    return service_pb2.ModelInferRequest(model_name=MODEL, inputs=inputs, **fields)


def stub_on(channel):
    return service_pb2_grpc.GRPCInferenceServiceStub(channel)


def test_health_and_metadata(server, client):
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready(MODEL) and client.is_model_ready(MODEL, "1")
    assert not client.is_model_ready("other") and not client.is_model_ready(MODEL, "2")
    assert client.get_server_metadata().version == server.model().server_version
    (entry,) = client.get_model_repository_index().models
    assert (entry.name, entry.version, entry.state) == (MODEL, "1", "READY")
    with pytest.raises(InferenceServerException, match="NOT_FOUND"):
        client.get_model_metadata("other")


def test_the_configuration_agrees_with_the_metadata(client):
    metadata = client.get_model_metadata(MODEL)
    config = client.get_model_config(MODEL).config
    assert config.model_transaction_policy.decoupled and config.max_batch_size == 0
    assert [tensor.name for tensor in config.input if not tensor.optional] == ["text_input"]
    described, configured = [*metadata.inputs, *metadata.outputs], [*config.input, *config.output]
    for one, other in zip(described, configured, strict=True):
        datatype = triton.model_config_pb2.DataType.Name(other.data_type)
        assert datatype == "TYPE_" + one.datatype.replace("BYTES", "STRING")
        assert (one.name, one.shape) == (other.name, other.dims)


def test_while_loading_it_is_live_and_not_ready(hub):
    hub.open.clear()
    with Server(mock_hub.NAME, env=hub.env) as server, triton_client(server) as client:
        assert client.is_server_live() and not client.is_server_ready()
        assert not client.is_model_ready(mock_hub.NAME)


def test_a_whole_reply_starts_with_the_prompt_unless_told_not_to(server, client):
    text = server.choice().text
    result = infer(client, {"request_id": "mine"})
    assert texts(result) == [PROMPT + text]
    response = result.get_response()
    assert (response.id, response.model_name, len(response.outputs)) == ("mine", MODEL, 1)
    assert server.await_event("request", id="mine", protocol="kserve")["status"] == "OK"
    assert texts(infer(client, exclude_input_in_output=True)) == [text]


def test_further_outputs(server, client):
    names = "finish_reason cumulative_logprob logprobs num_input_tokens num_output_tokens token_ids"
    flags = {f"return_{name}": True for name in names.split()}
    settings = {"temperature": "1", "n": "3", "seed": "4", "logprobs": "2", "stop": ["e"]}
    result = infer(client, sampling_parameters=settings, **flags)
    native = server.generate(
        temperature=1, n=3, sampling={"seed": 4}, logprobs=True, top_logprobs=2, stop=["e"]
    )
    assert result.as_numpy("num_input_tokens").tolist() == [native.usage.prompt_tokens]
    assert texts(result, "finish_reason") == ["stop"] * 3
    assert len({len(choice.token_ids) for choice in native.choices}) > 1
    for index, choice in enumerate(native.choices):
        count = result.as_numpy("num_output_tokens")[index]
        row = result.as_numpy("token_ids")[index].tolist()
        assert row[:count] == choice.token_ids and set(row[count:]) <= {-1}
        total = sum(entry.logprob for entry in choice.logprobs)
        assert result.as_numpy("cumulative_logprob")[index] == np.float32(total)
        positions = json.loads(texts(result, "logprobs")[index])
        for tokens, entry in zip(positions, choice.logprobs, strict=True):
            assert tokens[str(entry.token_id)]["logprob"] == entry.logprob
            assert tokens[str(entry.top[1].token_id)]["rank"] == 2

    only = infer(client, {"outputs": [triton.InferRequestedOutput("finish_reason")]}, **flags)
    assert [output.name for output in only.get_response().outputs] == ["finish_reason"]


def test_parameters_stand_in_for_sampling_parameters(server, client):
    options = {"parameters": {"temperature": 0.0, "max_tokens": "3", "ignore_eos": True}}
    result = infer(client, options, sampling_parameters=None)
    assert texts(result) == [PROMPT + server.choice(max_tokens=3, ignore_eos=True).text]


def test_tensorrt_llm_tensors(server):
    def one(value, dtype):
        return np.array([[value]], dtype)

    inputs = {
        "text_input": one(PROMPT, object),
        "max_tokens": one(30, np.uint32),
        "top_k": one(20, np.uint32),
        "top_p": one(0, np.float32),
        "temperature": one(0.9, np.float32),
        "repetition_penalty": one(1.1, np.float32),
        "length_penalty": one(1, np.float32),
        "beam_width": one(1, np.uint32),
        "random_seed": one(2**63 + 1, np.uint64),
        "stop_words": np.array([["", "."]], object),
        "bad_words": one("", object),
        "stream": one(True, bool),
    }
    sampling = {"top_k": 20, "repetition_penalty": 1.1, "seed": 2**63 + 1}
    wanted = server.choice(temperature=0.9, max_tokens=30, stop=["."], sampling=sampling).text
    with triton_stream(server) as stream:
        stream.send("", **inputs)
        assert "".join(texts(result)[0] for result in stream.until_final()) == wanted


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("prompts", [[PROMPT], [PROMPT, "It was"]])
def test_the_requests_of_tensorrt_llms_own_client(server, prompts, streams):
    """Sent and read as end_to_end_grpc_client.py does with -n 2, and with --batch-inputs."""
    settings = {"max_tokens": np.int32(12), "stream": streams, "beam_width": np.int32(1)}
    settings |= {"temperature": np.float32(1), "num_return_sequences": np.int32(2)}
    settings |= {"exclude_input_in_output": False, "seed": 4}
    inputs = {name: np.array([[value]] * len(prompts)) for name, value in settings.items()}
    inputs["text_input"] = np.array([[prompt] for prompt in prompts], object)
    names = ["text_output", "sequence_index"] + ["batch_index"] * (len(prompts) > 1)
    joined = [["", ""] for _ in prompts]
    with triton_stream(server) as stream:
        stream.send(
            "", {"outputs": [triton.InferRequestedOutput(name) for name in names]}, **inputs
        )
        for result in stream.until_final():
            batch = result.as_numpy("batch_index")
            row = joined[0 if batch is None else batch[0][0]]
            row[result.as_numpy("sequence_index")[0][0]] += texts(result)[0]
    for prompt, row in zip(prompts, joined, strict=True):
        alone = server.generate(
            text=prompt, temperature=1, n=2, max_tokens=12, sampling={"seed": 4}
        )
        assert row == [("" if streams else prompt) + choice.text for choice in alone.choices]


def test_a_batch_has_a_row_for_each_prompt_and_shares_its_settings(server, client):
    prompts = [PROMPT, "It was"]
    batch = np.array([[prompt] for prompt in prompts], object)
    result = infer(client, text_input=batch, return_num_input_tokens=True)
    alone = [server.generate(text=prompt) for prompt in prompts]
    assert texts(result) == [p + r.choices[0].text for p, r in zip(prompts, alone, strict=True)]
    assert result.as_numpy("num_input_tokens").tolist() == [r.usage.prompt_tokens for r in alone]
    with pytest.raises(InferenceServerException, match="max_tokens has rows that differ"):
        infer(client, text_input=batch, max_tokens=np.array([[3], [4]]))


def test_typed_contents(server):
    inputs = [
        {"name": name, "datatype": datatype, "shape": [1], "contents": {field: [value]}}
        for name, datatype, field, value in [
            ("max_tokens", "INT32", "int_contents", 5),
            ("temperature", "FP32", "fp32_contents", 0),
            ("exclude_input_in_output", "BOOL", "bool_contents", True),
        ]
    ]
    (raw,) = stub_on(server.channel).ModelInfer(message(inputs=inputs)).raw_output_contents
    text = server.choice(max_tokens=5).text.encode()
    assert raw == struct.pack("<I", len(text)) + text


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({"text_input": None}, "text_input is required"),
        ({"text_input": ""}, "text_input is empty"),
        ({"text_input": b"\xff"}, "UTF-8"),
        ({"text_input": np.array(["a", ""], object)}, "text_input[1] is empty"),
        ({"text_input": 3}, "1 element of BYTES"),
        ({"sampling_parameters": "{"}, "sampling_parameters is not valid JSON"),
        ({"sampling_parameters": {"top_p": 2}}, "] top_p is 2"),
        ({"sampling_parameters": {"guided_json": "{}"}}, "guided_json is not supported"),
        ({"sampling_parameters": {"response_format": {"type": "yaml"}}}, "response_format.type"),
        ({"sampling_parameters": {"add_special_tokens": False}}, "not supported"),
        ({"sampling_parameters": " " * 200_000}, "the limit is 131072"),
        ({"temperature": float("nan")}, "temperature is"),
        ({"max_tokens": np.array([1], np.float16)}, "FP16"),
        ({"beam_width": 4}, "beam_width is not supported"),
        ({"sampling_parameters": {"max_new_tokens": 4}}, "use max_tokens"),
        ({"bad_words": "the"}, "bad_words is not supported"),
        ({"image": "..."}, 'no input "image"'),
        ({"stream": True}, "ModelStreamInfer"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_input_is_named(client, inputs, words):
    with pytest.raises(InferenceServerException) as caught:
        infer(client, **inputs)
    assert caught.value.status() == "StatusCode.INVALID_ARGUMENT" and words in str(caught.value)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"raw_input_contents": [b"\xff\xff\xff\xffab"]}, "does not hold"),
        ({"raw_input_contents": [b"\x01\0\0\0ab"]}, "does not hold"),
        ({"raw_input_contents": [b"", b""]}, "one for each"),
        ({"inputs": [{"name": "top_k", "datatype": "INT32", "shape": [1]}]}, "does not hold"),
        ({"inputs": [{"name": "top_k", "datatype": "INT32", "shape": [2**62, 4]}]}, "shape"),
        ({"inputs": [{"name": "text_input"}]}, "twice"),
        ({"outputs": [{"name": "logits"}]}, 'no output "logits"'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_message(server, fields, words):
    code, details = failure(lambda: stub_on(server.channel).ModelInfer(message(**fields)))
    assert code == "INVALID_ARGUMENT" and words in details


def test_many_requests_share_a_stream_and_a_bad_one_harms_none(server):
    prompts = {str(index): f"{PROMPT} {index}" for index in range(20)}
    joined = dict.fromkeys(prompts, "")
    with triton_stream(server) as stream:
        stream.send("bad", text_input=PROMPT, stream=True, beam_width=2)
        for name, text in prompts.items():
            inputs = {"sampling_parameters": GREEDY, "exclude_input_in_output": True}
            stream.send(name, text_input=text, stream=int(name) % 2 == 0, **inputs)
        replies = [reply for _ in range(21) for reply in stream.until_final()]
    (error,) = [reply for reply in replies if isinstance(reply, Exception)]
    assert "beam_width" in str(error)
    replies.remove(error)
    for reply in replies:
        assert "triton_final_response" in reply.get_response().parameters
        joined[reply.get_response().id] += texts(reply)[0]
    assert joined == {name: server.choice(text=text).text for name, text in prompts.items()}


def test_a_stream_that_the_client_has_closed_is_answered_to_the_end(server):
    asked = [message(id="good"), message(id="bad", model_version="7")]
    replies = stub_on(server.channel).ModelStreamInfer(iter(asked), timeout=PATIENCE)
    errors = {reply.infer_response.id: reply.error_message for reply in replies}
    assert errors == {"good": "", "bad": "the model has only version 1"}


def test_triton_grpc_error_ends_the_stream_with_a_status(server):
    with triton_stream(server, headers={"triton_grpc_error": "true"}) as stream:
        stream.send("busy", text_input=PROMPT, sampling_parameters=ENDLESS)
        stream.send("bad", text_input="")
        assert stream.next().status() == "StatusCode.INVALID_ARGUMENT"
        eventually(server.is_idle)


def test_a_stop_tensor_cancels_one_request(server):
    with triton_stream(server) as stream:
        stream.send("stopped", text_input=PROMPT, stream=True, sampling_parameters=ENDLESS)
        assert not is_final(stream.next())
        stream.send("stopped", input_ids=np.zeros((1, 1), np.int32), stop=True)
        assert not stream.until_final()[-1].get_response().outputs
        assert server.await_event("request", id="stopped")["status"] == "CANCELLED"
        stream.send("next", text_input=PROMPT)
        assert stream.next().get_response().id == "next"
    eventually(server.is_idle)


@pytest.mark.soak
def test_cancelling_a_stream_at_any_moment_frees_the_pages(server):
    dice = random.Random(0)
    for _ in range(20):
        with triton_stream(server) as stream:
            for name in "abc":
                settings = ENDLESS | {"n": dice.choice([0, 1, 4])}
                stream.send(name, text_input=PROMPT, stream=True, sampling_parameters=settings)
            for _ in range(dice.randrange(4)):
                stream.next()
    eventually(server.is_idle)


def test_a_stream_that_is_not_read_is_dropped():
    settings = json.dumps(ENDLESS | {"logprobs": 20}).encode()
    inputs = [
        {"name": name, "datatype": datatype, "shape": [1], "contents": contents}
        for name, datatype, contents in [
            ("sampling_parameters", "BYTES", {"bytes_contents": [settings]}),
            ("stream", "BOOL", {"bool_contents": [True]}),
            ("return_logprobs", "BOOL", {"bool_contents": [True]}),
        ]
    ]
    with Server(BUNDLED, "--slow-reader-timeout", 0.2) as server:
        channel = server.ready().open_channel(("grpc.http2.bdp_probe", 0))
        stuck = stub_on(channel).ModelStreamInfer(iter([message(inputs=inputs)]))
        assert server.await_event("request")["status"] == "ABORTED"
        eventually(server.is_idle)
        stuck.cancel()


def test_priority_and_timeout():
    with Server(BUNDLED, "--max-running", 1) as server, triton_client(server.ready()) as client:
        busy = server.stub.GenerateStream(endless())
        next(busy)
        with pytest.raises(InferenceServerException, match="DEADLINE_EXCEEDED"):
            infer(client, {"timeout": 1000, "priority": 3})
        assert texts(infer(client, {"priority": 1}))
        assert server.metric("num_requests_waiting") > 100
        busy.cancel()


def test_a_drain_finishes_a_request_and_does_not_wait_for_the_stream():
    with Server(BUNDLED) as server, triton_stream(server.ready()) as stream:
        settings = {"max_tokens": 300, "ignore_eos": True}
        stream.send("", text_input=PROMPT, stream=True, sampling_parameters=settings)
        stream.next()
        server.terminate()
        assert texts(stream.until_final()[-1]) and server.process.wait(PATIENCE) == 0
