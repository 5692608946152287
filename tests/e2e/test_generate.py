"""Every method and every field of weft.v1.InferenceService."""

import json
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from harness import BUNDLED, MODELS, Server, expected, failure, join, pb, request, user, weft

CONFIG = json.loads((BUNDLED / "config.json").read_text())
EOS = CONFIG["eos_token_id"]
CONTEXT = CONFIG["max_position_embeddings"]
STOP, LENGTH = pb.FINISH_REASON_STOP, pb.FINISH_REASON_LENGTH


def tokenize(server, **fields):
    return list(server.stub.Tokenize(pb.TokenizeRequest(**fields)).token_ids)


def detokenize(server, ids, **fields):
    return server.stub.Detokenize(pb.DetokenizeRequest(token_ids=ids, **fields)).text


def test_get_model(server):
    model = server.model()
    assert (model.name, model.architecture) == ("llama-gptq", "llama")
    assert (model.context_limit, model.vocabulary_size) == (CONTEXT, CONFIG["vocab_size"])
    assert "4" in model.weights and "cpu" in model.device.lower()
    assert model.has_chat_template
    assert model.fingerprint == server.generate().fingerprint
    head_size = CONFIG["hidden_size"] // CONFIG["num_attention_heads"]
    values_per_token = 2 * CONFIG["num_hidden_layers"] * CONFIG["num_key_value_heads"] * head_size
    assert model.kv_cache_bytes == model.kv_cache_tokens * values_per_token * 2
    assert 0 < model.weight_bytes < 2 * (BUNDLED / "model.safetensors").stat().st_size
    assert weft("--version").stdout == f"weft {model.server_version}\n"


def test_tokenize_and_detokenize(server):
    scored = expected(BUNDLED)["scored"]
    ids = scored["token_ids"]
    assert tokenize(server, text=scored["text"]) == ids
    assert tokenize(server, tokens={"ids": ids}) == ids
    assert detokenize(server, ids, skip_special_tokens=True) == scored["text"]
    assert detokenize(server, ids).startswith("<s>")


@pytest.mark.parametrize("prompt", [{"text": "It was a dark night"}, {"chat": user("Hello")}])
def test_generation_is_fed_what_tokenize_gives(server, prompt):
    ids = tokenize(server, **prompt)
    reply = server.generate(**prompt, logprobs=True)
    assert reply.usage.prompt_tokens == len(ids)
    assert reply.choices == server.generate(tokens={"ids": ids}, logprobs=True).choices


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"stop": ["e t", " and"], "max_tokens": 200},
        {"n": 3, "logprobs": True, "top_logprobs": 2, "prompt_logprobs": True},
        {"max_tokens": 0, "prompt_logprobs": True},
        # So hot that it picks bytes which split and break characters.
        {"temperature": 100, "sampling": {"top_k": 0}, "max_tokens": 200, "ignore_eos": True},
    ],
)
def test_a_stream_joins_to_the_unary_reply(server, fields):
    asked = request(**({"temperature": 1} | fields), request_id="same", template_time=5)
    asked.sampling.seed = 7
    chunks = list(server.stub.GenerateStream(asked))
    assert join(chunks) == server.stub.Generate(asked)

    assert {chunk.request_id for chunk in chunks} == {"same"}
    assert (chunks[0].seed, chunks[0].template_time) == (7, 5) and chunks[0].fingerprint
    assert not any(chunk.HasField("seed") or chunk.fingerprint for chunk in chunks[1:])
    assert [chunk.HasField("usage") for chunk in chunks] == [False] * (len(chunks) - 1) + [True]


def test_concurrent_streams_equal_each_run_alone():
    requests = [
        request(
            temperature=1,
            text="The sea " * (1 + 2 * index),
            max_tokens=20 + index,
            ignore_eos=True,
            logprobs=True,
            sampling={"seed": index},
        )
        for index in range(24)
    ]
    # A cache this small also forces preemptions.
    with Server(BUNDLED, "--kv-cache-tokens", 256, "--threads", 2) as server:
        alone = [server.ready().stub.Generate(asked).choices for asked in requests]
        with ThreadPoolExecutor(len(requests)) as pool:
            streams = [server.stub.GenerateStream(asked) for asked in requests]
            assert [reply.choices for reply in pool.map(join, streams)] == alone


