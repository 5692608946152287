"""Tools, reasoning and structured output in the native API, Chat Completions and KServe."""

import json
import re

import pytest
from agent_model import (
    AGENT,
    ARGUMENTS,
    CITY,
    CLOCK,
    GREETING,
    PLAN,
    QUESTION,
    REPORT,
    UNENFORCEABLE,
    WEATHER,
)
from clients import MODEL, PROMPT, openai_client, post, tensors, triton_client
from harness import failure, join, pb, request, resumed, user, weft
from openai.types.chat import ChatCompletion, ChatCompletionChunk

CHAT = "/v1/chat/completions"
ASKED = user(QUESTION)
NATIVE = ASKED | {"tools": [WEATHER | {"parameters": json.dumps(CITY)}]}


def functions(*described):
    return [{"type": "function", "function": function} for function in described]


def named(name):
    return {"type": "function", "function": {"name": name}}


def schema_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}


@pytest.fixture(scope="module")
def client(agent):
    with openai_client(agent) as opened:
        yield opened


def chat(client, **fields):
    usual = {"model": AGENT.name, "temperature": 0, "seed": 1, "max_tokens": 100}
    return client.chat.completions.create(**usual | ASKED | {"tools": functions(WEATHER)} | fields)


def calls(choice):
    return [(call.function.name, call.function.arguments) for call in choice.message.tool_calls]


def test_a_native_call_and_its_result(agent):
    asked = request(chat=NATIVE, max_tokens=100, sampling={"seed": 1})
    reply = agent.stub.Generate(asked)
    (choice,) = reply.choices
    (call,) = choice.tool_calls
    assert (choice.reasoning, choice.text) == (PLAN, "")
    assert (call.name, call.arguments) == ("get_weather", ARGUMENTS)
    assert choice.finish_reason == pb.FINISH_REASON_TOOL_CALLS
    assert 0 < reply.usage.reasoning_tokens < reply.usage.completion_tokens
    assert join(agent.stub.GenerateStream(asked)).choices == reply.choices

    asked.chat.messages.add(role="assistant", reasoning=choice.reasoning, tool_calls=[call])
    asked.chat.messages.add(role="tool", tool_call_id=call.id, content="sunny")
    (choice,) = agent.stub.Generate(asked).choices
    assert (choice.text, choice.finish_reason) == (REPORT, pb.FINISH_REASON_STOP)


def test_a_call_resumes_at_any_token(agent):
    asked = request(chat=NATIVE, max_tokens=100, sampling={"seed": 1})
    whole = agent.stub.Generate(asked)
    (wanted,) = whole.choices
    for count in range(1, len(wanted.token_ids)):
        start = pb.GenerateResponse()
        start.CopyFrom(whole)
        del start.choices[0].token_ids[count:]
        (rest,) = agent.stub.Generate(resumed(asked, [start])).choices
        assert rest.token_ids == wanted.token_ids[count:]
        assert rest.finish_reason == pb.FINISH_REASON_TOOL_CALLS
        assert all(ARGUMENTS.endswith(call.arguments) for call in rest.tool_calls)


def test_native_choices_of_tools(agent):
    def choose(**tool_choice):
        tools = {"tools": [*NATIVE["tools"], CLOCK], "parallel_tool_calls": False}
        reply = agent.choice(chat=ASKED | tools | {"tool_choice": tool_choice}, max_tokens=100)
        return [call.name for call in reply.tool_calls]

    assert choose(mode="MODE_NONE") == []
    assert choose(mode="MODE_REQUIRED", names=["get_time"]) == ["get_time"]
    assert "chat.tool_choice.mode is 9" in failure(lambda: choose(mode=9))[1]


def test_the_command_line_keeps_reasoning_out_of_a_pipe(agent):
    result = weft("generate", "--chat", "Hi", "--temperature", 0, "--address", agent.address)
    assert result.stdout == GREETING + "\n"
    assert result.stderr.strip() == agent.choice(chat=user("Hi"), max_tokens=100).reasoning != ""


def test_a_call(client):
    reply = chat(client)
    ChatCompletion.model_validate(reply.to_dict())
    (choice,) = reply.choices
    assert (choice.message.content, choice.message.reasoning) == (None, PLAN)
    assert (calls(choice), choice.finish_reason) == ([("get_weather", ARGUMENTS)], "tool_calls")
    assert reply.usage.completion_tokens_details.reasoning_tokens > 0
    assert chat(client).choices == reply.choices


