"""OpenAI's API, through the openai package."""

import json

import openai
import pytest
from clients import MODEL, PROMPT, openai_client, post
from harness import BUNDLED, TINY, Server, expected, pb, user

CHAT = "/v1/chat/completions"
HELLO = user("Hello")


@pytest.fixture(scope="module")
def client(server):
    with openai_client(server) as opened:
        yield opened


def complete(client, prompt=PROMPT, extra=None, **fields):
    fields = {"model": MODEL, "temperature": 0} | fields
    extra = {"return_token_ids": True} | (extra or {})
    return client.completions.create(prompt=prompt, extra_body=extra, **fields)


def chat(client, extra=None, **fields):
    fields = {"model": MODEL, "temperature": 0, "max_completion_tokens": 16} | HELLO | fields
    return client.chat.completions.create(extra_body=extra, **fields)


def tokenize(server, text):
    return list(server.stub.Tokenize(pb.TokenizeRequest(text=text)).token_ids)


def test_models(client):
    (model,) = client.models.list()
    assert (model.id, model.object, model.max_model_len) == (MODEL, "model", 2048)
    assert client.models.retrieve(MODEL) == model
    with pytest.raises(openai.NotFoundError) as caught:
        client.models.retrieve("org/other model")
    assert caught.value.code == "model_not_found" and '"org/other model"' in caught.value.message


def test_a_completion(server, client):
    reply = complete(client, extra={"ignore_eos": True})
    openai.types.Completion.model_validate(reply.to_dict())
    native = server.generate(ignore_eos=True)
    (choice,) = reply.choices
    assert (choice.text, choice.finish_reason) == (native.choices[0].text, "length")
    assert (reply.model, reply.system_fingerprint) == (MODEL, native.fingerprint)
    usage, prompt = reply.usage, native.usage.prompt_tokens
    assert (usage.prompt_tokens, usage.completion_tokens) == (prompt, 16)
    assert usage.total_tokens == prompt + 16


def test_the_reply_names_a_seed_that_repeats_it(client):
    first = complete(client, temperature=1)
    assert complete(client, temperature=1, seed=first.seed).choices == first.choices
    assert complete(client, seed=-1, extra={"top_k": -1}).seed < 2**53


@pytest.mark.parametrize("stream", [False, True])
def test_lists_of_prompts(server, client, stream):
    texts = [PROMPT, "It was", "Ünïcödé ☃"]
    settings = {"n": 2, "temperature": 1, "max_tokens": 12}
    alone = [server.generate(text=text, sampling={"seed": 3}, **settings) for text in texts]
    for prompts in texts, [tokenize(server, text) for text in texts]:
        options = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
        reply = complete(client, prompts, seed=3, **settings, **options)
        chunks = list(reply) if stream else [reply]
        joined = [""] * 6
        for choice in (choice for chunk in chunks for choice in chunk.choices):
            joined[choice.index] += choice.text
        assert joined == [choice.text for each in alone for choice in each.choices]
        assert chunks[-1].usage.prompt_tokens == sum(each.usage.prompt_tokens for each in alone)


def test_one_bad_prompt_fails_the_list(server, client):
    with pytest.raises(openai.BadRequestError, match="outside the vocabulary"):
        complete(client, [[5], [999_999]], max_tokens=2000, n=64, extra={"ignore_eos": True})


def test_cached_tokens_and_the_salt(client):
    def cached(salt):
        reply = complete(client, list(range(100, 133)), extra={"cache_salt": salt})
        return reply.usage.prompt_tokens_details.cached_tokens

    assert [cached(salt) for salt in "abab"] == [0, 0, 32, 32]


def test_logprobs_are_those_of_transformers():
    case = next(case for case in expected(TINY)["greedy"] if "prompt" in case)
    flags = "--quantize", "none", "--kv-cache-dtype", "f16", "--served-name", MODEL
    with Server(TINY, *flags) as server, openai_client(server.ready()) as client:
        ids = tokenize(server, case["prompt"]) + case["token_ids"]
        (choice,) = complete(client, ids, echo=True, logprobs=1, max_tokens=0).choices
    scores = choice.logprobs.token_logprobs
    assert len(scores) == len(ids) and scores[0] is choice.logprobs.top_logprobs[0] is None
    assert scores[-len(case["logprobs"]) :] == pytest.approx(case["logprobs"], abs=0.005)


