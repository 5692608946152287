"""Each command, and what it says when it cannot do its work."""

import json
import os
import pty
import re
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mock_hub
import pytest
from harness import (
    BUNDLED,
    FREE_PORTS,
    MODELS,
    ROOT,
    Server,
    assert_refused,
    environment,
    eventually,
    program,
    user,
    weft,
)

COMMANDS = ["run", "serve", "generate", "chat", "batch", "bench", "inspect", "pull"]
GREEDY = ["--temperature", 0, "--max-tokens", 16]
USAGE, FAILURE, UNAVAILABLE = 2, 1, 69


@pytest.fixture
def closed_port():
    """Ours, and refusing connections."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example_and_the_docs_have_each_flag(command):
    assert command in weft("--help").stdout
    result = weft(command, "--help")
    assert result.returncode == 0 and f"Examples:\n  weft {command} " in result.stdout
    docs = (ROOT / "docs/flags.md").read_text()
    for flag in re.findall(r"^  (--[\w-]+)", result.stdout, re.MULTILINE):
        assert re.search(f"`{flag}[ `]", docs), flag


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["frobnicate"], ["frobnicate"]),
        (["serve"], ["MODEL"]),
        (["serve", "m", "--nonsense"], ["--nonsense"]),
        (["serve", "m", "--threads"], ["--threads"]),
        (["serve", "m", "--threads", "0"], ["--threads", '"0"', "1024"]),
        (["serve", "m", "--grpc-port", "65536"], ["--grpc-port", "65536", "65535"]),
        (["serve", "m", "--max-context", "1e3"], ["--max-context", "1e3"]),
        (["serve", "m", "--gpu-memory-fraction", "nan"], ["--gpu-memory-fraction", "nan"]),
        (["serve", "m", "--device", "cuda:x"], ["--device", "cuda:x"]),
        (["serve", "m", "--quantize", "int3\n"], ["--quantize", "int3", "int8|int4"]),
        (["serve", "m", "--kv-cache-dtype", "int4"], ["--kv-cache-dtype", "bf16|int8"]),
        (["generate", "Hi", "--address", "127.0.0.1:0,"], ["--address"]),
        (["generate"], ["PROMPT"]),
        (["generate", "caf\udce9"], ["PROMPT", "UTF-8"]),
        (["generate", "Hi", "--seed", "-1"], ["--seed", "-1"]),
        (["bench", "--concurrency", "0"], ["--concurrency"]),
    ],
    ids=ascii,
)
def test_a_bad_flag(arguments, words):
    assert_refused(weft(*arguments), USAGE, *words)


def test_variables_stand_in_for_flags():
    assert_refused(weft("serve", "m", env={"WEFT_MAX_QUEUE": "lots"}), USAGE, "WEFT_MAX_QUEUE")
    assert_refused(weft("bench", env={"WEFT_JSON": "perhaps"}), USAGE, "WEFT_JSON", "perhaps")
    variables = {"WEFT_SERVED_NAME": "from-variable", "WEFT_MAX_CONTEXT": 64}
    with Server(BUNDLED, "--max-context", 32, env=variables) as server:
        model = server.ready().model()
    assert (model.name, model.context_limit) == ("from-variable", 32)


@pytest.mark.parametrize("flag", ["--grpc-port", "--http-port", "--admin-port"])
def test_a_port_in_use(server, flag):
    port = server.address.split(":")[1]
    result = weft("serve", BUNDLED, flag, port, env=FREE_PORTS)
    assert_refused(result, FAILURE, flag, port, "in use")


def test_a_model_that_cannot_be_served(tmp_path):
    def serve(*arguments):
        return weft("serve", *arguments, env=FREE_PORTS | {"CUDA_VISIBLE_DEVICES": ""})

    assert_refused(serve(tmp_path / "absent"), FAILURE, "absent")
    assert_refused(serve(tmp_path), FAILURE, "config.json")
    assert_refused(serve(BUNDLED, "--max-context", 4096), FAILURE, "--max-context", 4096, 2048)
    assert_refused(serve(BUNDLED, "--chat-template", tmp_path / "none"), FAILURE, "none")
    assert_refused(serve(BUNDLED, "--device", "cuda"), FAILURE, "--device cuda")
    broken = shutil.copytree(BUNDLED, tmp_path / "broken")
    os.truncate(broken / "model.safetensors", 100_000)
    assert_refused(serve(broken), FAILURE, "model.safetensors")
    assert_refused(weft("inspect", tmp_path), FAILURE, "config.json")


def test_device_auto_says_why_it_takes_the_cpu():
    with Server(BUNDLED, "--device", "auto", env={"CUDA_VISIBLE_DEVICES": ""}) as server:
        assert "cpu" in server.ready().model().device.lower()
        assert "not using a GPU" in server.log()


def test_generate(server):
    def generate(*arguments):
        return weft("generate", "--address", server.address, *GREEDY, *arguments).stdout

    text = server.choice(text="It was").text
    assert generate("It was") == text + "\n"
    assert generate("--stop", "zzz", "--stop", text[9:], "It was") == text[:9] + "\n"
    assert generate("--", "--It was") == server.choice(text="--It was").text + "\n"
    assert generate("--chat", "Hi") == server.choice(chat=user("Hi")).text + "\n"

    chat = {"messages": [{"role": "system", "content": "Be kind."}, *user("Hi")["messages"]]}
    assert generate("--system", "Be kind.", "Hi") == server.choice(chat=chat).text + "\n"

    sampling = {"seed": 9, "top_k": 30, "top_p": 0.9, "min_p": 0.02, "repetition_penalty": 1.3}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in sampling.items()]
    sampled = server.choice(text="It was", temperature=1.5, sampling=sampling)
    flags += ["--temperature=1.5", "--max-tokens=16", "--address", server.address]
    assert weft("generate", "It was", *flags).stdout == sampled.text + "\n"


def test_generate_with_several_prompts(server):
    prompts = ["It was", "[one, two]", "chat"]
    result = weft("generate", *prompts, *GREEDY, env={"WEFT_ADDRESS": server.address})
    choices = [server.choice(text=prompt) for prompt in prompts]
    replies = "".join(f"> {p}\n{c.text}\n\n" for p, c in zip(prompts, choices, strict=True))
    tokens = sum(len(choice.token_ids) for choice in choices)
    total = rf"3 requests, {tokens} tokens in [\d.]+ s: [\d.]+ tokens/s\n"
    assert re.fullmatch(re.escape(replies) + total, result.stdout)


def test_a_client_reports_the_servers_refusal(server):
    address = "--address", server.address
    assert_refused(weft("generate", "", *address), FAILURE, "text is empty")
    assert_refused(weft("bench", "--input-tokens", 2000, *address), FAILURE, 2128, 2048)
    result = weft("generate", "", "It was", *GREEDY, *address)
    assert result.returncode == FAILURE
    assert "prompt 1" in result.stderr and "> It was" in result.stdout


@pytest.mark.parametrize("command", [["generate", "Hi"], ["chat"], ["bench", "--wait", 0.3]])
def test_a_client_with_no_server(command, closed_port):
    result = weft(*command, "--address", f"127.0.0.1:{closed_port}")
    assert_refused(result, UNAVAILABLE, closed_port, "weft serve")


def test_generate_waits_for_readiness(hub):
    hub.open.clear()
    with Server(mock_hub.NAME, env=hub.env) as server, ThreadPoolExecutor() as pool:
        command = "generate", "It was", *GREEDY, "--address", server.address
        patient = pool.submit(weft, *command, "--wait", 100)
        assert_refused(weft(*command, "--wait", 0.3), UNAVAILABLE, "loading")
        hub.open.set()
        assert patient.result().stdout == server.choice(text="It was").text + "\n"


def test_chat_keeps_its_history_until_reset(server):
    lines = "Hello\n\nWho are you?\n/reset\nWho are you?\n/exit\nunheard\n"
    result = weft("chat", "--address", server.address, *GREEDY, stdin=lines)
    history = user("Hello")
    first = server.choice(chat=history).text
    history["messages"] += [
        {"role": "assistant", "content": first},
        {"role": "user", "content": "Who are you?"},
    ]
    server.await_event("request", id=server.generate().request_id)
    prompt_tokens = [line["prompt_tokens"] for line in server.events("request")[-5:-2]]
    replies = [
        server.generate(chat=chat) for chat in (user("Hello"), history, user("Who are you?"))
    ]
    assert result.stdout == "".join(reply.choices[0].text + "\n" for reply in replies)
    assert prompt_tokens == [reply.usage.prompt_tokens for reply in replies]


def test_chat_needs_a_template():
    with Server(MODELS / "gptj-f16") as server:
        result = weft("chat", "--address", server.ready().address)
    assert_refused(result, FAILURE, "--chat-template")


def test_bench(server):
    def bench(*flags, output=50):
        load = "--concurrency", 3, "--requests", 7, "--input-tokens", 20, "--output-tokens", output
        return weft("bench", "--address", server.address, *load, *flags).stdout

    eventually(server.is_idle)
    before = server.metric("generation_tokens_total")
    report = json.loads(bench("--warmup", 2, "--json"))
    assert server.metric("generation_tokens_total") - before == (7 + 2) * 50
    assert (report["requests"], report["prompt_tokens"], report["output_tokens"]) == (7, 140, 350)
    assert 350 / report["output_tokens_per_second"] == pytest.approx(report["seconds"], abs=1e-3)
    assert 140 / report["prompt_tokens_per_second"] == pytest.approx(report["seconds"], abs=1e-3)
    for latency in ("time_to_first_token", "inter_token_latency"):
        assert 0 < report[f"{latency}_p50_ms"] <= report[f"{latency}_p99_ms"]
        assert report[f"{latency}_p99_ms"] <= 1000 * report["seconds"] + 1

    again = json.loads(bench("--json", output=1))
    assert (again["inter_token_latency_p50_ms"], again["cached_tokens"]) == (None, 0)
    assert re.search(r"output throughput +[\d.]+ tokens/s \(350 tokens\)\n.*p99", bench())


def test_inspect():
    result = weft("inspect", MODELS / "gptj-gptq")
    assert result.returncode == 0
    assert re.search(r"^architecture +gptj", result.stdout, re.MULTILINE)
    assert "gptq" in result.stdout.lower()
    sizes = {
        weft("inspect", MODELS / "llama-bf16", "--quantize", q).stdout for q in ("none", "int4")
    }
    assert len(sizes) == 2


def test_inspect_names_what_serving_would_ignore_or_refuse(tmp_path):
    folder = shutil.copytree(BUNDLED, tmp_path / "model")
    assert "unusable" not in weft("inspect", folder).stdout
    tokenizer = folder / "tokenizer.json"
    tokenizer.write_text(tokenizer.read_text().replace('"BPE"', '"WordPiece"'))
    settings = '{"top_p": 0, "num_beams": 1, "no_repeat_ngram_size": 2, "suppress_tokens": [3]}'
    (folder / "generation_config.json").write_text(settings)
    result = weft("inspect", folder)
    assert re.search(r"^tokenizer +unusable: .*WordPiece", result.stdout, re.MULTILINE)
    ignored = re.findall(r"(\w+) is not supported, and is ignored", result.stderr)
    assert set(ignored) == {"no_repeat_ngram_size", "suppress_tokens"}


def test_inspect_downloads_no_weights(hub, tmp_path):
    assert "llama" in weft("inspect", mock_hub.NAME, env=hub.env).stdout
    assert list(tmp_path.rglob("config.json")) and not list(tmp_path.rglob("*.safetensors"))


def test_pull_prints_the_folder_and_reports_progress_in_lines(hub):
    result = weft("pull", mock_hub.NAME, env=hub.env)
    folder = Path(result.stdout.removesuffix("\n"))
    assert (folder / "config.json").read_text() == (BUNDLED / "config.json").read_text()
    assert "downloading" in result.stderr and "\r" not in result.stderr
    assert mock_hub.COMMIT in result.stderr
    assert_refused(weft("pull", "weft/absent", env=hub.env), FAILURE, "weft/absent")


def test_pull_draws_a_bar_on_a_terminal(hub):
    screen, terminal = pty.openpty()
    command = [program("weft"), "pull", mock_hub.NAME]
    subprocess.run(command, env=environment(hub.env), stderr=terminal, check=True)
    shown = b""
    while mock_hub.COMMIT.encode() not in shown:
        shown += os.read(screen, 1 << 16)
    os.close(terminal)
    os.close(screen)
    assert re.search(rb"\rdownloading \[=+\] 100%", shown)


def test_pull_with_the_hub_out_of_reach(tmp_path, closed_port):
    variables = {"HF_ENDPOINT": f"http://127.0.0.1:{closed_port}", "HF_HOME": tmp_path}
    result = weft("pull", mock_hub.NAME, env=variables)
    assert (result.returncode, result.stdout) == (UNAVAILABLE, "")
