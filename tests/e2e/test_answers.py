"""Over gRPC, each device gives the answers that transformers gives."""

import re
from pathlib import Path
from typing import NamedTuple

import pytest
from harness import BUNDLED, MODELS, ROOT, Server, expected, pb, weft

# The most that a logprob may differ from float32's, by the coarsest rounding on the way.
INT8_TOLERANCE = 0.15  # The inputs of a quantized layer on the CPU.
F16_TOLERANCE = 0.03  # Every activation on a GPU.
F16_CACHE_TOLERANCE = 0.005  # Only keys and values.

SMALL_GPU = ["--device", "cuda", "--max-batch-tokens", 32, "--max-running", 2, "--proof-tokens", 4]


class Subject(NamedTuple):
    server: Server
    answers: dict
    tolerance: float
    is_simulated: bool


def serve(folder, binary):
    """On the CPU with no flag at all: the defaults must be as accurate as this file demands."""
    flags = [*SMALL_GPU, "--dtype", "f16", "--kv-cache-tokens", 256]
    return Server(folder, *(flags if binary == "weft-gpusim" else []), binary=binary)


@pytest.fixture(
    scope="module",
    params=[
        "weft/llama-gptq",
        "weft/gptj-gptq",
        "weft/llama-bf16",
        "weft/gptj-f16",
        "weft-gpusim/llama-gptq",
        "weft-gpusim/gptj-gptq",
    ],
)
def subject(request):
    binary, name = request.param.split("/")
    is_simulated = binary == "weft-gpusim"
    on_cpu = INT8_TOLERANCE if name.endswith("gptq") else F16_CACHE_TOLERANCE
    with serve(MODELS / name, binary) as server:
        yield Subject(
            server.ready(),
            expected(MODELS / name),
            F16_TOLERANCE if is_simulated else on_cpu,
            is_simulated,
        )


def prompt_of(case):
    if "messages" in case:
        return {"chat": {"messages": case["messages"]}}
    return {"text": case["prompt"]}


def check_greedy(server, case, tokens, tolerance):
    """Compares the logprob of every token of transformers' reply, teacher-forced.

    Where two tokens all but tie, the server may take the other. It is then put back on the path.
    """
    wanted = case["token_ids"][:tokens]
    step = 0
    while step < len(wanted):
        prompt = {"ids": case["prompt_ids"] + wanted[:step]}
        choice = server.choice(
            tokens=prompt, max_tokens=len(wanted) - step, logprobs=True, top_logprobs=5
        )
        assert choice.logprobs
        for entry in choice.logprobs:
            token, logprob, margin = (
                case[key][step] for key in ("token_ids", "logprobs", "margins")
            )
            ours = {alternative.token_id: alternative.logprob for alternative in entry.top}
            assert ours[token] == pytest.approx(logprob, abs=tolerance), f"token {step}"
            step += 1
            if entry.token_id != token:
                assert margin < 2 * tolerance, f"token {step - 1} differs"
                break


def test_prompts_are_tokenized_as_by_transformers(subject):
    for case in subject.answers["greedy"]:
        reply = subject.server.stub.Tokenize(pb.TokenizeRequest(**prompt_of(case)))
        assert reply.token_ids == case["prompt_ids"]


def test_prompt_logprobs(subject):
    scored = subject.answers["scored"]
    ids = scored["token_ids"][: 20 if subject.is_simulated else None]
    reply = subject.server.generate(
        tokens={"ids": ids}, max_tokens=0, prompt_logprobs=True, top_logprobs=5
    )
    assert [entry.token_id for entry in reply.prompt_logprobs] == ids[1:]
    for position, entry in enumerate(reply.prompt_logprobs):
        got = [entry.logprob, *(alternative.logprob for alternative in entry.top)]
        wanted = [scored["logprobs"][position], *scored["top_logprobs"][position]]
        assert got == pytest.approx(wanted, abs=subject.tolerance), f"position {position}"


def test_greedy_logprobs(subject):
    for case in subject.answers["greedy"][: 1 if subject.is_simulated else None]:
        check_greedy(subject.server, case, 4 if subject.is_simulated else 32, subject.tolerance)


def test_greedy_text(server):
    """Up to the first near tie, if there is one, the reply must be the very same."""
    for case in expected(BUNDLED)["greedy"]:
        choice = server.choice(**prompt_of(case), max_tokens=32)
        pairs = enumerate(zip(choice.token_ids, case["token_ids"], strict=False))
        parting = next((step for step, (ours, theirs) in pairs if ours != theirs), None)
        if parting is None:
            assert choice.text == case["text"]
        else:
            assert case["margins"][parting] < 2 * INT8_TOLERANCE
            start = server.choice(**prompt_of(case), max_tokens=parting).text
            assert case["text"].startswith(start)


@pytest.mark.all
def test_the_real_model_gives_the_tokens_and_text_of_transformers(real_model):
    with Server(real_model) as server:
        for case in expected(ROOT / "tests/fixtures/real")["greedy"]:
            choice = server.ready().choice(**prompt_of(case), max_tokens=len(case["token_ids"]))
            assert choice.token_ids == case["token_ids"]
            assert choice.text == case["text"]


@pytest.mark.all
def test_the_real_model_in_the_simulator(real_model):
    cases = expected(ROOT / "tests/fixtures/real")["greedy"]
    case = min(cases, key=lambda case: len(case["prompt_ids"]))
    with serve(real_model, "weft-gpusim") as server:
        check_greedy(server.ready(), case, 3, F16_TOLERANCE)


@pytest.mark.all
@pytest.mark.parametrize("quantize", ["none", "int8", "int4"])
def test_peak_memory_is_bounded_by_the_weights_and_the_cache(real_model, quantize):
    flags = "--quantize", quantize, "--kv-cache-tokens", 1024, "--threads", 2
    with Server(real_model, *flags) as server:
        model = server.ready().model()
        # Fills the cache and a whole batch.
        load = "--concurrency", 16, "--requests", 16, "--input-tokens", 60, "--output-tokens", 4
        assert weft("bench", "--address", server.address, "--warmup", 0, *load).returncode == 0
        status = Path(f"/proc/{server.process.pid}/status").read_text()
    peak = int(re.search(r"VmHWM:\s+(\d+) kB", status)[1]) * 1024
    assert peak <= 1.25 * model.weight_bytes + model.kv_cache_bytes + 150e6
