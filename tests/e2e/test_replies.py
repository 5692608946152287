"""The details of a reply, and the fields that shape a chat's prompt."""

import json

import pytest
from clients import MODEL, PROMPT, openai_client, post
from harness import BUNDLED, Server, failure, pb, user

CHAT = "/v1/chat/completions"
BOS = 1
FIRST_BYTE_TOKEN = 3


def tokenize(server, **prompt):
    return list(server.stub.Tokenize(pb.TokenizeRequest(**prompt)).token_ids)


def detokenize(server, ids):
    return server.stub.Detokenize(pb.DetokenizeRequest(token_ids=ids)).text


def test_a_special_token_can_be_a_stop_string(server):
    asked = {"prompt": PROMPT, "logit_bias": {BOS: 100}, "return_token_ids": True}
    (choice,) = post(server, asked | {"stop": ["<s>"]})[1]["choices"]
    assert (choice["token_ids"], choice["text"], choice["finish_reason"]) == ([BOS], "", "stop")
    assert post(server, asked)[1]["choices"][0]["finish_reason"] == "length"


def test_top_p_0_keeps_the_likeliest_token(server):
    greedy = server.choice()
    assert server.choice(temperature=2, sampling={"top_p": 0}) == greedy
    reply = post(server, {"prompt": PROMPT, "temperature": 2, "top_p": 0})[1]
    assert reply["choices"][0]["text"] == greedy.text


def test_the_sdks_stream_helper_joins_to_the_whole_reply(server):
    asked = user("Hello") | {"model": MODEL, "n": 3, "seed": 2, "max_tokens": 8, "logprobs": True}
    with openai_client(server) as client:
        whole = client.chat.completions.create(**asked)
        with client.chat.completions.stream(**asked) as stream:
            joined = stream.until_done().current_completion_snapshot
    for ours, theirs in zip(joined.choices, whole.choices, strict=True):
        assert ours.message.content == theirs.message.content
        assert ours.logprobs.content == theirs.logprobs.content


def test_a_chat_reply_loses_its_first_space_unless_it_continues_a_message(server):
    forced = {"logit_bias": {tokenize(server, text="the")[-1]: 100}, "max_tokens": 2}
    for more, wanted in ({}, "the the"), ({"continue_final_message": True}, " the the"):
        reply = post(server, user("Hello") | forced | more, CHAT)[1]
        assert reply["choices"][0]["message"]["content"] == wanted


def test_a_completion_takes_top_logprobs_as_a_chat_does(server):
    asked = {"prompt": "The old man said", "temperature": 0}
    as_count = post(server, asked | {"logprobs": 3})[1]["choices"]
    assert post(server, asked | {"logprobs": True, "top_logprobs": 3})[1]["choices"] == as_count


def test_another_servers_setting_passes_in_any_spelling_if_it_changes_nothing(server):
    neutral = {"typicalP": 1, "stopSequences": [], "text": "a", "formats": ["a"], "store": False}
    assert post(server, {"prompt": "The old man said"} | neutral)[0] == 200


def test_two_tokens_with_one_spelling_keep_their_own_logprobs(server):
    prompt = tokenize(server, text=PROMPT)
    top = server.choice(max_tokens=1, logprobs=True, top_logprobs=20).logprobs[0].top
    usual = next(entry for entry in top if len(entry.bytes) == 1 and entry.token_id > 258)
    twin = FIRST_BYTE_TOKEN + usual.bytes[0]
    asked = {"prompt": prompt, "max_tokens": 1, "logprobs": 20, "logit_bias": {twin: 100}}
    logprobs = post(server, asked)[1]["choices"][0]["logprobs"]
    (spelling,), (own,) = logprobs["tokens"], logprobs["token_logprobs"]
    (alternatives,) = logprobs["top_logprobs"]
    assert spelling == usual.bytes.decode() and alternatives[spelling] == own != usual.logprob
    assert alternatives[f"token_id:{usual.token_id}"] == usual.logprob


