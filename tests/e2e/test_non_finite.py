"""A model that overflows on one token fails the requests that hold it, and no others."""

import json
import shutil
import struct

import pytest
from clients import MODEL, post, triton_stream
from harness import (
    FREE_PORTS,
    MODELS,
    PATIENCE,
    Server,
    eventually,
    failure,
    join,
    pb,
    request,
    weft,
)

OVERFLOWS = 300
PREFIX = list(range(10, 30))  # More than a page.
ZERO, ONE, LARGEST = b"\x00\x00", b"\x80\x3f", b"\x7f\x7f"  # In bfloat16.
SMALL_GPU = ["--device", "cuda", "--dtype", "bf16", "--max-batch-tokens", 32, "--max-running", 2]


def overwrite(folder, tensor, values):
    """`values` maps an element's index to its bytes."""
    index = json.loads((folder / "model.safetensors.index.json").read_text())
    shard = folder / index["weight_map"][tensor]
    data = bytearray(shard.read_bytes())
    (length,) = struct.unpack_from("<Q", data)
    first = 8 + length + json.loads(data[8 : 8 + length])[tensor]["data_offsets"][0]
    for element, value in values.items():
        struct.pack_into("2s", data, first + 2 * element, value)
    shard.write_bytes(data)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Every weight is finite. The first norm overflows in a channel that only one token uses."""
    folder = shutil.copytree(MODELS / "llama-bf16", tmp_path_factory.mktemp("overflow") / MODEL)
    config = json.loads((folder / "config.json").read_text())
    channel = {
        token * config["hidden_size"]: ONE if token == OVERFLOWS else ZERO
        for token in range(config["vocab_size"])
    }
    overwrite(folder, "model.embed_tokens.weight", channel)
    overwrite(folder, "model.layers.0.input_layernorm.weight", {0: LARGEST})
    return folder


@pytest.mark.parametrize("binary", ["weft", "weft-gpusim"])
def test_only_the_request_that_overflows_fails(folder, binary):
    flags = [*SMALL_GPU, "--kv-cache-tokens", 128] if binary == "weft-gpusim" else []
    sound = {"tokens": {"ids": PREFIX}, "max_tokens": 6, "ignore_eos": True, "logprobs": True}
    in_the_prompt = {"tokens": {"ids": [*PREFIX, OVERFLOWS, *PREFIX]}}
    failing = [
        in_the_prompt,
        in_the_prompt | {"max_tokens": 0, "prompt_logprobs": True},
        sound | {"sampling": {"logit_bias": {OVERFLOWS: 100}}},
    ]
    with Server(folder, *flags, binary=binary) as server:
        alone = server.ready().choice(**sound)
        for fields in failing:
            beside = server.stub.GenerateStream(request(**sound), timeout=PATIENCE)
            code, message = failure(lambda fields=fields: server.generate(**fields))
            assert code == "INTERNAL" and "not finite" in message
            assert join(beside).choices[0] == alone
        eventually(server.is_idle)
        assert server.choice(**sound) == alone
        assert server.metric("non_finite_logits_total") == len(failing)
        assert server.metric("requests_total", status="INTERNAL") == len(failing)
        assert server.check("readiness") == "SERVING"


def test_it_is_an_error_on_every_protocol(folder):
    with Server(folder) as server, triton_stream(server.ready()) as stream:
        code, message = failure(lambda: server.generate(tokens={"ids": [OVERFLOWS]}, n=2))
        assert code == "INTERNAL" and "not finite" in message
        status, reply = post(server, {"prompt": [[OVERFLOWS], [1, OVERFLOWS]], "stream": True})
        assert (status, reply["error"]["message"]) == (500, message)
        text = server.stub.Detokenize(pb.DetokenizeRequest(token_ids=[OVERFLOWS])).text
        stream.send("", text_input=f"{text} x{text}")
        assert message in str(stream.next())
        eventually(server.is_idle)
        assert server.get("/readyz")[0] == 200


def test_a_model_that_always_overflows_does_not_start(tmp_path):
    folder = shutil.copytree(MODELS / "llama-bf16", tmp_path / MODEL)
    width = json.loads((folder / "config.json").read_text())["hidden_size"]
    overwrite(folder, "model.norm.weight", dict.fromkeys(range(width), LARGEST))
    result = weft("serve", folder, "--device", "cpu", env=FREE_PORTS)
    assert result.returncode == 1 and "finite logits" in result.stderr
