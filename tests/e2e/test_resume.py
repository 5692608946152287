"""Streams that outlive their server."""

import os
import select
import signal
import subprocess
from contextlib import contextmanager

import pytest
from harness import (
    BUNDLED,
    PATIENCE,
    Server,
    endless,
    environment,
    eventually,
    failure,
    join,
    program,
    request,
    resumed,
    user,
    weft,
)

# Hot enough to give stray bytes and split characters.
WILD = {"temperature": 5, "ignore_eos": True, "max_tokens": 60}


def assert_resumes_from_every_chunk(server, asked, chunks):
    whole = join(chunks)
    for count in range(1, len(chunks) + 1):
        rest = list(server.stub.GenerateStream(resumed(asked, chunks[:count])))
        assert rest[-1].usage.completion_tokens == whole.usage.completion_tokens
        if count < len(chunks):
            assert join(chunks[:count] + rest).choices == whole.choices
        else:
            (nothing,) = join(rest).choices
            assert (nothing.text, nothing.token_ids) == ("", [])
            assert nothing.finish_reason == whole.choices[0].finish_reason


def test_a_stream_resumes_from_every_chunk(server):
    penalties = {"repetition_penalty": 1.2, "frequency_penalty": 0.5}
    asked = request(chat=user("Hi"), logprobs=True, sampling=penalties, **WILD)
    assert_resumes_from_every_chunk(server, asked, list(server.stub.GenerateStream(asked)))


def test_merged_chunks_keep_text_and_tokens_aligned(server):
    asked = request(logprobs=True, top_logprobs=20, **(WILD | {"max_tokens": 400}))
    stream = server.stalling_stub().GenerateStream(asked)
    chunks = [next(stream)]
    eventually(server.is_idle)
    chunks += stream
    assert max(len(chunk.choices[0].token_ids) for chunk in chunks) > 4
    assert_resumes_from_every_chunk(server, asked, chunks)


def test_resuming_inside_a_stop_string_repeats_nothing(server):
    settings = WILD | {"sampling": {"seed": 3}}
    text = server.choice(**settings).text
    # One that ends the reply, and one that is held back for a while and then let go.
    settings |= {"stop": [text[-30:-5], text[10:40] + "\0"]}
    whole = server.choice(**settings)
    assert whole.text == text[:-30]
    for count in range(1, len(whole.token_ids)):
        rest = server.choice(resume_token_ids=whole.token_ids[:count], **settings)
        assert rest.token_ids == whole.token_ids[count:] and whole.text.endswith(rest.text)
    asked = request(**settings)
    assert_resumes_from_every_chunk(server, asked, list(server.stub.GenerateStream(asked)))


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"resume_token_ids": [5]}, "sampling.seed"),
        ({"resume_token_ids": [5], "sampling": {"seed": 1}, "n": 2}, "n is 2"),
        ({"resume_token_ids": [2048], "sampling": {"seed": 1}}, "resume_token_ids[0] is 2048"),
        ({"resume_token_ids": [5] * 17, "sampling": {"seed": 1}}, "limit is 16"),
        ({"priority": 101}, "priority is 101"),
        ({"cache_salt": "x" * 1025}, "cache_salt has 1025"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_field(server, fields, words):
    code, message = failure(lambda: server.generate(**fields))
    assert code == "INVALID_ARGUMENT" and words in message


# Both run to their full length. The first leaves the seed to the server.
GREEDY = "--temperature", 0, "--max-tokens", 300
SAMPLED = "--temperature", 100, "--max-tokens", 300, "--seed", 7


@contextmanager
def in_mid_stream(first, *arguments, stdin=b""):
    """A client whose reply has begun on `first`, and is held there. Gives its text so far too."""
    # Its steps are slow, with so many choices beside the client's.
    crowd = first.stub.GenerateStream(endless(priority=100))
    next(crowd)
    command = [program("weft"), *map(str, arguments)]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, env=environment(None), **pipes) as client:
        try:
            client.stdin.write(stdin)
            client.stdin.flush()
            assert select.select([client.stdout], [], [], PATIENCE)[0]
            begun = os.read(client.stdout.fileno(), 1 << 16)
            # These take every slot.
            hold = first.stub.GenerateStream(endless(priority=-100))
            next(hold)
            yield client, begun
        finally:
            client.kill()


def kill(server):
    server.process.send_signal(signal.SIGKILL)
    server.process.wait()


@pytest.mark.parametrize(
    ("command", "stop"),
    [(["generate", "It was"], kill), (["chat"], kill), (["generate", "It was"], Server.terminate)],
    ids=["generate", "chat", "drain"],
)
def test_a_client_outlives_its_server(server, command, stop):
    command = [*command, *SAMPLED]
    unbroken = weft(*command, "--address", server.address, stdin="Hi\n").stdout
    status = -signal.SIGKILL if stop is kill else 0
    with Server(BUNDLED, "--drain-timeout", 0, exit_code=status) as doomed:
        addresses = "--address", doomed.ready().address, "--address", server.address
        with in_mid_stream(doomed, *command, *addresses, stdin=b"Hi\n") as (client, begun):
            stop(doomed)
            rest, log = client.communicate(timeout=PATIENCE)
    assert client.returncode == 0 and f"going on at {server.address}" in log.decode()
    assert begun and rest and (begun + rest).decode() == unbroken


def test_a_client_passes_over_a_server_that_would_give_other_bits(server):
    with (
        Server(BUNDLED, exit_code=-signal.SIGKILL) as doomed,
        Server(BUNDLED, "--kv-cache-dtype", "bf16") as different,
    ):
        addresses = ",".join(each.ready().address for each in (doomed, different, server))
        with in_mid_stream(doomed, "generate", "Hi", *GREEDY, "--address", addresses) as (
            client,
            _,
        ):
            kill(doomed)
            client.communicate(timeout=PATIENCE)
        refused = different.await_event("request", status="FAILED_PRECONDITION")
        assert client.returncode == 0
        server.await_event("request", id=refused["id"], status="OK")

        result = weft("generate", "Hi", *GREEDY, "--address", f"{doomed.address},{server.address}")
        assert result.returncode == 0, "a server that is down at the start is passed over too"


def test_a_client_with_no_server_left_keeps_what_it_has_and_fails():
    with Server(BUNDLED, exit_code=-signal.SIGKILL) as doomed:
        addresses = "--address", f"{doomed.ready().address},{doomed.address}"
        with in_mid_stream(doomed, "generate", "Hi", *GREEDY, *addresses) as (client, begun):
            kill(doomed)
            _, log = client.communicate(timeout=PATIENCE)
    assert begun and client.returncode == 69 and doomed.address in log.decode()
