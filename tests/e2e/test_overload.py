"""A full server: refusals, priority, deadlines, readers that stop, and stalls."""

import time

import grpc
import pytest
from harness import (
    BUNDLED,
    PATIENCE,
    TINY,
    Server,
    endless,
    eventually,
    failure,
    join,
    pb,
    request,
    retry_hint,
)


def refusal(call):
    with pytest.raises(grpc.RpcError) as caught:
        call()
    assert caught.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    return caught.value


def huge(**fields):
    """A request whose reply is more than the server holds for a client that does not read."""
    settings = {"temperature": 1, "n": 8, "max_tokens": 700, "ignore_eos": True, "logprobs": True}
    return request(**settings, sampling={"seed": 1}, template_time=0, **fields)


@pytest.mark.parametrize(
    ("flag", "words"), [("--max-queue", "100 requests"), ("--max-queue-tokens", "100 prompt")]
)
def test_a_full_queue_refuses_with_a_retry_hint(flag, words):
    with Server(BUNDLED, "--max-running", 1, flag, 100) as server:
        busy = server.ready().stub.GenerateStream(endless())
        next(busy)
        for call in server.generate, lambda: next(server.stub.GenerateStream(request())):
            error = refusal(call)
            assert words in error.details() and 0.5 <= retry_hint(error) <= 1.5
        # Refused before it is tokenized, which would show it to be too long.
        refusal(lambda: server.generate(text="word " * 5000))
        assert server.model().name and server.check("readiness") == "SERVING"
        busy.cancel()
        eventually(server.is_idle)
        assert server.choice().token_ids


def test_an_oversized_message_gets_no_hint(server):
    assert retry_hint(refusal(lambda: server.generate(text="x" * (4 << 20)))) is None
    almost = pb.GetModelRequest(model="x" * ((4 << 20) - 8))
    assert failure(lambda: server.stub.GetModel(almost))[0] == "NOT_FOUND"


@pytest.mark.parametrize("limit", [("--max-queue", 2), ("--max-queue-tokens", 10_000)])
def test_the_queue_for_tokenizing_is_bounded(limit):
    asked = pb.TokenizeRequest(text="The old man said. " * 10_000)
    with Server(BUNDLED, *limit) as server:
        calls = [server.ready().stub.Tokenize.future(asked, timeout=PATIENCE) for _ in range(48)]
        errors = [refusal(call.result) for call in calls if call.exception()]
        assert 0 < len(errors) < len(calls)
        assert all("tokenizing" in error.details() and retry_hint(error) for error in errors)
        assert server.stub.Tokenize(asked).token_ids


def test_priority_takes_a_slot_when_all_are_taken(server):
    with Server(BUNDLED, "--max-running", 2) as full:
        busy = full.ready().stub.GenerateStream(endless())
        next(busy)
        plain = full.stub.Generate.future(request())
        assert full.choice(priority=-1) == server.choice()
        assert not plain.done() and full.metric("num_preemptions_total") > 0
        busy.cancel()
        assert plain.result().choices[0] == server.choice()


@pytest.fixture(scope="module")
def narrow():
    """One request and one token at a time, so that each phase lasts."""
    with Server(BUNDLED, "--max-running", 1, "--max-batch-tokens", 1) as running:
        yield running.ready()


