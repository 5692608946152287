"""Constrained replies over gRPC, judged by a validator and by Python's own expressions."""

import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jsonschema
import pytest
from harness import BUNDLED, PATIENCE, ROOT, Server, eventually, failure, join, pb, request, resumed

PERSON = {
    "type": "object",
    "properties": {
        "favourite_colour": {"enum": ["red", "green"]},
        "years_of_service": {"type": "integer", "minimum": 0, "maximum": 60},
        "family_name": {"type": "string", "maxLength": 12},
    },
    "required": ["favourite_colour", "years_of_service", "family_name"],
    "additionalProperties": False,
}
FITS_PERSON = {"constraint": {"json_schema": json.dumps(PERSON)}, "max_tokens": 200}
SUMS = 'root ::= digit ("+" digit){1,3}\ndigit ::= [0-9]'


def sampled(seed, **fields):
    return {"temperature": 1, "sampling": {"seed": seed}, "logprobs": True} | fields


def test_every_reply_that_stops_fits_its_schema(server):
    lines = (ROOT / "tests/fixtures/schemas.jsonl").read_text().splitlines()
    stopped = 0
    for seed, line in enumerate(lines):
        schema = json.loads(line)["schema"]
        asked = sampled(seed, n=4, max_tokens=48, constraint={"json_schema": json.dumps(schema)})
        for choice in server.generate(**asked).choices:
            if choice.finish_reason == pb.FINISH_REASON_STOP:
                jsonschema.validate(json.loads(choice.text), schema)
                stopped += 1
    assert stopped > len(lines)


@pytest.mark.parametrize(
    ("constraint", "form"),
    [
        ({"regex": r"\d{3}-[a-f]{2}é"}, r"\d{3}-[a-f]{2}é"),
        ({"regex": "[a-z]{2,5}"}, "[a-z]{2,5}"),
        ({"choices": {"values": ["yes", "no", " a|b"]}}, r"yes|no| a\|b"),
        ({"grammar": SUMS}, r"\d(\+\d){1,3}"),
    ],
)
def test_a_reply_keeps_to_its_form(server, constraint, form):
    choices = server.generate(**sampled(1, n=8, constraint=constraint)).choices
    assert [choice.finish_reason for choice in choices] == [pb.FINISH_REASON_STOP] * 8
    assert all(re.fullmatch(form, choice.text) for choice in choices), choices


def test_load_and_forced_drafts_change_no_bit(server):
    asked = [sampled(seed, **(FITS_PERSON if seed % 3 else {})) for seed in range(12)]
    with Server(BUNDLED, "--max-draft-tokens", 0) as plain:
        alone = [plain.ready().choice(**fields) for fields in asked]
    with ThreadPoolExecutor(len(asked)) as pool:
        assert list(pool.map(lambda fields: server.choice(**fields), asked)) == alone

    before = server.metric("spec_decode_num_accepted_tokens_total")
    assert [server.choice(**fields) for fields in asked[1:3]] == alone[1:3]
    assert server.metric("spec_decode_num_accepted_tokens_total") > before


def test_a_stream_resumes_within_its_constraint(server):
    asked = request(**sampled(5, **FITS_PERSON))
    whole = join(server.stub.GenerateStream(asked)).choices[0]
    first = list(
        server.stub.GenerateStream(request(**sampled(5, **FITS_PERSON | {"max_tokens": 9})))
    )
    rest = resumed(asked, first)
    assert join(server.stub.GenerateStream(rest)).choices[0].token_ids == whole.token_ids[9:]

    rest.resume_token_ids[0] = server.choice(constraint={"regex": "x"}).token_ids[0]
    code, message = failure(lambda: server.stub.Generate(rest))
    assert (code, "resume_token_ids[0]" in message) == ("INVALID_ARGUMENT", True)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"constraint": {"json_schema": '{"uniqueItems": true}'}}, "#/uniqueItems"),
        ({"constraint": {"json_schema": "{"}}, "constraint.json_schema is not valid JSON"),
        ({"constraint": {"regex": "(a"}}, "constraint.regex has a ( that is never closed"),
        ({"constraint": {"grammar": "root ::= missing"}}, "constraint.grammar cannot be compiled"),
        ({"constraint": {"choices": {}}}, "constraint.choices is empty"),
        ({"constraint": {"choices": {"values": ["a"] * 2501}}}, "the limit is 2500"),
        (FITS_PERSON | {"stop": ["}"]}, "stop cannot be set"),
        (FITS_PERSON | {"ignore_eos": True}, "ignore_eos cannot be set"),
    ],
)
def test_a_bad_constraint_is_refused_by_its_cause(server, fields, words):
    code, message = failure(lambda: server.generate(**fields))
    assert (code, words in message) == ("INVALID_ARGUMENT", True), message


# One is slow to compile, and the other to fill a mask for.
SLOW_SCHEMA = {
    "properties": {
        f"o{i}": {"properties": {f"{'a' * 60}{j}": {} for j in range(500)}}
        | {"patternProperties": {"(a*)*(.{0,9}){0,50}b": {}}}
        for i in range(19)
    }
}
SLOW_REGEX = "((((((.{0,100}){0,100}){0,100}){0,100}){0,100}){0,100})!"


def slow_calls(server, count):
    forms = [{"json_schema": json.dumps(SLOW_SCHEMA)}, {"regex": SLOW_REGEX}]
    calls = [server.stub.Generate.future(request(constraint=form)) for form in forms * count]
    eventually(lambda: server.metric("num_requests_running") == count)
    return calls


def processor_seconds(server):
    fields = Path(f"/proc/{server.process.pid}/stat").read_text().split()
    return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


def test_slow_constraints_hold_up_no_other_request_and_end_with_their_clients():
    with Server(BUNDLED) as server:
        slow = slow_calls(server.ready(), 9)  # More of each than there are threads for it.
        assert server.choice(max_tokens=1).token_ids
        assert server.choice(constraint={"regex": "ab"}).text == "ab"
        assert all(call.cancel() for call in slow)
        eventually(lambda: server.metric("requests_total", status="CANCELLED") == len(slow))
        before = processor_seconds(server)
        server.terminate()
        os.waitid(os.P_PID, server.process.pid, os.WEXITED | os.WNOWAIT)
        assert processor_seconds(server) - before < 1


def test_slow_constraints_do_not_hold_a_server_that_must_stop():
    with Server(BUNDLED, "--drain-timeout", 0) as server:
        slow = slow_calls(server.ready(), 1)
        server.terminate()
        assert [failure(call.result)[0] for call in slow] == ["UNAVAILABLE"] * 2
        assert server.process.wait(PATIENCE) == 0


@pytest.mark.all
def test_a_mask_that_takes_too_long_fails_its_request(server):
    code, message = failure(lambda: server.generate(constraint={"regex": SLOW_REGEX}))
    assert (code, "took over 10 s of processor time" in message) == ("INVALID_ARGUMENT", True)


@pytest.mark.all
def test_the_cuda_back_end_keeps_to_a_constraint():
    flags = "--device", "cuda", "--max-batch-tokens", 32, "--max-running", 2, "--proof-tokens", 4
    with Server(BUNDLED, *flags, "--kv-cache-tokens", 256, binary="weft-gpusim") as simulated:
        choice = simulated.ready().choice(**sampled(1, constraint={"regex": "[0-9]{2}"}))
    assert re.fullmatch("[0-9]{2}", choice.text)
