"""OpenAI's Responses API."""

import itertools
import json

import openai
import pytest
from agent_model import AGENT, ARGUMENTS, CLOCK, GREETING, PLAN, QUESTION, UNENFORCEABLE, WEATHER
from clients import openai_client, post
from harness import Server, user
from openai.types.responses import Response

TOOL = {"type": "function"} | WEATHER
USUAL = {"model": AGENT.name, "input": QUESTION, "temperature": 0, "extra_body": {"seed": 1}}


@pytest.fixture(scope="module")
def client(agent):
    with openai_client(agent) as opened:
        yield opened


def respond(client, **fields):
    return client.responses.create(**USUAL | fields)


def without_ids(response):
    return [item.to_dict() | {"id": None} for item in response.output]


def test_a_response(agent, client):
    response = respond(client, tools=[TOOL], instructions="Be brief.", store=True)
    Response.model_validate(response.to_dict())
    reasoning, call = response.output
    assert (response.status, response.instructions) == ("completed", "Be brief.")
    assert (reasoning.content[0].text, call.name, call.arguments) == (PLAN, TOOL["name"], ARGUMENTS)
    usage = respond(client).usage
    native = agent.generate(chat=user(QUESTION), max_tokens=100).usage
    assert usage.input_tokens == native.prompt_tokens
    assert usage.output_tokens == native.completion_tokens
    assert usage.output_tokens_details.reasoning_tokens == native.reasoning_tokens > 0


def item_events(*pieces):
    return ["output_item.added", *pieces, "output_item.done"]


def text_events(name):
    return item_events("content_part.added", f"{name}.delta", f"{name}.done", "content_part.done")


@pytest.mark.parametrize(
    ("tools", "last_item", "text"),
    [
        ([], text_events("output_text"), GREETING),
        (
            [TOOL],
            item_events("function_call_arguments.delta", "function_call_arguments.done"),
            ARGUMENTS,
        ),
    ],
    ids=["message", "call"],
)
def test_events_come_in_order(client, tools, last_item, text):
    events = list(respond(client, tools=tools, stream=True))
    for event in events:
        type(event).model_validate(event.to_dict())
    assert [event.sequence_number for event in events] == list(range(len(events)))
    types = [name for name, _ in itertools.groupby(e.type.partition(".")[2] for e in events)]
    reasoning = text_events("reasoning_text")
    assert types == ["created", "in_progress", *reasoning, *last_item, "completed"]
    assert "".join(e.delta for e in events if "delta" in e.type and e.output_index == 1) == text
    final = events[-1].response
    assert [e.item for e in events if e.type == "response.output_item.done"] == final.output
    assert without_ids(final) == without_ids(respond(client, tools=tools))


def test_a_cut_response_is_incomplete(client):
    *_, last = respond(client, max_output_tokens=3, stream=True)
    assert last.type == "response.incomplete"
    for response in last.response, respond(client, max_output_tokens=3):
        assert response.status == response.output[-1].status == "incomplete"
        assert response.incomplete_details.reason == "max_output_tokens"


def test_a_stream_that_breaks_ends_with_a_failed_response():
    with Server(AGENT, "--drain-timeout", 0) as server, openai_client(server.ready()) as client:
        events = respond(client, stream=True, extra_body={"ignore_eos": True})
        server.terminate()
        *_, last = events
    assert (last.type, last.response.error.code) == ("response.failed", "server_error")


def test_hosted_tools_are_left_out_and_a_namespace_is_offered(client):
    space = {"type": "namespace", "name": "sky", "description": "", "tools": [TOOL]}
    tools = [{"type": "web_search"}, space]
    call = respond(client, tools=tools, include=["reasoning.encrypted_content"]).output[-1]
    assert (call.namespace, call.name, call.arguments) == ("sky", "get_weather", ARGUMENTS)


def test_a_custom_tool_takes_a_text(client):
    grammar = {"type": "grammar", "syntax": "regex", "definition": "[A-Z][a-z]+"}
    custom = {"type": "custom", "name": "get_weather", "format": grammar}
    asked = {"tools": [custom], "tool_choice": {"type": "custom", "name": "get_weather"}}
    events = list(respond(client, **asked, stream=True, max_output_tokens=200))
    for event in events:
        type(event).model_validate(event.to_dict())
    *_, call = events[-1].response.output
    assert (call.type, call.name, call.status) == ("custom_tool_call", "get_weather", "completed")
    pieces = [e.delta for e in events if e.type == "response.custom_tool_call_input.delta"]
    assert "".join(pieces) == call.input != ""

    def prompt_tokens(call, output_type):
        items = [call, {"type": output_type, "call_id": call["call_id"], "output": "9"}]
        return respond(client, input=items, max_output_tokens=1).usage.input_tokens

    function = {"type": "function_call", "arguments": json.dumps({"input": call.input})}
    assert prompt_tokens(call.to_dict(), "custom_tool_call_output") == prompt_tokens(
        call.to_dict() | function, "function_call_output"
    )


