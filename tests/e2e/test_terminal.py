"""weft run, and what the commands do for a person at a terminal."""

import json
import os
import re
import signal
import subprocess
from contextlib import contextmanager

import mock_hub
import pexpect
import pytest
from adapter_files import write_adapter
from agent_model import AGENT, GREETING
from collectors import http_collector
from harness import (
    BUNDLED,
    PATIENCE,
    ROOT,
    TINY,
    Server,
    assert_refused,
    environment,
    eventually,
    program,
    user,
    weft,
)

GREEDY = ["--temperature", 0, "--max-tokens", 16]
ON_CPU = {"WEFT_DEVICE": "cpu", "WEFT_THREADS": 1}
UP, LEFT, READY = "\x1b[A", "\x1b[D", "\n> "


@contextmanager
def terminal(*arguments):
    # The locale of a container, in which a line editor may drop what is not ASCII.
    env = environment(ON_CPU | {"TERM": "xterm", "LC_ALL": "C", "NO_COLOR": ""})
    words = list(map(str, arguments))
    with pexpect.spawn(str(program("weft")), words, PATIENCE, env=env, encoding="utf-8") as child:
        child.delaybeforesend = None
        yield child


def await_prompt(child):
    child.expect_exact(READY)
    eventually(lambda: not child.getecho())  # The editor shows its prompt, and then takes over.
    return child.before.replace("\r", "")


def say(child, keys):
    """Gives what the screen shows up to the next prompt."""
    child.send(keys + "\r")
    return await_prompt(child)


def test_run_answers_with_no_server(server, hub, tmp_path):
    def run(*arguments, stdin="", model=BUNDLED, env=ON_CPU):
        return weft("run", model, *GREEDY, *arguments, stdin=stdin, env=env).stdout

    answer = server.choice(chat=user("Hi")).text + "\n"
    assert run("Hi") == run("-", stdin="Hi\n") == run(stdin="Hi") == answer
    assert (
        run("Sum up", stdin="It was\n") == server.choice(chat=user("Sum up\n\nIt was")).text + "\n"
    )
    assert run("Hi", model=mock_hub.NAME, env=hub.env | ON_CPU) == answer
    assert run("--raw", "It was") == server.choice(text="It was").text + "\n"
    assert run("Hi", "--lora", f"tuned={write_adapter(tmp_path / 'tuned', 0)}") not in (answer, "")
    with Server(TINY) as plain:
        assert run("It was", model=TINY) == plain.ready().choice(text="It was").text + "\n"
    assert_refused(weft("run", BUNDLED, "Why", "not"), 2, "quotes")
    assert_refused(weft("run", "absent/model"), 1, "standard input is empty")


def test_run_does_not_hang_on_a_pipe_that_nobody_closes(server):
    command = list(
        map(str, [program("weft"), "run", BUNDLED, "Hi", *GREEDY, "--log-level=warning"])
    )
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, env=environment(ON_CPU), text=True, **pipes) as running:
        assert running.wait(PATIENCE) == 0
        assert running.stdout.read() == server.choice(chat=user("Hi")).text + "\n"
        (warning,) = running.stderr
    assert "standard input sent nothing" in warning


def test_generate_reads_standard_input(server):
    def generate(stdin):
        return weft("generate", "-", *GREEDY, "--address", server.address, stdin=stdin)

    expected = server.choice(text="It was\nlate").text + "\n"
    for text in ("It was\nlate", "It was\nlate\n", "\ufeffIt was\nlate\r\n"):
        assert generate(text).stdout == expected
    assert_refused(generate(""), 1, "standard input is empty")
    assert_refused(generate("a" * 4_000_001), 1, "standard input", 4000000)


def test_an_address_may_be_a_url_and_the_http_port_says_what_to_type(server):
    def generate(address):
        return weft("generate", "It was", *GREEDY, "--address", address)

    grpc, http = server.address, server.addresses["http"]
    for address in (f"http://{grpc}", f"grpc://{grpc}/", grpc.split(":")[1], f"ipv4:{grpc}"):
        assert generate(address).stdout == server.choice(text="It was").text + "\n"
    for address in (http, f"http://{http}/v1", f"{http}/v1", f"https://{http}"):
        assert_refused(generate(address), 1, "HTTP port", f"use --address {grpc}")
    assert "--address" in weft("bench", "--url", grpc).stderr


