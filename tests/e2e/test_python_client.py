"""The calls of the Python client, as installed from its wheel."""

import asyncio
import inspect
import json
import pickle
import re
from typing import Literal

import grpc
import pytest
from agent_model import ARGUMENTS, CLOCK, PLAN, QUESTION, REPORT, WEATHER
from certificates import issue
from harness import BUNDLED, PATIENCE, ROOT, Server, eventually, pb, user
from mock_server import mock_server
from pydantic import BaseModel

PROMPT = "The old man said"
ASKED = user(QUESTION)["messages"]
SAMPLED = {"temperature": 1, "seed": 5, "max_tokens": 24, "logprobs": True, "top_logprobs": 2}


class Verdict(BaseModel):
    answer: Literal["yes", "no"]


class get_weather(BaseModel):
    """Tells the weather."""

    city: str


@pytest.fixture
def client(weft, server):
    with weft.Client(server.address, timeout=PATIENCE) as opened:
        yield opened


@pytest.fixture
def agent_client(weft, agent):
    with weft.Client(agent.address, timeout=PATIENCE) as opened:
        yield opened


def pairs(logprobs):
    return [(entry.token_id, entry.logprob, pairs(entry.top)) for entry in logprobs]


def test_a_reply_is_what_the_server_gives(client, server):
    settings = {"max_tokens": 24, "n": 2, "logprobs": True, "top_logprobs": 2}
    reply = client.generate(PROMPT, temperature=1, seed=5, prompt_logprobs=True, **settings)
    raw = server.generate(temperature=1, sampling={"seed": 5}, prompt_logprobs=True, **settings)
    for ours, theirs in zip(reply.choices, raw.choices, strict=True):
        assert (ours.text, list(ours.token_ids)) == (theirs.text, theirs.token_ids)
        assert pairs(ours.logprobs) == pairs(theirs.logprobs) != []
    assert pairs(reply.prompt_logprobs) == pairs(raw.prompt_logprobs) != []
    assert (reply.seed, reply.fingerprint, reply.text) == (5, raw.fingerprint, raw.choices[0].text)
    assert reply.usage.completion_tokens == raw.usage.completion_tokens


def test_every_field_of_a_request_can_be_set(weft):
    call = weft.ToolCall("1", "f", "{}", index=1)
    message = {"role": "a", "content": "b", "name": "c", "reasoning": "d", "tool_calls": [call]}
    flags = "ignore_eos logprobs prompt_logprobs continue_final_message parallel_tool_calls"
    numbers = "max_tokens min_tokens n top_logprobs template_time priority temperature top_k top_p"
    numbers += " min_p seed repetition_penalty presence_penalty frequency_penalty"
    texts = "model request_id expected_fingerprint cache_salt regex"
    settings = dict.fromkeys(flags.split(), True) | dict.fromkeys(numbers.split(), 1)
    settings |= dict.fromkeys(texts.split(), "x")
    settings |= {"stop": ["x"], "stop_token_ids": [1], "resume_token_ids": [1]}
    settings |= {"logit_bias": {1: 2}, "reasoning_effort": "low", "tool_choice": "required"}
    settings |= {"tools": [WEATHER | {"strict": True}], "allowed_tools": ["x"]}
    with (
        mock_server() as mock,
        weft.Client(mock.address, retries=0) as client,
        pytest.raises(weft.UnavailableError),
    ):
        variables = {"z": 1, "a": 2}
        client.chat([message | {"tool_call_id": "1"}], template_variables=variables, **settings)
    (sent,) = mock.requests
    chat = sent.chat
    parts = sent, sent.sampling, chat, chat.messages[0], chat.tools[0], chat.tool_choice
    unset = {
        field.name
        for part in parts
        for field in set(part.DESCRIPTOR.fields) - {field for field, _ in part.ListFields()}
    }
    assert unset == {"text", "tokens", "template_variables"}
    assert chat.template_variables_json == '{"z": 1, "a": 2}'
    assert chat.tool_choice.mode == pb.ToolChoice.MODE_REQUIRED


def test_chunks_join_to_the_reply(client):
    with client.stream(ASKED, **SAMPLED) as stream:
        chunks = list(stream)
        reply = stream.reply()
    assert "".join(chunk.text for chunk in chunks) == reply.text != ""
    assert sum((chunk.logprobs for chunk in chunks), ()) == reply.logprobs
    assert reply == client.chat(ASKED, **SAMPLED)


def test_closing_a_stream_ends_the_work(client, server):
    with client.stream(PROMPT, temperature=1, seed=1, n=128, ignore_eos=True) as stream:
        request_id = next(stream).request_id
    assert server.await_event("request", id=request_id)["status"] == "CANCELLED"
    eventually(server.is_idle)
    with pytest.raises(ValueError, match="closed before its end"):
        stream.reply()