def test_echo_and_offsets(server, client):
    prompt = "The ☃ man said"
    (choice,) = complete(client, prompt, echo=True, logprobs=2, max_tokens=5).choices
    native = server.generate(text=prompt, logprobs=True, prompt_logprobs=True, max_tokens=5)
    assert choice.text == prompt + native.choices[0].text
    entries = [*native.prompt_logprobs, *native.choices[0].logprobs]
    logprobs = choice.logprobs
    assert logprobs.token_logprobs == [None] + [entry.logprob for entry in entries]
    assert logprobs.tokens[0] == "<s>" and r"bytes:\xe2" in logprobs.tokens
    # The first word's token has a space that the text lacks.
    for token, offset in list(zip(logprobs.tokens, logprobs.text_offset, strict=True))[2:]:
        assert token.startswith("bytes:") or choice.text[offset:].startswith(token)
    for token, top in list(zip(logprobs.tokens, logprobs.top_logprobs, strict=True))[1:]:
        assert token in top and len(top) in {2, 3}


def test_a_streamed_echo_comes_once_for_each_choice(client):
    settings = {"prompt": PROMPT * 150, "echo": True, "logprobs": 0, "n": 2, "max_tokens": 4}
    settings["extra"] = {"ignore_eos": True}
    deltas = [chunk.choices[0] for chunk in complete(client, stream=True, **settings)]
    for whole in complete(client, **settings).choices:
        own = [delta for delta in deltas if delta.index == whole.index]
        assert "".join(delta.text for delta in own) == whole.text
        for field in "token_logprobs", "text_offset":
            joined = [value for delta in own for value in getattr(delta.logprobs, field)]
            assert joined == getattr(whole.logprobs, field)


def test_a_chat(server, client):
    reply = chat(client, logprobs=True, top_logprobs=3)
    openai.types.chat.ChatCompletion.model_validate(reply.to_dict())
    native = server.choice(chat=HELLO, logprobs=True, top_logprobs=3)
    (choice,) = reply.choices
    assert (choice.message.role, choice.message.content) == ("assistant", native.text)
    for ours, theirs in zip(choice.logprobs.content, native.logprobs, strict=True):
        assert (bytes(ours.bytes), ours.logprob) == (theirs.bytes, theirs.logprob)
        assert [top.logprob for top in ours.top_logprobs] == [top.logprob for top in theirs.top]


def test_a_streamed_chat(client):
    *chunks, last = chat(client, stream=True, stream_options={"include_usage": True})
    for chunk in *chunks, last:
        openai.types.chat.ChatCompletionChunk.model_validate(chunk.to_dict())
    whole = chat(client)
    assert last.choices == [] and last.usage.total_tokens == whole.usage.total_tokens
    choices = [chunk.choices[0] for chunk in chunks]
    assert "".join(choice.delta.content for choice in choices) == whole.choices[0].message.content
    others = [None] * (len(choices) - 1)
    assert [choice.delta.role for choice in choices] == ["assistant", *others]
    assert [each.finish_reason for each in choices] == [*others, whole.choices[0].finish_reason]
    assert all(chunk.usage is None for chunk in chat(client, stream=True))


def test_usage_in_every_event(client):
    options = {"include_usage": True, "continuous_usage_stats": True}
    *chunks, last = complete(client, stream=True, stream_options=options, max_tokens=50)
    tokens = 0
    for chunk in chunks:
        tokens += len(chunk.choices[0].token_ids)
        assert chunk.usage.completion_tokens == tokens
        assert chunk.usage.prompt_tokens == last.usage.prompt_tokens


def test_what_the_template_sees(tmp_path):
    template = tmp_path / "template"
    template.write_text("{{ raise_exception(messages | tojson ~ mood.is) }}")
    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": '"b"\u2028\x01'}]
    messages = [{"role": "developer", "content": parts}, {"role": "assistant", "content": None}]
    with Server(BUNDLED, "--chat-template", template) as server:
        body = {"messages": messages, "chat_template_kwargs": {"mood": {"is": "!"}}}
        message = post(server.ready(), body, CHAT)[1]["error"]["message"]
    assert json.loads(message[message.index("[{") : message.rindex("!")]) == [
        {"role": "system", "content": 'a\n"b"\u2028\x01'},
        {"role": "assistant", "content": ""},
    ]


