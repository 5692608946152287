"""Anthropic's Messages API, through the anthropic package."""

import itertools
import json

import anthropic
import pytest
from agent_model import AGENT, ARGUMENTS, CITY, GREETING, PLAN, QUESTION, UNENFORCEABLE, WEATHER
from clients import post
from harness import PATIENCE, Server, user

TOOL = {"name": WEATHER["name"], "description": WEATHER["description"], "input_schema": CITY}
CLOCK = {"name": "get_time", "input_schema": {"type": "object", "additionalProperties": False}}
THINK = {"thinking": {"type": "adaptive"}}
USUAL = {"model": AGENT.name, "max_tokens": 100, "extra_body": {"seed": 1, "temperature": 0}}


def anthropic_client(server, key="unused"):
    return anthropic.Anthropic(
        base_url=f"http://{server.addresses['http']}",
        api_key=key,
        max_retries=0,
        timeout=PATIENCE,
        http_client=anthropic.DefaultHttpxClient(trust_env=False),
    )


@pytest.fixture(scope="module")
def client(agent):
    with anthropic_client(agent) as opened:
        yield opened


def ask(client, **fields):
    return client.messages.create(**USUAL | user(QUESTION) | fields)


def test_a_model_thinks_only_when_asked(client):
    message = ask(client)
    anthropic.types.Message.model_validate(message.to_dict())
    assert ([block.text for block in message.content], message.stop_reason) == (
        [GREETING],
        "end_turn",
    )
    assert [block.type for block in ask(client, **THINK).content] == ["thinking", "text"]


def test_events_come_in_order_and_join_to_the_whole(client):
    whole = ask(client, tools=[TOOL], **THINK)
    thinking, call = whole.content
    assert (thinking.thinking, call.input, whole.stop_reason) == (
        PLAN,
        {"city": "Paris"},
        "tool_use",
    )
    events = list(ask(client, tools=[TOOL], stream=True, **THINK))
    for event in events:
        type(event).model_validate(event.to_dict())
    names = (e.delta.type if e.type == "content_block_delta" else e.type for e in events)
    assert [name for name, _ in itertools.groupby(names)] == [
        "message_start",
        *("content_block_start", "thinking_delta", "signature_delta", "content_block_stop"),
        *("content_block_start", "input_json_delta", "content_block_stop"),
        *("message_delta", "message_stop"),
    ]
    with client.messages.stream(**USUAL, **user(QUESTION), **THINK, tools=[TOOL]) as stream:
        joined = stream.get_final_message()
    assert [b.model_dump() for b in joined.content] == [b.model_dump() for b in whole.content]
    assert (joined.stop_reason, joined.usage.output_tokens) == (
        "tool_use",
        whole.usage.output_tokens,
    )


def test_stop_reasons(client):
    message = ask(client, stop_sequences=["nothing", " there"])
    assert (message.stop_reason, message.stop_sequence) == ("stop_sequence", " there")
    assert message.content[0].text == "Hello"
    cut = ask(client, tools=[TOOL], max_tokens=ask(client, tools=[TOOL]).usage.output_tokens - 6)
    assert (cut.stop_reason, cut.content[0].input) == ("max_tokens", {})


def test_every_tool_choice(client):
    def choose(**choice):
        message = ask(client, tools=[TOOL, CLOCK], tool_choice=choice)
        return [block.name for block in message.content if block.type == "tool_use"]

    assert choose(type="none") == []
    assert choose(type="auto") == choose(type="any") == ["get_weather"]
    assert choose(type="tool", name="get_time", disable_parallel_tool_use=True) == ["get_time"]


def test_a_last_message_of_the_assistant_is_continued(agent, client):
    messages = [*user(QUESTION)["messages"], {"role": "assistant", "content": "Hello"}]
    chat = {"messages": messages, "continue_final_message": True, "reasoning_effort": "none"}
    count = client.messages.count_tokens(model=AGENT.name, messages=messages).input_tokens
    assert count == post(agent, chat, "/tokenize")[1]["count"]