def test_no_space_is_lost_between_the_prompt_and_the_reply(server):
    ids = tokenize(server, text="The old man said")
    choice = server.choice(tokens={"ids": ids})
    whole = detokenize(server, ids + list(choice.token_ids), skip_special_tokens=True)
    assert "The old man said" + choice.text == whole


def test_request_ids_are_made_when_absent(server):
    assert len({server.generate(max_tokens=1).request_id for _ in range(4)} - {""}) == 4


def test_the_model_may_be_named(server):
    assert server.choice(model="llama-gptq") == server.choice()


def test_max_tokens(server):
    reply = server.generate(max_tokens=5, ignore_eos=True)
    assert (len(reply.choices[0].token_ids), reply.choices[0].finish_reason) == (5, LENGTH)
    assert reply.usage.completion_tokens == 5
    assert server.choice(max_tokens=0) == pb.Choice(finish_reason=LENGTH)


@pytest.mark.parametrize("max_tokens", [None, 2**31 - 1])
def test_a_reply_ends_at_the_context_limit(max_tokens):
    with Server(BUNDLED, "--max-context", 40) as server:
        reply = server.ready().generate(max_tokens=max_tokens, ignore_eos=True)
        assert server.model().context_limit == 40
    assert reply.usage.prompt_tokens + reply.usage.completion_tokens == 40
    assert reply.choices[0].finish_reason == LENGTH


def test_eos_min_tokens_and_ignore_eos(server):
    eager = {"logit_bias": {EOS: 100}}
    assert server.choice(sampling=eager) == pb.Choice(token_ids=[EOS], finish_reason=STOP)
    held = server.choice(sampling=eager, min_tokens=3)
    assert (list(held.token_ids).index(EOS), held.finish_reason) == (3, STOP)
    ignoring = server.choice(sampling=eager, ignore_eos=True)
    assert (ignoring.token_ids, ignoring.finish_reason) == ([EOS] * 16, LENGTH)


def test_a_stop_token_is_counted_and_not_shown(server):
    ids = list(server.choice().token_ids)
    before = ids.index(ids[6])
    reply = server.generate(stop_token_ids=[ids[6]])
    (choice,) = reply.choices
    assert (choice.token_ids, choice.finish_reason) == (ids[: before + 1], STOP)
    assert choice.text == server.choice(max_tokens=before).text
    assert reply.usage.completion_tokens == before + 1


def test_stop_strings_work_across_and_inside_tokens(server):
    text = server.choice().text
    for start in range(len(text) - 4):
        stop = text[start : start + 4]
        choice = server.choice(stop=["never said", stop])
        assert (choice.text, choice.finish_reason) == (text[: text.index(stop)], STOP)
    assert server.choice(stop=[text[-3:] + "never said"]).text == text


def test_choices_differ_and_the_first_is_the_reply_alone(server):
    fields = {"temperature": 1, "sampling": {"seed": 1}, "ignore_eos": True}
    reply = server.generate(n=4, **fields)
    assert [choice.index for choice in reply.choices] == [0, 1, 2, 3]
    assert len({choice.text for choice in reply.choices}) == 4
    assert reply.choices[0] == server.choice(**fields)
    assert reply.usage.completion_tokens == 64
    assert reply.usage.prompt_tokens == server.generate().usage.prompt_tokens


def test_logprobs(server):
    assert not server.choice().logprobs
    choice = server.choice(logprobs=True, top_logprobs=20)
    assert [entry.token_id for entry in choice.logprobs] == choice.token_ids
    assert b"".join(entry.bytes for entry in choice.logprobs).decode() == choice.text
    for entry in choice.logprobs:
        values = [alternative.logprob for alternative in entry.top]
        assert len(values) == 20 and values == sorted(values, reverse=True)
        assert (entry.top[0].token_id, values[0]) == (entry.token_id, entry.logprob)


def test_logprobs_are_raw_and_equal_those_of_scoring(server):
    ids = tokenize(server, text="The old man said")
    sampling = {"seed": 3, "top_k": 5, "repetition_penalty": 1.5}
    choice = server.choice(temperature=2, sampling=sampling, logprobs=True)
    scored = server.generate(
        tokens={"ids": ids + list(choice.token_ids)}, max_tokens=0, prompt_logprobs=True
    )
    assert scored.prompt_logprobs[len(ids) - 1 :] == list(choice.logprobs)