def test_null_and_neutral_values_change_nothing(server):
    plain = {"prompt": PROMPT, "seed": 5}
    nulls = "model max_tokens temperature top_p n stop stream stream_options logprobs echo suffix"
    nulls += " best_of logit_bias user top_k min_tokens priority guided_json response_format"
    neutral = {"best_of": 1, "suffix": "", "stop": [], "logit_bias": {}, "use_beam_search": False}
    neutral |= {"response_format": {"type": "text"}, "max_tokens": 16.0, "seed": "5"}
    neutral |= {"logprobs": False, "repeat_penalty": 1.0, "typical_p": 1, "stop_sequences": []}
    neutral |= {"regex": "", "mirostat": 0, "repeat_last_n": 64, "do_sample": True, "user": "u"}
    neutral |= {"store": False, "metadata": {"a": "b"}, "service_tier": "auto", "mode": "chat"}
    wanted = post(server, plain)[1]["choices"]
    for more in dict.fromkeys(nulls.split()), neutral:
        assert post(server, plain | more)[1]["choices"] == wanted
    assert post(server, b"\xef\xbb\xbf" + json.dumps(plain).encode())[1]["choices"] == wanted
    assert (
        post(server, HELLO | {"tools": [], "tool_choice": "auto", "max_tokens": 1}, CHAT)[0] == 200
    )


def test_an_unknown_field_is_logged_once(server):
    for _ in range(2):
        assert post(server, {"prompt": PROMPT, "max_tokens": 1, "flavour": "mint"})[0] == 200
    post(server, {"prompt": PROMPT, "max_tokens": 1, "scent": "pine"})
    server.await_event("ignoring a field", field="scent")
    assert len(server.events("ignoring a field", field="flavour")) == 1
    assert not server.events("ignoring a field", field="max_tokens")


IMAGE = {"type": "image_url", "image_url": {"url": "data:,"}}


