"""vLLM's prompt_logprobs, against transformers and the native API."""

import pytest
from clients import post
from harness import TINY, Server, expected, user

CHAT = "/v1/chat/completions"


def test_they_are_those_of_transformers():
    known = expected(TINY)["scored"]
    ids = known["token_ids"][:40]
    with Server(TINY) as server:
        _, reply = post(server.ready(), {"prompt": ids, "max_tokens": 0, "prompt_logprobs": 2})
    first, *entries = reply["choices"][0]["prompt_logprobs"]
    assert first is None and len(entries) == len(ids) - 1
    for place, (token, entry) in enumerate(zip(ids[1:], entries, strict=True)):
        top = known["top_ids"][place]
        assert set(entry) == {str(one) for one in (token, *top[:2])}
        assert entry[str(token)]["logprob"] == pytest.approx(known["logprobs"][place], abs=0.01)
        assert [entry[str(one)]["rank"] for one in top[:2]] == [1, 2]
        rank = entry[str(token)]["rank"]
        assert rank == top.index(token) + 1 if token in top else rank > len(top)


def test_a_chat_has_them_beside_its_choices_with_their_own_count(server):
    body = user("How do you do?") | {"max_tokens": 3, "temperature": 0, "logprobs": True}
    native = server.generate(chat=user("How do you do?"), prompt_logprobs=True).prompt_logprobs
    for prompt_count, reply_count in ((0, 3), (4, 1)):
        asked = body | {"prompt_logprobs": prompt_count, "top_logprobs": reply_count}
        reply = post(server, asked, CHAT)[1]
        content = reply["choices"][0]["logprobs"]["content"]
        assert {len(token["top_logprobs"]) for token in content} == {reply_count}
        for entry, token in zip(reply["prompt_logprobs"][1:], native, strict=True):
            assert len(entry) == prompt_count + (token.rank > prompt_count)
            own = {"logprob": token.logprob, "rank": token.rank}
            assert entry[str(token.token_id)] == own | {"decoded_token": token.bytes.decode()}


def test_each_choice_of_a_list_has_those_of_its_prompt(server):
    body = {"prompt": [[1, 5], [1, 6, 7]], "n": 2, "max_tokens": 1, "prompt_logprobs": 0}
    choices = post(server, body)[1]["choices"]
    assert [list(choice["prompt_logprobs"][-1]) for choice in choices] == [["5"]] * 2 + [["7"]] * 2
    assert {choice["logprobs"] for choice in choices} == {None}


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        (CHAT, {"prompt_logprobs": 21}),
        (CHAT, {"prompt_logprobs": -1}),
        (CHAT, {"prompt_logprobs": 1, "stream": True}),
        ("/v1/messages", {"prompt_logprobs": 1, "max_tokens": 1}),
        ("/v1/completions", {"prompt_logprobs": 20, "n": 128, "prompt": [5] * 2000}),
    ],
)
def test_what_cannot_be_given_is_refused(server, path, fields):
    status, reply = post(server, ({} if "prompt" in fields else user("Hi")) | fields, path)
    assert status == 400 and "prompt_logprobs" in reply["error"]["message"]