@pytest.mark.parametrize("tool", [WEATHER, get_weather], ids=["json", "pydantic"])
def test_a_call_and_its_result(agent_client, tool):
    settings = {"tools": [tool], "max_tokens": 100, "temperature": 0, "seed": 1, "logprobs": True}
    reply = agent_client.chat(ASKED, **settings)
    (call,) = reply.tool_calls
    assert (reply.reasoning, reply.finish_reason) == (PLAN, "tool_calls")
    assert (call.arguments, call.parse(get_weather).city) == (ARGUMENTS, "Paris")
    messages = [*ASKED, reply.message, call.result("sunny")]
    assert agent_client.chat(messages, **settings).text == REPORT
    shown = agent_client.detokenize(agent_client.tokenize(messages, tools=[tool]))
    assert shown.count("Tells the weather.") == 1 and PLAN in shown and ARGUMENTS in shown
    assert agent_client.rescore(reply).logprobs == reply.logprobs


def test_a_required_tool(agent_client):
    choice = {"tool_choice": "required", "allowed_tools": ["get_time"], "logprobs": True}
    reply = agent_client.chat(ASKED, tools=[WEATHER, CLOCK], temperature=0, max_tokens=99, **choice)
    assert reply.tool_calls[0].name == "get_time"
    assert agent_client.rescore(reply).logprobs == reply.logprobs


def test_a_schema_gives_a_parsed_result(weft, client):
    reply = client.chat(ASKED, schema=Verdict, **SAMPLED | {"max_tokens": 100})
    assert isinstance(reply.parsed, Verdict) and reply.parsed.model_dump() == json.loads(reply.text)
    assert client.rescore(reply).logprobs == reply.logprobs
    with pytest.raises(weft.ParseError, match="length"):
        _ = client.chat(ASKED, schema=Verdict, max_tokens=2).parsed


@pytest.mark.parametrize(
    ("constraint", "form"),
    [
        ({"json_schema": {"type": "boolean"}}, "true|false"),
        ({"json_object": True}, r"(?s)\{.*"),
        ({"regex": "[0-9]{3}"}, "[0-9]{3}"),
        ({"choices": ["yes", "no"]}, "yes|no"),
        ({"grammar": 'root ::= "a" [x-z]'}, "a[x-z]"),
    ],
)
def test_a_constraint(client, constraint, form):
    assert re.fullmatch(form, client.generate(PROMPT, **SAMPLED, **constraint).text)


@pytest.mark.parametrize("prompt", [PROMPT, [1, 20, 300], ASKED], ids=["text", "tokens", "chat"])
def test_scores_equal_the_sampled_logprobs(client, prompt):
    reply = pickle.loads(pickle.dumps(client.stream(prompt, n=2, **SAMPLED).reply()))
    for choice in reply.choices:
        score = client.rescore(reply, choice.index, top_logprobs=2)
        assert score.logprobs == choice.logprobs != ()
        assert score == client.score(prompt, choice.token_ids, top_logprobs=2)
        assert list(score.prompt_token_ids) == client.tokenize(prompt)
        assert score.total == pytest.approx(sum(entry.logprob for entry in choice.logprobs))


def test_rescoring_uses_the_time_and_the_messages_of_the_reply(weft, tmp_path):
    template = tmp_path / "dated.jinja"
    template.write_text(
        "{{ strftime_now('%Y') }}{% for m in messages %}{{ m.content }}{% endfor %}"
    )
    with (
        Server(BUNDLED, "--chat-template", template) as dated,
        weft.Client(dated.ready().address) as client,
    ):
        messages = list(ASKED)
        reply = client.chat(messages, template_time=0, **SAMPLED)
        messages.append(reply.message)
        assert client.rescore(reply).logprobs == reply.logprobs
        assert client.score(ASKED, reply.token_ids, top_logprobs=2).logprobs != reply.logprobs


@pytest.mark.parametrize("prompt", [PROMPT, ASKED], ids=["text", "chat"])
def test_scoring_a_text(client, prompt):
    text = " that it was" if prompt == PROMPT else "It was"
    score = client.score(prompt, text)
    assert b"".join(entry.bytes for entry in score.logprobs).decode() == text
    assert score == client.score(prompt, [entry.token_id for entry in score.logprobs])


def test_a_token_that_spans_prompt_and_continuation_is_scored(client):
    assert client.score("The old man sa", "id") == client.score("The old man", " said")