def test_a_custom_tools_input_survives_a_cut(client):
    custom = {"type": "custom", "name": "get_weather"}
    # So hot that the model writes at random, and does not end its string.
    asked = {"tools": [custom], "tool_choice": custom, "max_output_tokens": 60}
    asked["extra_body"] = {
        "seed": 1,
        "temperature": 100,
        "chat_template_kwargs": {"enable_thinking": False},
    }
    events = list(respond(client, **asked, stream=True))
    *_, call = events[-1].response.output
    pieces = [e.delta for e in events if e.type == "response.custom_tool_call_input.delta"]
    assert (call.type, call.status) == ("custom_tool_call", "incomplete")
    assert "".join(pieces) == call.input == respond(client, **asked).output[-1].input != ""


def test_logprobs_are_those_of_a_chat(client):
    chat = client.chat.completions.create(
        model=AGENT.name, **user(QUESTION), temperature=0, logprobs=True, top_logprobs=2
    )
    wanted = [entry.to_dict() for entry in chat.choices[0].logprobs.content]
    events = list(respond(client, top_logprobs=2, stream=True))
    for response in events[-1].response, respond(client, top_logprobs=2):
        assert response.output[-1].content[0].to_dict()["logprobs"] == wanted
    deltas = [e.to_dict() for e in events if e.type == "response.output_text.delta"]
    streamed = [entry for delta in deltas for entry in delta["logprobs"]]
    assert streamed in (wanted, wanted[:-1])  # The last token has no text.
    included = respond(client, include=["message.output_text.logprobs"])
    assert len(included.output[-1].content[0].logprobs) == len(wanted)


def test_a_named_tool(client):
    clock = {"type": "function"} | CLOCK
    allowed = {"type": "allowed_tools", "mode": "required", "tools": [clock]}
    for choice in clock, allowed:
        call = respond(client, tools=[TOOL, clock], tool_choice=choice).output[-1]
        assert (call.name, call.arguments) == ("get_time", "{}")


def test_items_make_the_prompt_that_messages_make(agent):
    function = {"name": "get_weather", "arguments": ARGUMENTS}
    items = [
        {"role": "user", "content": [{"type": "input_text", "text": QUESTION}]},
        {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": PLAN}]},
        {
            "type": "message",
            "role": "assistant",
            "content": [{"type": "output_text", "text": "So"}],
        },
        *({"type": "function_call", "call_id": each} | function for each in "ab"),
        *({"type": "function_call_output", "call_id": each, "output": each} for each in "ab"),
    ]
    calls = [{"id": each, "function": function} for each in "ab"]
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": QUESTION},
        {"role": "assistant", "reasoning": PLAN, "content": "So", "tool_calls": calls},
        *({"role": "tool", "tool_call_id": each, "content": each} for each in "ab"),
    ]
    chat = {"messages": messages, "tools": [{"function": WEATHER}], "max_tokens": 1}
    tokens = post(agent, chat, "/v1/chat/completions")[1]["usage"]["prompt_tokens"]
    body = {"instructions": "Be brief.", "input": items, "tools": [TOOL], "max_output_tokens": 1}
    usage = post(agent, body, "/v1/responses")[1]["usage"]
    assert usage["input_tokens"] == tokens
    # The cache holds whole pages of 16 tokens, and only equal tokens hit it.
    assert usage["input_tokens_details"]["cached_tokens"] >= tokens - 16


BAD_CALL = {"type": "function_call", "call_id": "1", "name": "f", "arguments": json.dumps([])}
STRICT = TOOL | {"parameters": UNENFORCEABLE, "strict": True}


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"input": None}, "input"),
        ({"input": []}, "input"),
        ({"input": [{"type": "item_reference", "id": "1"}]}, "input[0].type"),
        ({"input": [{"role": "user", "content": [{"type": "input_image"}]}]}, "input[0].content"),
        ({"instructions": "Hi", "input": [BAD_CALL]}, "input[0].arguments"),
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
        ({"conversation": "conv_1"}, "conversation"),
        ({"background": True}, "background"),
        ({"top_logprobs": 1, "tools": [TOOL]}, "top_logprobs"),
        ({"max_output_tokens": -1}, "max_output_tokens"),
        ({"reasoning": {"effort": "some"}}, "reasoning.effort"),
        ({"tools": [{"type": "web_search"}, STRICT]}, "tools[1].parameters"),
        ({"text": {"format": {"type": "json_schema", "schema": UNENFORCEABLE}}}, "text.format"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_error_names_the_field_as_it_was_sent(client, fields, param):
    with pytest.raises(openai.BadRequestError) as caught:
        respond(client, stream=True, **fields)
    assert caught.value.param.startswith(param)