def test_a_proxy_that_answers_in_http_is_waited_for():
    with http_collector() as proxy:
        result = weft("generate", "Hi", "--address", proxy.port)
    assert_refused(result, 69, "answers in HTTP")


def test_help_and_the_version_have_their_usual_spellings():
    assert weft("help").stdout == weft("--help").stdout != ""
    assert weft("help", "run").stdout == weft("run", "--help").stdout
    assert weft("-V").stdout == weft("--version").stdout
    assert_refused(weft("run", "m", "-what is this"), 2, "Put -- before")


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("sreve m", "Did you mean serve?"),
        ("list", "The commands are run, serve"),
        ("--port 1 serve m", "must come before"),
        ("serve m --thread 2", "Did you mean --threads?"),
        ("serve m --max_context=2", "Did you mean --max-context?"),
        ("serve m --gpu-mem 0.5", "Did you mean --gpu-memory-fraction?"),
        ("serve m --max_model_len 9", "Use --max-context."),
        ("serve --model=m", "first argument"),
        ("serve -hf a/b", "OWNER/REPO:QUANT"),
        ("serve m -ngl 99", "Use --device."),
        ("run m --temp 1", "Use --temperature."),
        ("chat --max-context 9", "It belongs to weft run, weft serve, weft batch."),
        ("chat --max-model-len 9", "See weft chat --help."),
        ("serve m --threads 1 --threads 2", "--threads is given twice"),
        ("serve m --port 1 --http-port 2", "--http-port is given twice"),
        ("serve m --api-key secret --api-key secret2", "--api-key is given twice"),
        ("serve m --apikey=secret", "Did you mean --api-key?"),
    ],
)
def test_a_slip_gets_advice(line, advice):
    result = weft(*line.split())
    assert_refused(result, 2, advice)
    assert "secret" not in result.stderr


def test_the_table_of_other_servers_flags_is_true():
    usage = "".join(weft(command, "--help").stdout for command in ("run", "serve", "batch"))
    ours = set(re.findall(r"--[\w-]+", usage))
    rows = re.findall(r"^\| (`.*) \| (.*) \|$", (ROOT / "docs/moving.md").read_text(), re.MULTILINE)
    assert len(rows) > 40
    for theirs, advice in rows:
        assert set(re.findall(r"`(--[\w-]+)", advice)) <= ours
        for flag in re.findall(r"`(-[\w-]+)`", theirs):
            said = (weft(command, flag).stderr for command in ("serve", "run", "batch"))
            assert flag not in ours and any(advice.replace("`", "") in text for text in said), flag


def test_other_servers_words_are_taken():
    flags = "--port 0 --dtype bfloat16 --log-level INFO --threads 1 --threads 1"
    with Server(BUNDLED, *flags.split(), env={"WEFT_HTTP_PORT": "bad"}) as server:
        fingerprint = server.ready().model().fingerprint
    with Server(BUNDLED, "--dtype", "bf16") as server:
        assert server.ready().model().fingerprint == fingerprint


def test_a_chat_has_editing_history_and_help(server):
    def answer(text):
        return server.choice(chat=user(text)).text

    with terminal("chat", "--address", server.address, *GREEDY) as child:
        await_prompt(child)
        assert answer("Café now") in say(child, f"Café nw{LEFT}o")
        assert "/reset" in say(child, "/help")
        assert "no command /rest" in say(child, "/rest")
        say(child, "/reset")
        assert answer("Café now") in say(child, UP * 4)
        say(child, "/reset")
        child.send("never sent")
        child.expect_exact("sent")
        child.sendintr()
        await_prompt(child)
        assert answer("Where is\nthe garden?") in say(child, '"""Where is\rthe garden?"""')
        say(child, "/reset")
        pasted = "\x1b[200~Where\tis\r\nthe\rgarden?\x1b[201~"
        assert answer("Say: Where\tis\nthe\ngarden?") in say(child, f"Say: {pasted}")
        child.sendeof()
        assert child.wait() == 0