@pytest.mark.parametrize("phase", ["queued", "prefilling", "decoding", "preempted"])
@pytest.mark.parametrize("how", ["cancel", "deadline"])
def test_a_request_ends_in_any_phase(narrow, phase, how):
    name = f"{how}-{phase}"
    eventually(narrow.is_idle)
    computed = narrow.metric("computed_tokens_total")
    others = []

    def push_aside():
        others.append(narrow.stub.GenerateStream(endless(priority=-100)))
        next(others[0])

    if phase == "queued":
        push_aside()
    prompt = {"ids": [5] * (2000 if phase == "prefilling" else 4)}
    # Scoring makes the prefill last longer.
    asked = endless(tokens=prompt, prompt_logprobs=True, top_logprobs=20, request_id=name)
    timeout = PATIENCE if how == "cancel" else 0.1 if phase == "prefilling" else 1
    call = narrow.stub.Generate.future(asked, timeout=timeout)
    if phase == "queued":
        eventually(lambda: call.done() or narrow.metric("num_requests_waiting") > 200)
    else:
        needed = computed + (0 if phase == "prefilling" else 8)
        eventually(lambda: call.done() or narrow.metric("computed_tokens_total") > needed)
    if phase == "preempted":
        push_aside()
    if how == "cancel":
        call.cancel()
    else:
        assert failure(call.result)[0] == "DEADLINE_EXCEEDED"

    line = narrow.await_event("request", id=name)
    assert line["status"] in {"CANCELLED", "DEADLINE_EXCEEDED"}
    assert (line["completion_tokens"] > 0) == (phase in {"decoding", "preempted"})
    eventually(lambda: narrow.metric("num_requests_waiting") <= 127 * len(others))
    for other in others:
        other.cancel()
    eventually(narrow.is_idle)


def test_a_reader_that_stops_pauses_only_its_own_request():
    with Server(TINY, "--max-running", 8) as server:
        asked = huge(request_id="sleepy")
        stream = server.ready().stalling_stub().GenerateStream(asked)
        chunks = [next(stream)]
        eventually(lambda: server.metric("num_requests_paused") == 8 and server.is_idle())
        # One outbox of 1,024 tokens, and what the connection holds.
        assert server.metric("computed_tokens_total") < 2000

        whole = server.stub.Generate(asked)
        assert server.metric("num_requests_paused") == 8
        assert join([*chunks, *stream]) == whole
        assert server.metric("num_requests_paused") == 0


def test_a_reader_that_stays_away_is_dropped():
    with Server(TINY, "--slow-reader-timeout", 0.5, "--max-running", 8) as server:
        busy = server.ready().stalling_stub().GenerateStream(huge(request_id="gone"))
        next(busy)
        assert server.await_event("request", id="gone")["status"] == "ABORTED"
        code, message = failure(lambda: list(busy))
        assert code == "ABORTED" and "0.5 s" in message
        eventually(lambda: server.is_idle() and not server.metric("num_requests_paused"))

        # Time in the queue does not count against a reader.
        blocker = server.stub.Generate.future(endless())
        eventually(lambda: server.metric("num_requests_waiting"))
        queued = server.stub.GenerateStream(request())
        time.sleep(1)
        blocker.cancel()
        assert join(queued).choices[0] == server.choice()


def test_a_step_that_outlasts_the_stall_timeout_fails_liveness():
    with Server(BUNDLED, "--stall-timeout", 0.001, "--max-batch-tokens", 2048) as server:
        assert server.ready().get("/healthz")[0] == 200
        asked = request(tokens={"ids": [5] * 1900}, n=128, max_tokens=None, ignore_eos=True)
        call = server.stub.Generate.future(asked)
        eventually(lambda: "no step has ended" in server.get("/healthz")[1])
        eventually(lambda: server.check("liveness") == "NOT_SERVING")
        call.cancel()
        eventually(server.is_idle)
        eventually(lambda: server.get("/healthz")[0] == server.get("/readyz")[0] == 200)


def test_neither_idleness_nor_load_fails_liveness():
    with Server(TINY, "--stall-timeout", 1, "--max-running", 2, "--max-queue", 100) as server:

        def stays_alive():
            end = time.monotonic() + 1.2
            while time.monotonic() < end:
                assert server.get("/healthz")[0] == server.get("/readyz")[0] == 200
                time.sleep(0.05)

        server.ready().generate()
        stays_alive()
        call = server.stub.Generate.future(endless())
        stays_alive()
        assert not call.done()
        call.cancel()