@pytest.mark.parametrize(
    ("body", "param", "words"),
    [
        ({"prompt": None}, "prompt", "required"),
        ({"prompt": ""}, "prompt", "empty"),
        ({"prompt": []}, "prompt", "empty"),
        ({"prompt": 7}, "prompt", "must be a string"),
        ({"prompt": [1, 2.5]}, "prompt[1]", "whole number"),
        ({"prompt": [1, 10**6]}, "prompt[1]", "vocabulary"),
        ({"prompt": ["a"] * 600, "n": 2}, "prompt", "1024"),
        ({"prompt": ["a", ""]}, "prompt[1]", "empty"),
        ({"prompt": [[5], [5, 6, 10**6]]}, "prompt[1][2]", "vocabulary"),
        ({"prompt": ["a", "word " * 3000]}, "prompt[1]", "context"),
        ({"logit_bias": {"9999": 1}}, "logit_bias", "9999"),
        ({"min_tokens": 3, "max_tokens": 2}, "min_tokens", "at most"),
        ({"template_time": -1}, "template_time", "from 0"),
        ({"expected_fingerprint": "0"}, "expected_fingerprint", "this server's"),
        ({"max_token": 5}, "max_token", "use max_tokens"),
        ({"maxTokens": 5}, "maxTokens", "use max_tokens"),
        ({"temprature": 0}, "temprature", "use temperature"),
        ({"stream_options": {"include_usgae": 1}}, "stream_options.include_usgae", "include_usage"),
        ({"stop_sequences": ["."]}, "stop_sequences", "use stop"),
        ({"repeat_penalty": 1.3}, "repeat_penalty", "use repetition_penalty"),
        ({"stopSequences": ["."]}, "stopSequences", "use stop"),
        ({"maxOutputTokens": 5}, "maxOutputTokens", "use max_tokens"),
        ({"max_new_token": 5}, "max_new_token", "use max_tokens"),
        ({"repeat_penality": 1.3}, "repeat_penality", "use repetition_penalty"),
        ({"skip_special_token": False}, "skip_special_token", "skip_special_tokens"),
        ({"custom_logit_processor": "f"}, "custom_logit_processor", "not supported"),
        (HELLO | {"system_prompt": "Be brief"}, "system_prompt", "role system"),
        (user("Hi", images=["AAAA"]), "messages[0].images", "text only"),
        (user("Hi", prefix=True), "messages[0].prefix", "use continue_final_message"),
        (user("Hi", thinking="Hm"), "messages[0].thinking", "use reasoning_content"),
        ({"typical_p": 0.5}, "typical_p", "use top_p"),
        ({"do_sample": False}, "do_sample", "use temperature"),
        ({"regex": "a+"}, "regex", "use structured_outputs"),
        (HELLO | {"enable_thinking": False}, "enable_thinking", "use reasoning_effort"),
        (HELLO | {"reasoning_effort": "some"}, "reasoning_effort", "one of none"),
        ({"messages": [{"role": "narrator", "content": "Hi"}]}, "messages", "narrator"),
        ({"temperature": -1}, "temperature", "from 0 to 100"),
        ({"temperature": "warm"}, "temperature", "a number"),
        ({"max_tokens": 2**40}, "max_tokens", "32 bits"),
        ({"logprobs": 21}, "logprobs", "20"),
        ({"n": 0}, "n", "from 1"),
        ({"logit_bias": {"the": 1}}, "logit_bias", "token id"),
        ({"stream": []}, "stream", "true or false"),
        ({"suffix": "end"}, "suffix", "not supported"),
        ({"tools": [{"type": "function"}]}, "tools", "not supported"),
        (HELLO | {"suffix": "end"}, "suffix", "not supported"),
        ({"prompt": [5] * 500, "echo": True, "logprobs": 20, "n": 128}, "echo", "524288"),
        ({"best_of": 3}, "best_of", "not supported"),
        ({"guided_regex": "a+"}, "guided_regex", "not supported"),
        ({"messages": []}, "messages", "empty"),
        ({"messages": [{"content": "Hi"}]}, "messages[0].role", "required"),
        ({"messages": ["Hi"]}, "messages[0]", "an object"),
        (user([IMAGE]), "messages[0].content[0].type", "image_url"),
        (HELLO | {"tools": [{"function": {"name": "f"}}]}, "tools", "template"),
        (HELLO | {"chat_template_kwargs": [1]}, "chat_template_kwargs", "an object"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_field_is_named(server, body, param, words):
    if "messages" in body:
        status, reply = post(server, body, CHAT)
    else:
        status, reply = post(server, {"prompt": PROMPT} | body)
    error = reply["error"]
    assert (status, error["type"], error["param"]) == (400, "invalid_request_error", param)
    assert words in error["message"]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"", "not valid JSON"),
        (b'{"prompt": "secret', "column 19"),
        (b'{"prompt": "\\ud800"}', "surrogate"),
        (b'{"n": 1e999}', "overflow"),
        (b"[]", "must be a JSON object"),
        (b'{"prompt": "caf\xe9"}', "UTF-8 at byte 15"),
        (b'{"a":' + b"[" * 100_000, "nested more than 64"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_body(server, body, words):
    status, reply = post(server, body)
    assert status == 400 and words in reply["error"]["message"] and "secret" not in str(reply)


def test_brackets_in_a_text_are_not_nesting(server):
    assert post(server, {"prompt": '\\"' + "[" * 100, "max_tokens": 1})[0] == 200


@pytest.mark.parametrize("stream", [False, True])
def test_errors_have_their_classes(client, stream):
    with pytest.raises(openai.NotFoundError):
        chat(client, model="other", stream=stream)
    with pytest.raises(openai.BadRequestError) as caught:
        chat(client, **user("word " * 3000), stream=stream)
    assert (caught.value.code, caught.value.param) == ("context_length_exceeded", "messages")


def test_the_request_id_is_echoed_and_logged(server, client):
    assert complete(client, extra_headers={"x-request-id": "mine"})._request_id == "mine"
    line = server.await_event("request", id="mine", protocol="openai")
    assert (line["protocol"], line["method"], line["status"]) == ("openai", "/v1/completions", "OK")
    with pytest.raises(openai.BadRequestError) as caught:
        complete(client, n=0)
    assert server.await_event("request", id=caught.value.request_id)["status"] == "INVALID_ARGUMENT"