def test_the_seed_that_the_server_picks_repeats_the_reply(server):
    first, second = (server.generate(temperature=1.5, ignore_eos=True) for _ in range(2))
    assert first.seed != second.seed and max(first.seed, second.seed) < 2**53
    assert first.choices != second.choices
    again = server.generate(temperature=1.5, ignore_eos=True, sampling={"seed": first.seed})
    assert again.choices == first.choices


@pytest.mark.parametrize("seed", [0, 2**64 - 1])
def test_any_seed_is_taken_as_given(server, seed):
    reply = server.generate(sampling={"seed": seed})
    assert reply.HasField("seed") and reply.seed == seed


def test_unset_sampling_comes_from_the_checkpoint(server):
    defaults = json.loads((BUNDLED / "generation_config.json").read_text())
    unset = server.choice(temperature=None, sampling={"seed": 5})
    spelled_out = {"seed": 5, "top_k": defaults["top_k"]}
    assert unset == server.choice(temperature=defaults["temperature"], sampling=spelled_out)
    assert unset != server.choice(temperature=0)


@pytest.mark.parametrize("narrow", [{"top_k": 1}, {"top_p": 1e-6}, {"min_p": 1}])
def test_a_filter_at_its_narrowest_is_greedy(server, narrow):
    assert server.choice(temperature=2, sampling={"seed": 1}) != server.choice()
    assert server.choice(temperature=2, sampling={"seed": 1} | narrow) == server.choice()


@pytest.mark.parametrize("penalty", ["repetition_penalty", "presence_penalty", "frequency_penalty"])
def test_a_penalty_makes_for_fewer_repeats(server, penalty):
    def distinct_tokens(**sampling):
        return len(
            Counter(server.choice(max_tokens=96, min_tokens=96, sampling=sampling).token_ids)
        )

    assert distinct_tokens(**{penalty: 2}) > distinct_tokens()


def test_logit_bias(server):
    assert server.choice(sampling={"logit_bias": {500: 100}}).token_ids == [500] * 16
    favourite = server.choice().token_ids[0]
    assert favourite not in server.choice(sampling={"logit_bias": {favourite: -100}}).token_ids


def test_the_fingerprint_follows_the_settings():
    with (
        Server(MODELS / "llama-bf16", "--quantize", "int8") as one,
        Server(MODELS / "llama-bf16", "--quantize", "int8", "--threads", 2) as same,
        Server(MODELS / "llama-bf16", "--quantize", "int4") as other,
    ):
        fingerprint = one.ready().generate().fingerprint
        assert same.ready().choice(expected_fingerprint=fingerprint) == one.choice()
        code, message = failure(lambda: other.ready().generate(expected_fingerprint=fingerprint))
        assert code == "FAILED_PRECONDITION" and fingerprint in message


def test_continue_final_message(server):
    chat = user("Hello")
    chat["messages"].append({"role": "assistant", "content": "Good day to"})
    continued = tokenize(server, chat=chat | {"continue_final_message": True})
    assert detokenize(server, continued).endswith("Good day to")
    assert not detokenize(server, tokenize(server, chat=chat)).endswith("Good day to")


def test_template_variables_and_time(tmp_path):
    template = tmp_path / "template.jinja"
    template.write_text("{{ strftime_now('%Y-%m-%d') }} {{ facts | tojson }}")
    facts = {"z": [1, 2.5, None], "a": {"on": True}, "m": 'say "{{ 1 }}"'}
    chat = user("Hello") | {"template_variables": {"facts": facts}}
    with Server(BUNDLED, "--chat-template", template) as server:
        ids = tokenize(server.ready(), chat=chat, template_time=86400)
        assert detokenize(server, ids) == "1970-01-02 " + json.dumps(facts, sort_keys=True)

        start = int(time.time())
        reply = server.generate(chat=chat, prompt_logprobs=True)
        assert start <= reply.template_time <= time.time()
        ids = [ids[0], *(entry.token_id for entry in reply.prompt_logprobs)]
        today = datetime.fromtimestamp(reply.template_time, UTC)
        assert f"-{today:%m-%d} " in detokenize(server, ids)
