"""What the three protocols have in common."""

import openai
import pytest
from clients import MODEL, PROMPT, openai_client, tensors, triton_client, triton_stream
from harness import BUNDLED, Server, join, request
from tritonclient.utils import InferenceServerException

SAMPLING = {
    "temperature": 1.3,
    "top_k": 30,
    "top_p": 0.9,
    "min_p": 0.02,
    "seed": 2**63 + 12345,
    "repetition_penalty": 1.2,
    "presence_penalty": 0.4,
    "frequency_penalty": 0.3,
    "logit_bias": {300: 5.0},
}


@pytest.mark.parametrize(
    "settings",
    [
        {"max_tokens": 60, "ignore_eos": True, "priority": 1},
        {"max_tokens": 60, "min_tokens": 12, "stop": ["a"]},
        {"max_tokens": 60, "stop_token_ids": list(range(300, 340))},
    ],
    ids=["length", "stop", "stop_token_ids"],
)
def test_one_request_gives_the_same_tokens_on_each(server, settings):
    asked = request(sampling=SAMPLING, **settings)
    wanted = list(server.stub.Generate(asked).choices[0].token_ids)
    assert join(server.stub.GenerateStream(asked)).choices[0].token_ids == wanted

    with openai_client(server) as client:
        fields = {"model": MODEL, "prompt": PROMPT}
        fields["extra_body"] = SAMPLING | settings | {"return_token_ids": True}
        assert client.completions.create(**fields).choices[0].token_ids == wanted
        chunks = client.completions.create(**fields, stream=True)
        assert [token for chunk in chunks for token in chunk.choices[0].token_ids] == wanted

    inputs = {"text_input": PROMPT, "sampling_parameters": SAMPLING | settings}
    inputs["return_token_ids"] = True
    with triton_stream(server) as stream:
        whole = stream.client.infer(MODEL, tensors(**inputs))
        assert whole.as_numpy("token_ids").tolist() == [wanted]
        stream.send("", stream=True, **inputs)
        rows = [result.as_numpy("token_ids")[0] for result in stream.until_final()]
        assert [token for row in rows for token in row] == wanted


def test_one_key_is_one_tenant_on_each(tmp_path):
    (tmp_path / "keys").write_text("alpha\nbeta\n")
    text = PROMPT * 10
    alpha = {"authorization": "Bearer alpha"}
    with Server(BUNDLED, "--api-keys", tmp_path / "keys") as server:
        with triton_client(server.ready()) as client:
            assert client.is_server_ready() and client.is_model_ready(MODEL)
            for call in [
                lambda **how: client.get_server_metadata(**how),
                lambda **how: client.get_model_metadata(MODEL, **how),
                lambda **how: client.get_model_config(MODEL, **how),
                lambda **how: client.get_model_repository_index(**how),
                lambda **how: client.infer(MODEL, tensors(text_input=text), **how),
            ]:
                with pytest.raises(InferenceServerException, match="UNAUTHENTICATED"):
                    call()
                call(headers=alpha)
        with triton_stream(server) as stream:
            stream.send("", text_input=text)
            assert stream.next().status() == "StatusCode.UNAUTHENTICATED"

        def cached(key):
            with openai_client(server, key) as client:
                reply = client.completions.create(model=MODEL, prompt=text, max_tokens=1)
            return reply.usage.prompt_tokens_details.cached_tokens

        assert cached("beta") == 0 < cached("alpha")
        with pytest.raises(openai.AuthenticationError):
            cached("gamma")
        assert server.get("/v1/models")[0] == 401 and server.get("/health")[0] == 200
        for protocol, refusals in ("kserve", 2), ("openai", 1):
            labels = {"protocol": protocol, "status": "UNAUTHENTICATED"}
            assert server.metric("requests_total", **labels) == refusals