def test_a_chat_that_is_killed_restores_the_terminal_and_dies_alone(server):
    chat = f"echo $$; exec {program('weft')} chat --address {server.address}"
    script = f"sh -c '{chat}'; echo ended with $?; read line"
    with pexpect.spawn("sh", ["-c", script], PATIENCE, env=environment({}), encoding="utf-8") as sh:
        await_prompt(sh)
        os.kill(int(sh.before.split()[0]), signal.SIGTERM)
        sh.expect_exact("ended with 143")
        assert sh.getecho()


def test_ctrl_c_stops_the_reply_and_not_the_chat():
    with Server(BUNDLED) as server, terminal("chat", "--address", server.ready().address) as child:
        await_prompt(child)
        server.process.send_signal(signal.SIGSTOP)
        child.send("Hello\r")
        # Ctrl-C is caught from the moment that the terminal echoes again and the request is made.
        eventually(lambda: child.getecho() and catches_interrupts(child.pid))
        child.sendintr()
        assert "(stopped)" in await_prompt(child)
        server.process.send_signal(signal.SIGCONT)
        assert "/reset" in say(child, "/help")
        eventually(server.is_idle)


def catches_interrupts(pid):
    with open(f"/proc/{pid}/status") as status:
        (mask,) = re.findall(r"SigCgt:\s*(\w+)", status.read())
    # The editor also catches a change of the window's size.
    return [int(mask, 16) >> (s - 1) & 1 for s in (signal.SIGINT, signal.SIGWINCH)] == [1, 0]


def test_run_chats_shows_its_loading_and_sets_reasoning_apart():
    with terminal("run", AGENT, "--temperature", 0) as child:
        assert re.search(r"loading \[=+\] 100%", await_prompt(child))
        shown = say(child, "Hi")
        assert re.search(rf"\x1b\[2mReasoning:\n.+\x1b\[0m\n\n{GREETING}\n", shown, re.DOTALL)
        child.send("/exit\r")
        assert child.wait() == 0


def test_a_full_context_says_what_to_do():
    with terminal("run", BUNDLED, "--max-context", 32, "--temperature", 0) as child:
        await_prompt(child)
        assert "32 tokens is full; type /reset" in say(child, "word " * 40)
        assert "32 tokens is full; type /reset" in say(child, "Hi") + say(child, "Hi")
        say(child, "/reset")
        assert "weft:" not in say(child, "Hi").splitlines()[1]


def test_a_terminal_gets_no_control_character_from_the_model():
    # Sampled at random, the tokens for single bytes soon give one.
    arguments = "run", TINY, "Hi", "--temperature", 100, "--seed", 1, "--max-tokens", 500
    piped = weft(*arguments, env=ON_CPU).stdout
    controls = set(re.findall("[\x01-\x08\x0e-\x1a]", piped))
    with terminal(*arguments) as child:
        shown = child.read()
        assert child.wait() == 0
    assert controls and all(c not in shown and f"\\x{ord(c):02x}" in shown for c in controls)


@pytest.mark.parametrize("port", ["grpc", "http"])
def test_ctrl_c_in_bench_prints_what_it_has(server, port):
    target = "--address" if port == "grpc" else "--url", server.addresses[port]
    before = server.metric("request_success_total")
    load = "--requests=1000000", "--concurrency=2", "--input-tokens=4", "--output-tokens=4"
    command = [program("weft"), "bench", *target, *load, "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=environment({}), text=True, **pipes) as bench:
        eventually(lambda: server.metric("request_success_total") > before + 10)
        bench.send_signal(signal.SIGINT)
        printed, said = bench.communicate(timeout=PATIENCE)
    report = json.loads(printed)
    assert bench.returncode == 130 and report["output_tokens"] == 4 * report["requests"] > 0
    assert f"stopped after {report['requests']} of 1000000" in said


def test_bench_and_batch_draw_a_bar(server, tmp_path):
    with terminal("bench", "--address", server.address, "--output-tokens=2") as child:
        assert re.search(r"measuring \[=+\] 100%  4 of 4 requests", child.read())
    line = {"url": "/v1/completions", "body": {"prompt": "It was"}}
    requests = tmp_path / "requests"
    requests.write_text("\n".join(json.dumps(line | {"custom_id": name}) for name in "ab"))
    with terminal("batch", BUNDLED, "--input", requests, "--output", tmp_path / "out") as child:
        assert re.search(r"answering \[=+\] 100%  2 of 2, 0 failed", child.read())