def test_each_streamed_choice_counts_its_calls_from_zero_and_names_them_once(client):
    chunks = list(chat(client, n=2, stream=True))
    for chunk in chunks:
        ChatCompletionChunk.model_validate(chunk.to_dict())
    for whole in chat(client, n=2).choices:
        deltas = [c.choices[0].delta for c in chunks if c.choices[0].index == whole.index]
        first, *rest = entries = [entry for delta in deltas for entry in delta.tool_calls or []]
        assert {entry.index for entry in entries} == {0}
        assert (first.id, first.function.name) == (whole.message.tool_calls[0].id, "get_weather")
        assert not any(entry.id or entry.function.name for entry in rest)
        assert "".join(entry.function.arguments for entry in entries) == ARGUMENTS
        assert "".join(getattr(delta, "reasoning", "") for delta in deltas) == PLAN


def test_a_cut_call_ends_with_length(client):
    most = chat(client).usage.completion_tokens - 6
    (choice,) = chat(client, max_tokens=most).choices
    ((_, arguments),) = calls(choice)
    assert choice.finish_reason == "length"
    assert ARGUMENTS.startswith(arguments) and arguments != ARGUMENTS
    *_, last = chat(client, max_tokens=most, stream=True)
    assert last.choices[0].finish_reason == "length"


def test_every_tool_choice(client):
    def choose(tool_choice):
        return chat(client, tools=functions(WEATHER, CLOCK), tool_choice=tool_choice).choices[0]

    assert choose("none").message.tool_calls is None
    assert calls(choose("required")) == calls(choose("auto")) == [("get_weather", ARGUMENTS)]
    choice = choose(named("get_time"))
    assert (calls(choice), choice.finish_reason) == ([("get_time", "{}")], "stop")
    allowed = {"mode": "required", "tools": [named("get_time")]}
    choice = choose({"type": "allowed_tools", "allowed_tools": allowed})
    assert (calls(choice), choice.finish_reason) == ([("get_time", "{}")], "tool_calls")


def test_parallel_calls_can_be_turned_off(client):
    eager = {"tools": functions(CLOCK), "extra_body": {"min_tokens": 100}}
    assert len(calls(chat(client, **eager).choices[0])) > 1
    assert len(calls(chat(client, **eager, parallel_tool_calls=False).choices[0])) == 1


def test_a_tool_that_is_not_strict_may_have_any_schema(client):
    tools = functions(WEATHER | {"parameters": UNENFORCEABLE})
    assert calls(chat(client, tools=tools).choices[0]) == [("get_weather", ARGUMENTS)]


def test_tools_beside_a_format_give_a_call_or_an_answer_that_fits(client):
    (first,) = chat(client, response_format=schema_format(CITY)).choices
    result = {"role": "tool", "tool_call_id": first.message.tool_calls[0].id, "content": "sunny"}
    messages = [*ASKED["messages"], first.message, result]
    (second,) = chat(client, messages=messages, response_format=schema_format(CITY)).choices
    assert json.loads(second.message.content) == {"city": "Paris"}


def test_tokenize_shows_what_the_model_is_given(agent):
    call = {"id": "1", "function": {"name": "get_weather", "arguments": '{"z":1,"a":2}'}}
    past = {"role": "assistant", "content": None, "reasoning": "Hm.", "tool_calls": [call]}
    result = {"role": "tool", "tool_call_id": "1", "content": [{"type": "text", "text": "sunny"}]}
    body = {"messages": [*ASKED["messages"], past, result], "tools": functions(WEATHER)}
    reply = post(agent, body, "/tokenize")[1]
    assert (
        reply["count"] == post(agent, body | {"max_tokens": 1}, CHAT)[1]["usage"]["prompt_tokens"]
    )
    assert post(agent, {"tokens": reply["tokens"]}, "/detokenize")[1]["prompt"] == (
        f"<|im_start|>user\n{QUESTION}\n<tools>{json.dumps(body['tools'])}</tools><|im_end|>\n"
        "<|im_start|>assistant\n<think>\nHm.\n</think>\n\n<tool_call>\n"
        '{"name": "get_weather", "arguments": {"z": 1, "a": 2}}\n</tool_call><|im_end|>\n'
        "<|im_start|>tool\n<tool_response>sunny</tool_response><|im_end|>\n<|im_start|>assistant\n"
    )


