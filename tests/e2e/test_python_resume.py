"""The Python client's streams outlive their server."""

import asyncio
import signal
import time

import grpc
import pytest
from agent_model import QUESTION, WEATHER
from harness import BUNDLED, PATIENCE, Server, join, pb, request, resumed, user
from mock_server import mock_server

PROMPT = "The old man said"
LONG = {"temperature": 1, "max_tokens": 1500, "ignore_eos": True}
SCORED = {"logprobs": True, "prompt_logprobs": True}


@pytest.fixture
def mock():
    with mock_server() as running:
        yield running


def unbroken(weft, server, prompt, **settings):
    with weft.Client(server.address, timeout=PATIENCE) as client:
        return client.stream(prompt, **settings).reply()


def assert_chunks_join_to(chunks, reply):
    assert sum((chunk.prompt_logprobs for chunk in chunks), ()) == reply.prompt_logprobs
    for whole in reply.choices:
        deltas = [each for chunk in chunks for each in chunk.choices if each.index == whole.index]
        assert "".join(delta.text for delta in deltas) == whole.text
        assert sum((delta.token_ids for delta in deltas), ()) == whole.token_ids
        assert [delta for delta in deltas if delta.finish_reason] == deltas[-1:]


def read_across(weft, addresses, midway, **settings):
    with weft.Client(addresses, timeout=PATIENCE) as client:
        stream = client.stream(PROMPT, **settings)
        chunks = [next(stream)]
        while not chunks[-1].choices:
            chunks.append(next(stream))
        midway()
        return [*chunks, *stream], stream.reply()


def read_across_async(weft, addresses, midway, **settings):
    async def read():
        async with weft.AsyncClient(addresses, timeout=PATIENCE) as client:
            stream = client.stream(PROMPT, **settings)
            chunks = [await anext(stream)]
            while not chunks[-1].choices:
                chunks.append(await anext(stream))
            midway()
            return chunks + [chunk async for chunk in stream], await stream.reply()

    return asyncio.run(read())


@pytest.mark.parametrize(
    ("read", "n"), [(read_across, 1), (read_across_async, 1), (read_across, 2)]
)
def test_a_stream_survives_kill_9(weft, server, read, n):
    settings = LONG | SCORED | {"n": n, "seed": 7}
    with Server(BUNDLED, exit_code=-signal.SIGKILL) as doomed:
        addresses = [doomed.ready().address, server.address]
        chunks, reply = read(weft, addresses, doomed.process.kill, **settings)
        assert not doomed.events("request"), "it finished before it was killed"
    server.await_event("request", id=reply.request_id, status="OK")
    assert reply == unbroken(weft, server, PROMPT, **settings)
    assert_chunks_join_to(chunks, reply)


def start_of(whole, kept):
    """A first chunk. `kept(field, name)` says how much of each field of a choice it holds."""
    chunk = pb.GenerateResponse()
    chunk.CopyFrom(whole)
    chunk.ClearField("usage")
    for choice in chunk.choices:
        choice.ClearField("finish_reason")
        for name in ("text", "reasoning"):
            setattr(choice, name, getattr(choice, name)[: kept(getattr(choice, name), name)])
        del choice.token_ids[kept(choice.token_ids, "token_ids") :]
        del choice.logprobs[len(choice.token_ids) :]
        for call in choice.tool_calls:
            call.arguments = call.arguments[: kept(call.arguments, "arguments")]
    return chunk


def tool_reply(weft, agent, mock, n):
    """The raw request that the client sends, the server's reply to it, and the client's."""
    settings = SCORED | {"tools": [WEATHER], "temperature": 0, "max_tokens": 100, "n": n}
    messages = user(QUESTION)["messages"]
    with weft.Client([mock.address, agent.address]) as client:
        wanted = client.chat(messages, seed=3, **settings)
    asked = mock.requests.pop()

    def read():
        # With no seed, the ids of the calls are right only if the client takes up the chunk's.
        with weft.Client([mock.address, agent.address], retries=0) as client:
            stream = client.stream(messages, **settings)
            assert_chunks_join_to(list(stream), wanted)
            assert stream.reply() == wanted

    assert wanted.reasoning and wanted.tool_calls
    return asked, agent.stub.Generate(asked), read