def test_the_async_client_gives_the_same(weft, client, server):
    # Made before there is a loop.
    other = weft.AsyncClient(server.address, timeout=PATIENCE)
    reply = client.chat(ASKED, **SAMPLED)

    async def compare():
        async with other:
            replies = await asyncio.gather(*(other.chat(ASKED, **SAMPLED) for _ in range(4)))
            assert replies == [reply] * 4
            assert await other.generate(PROMPT, **SAMPLED) == client.generate(PROMPT, **SAMPLED)
            assert await other.rescore(reply) == client.rescore(reply)
            assert await other.score(PROMPT, " no") == client.score(PROMPT, " no")
            tokens = await other.tokenize(PROMPT)
            assert await other.detokenize(tokens, skip_special_tokens=True) == PROMPT
            assert (await other.get_model()).fingerprint == server.model().fingerprint
            with pytest.raises(weft.NotFoundError):
                await other.get_model("other")
            async with other.stream(PROMPT, temperature=1, n=128, ignore_eos=True) as stream:
                request_id = (await anext(stream)).request_id
            assert server.await_event("request", id=request_id)["status"] == "CANCELLED"

    asyncio.run(compare())


def test_both_clients_take_the_same_arguments(weft):
    def arguments(kind):
        methods = inspect.getmembers(kind, inspect.isfunction)
        public = [(name, each) for name, each in methods if name == "__init__" or name[0] != "_"]
        return {name: inspect.signature(each).parameters for name, each in public}

    assert arguments(weft.Client) == arguments(weft.AsyncClient)


def test_adapter_calls_go_to_every_server(weft):
    with mock_server() as a, mock_server() as b, weft.Client([a.address, b.address]) as client:
        a.adapters["x"] = "old"
        with pytest.raises(weft.PreconditionError, match=f"in use.*succeeded at {b.address}"):
            client.load_adapter("x", "first")
        loaded = client.load_adapter("x", "second", replace=True)
        assert {at: each.rank for at, each in loaded.items()} == {a.address: 8, b.address: 8}
        assert a.adapters == b.adapters == {"x": "second"}
        client.unload_adapter("x")
        assert a.adapters == b.adapters == {}


def test_an_error_has_the_code_and_the_servers_words(weft, client):
    with pytest.raises(weft.InvalidRequestError, match="priority is 101") as caught:
        client.generate(PROMPT, priority=101)
    assert pickle.loads(pickle.dumps(caught.value)).code == grpc.StatusCode.INVALID_ARGUMENT
    with pytest.raises(weft.NotFoundError, match="other"):
        client.generate(PROMPT, model="other")


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda client: client.generate(PROMPT, max_token=1), "max_token"),
        (lambda client: client.generate(PROMPT, stop="end"), "stop"),
        (lambda client: client.generate(PROMPT, schema=Verdict, regex="a"), "schema and regex"),
        (lambda client: client.generate(PROMPT, schema={"type": "object"}), "json_schema"),
        (lambda client: client.generate(["a", "b"]), "list of str"),
        (lambda client: client.stream(PROMPT, tools=[CLOCK]), "tools"),
        (lambda client: client.chat(PROMPT), "list of messages"),
        (lambda client: client.chat([{"role": "user", "text": "Hi"}]), "0.text"),
        (lambda client: client.score([1], "a"), "token ids too"),
        (lambda client: client.score([], [1]), "no token"),
        (lambda client: client.score(PROMPT, "a", temperature=1), "temperature"),
        (lambda client: type(client)([]), "empty list"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_argument(client, call, words):
    with pytest.raises((TypeError, ValueError), match=words):
        call(client)


def test_mutual_tls_and_a_key(weft, tmp_path, monkeypatch):
    authority = issue(tmp_path / "ca", authority=True)
    theirs, ours = issue(tmp_path / "server", authority), issue(tmp_path / "client", authority)
    flags = "--tls-cert", theirs.cert, "--tls-key", theirs.key, "--tls-client-ca", authority.cert
    tls = weft.Tls(authority.cert, ours.cert, ours.key)
    monkeypatch.setenv("WEFT_API_KEY", "sesame")
    with Server(BUNDLED, *flags, env={"WEFT_API_KEY": "sesame"}) as secure:
        with weft.Client(secure.ready().address, tls=tls) as client:
            assert client.get_model().name == BUNDLED.name
        with (
            weft.Client(secure.address, tls=tls, api_key="barley") as client,
            pytest.raises(weft.AccessError),
        ):
            client.get_model()


def test_the_examples_in_the_manual(weft, agent, capsys):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    code = "\n".join(blocks).replace("weft.Client()", f"weft.Client({agent.address!r})")
    code = code.replace("weft.AsyncClient()", f"weft.AsyncClient({agent.address!r})")
    names = {"__name__": "manual"}
    exec(re.sub(r"127\.0\.0\.1:\d+", agent.address, code), names)
    names["client"].close()
    assert REPORT in capsys.readouterr().out