def test_blocks_make_the_prompt_that_openais_messages_make(agent, client):
    call = {"type": "tool_use", "id": "a", "name": "get_weather", "input": {"city": "Paris"}}
    thinking = {"type": "thinking", "thinking": PLAN, "signature": "any"}
    result = {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "text", "text": "9"}]}
    blocks = {
        "system": [
            {"type": "text", "text": "x-anthropic-billing-header: cch=1;"},
            {"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}},
        ],
        "messages": [
            {"role": "user", "content": QUESTION},
            {"role": "assistant", "content": [thinking, call]},
            {"role": "user", "content": [result]},
        ],
        "tools": [{"type": "web_search_20250305", "name": "web_search"}, TOOL],
    }
    function = {"name": "get_weather", "arguments": ARGUMENTS}
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": QUESTION},
        {"role": "assistant", "reasoning": PLAN, "tool_calls": [{"id": "a", "function": function}]},
        {"role": "tool", "tool_call_id": "a", "content": "9"},
    ]
    chat = {"messages": messages, "tools": [{"function": WEATHER}], "max_tokens": 1}
    tokens = post(agent, chat, "/v1/chat/completions")[1]["usage"]["prompt_tokens"]
    assert (
        client.beta.messages.count_tokens(model=AGENT.name, **blocks, **THINK).input_tokens
        == tokens
    )
    for usage in (
        ask(client, **blocks, **THINK).usage,
        next(iter(ask(client, **blocks, **THINK, stream=True))).message.usage,
    ):
        assert usage.input_tokens + usage.cache_read_input_tokens == tokens
        # The cache holds whole pages of 16 tokens, and only equal tokens hit it.
        assert usage.input_tokens <= 16


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"messages": []}, "messages must have"),
        (user([{"type": "image"}]), "messages[0].content[0].type"),
        (user("\N{SNOWMAN}" * 20_000), "prompt is too long"),
        ({"stop_sequences": [""]}, "stop_sequences"),
        ({"tool_choice": {"type": "all"}}, "tool_choice.type"),
        ({"tools": [TOOL | {"input_schema": UNENFORCEABLE, "strict": True}]}, "tools[0].input_s"),
        ({"output_config": {"format": {"schema": UNENFORCEABLE}}}, "output_config.format.schema"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_error_names_the_field_as_it_was_sent(client, fields, words):
    with pytest.raises(anthropic.BadRequestError) as caught:
        ask(client, stream=True, **fields)
    body = caught.value.body
    assert (body["type"], body["error"]["type"]) == ("error", "invalid_request_error")
    assert body["error"]["message"].startswith(words)


def test_a_stream_that_breaks_ends_with_an_error():
    with Server(AGENT, "--drain-timeout", 0) as server, anthropic_client(server.ready()) as client:
        events = ask(client, stream=True, max_tokens=30_000, extra_body={"ignore_eos": True})
        server.terminate()
        with pytest.raises(anthropic.APIStatusError, match="overloaded_error"):
            list(events)


def test_a_refusal_that_comes_before_the_body_is_read_is_in_anthropics_form(agent, client):
    with pytest.raises(anthropic.APIStatusError) as caught:
        ask(client, **user("a" * (5 << 20)))
    assert (caught.value.body["type"], caught.value.body["error"]["type"]) == (
        "error",
        "request_too_large",
    )
    for headers, kind in ({}, "invalid_request_error"), ({"Origin": "null"}, "permission_error"):
        body = json.loads(agent.get("/v1/messages", headers=headers)[1])
        assert (body["type"], body["error"]["type"]) == ("error", kind)


def test_a_result_that_is_an_error_says_so(client):
    def counted(**fields):
        call = {"type": "tool_use", "id": "a", "name": "get_time", "input": {}}
        result = {"type": "tool_result", "tool_use_id": "a"} | fields
        messages = [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
        return client.messages.count_tokens(model=AGENT.name, messages=messages).input_tokens

    said = counted(content="Error: no clock")
    assert counted(content="no clock", is_error=True) == said > counted(content="no clock")
    assert counted(content="Error: no clock", is_error=True) == said


def test_keys():
    with Server(AGENT, "--api-key", "sk-right") as server:
        with anthropic_client(server.ready(), "sk-right") as client:
            assert ask(client).content[0].text == GREETING
        assert server.metric("requests_total", protocol="anthropic", status="OK") == 1
        with (
            anthropic_client(server) as client,
            pytest.raises(anthropic.AuthenticationError) as bad,
        ):
            ask(client)
        assert bad.value.body["type"] == "error"
        for path in "/v1/messages", "/v1/messages/count_tokens", "/v1/responses", "/tokenize":
            for key, status in ("sk-wrong", 401), ("sk-right", 400):
                assert server.get(path, method="POST", headers={"x-api-key": key})[0] == status