@pytest.mark.parametrize("stream", [False, True])
def test_return_token_ids_gives_the_prompts_too(server, stream):
    asked = {"model": MODEL, "max_tokens": 4, "stream": stream}
    asked["extra_body"] = {"return_token_ids": True}
    prompts = [PROMPT, "It was"]
    with openai_client(server) as client:
        reply = client.completions.create(prompt=prompts, **asked)
        choices = [choice for each in (reply if stream else [reply]) for choice in each.choices]
        reply = client.chat.completions.create(**user("Hello"), **asked)
        first, *_ = reply if stream else [reply]
    given = sorted((c.index, c.prompt_token_ids) for c in choices if hasattr(c, "prompt_token_ids"))
    assert given == [(index, tokenize(server, text=text)) for index, text in enumerate(prompts)]
    assert first.prompt_token_ids == tokenize(server, chat=user("Hello"))


@pytest.fixture(scope="module")
def showing(tmp_path_factory):
    """A server whose template writes out the variable that the first message names."""
    template = tmp_path_factory.mktemp("template") / "template"
    template.write_text(
        "{{ {'thinking': [reasoning_effort | default(none), enable_thinking | default(none)],"
        " 'messages': messages[1:], 'tools': tools, 'year': strftime_now('%Y')}"
        "[messages[0].content] | tojson }}"
    )
    with Server(BUNDLED, "--chat-template", template) as running:
        yield running.ready()


def shown_over_openai(server, body):
    reply = post(server, body | {"max_tokens": 1, "return_token_ids": True}, CHAT)[1]
    return detokenize(server, reply["prompt_token_ids"])


def shown_natively(server, chat):
    return detokenize(server, tokenize(server, chat=chat))


@pytest.mark.parametrize(("effort", "thinks"), [(None, None), ("none", False), ("high", True)])
def test_reasoning_effort_reaches_the_template(showing, effort, thinks):
    chat = user("thinking") | {"reasoning_effort": effort}
    wanted = json.dumps([effort, thinks])
    assert shown_over_openai(showing, chat) == shown_natively(showing, chat) == wanted


def test_a_messages_name_and_reasoning_reach_the_template(showing):
    turn = {"role": "assistant", "content": "Yes", "name": "Ann"}
    first = user("messages")["messages"]
    wanted = [turn | {"reasoning_content": "Hm", "thinking": "Hm"}]
    for name in "reasoning_content", "reasoning":
        shown = shown_over_openai(showing, {"messages": [*first, turn | {name: "Hm"}]})
        assert json.loads(shown) == wanted
    shown = shown_natively(showing, {"messages": [*first, turn | {"reasoning": "Hm"}]})
    assert json.loads(shown) == wanted


def test_variables_keep_the_order_of_their_keys(showing):
    variables = {"tools": [{"name": "tide", "description": "d", "size": 2}]}
    chat, wanted = user("tools"), json.dumps(variables["tools"])
    assert shown_over_openai(showing, chat | {"chat_template_kwargs": variables}) == wanted
    as_text = {"template_variables_json": json.dumps(variables)}
    assert shown_natively(showing, chat | as_text) == wanted
    as_struct = {"template_variables": variables}
    assert shown_natively(showing, chat | as_struct) == json.dumps(
        json.loads(wanted), sort_keys=True
    )
    assert "only one" in failure(lambda: shown_natively(showing, chat | as_text | as_struct))[1]


def test_template_time_and_the_fingerprint_repeat_a_chat(showing):
    asked = user("year") | {"template_time": 10**9, "max_tokens": 8}
    assert shown_over_openai(showing, asked) == '"2001"'
    first = post(showing, user("year") | {"max_tokens": 8}, CHAT)[1]
    asked |= {name: first[name] for name in ("seed", "template_time")}
    asked["expected_fingerprint"] = first["system_fingerprint"]
    assert post(showing, asked, CHAT)[1]["choices"] == first["choices"]