def test_a_call_resumes_after_any_token(weft, agent, mock):
    asked, whole, read = tool_reply(weft, agent, mock, n=1)
    for count in range(1, len(whole.choices[0].token_ids)):
        tokens = start_of(whole, lambda *_, count=count: count)
        (rest,) = agent.stub.Generate(resumed(asked, [tokens])).choices
        left = {"text": rest.text, "reasoning": rest.reasoning, "token_ids": rest.token_ids}
        left["arguments"] = "".join(call.arguments for call in rest.tool_calls)
        chunk = start_of(whole, lambda field, name, left=left: len(field) - len(left[name]))
        if rest.tool_calls and rest.tool_calls[0].name:
            del chunk.choices[0].tool_calls[:]
        mock.chunks = [chunk]
        read()


def test_several_choices_repeat_nothing(weft, agent, mock):
    _, whole, read = tool_reply(weft, agent, mock, n=3)
    chunk = start_of(whole, lambda field, _: len(field) // 2)
    chunk.choices[1].CopyFrom(whole.choices[1])
    del chunk.choices[2]
    mock.chunks = [chunk]
    read()


def test_a_break_among_the_prompts_logprobs(weft, agent, mock):
    _, whole, read = tool_reply(weft, agent, mock, n=1)
    chunk = start_of(whole, lambda *_: 0)
    del chunk.choices[:], chunk.prompt_logprobs[5:]
    mock.chunks = [chunk]
    read()


def test_the_next_request_is_pinned_to_the_first_chunk(weft, mock):
    origin = {"seed": 9, "template_time": 8, "fingerprint": "f", "request_id": "r"}
    mock.chunks = [pb.GenerateResponse(**origin, choices=[{"token_ids": [4, 5]}])]
    with mock_server() as second, weft.Client([mock.address, second.address]) as client:
        second.code = grpc.StatusCode.INTERNAL
        with pytest.raises(weft.WeftError, match="INTERNAL"):
            client.generate(PROMPT)
    (rest,) = second.requests
    assert (rest.sampling.seed, rest.template_time, rest.expected_fingerprint) == (9, 8, "f")
    assert (rest.request_id, rest.resume_token_ids) == ("r", [4, 5])


def test_a_server_with_another_fingerprint_does_not_go_on(weft, server, agent, mock):
    whole = join(server.stub.GenerateStream(request(text=PROMPT, sampling={"seed": 1}, n=2)))
    mock.chunks = [start_of(whole, lambda field, _: len(field) // 2)]
    settings = {"temperature": 0, "max_tokens": 16, "n": 2}
    with weft.Client([mock.address, agent.address, server.address]) as client:
        assert client.generate(PROMPT, **settings).text == whole.choices[0].text
    with (
        weft.Client([mock.address, agent.address], retries=1) as client,
        pytest.raises(weft.UnavailableError, match=f"{agent.address}: .*fingerprint"),
    ):
        client.generate(PROMPT, **settings)


def test_retries_are_bounded_and_honour_the_pushback(weft, mock, monkeypatch):
    pauses = []
    monkeypatch.setattr(time, "sleep", pauses.append)
    mock.code = grpc.StatusCode.RESOURCE_EXHAUSTED
    with weft.Client(mock.address, retries=2) as client:
        with pytest.raises(weft.InvalidRequestError):
            client.generate(PROMPT)
        assert len(mock.requests) == 1
        mock.trailers = [("grpc-retry-pushback-ms", "700000")]
        with pytest.raises(weft.OverloadedError):
            client.generate(PROMPT)
    assert len(mock.requests) == 4 and pauses.count(700) == 2
    with weft.Client(mock.address, timeout=PATIENCE) as client, pytest.raises(weft.DeadlineError):
        client.generate(PROMPT)


def test_a_client_stays_with_the_server_that_answered(weft, server, mock):
    with weft.Client([mock.address, server.address]) as client:
        for _ in range(2):
            client.generate(PROMPT, max_tokens=1)
    assert len(mock.requests) == 1