def test_tokenizing_a_prompt(server):
    ids = list(server.stub.Tokenize(pb.TokenizeRequest(text=PROMPT)).token_ids)
    wanted = {"count": len(ids), "max_model_len": 2048, "tokens": ids, "token_strs": None}
    assert post(server, {"model": MODEL, "prompt": PROMPT}, "/tokenize") == (200, wanted)
    assert post(server, {"model": "other", "prompt": PROMPT}, "/tokenize")[0] == 404
    assert post(server, {}, "/tokenize")[1]["error"]["param"] == "prompt"
    assert post(server, {"tokens": [1, -1]}, "/detokenize")[1]["error"]["param"] == "tokens[1]"


def test_tokenizing_with_no_bos_and_with_the_text_of_each_token(server):
    def tokenize(**fields):
        return post(server, {"prompt": "Hi \N{SNOWMAN}"} | fields, "/tokenize")[1]

    bare = tokenize(add_special_tokens=False, return_token_strs=True)
    assert bare["tokens"] == tokenize()["tokens"][1:]
    assert "".join(bare["token_strs"]).strip() == r"Hi bytes:\xe2bytes:\x98bytes:\x83"
    assert len(bare["token_strs"]) == bare["count"]


SHORT = {"type": "array", "items": {"type": "boolean"}, "minItems": 2, "maxItems": 2}


@pytest.mark.parametrize(
    ("outputs", "native", "form"),
    [
        ({"json": SHORT}, {"json_schema": json.dumps(SHORT)}, r"\[(\s*(true|false)\s*,?){2}\]"),
        ({"json_object": True}, {"json_object": True}, r"(?s)\{.*"),
        ({"regex": "[0-9]{3}"}, {"regex": "[0-9]{3}"}, "[0-9]{3}"),
        ({"choice": ["yes", "no"]}, {"choices": {"values": ["yes", "no"]}}, "yes|no"),
        ({"grammar": 'root ::= "a" [x-z]'}, {"grammar": 'root ::= "a" [x-z]'}, "a[x-z]"),
    ],
    ids=["json", "json_object", "regex", "choice", "grammar"],
)
def test_a_constraint_gives_the_same_text_on_each_protocol(server, outputs, native, form):
    text = server.choice(constraint=native, max_tokens=40).text
    assert re.fullmatch(form, text)
    settings = {"temperature": 0, "max_tokens": 40, "structured_outputs": outputs}
    assert post(server, {"prompt": PROMPT} | settings)[1]["choices"][0]["text"] == text
    with triton_client(server) as triton:
        for spelled in outputs, json.dumps(outputs):
            parameters = settings | {"structured_outputs": spelled}
            result = triton.infer(MODEL, tensors(text_input=PROMPT, sampling_parameters=parameters))
            assert result.as_numpy("text_output")[0].decode() == PROMPT + text


def past_call(arguments):
    call = {"id": "1", "function": {"name": "f", "arguments": arguments}}
    return {"messages": [{"role": "assistant", "tool_calls": [call]}]}


@pytest.mark.parametrize(
    ("body", "param"),
    [
        ({"tools": [{"type": "function"}]}, "tools[0].function"),
        ({"tools": [{"type": "custom"}]}, "tools[0].type"),
        ({"tools": functions(CLOCK, CLOCK)}, "tools[1].function.name"),
        (
            {"tools": functions(WEATHER | {"parameters": UNENFORCEABLE, "strict": True})},
            "tools[0].function.parameters",
        ),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"tool_choice": "always"}, "tool_choice"),
        ({"tools": functions(CLOCK), "tool_choice": named("other")}, "tool_choice"),
        ({"functions": [CLOCK]}, "functions"),
        (past_call("{"), "messages[0].tool_calls[0].function.arguments"),
        ({"response_format": {"type": "yaml"}}, "response_format.type"),
        ({"response_format": {"type": "json_schema"}}, "response_format.json_schema.schema"),
        ({"response_format": schema_format(UNENFORCEABLE)}, "response_format.json_schema.schema"),
        ({"structured_outputs": {"regex": "("}}, "structured_outputs.regex"),
        ({"structured_outputs": {"choice": []}}, "structured_outputs.choice"),
        ({"structured_outputs": {"regex": "a", "choice": ["a"]}}, "structured_outputs.choice"),
        ({"structured_outputs": {"whitespace_pattern": " "}}, "structured_outputs.whitespace"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_error_names_the_field_as_it_was_sent(agent, body, param):
    status, reply = post(agent, ASKED | body, CHAT)
    assert status == 400 and reply["error"]["param"].startswith(param), reply
