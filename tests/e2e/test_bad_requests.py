"""A bad request is told what is wrong with it, and disturbs no other."""

from math import inf, nan

import pytest
from harness import MODELS, Server, failure, join, pb, request, user

BAD_REQUESTS = [
    ({"text": None}, ["text", "tokens", "chat"]),
    ({"text": ""}, ["text", "empty"]),
    ({"tokens": {}}, ["tokens.ids", "empty"]),
    ({"chat": {}}, ["chat.messages", "empty"]),
    ({"text": "word " * 3000}, ["text", "2047"]),
    ({"tokens": {"ids": [5] * 2048}}, ["tokens.ids", "2048", "2047"]),
    ({"tokens": {"ids": [1, 2048]}}, ["tokens.ids[1]", "2048", "2047"]),
    ({"tokens": {"ids": [-1]}}, ["tokens.ids[0]", "-1", "2047"]),
    ({"chat": {"messages": [{"role": "narrator", "content": "Hi"}]}}, ["narrator"]),
    ({"chat": user("Hi") | {"template_variables": {"x": [nan]}}}, ["template_variables", "nan"]),
    ({"chat": user("Hi") | {"reasoning_effort": "some"}}, ["chat.reasoning_effort", "medium"]),
    ({"chat": user("Hi") | {"template_variables_json": "{"}}, ["template_variables_json", "JSON"]),
    ({"request_id": "x" * 257}, ["request_id", "257", "256"]),
    ({"max_tokens": -1}, ["max_tokens", "-1", "0"]),
    ({"min_tokens": 17}, ["min_tokens", "17", "16"]),
    ({"stop": [""]}, ["stop[0]", "0", "1024"]),
    ({"stop": ["x"] * 65}, ["stop", "65", "64"]),
    ({"stop_token_ids": [4000]}, ["stop_token_ids[0]", "4000", "2047"]),
    ({"n": 0}, ["n is 0", "128"]),
    ({"n": 2**31 - 1}, ["n is 2147483647", "128"]),
    ({"logprobs": True, "top_logprobs": 21}, ["top_logprobs", "21", "20"]),
    ({"template_time": -5}, ["template_time", "-5"]),
    ({"temperature": nan}, ["sampling.temperature", "nan", "100"]),
    ({"temperature": -1}, ["sampling.temperature", "-1", "100"]),
    ({"sampling": {"top_k": -2}}, ["sampling.top_k", "-2", "0"]),
    ({"sampling": {"top_p": -0.5}}, ["sampling.top_p", "-0.5", "1"]),
    ({"sampling": {"top_p": nan}}, ["sampling.top_p", "nan", "1"]),
    ({"sampling": {"min_p": 1.5}}, ["sampling.min_p", "1.5"]),
    ({"sampling": {"repetition_penalty": 0}}, ["sampling.repetition_penalty", "0.01"]),
    ({"sampling": {"presence_penalty": inf}}, ["sampling.presence_penalty", "inf", "2"]),
    ({"sampling": {"frequency_penalty": -3}}, ["sampling.frequency_penalty", "-3", "-2"]),
    ({"sampling": {"logit_bias": {2048: 1}}}, ["sampling.logit_bias", "2048", "2047"]),
    ({"sampling": {"logit_bias": {7: nan}}}, ["sampling.logit_bias[7]", "nan", "100"]),
]


@pytest.fixture(scope="module")
def healthy(server):
    asked = request(max_tokens=48, ignore_eos=True, logprobs=True)
    return asked, server.stub.Generate(asked).choices


@pytest.mark.parametrize(("fields", "words"), BAD_REQUESTS, ids=lambda value: str(value)[:40])
def test_a_bad_request_beside_a_healthy_one(server, healthy, fields, words):
    asked, alone = healthy
    neighbour = server.stub.GenerateStream(asked)
    code, message = failure(lambda: server.generate(**fields))
    assert code == "INVALID_ARGUMENT"
    assert all(word in message for word in words), message
    assert failure(lambda: next(server.stub.GenerateStream(request(**fields)))) == (code, message)
    assert join(neighbour).choices == alone


def test_every_method_refuses_another_model(server):
    for method, asked in [
        (server.stub.Generate, request(model="other")),
        (server.stub.Tokenize, pb.TokenizeRequest(model="other", text="Hi")),
        (server.stub.Detokenize, pb.DetokenizeRequest(model="other")),
        (server.stub.GetModel, pb.GetModelRequest(model="other")),
    ]:
        code, message = failure(lambda method=method, asked=asked: method(asked))
        assert code == "NOT_FOUND" and "other" in message and "llama-gptq" in message


def test_tokenize_and_detokenize_check_their_input(server):
    assert failure(lambda: server.stub.Tokenize(pb.TokenizeRequest()))[0] == "INVALID_ARGUMENT"
    code, message = failure(lambda: server.stub.Detokenize(pb.DetokenizeRequest(token_ids=[2048])))
    assert code == "INVALID_ARGUMENT" and "token_ids[0] is 2048" in message


def test_an_error_that_quotes_a_long_text_still_arrives(server):
    chat = {"messages": [{"role": "é" * 100_000, "content": "Hi"}]}
    code, message = failure(lambda: server.generate(chat=chat))
    assert code == "INVALID_ARGUMENT" and "éé" in message and "\ufffd" not in message


def test_an_oversized_or_garbled_message(server):
    assert failure(lambda: server.generate(text="x" * (5 << 20)))[0] == "RESOURCE_EXHAUSTED"
    unary = server.channel.unary_unary("/weft.v1.InferenceService/Generate")
    stream = server.channel.unary_stream("/weft.v1.InferenceService/GenerateStream")
    assert failure(lambda: unary(b"\xff\xff"))[0] in {"INTERNAL", "UNIMPLEMENTED"}
    assert failure(lambda: next(stream(b"\xff\xff")))[0] in {"INTERNAL", "UNIMPLEMENTED"}
    assert server.choice().token_ids


def test_a_chat_needs_a_template():
    with Server(MODELS / "gptj-f16") as server:
        assert not server.ready().model().has_chat_template
        assert "template" in failure(lambda: server.generate(chat=user("Hi")))[1]


def test_a_reply_too_large_to_hold_must_be_streamed(server):
    asked = {"n": 128, "max_tokens": 200, "ignore_eos": True, "logprobs": True, "top_logprobs": 20}
    code, message = failure(lambda: server.generate(**asked))
    assert code == "INVALID_ARGUMENT" and "stream it" in message
    assert server.choice().token_ids
