"""The shared cache, as clients and metrics see it."""

import random

import pytest
from harness import BUNDLED, HYBRID, PATIENCE, Server, endless, eventually, request, user


def random_prompt(seed, length):
    return random.Random(seed).choices(range(3, 2048), k=length)


def test_concurrent_requests_compute_a_cold_prefix_once(server):
    prefix, tail, reply = random_prompt("prefix", 1024), 5, 4
    prompts = [{"ids": prefix + random_prompt(index, tail)} for index in range(16)]
    names = "computed_tokens", "prefix_cache_queries", "prefix_cache_hits", "prompt_tokens_cached"
    eventually(server.is_idle)
    before = [server.metric(f"{name}_total") for name in names]

    settings = {"max_tokens": reply, "ignore_eos": True, "logprobs": True}
    asked = [request(tokens=prompt, **settings) for prompt in prompts]
    calls = [server.stub.Generate.future(each, timeout=PATIENCE) for each in asked]
    replies = [call.result() for call in calls]

    computed, queries, hits, cached = (
        server.metric(f"{name}_total") - earlier
        for name, earlier in zip(names, before, strict=True)
    )
    # A reply's last token is never fed back.
    assert computed == 1024 + 16 * (tail + reply - 1)
    assert queries == 16 * (1024 + tail)
    assert hits == cached == sum(each.usage.cached_tokens for each in replies) == 15 * 1024
    alone = server.generate(tokens=prompts[-1], cache_salt="cold", **settings)
    assert alone.usage.cached_tokens == 0 and alone.choices == replies[-1].choices


def test_a_salt_keeps_callers_apart(server):
    prompt = {"ids": random_prompt("salt", 40)}
    replies = [server.generate(tokens=prompt, cache_salt=salt) for salt in ["a", "b", "", "a", ""]]
    assert [reply.usage.cached_tokens for reply in replies] == [0, 0, 0, 32, 32]
    assert all(reply.choices == replies[0].choices for reply in replies)


def test_generated_tokens_are_cached_too(server):
    prompt = random_prompt("turns", 10)
    first = server.choice(tokens={"ids": prompt}, max_tokens=40, ignore_eos=True)
    assert server.generate(tokens={"ids": [*prompt, *first.token_ids]}).usage.cached_tokens == 48


def test_the_int8_cache_holds_about_twice_the_tokens(server):
    def bytes_per_token(model):
        return model.kv_cache_bytes / model.kv_cache_tokens

    with Server(BUNDLED, "--kv-cache-dtype", "int8") as small:
        model = small.ready().model()
        assert bytes_per_token(server.model()) / bytes_per_token(model) > 1.8
        assert model.fingerprint != server.model().fingerprint
        cold, warm = (small.generate(chat=user("Tell me. " * 9), logprobs=True) for _ in range(2))
        assert warm.usage.cached_tokens > 0 and warm.choices == cold.choices


@pytest.fixture(scope="module")
def hybrid():
    with Server(HYBRID, "--max-running", 16) as running:
        yield running.ready()


def test_a_recurrent_model_goes_on_from_a_chats_first_turn(hybrid):
    # The tokenizer has a token for each byte.
    chat = user("".join(random.Random(0).choices("abcdefgh ", k=4000)))
    settings = {"max_tokens": 20, "ignore_eos": True, "logprobs": True}
    first = hybrid.generate(chat=chat, **settings)
    assert first.usage.prompt_tokens >= 4000 and hybrid.metric("state_snapshots")

    chat["messages"] += [{"role": "assistant", "content": first.choices[0].text}]
    chat["messages"] += user("Go on.")["messages"]
    before = hybrid.metric("computed_tokens_total")
    second = hybrid.generate(chat=chat, **settings)
    eventually(hybrid.is_idle)
    computed = hybrid.metric("computed_tokens_total") - before
    assert 0 < computed <= second.usage.prompt_tokens - first.usage.prompt_tokens + 256
    alone = hybrid.generate(chat=chat, cache_salt="cold", **settings)
    assert alone.usage.cached_tokens == 0 and alone.choices == second.choices


def test_a_recurrent_model_computes_a_cold_prefix_once(hybrid):
    def tokens(seed, length):
        return random.Random(seed).choices(range(256), k=length)

    prompts = [{"ids": tokens("prefix", 2000) + tokens(index, 30)} for index in range(16)]
    settings = {"max_tokens": 4, "ignore_eos": True, "logprobs": True}
    # Holds every slot until all sixteen have arrived.
    dam = hybrid.stub.Generate.future(endless(priority=-100))
    eventually(lambda: hybrid.metric("num_requests_running") == 16)
    asked = [request(tokens=prompt, **settings) for prompt in prompts]
    calls = [hybrid.stub.Generate.future(each, timeout=PATIENCE) for each in asked]
    eventually(lambda: hybrid.metric("num_tokens_waiting") >= 16 * 2030)
    dam.cancel()
    replies = [call.result() for call in calls]

    assert sorted(reply.usage.cached_tokens for reply in replies) == [0] + 15 * [2000]
    alone = hybrid.generate(tokens=prompts[-1], cache_salt="cold", **settings)
    assert alone.choices == replies[-1].choices
