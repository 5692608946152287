"""weft batch."""

import json
import random
import signal
import subprocess
from functools import partial

import pytest
from adapter_files import write_adapter
from clients import post
from harness import (
    BUNDLED,
    PATIENCE,
    assert_refused,
    environment,
    eventually,
    program,
    user,
    weft,
)
from openai.types import Completion
from openai.types.chat import ChatCompletion

SETTINGS = {"WEFT_DEVICE": "cpu", "WEFT_THREADS": 1}


def line(name, url="/v1/completions", **body):
    body = body or {"prompt": f"Chapter {name}", "max_tokens": 40}
    return json.dumps({"custom_id": str(name), "method": "POST", "url": url, "body": body})


class Files:
    def __init__(self, folder):
        self.input, self.output = folder / "in.jsonl", folder / "out.jsonl"
        self.command = ["batch", BUNDLED, "--input", self.input, "--output", self.output]

    def write(self, lines):
        self.input.write_text("".join(f"{text}\n" for text in lines))

    def attempt(self, *flags):
        return weft(*self.command, *flags, env=SETTINGS)

    def start(self, *prefix):
        words = [*prefix, program("weft"), *self.command, "--max-running=2"]
        return subprocess.Popen(words, env=environment(SETTINGS), stderr=subprocess.PIPE, text=True)

    def results(self):
        return [json.loads(text) for text in self.output.read_text().splitlines()]

    def run(self, *flags):
        ran = self.attempt(*flags)
        assert (ran.returncode, ran.stdout) == (0, ""), ran.stderr
        self.log = ran.stderr
        return self.results()

    def assert_refuses(self, flags, *words):
        before = self.output.read_bytes()
        ran = self.attempt(*flags)
        assert ran.returncode == 1 and all(word in ran.stderr.splitlines()[-1] for word in words)
        assert self.output.read_bytes() == before


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path)


def replies(results):
    """Sorted, and with any that comes twice."""
    return sorted((one["custom_id"], str(one["response"]["body"]["choices"])) for one in results)


def test_each_route_answers_as_the_server_does(files, server):
    chat = user("Hi") | {"max_tokens": 8}
    bodies = {
        "/v1/completions": {"prompt": "It was", "n": 2, "logprobs": 1, "seed": 5},
        "/v1/chat/completions": chat | {"logprobs": True},
        "/v1/responses": {"input": "Hi", "max_output_tokens": 8},
        "/v1/messages": chat,
    }
    files.write(line(url, url, **body) for url, body in bodies.items())
    answers = {}
    for result in files.run():
        assert result["error"] is None and result["response"]["status_code"] == 200
        url, answer = result["custom_id"], result["response"]["body"]
        served = post(server, bodies[url] | {"seed": answer["seed"]}, url)[1]
        if "output" in answer:
            assert answer["output"][0]["content"] == served["output"][0]["content"]
        for field in ("choices", "content", "system_fingerprint"):
            assert answer.get(field) == served.get(field)
        answers[url] = answer
    assert answers.keys() == bodies.keys()
    assert Completion.model_validate(answers["/v1/completions"]).seed == 5
    ChatCompletion.model_validate(answers["/v1/chat/completions"])
    assert "done=4 total=4 failed=0" in files.log


def test_a_bad_line_gets_an_error_with_its_number(files):
    bad = {
        "{oops": "JSON",
        "[1]": "object",
        json.dumps({"url": "/v1/completions", "body": {}}): "custom_id is required",
        line("url", "/v1/load_lora_adapter"): "url must be one of",
        line("get").replace("POST", "GET"): "method",
        line("stream", prompt="a", stream=True): "stream",
        line("first", prompt="another"): "line 1",
        line("first"): "line 1",
        line("hot", prompt="a", temperature=-1): "temperature",
        line("who", prompt="a", model="absent"): "absent",
        line("long", prompt="a" * 2**24): "limit",
        line("bytes").replace("Chapter", "\udcff"): "UTF-8",
    }
    lines = [line("first"), "", *bad, line("last")]
    files.input.write_text("\n".join(lines), errors="surrogateescape")
    results = files.run()
    assert {one["custom_id"] for one in results if not one["error"]} == {"first", "last"}
    errors = {one["error"]["line"]: one["error"]["message"] for one in results if one["error"]}
    assert len(results) == len(bad) + 2
    for number, word in enumerate(bad.values(), 3):
        assert errors[number].startswith(f"line {number}: ") and word in errors[number]
    assert sorted(map(str, files.run())) == sorted(map(str, results))

    files.write([line("first"), line("hot"), line("last")])
    *earlier, mended = files.run()
    assert earlier == [one for one in results if not one["error"]]
    assert (mended["custom_id"], mended["error"]) == ("hot", None)


def test_a_request_that_failed_is_tried_again(files, tmp_path):
    files.write([line(0), line(1, prompt="a", model="gpt", max_tokens=2), line(2)])
    stored = tmp_path / "stored.jsonl"
    stored.touch(0o640)
    files.output.symlink_to(stored)
    answered = [one for one in files.run() if not one["error"]]
    *earlier, again = files.run("--served-name=gpt")
    assert len(answered) == 2 and earlier == answered
    assert (again["custom_id"], again["error"]) == ("1", None)
    assert files.output.is_symlink() and stored.stat().st_mode & 0o777 == 0o640
    assert set(tmp_path.iterdir()) == {files.input, files.output, stored}


def test_a_custom_id_stays_with_the_line_that_was_answered(files):
    files.write([line("a")])
    (answered,) = files.run()
    files.write([line("a", prompt="another"), line("a")])
    kept, refused = files.run()
    assert kept == answered
    assert refused["error"]["message"] == "line 1: custom_id is that of line 2"


def test_a_bom_crlf_and_blank_lines_change_nothing(files):
    files.write(map(line, range(4)))
    clean = files.run()
    files.input.write_text("\r\n \r\n".join(map(line, range(4))), encoding="utf-8-sig")
    assert files.run() == clean
    assert replies(files.run("--overwrite")) == replies(clean)
    files.input.write_text(line(0), encoding="utf-16")
    files.assert_refuses([], "UTF-16")


def test_a_killed_run_goes_on_to_the_same_replies(files):
    files.write(map(line, range(120)))
    whole = files.run()
    assert len({text for _, text in replies(whole)}) == 120
    files.output.write_text("")
    kept = b""
    for _ in range(3):
        with files.start() as running:
            eventually(lambda: files.output.stat().st_size > len(kept) + 2000)  # noqa: B023
            running.kill()
        assert running.returncode == -signal.SIGKILL
        written = files.output.read_bytes()
        assert written.startswith(kept)
        kept = written[: written.rindex(b"\n") + 1]
    # As if the last kill had come in the middle of a write.
    # A loss of power may leave zeros instead.
    for tail in (kept[:70], kept[:5] + bytes(4096)):
        files.output.write_bytes(kept + tail)
        assert replies(files.run()) == replies(whole)
        assert files.output.read_bytes().startswith(kept)


def test_a_full_disk_leaves_whole_results(files):
    files.write(map(line, range(30)))
    with files.start("prlimit", "--fsize=5000") as running:
        assert "results are safe" in running.communicate(timeout=PATIENCE)[1]
    assert running.returncode == 1
    saved = files.results()
    results = files.run()
    assert 0 < len(saved) < 30 and results[: len(saved)] == saved
    assert replies(results) == replies(files.run("--overwrite"))


def test_results_are_never_mixed_or_overwritten_unasked(files, tmp_path):
    files.write(map(line, range(2)))
    first = files.run()
    files.write(map(line, range(3)))
    adapter = f"--lora=tuned={write_adapter(tmp_path / 'tuned', 0)}"
    for flag in ("--kv-cache-dtype=int8", adapter, "--seed=1"):
        files.assert_refuses([flag], "was begun with", first[0]["run"]["fingerprint"])
    context = first[0]["run"]["context_limit"]
    files.assert_refuses(["--kv-cache-tokens=64"], "of 64 tokens", f"--kv-cache-tokens {context},")
    files.assert_refuses(["--overwrite", "--max-context=99999"], "--max-context")
    files.write(map(line, range(1, 3)))
    files.assert_refuses([], "does not have", "--overwrite")
    for foreign in ("my notes", '{"id":"batch_req_1","custom_id":"1"}', line(1) + "\n"):
        files.output.write_text(foreign)
        files.assert_refuses([], "line 1 is not a result", "--overwrite")
    files.write(map(line, range(2)))
    assert not set(replies(files.run("--overwrite", "--seed=1"))) & set(replies(first))

    batch = partial(weft, "batch", BUNDLED, "--input", files.input, "--overwrite", "--output")
    assert_refused(batch(files.input), 1, "same file")
    assert_refused(batch(tmp_path), 1, tmp_path)


def test_two_runs_do_not_share_an_output(files):
    files.write(map(line, range(2000)))
    with files.start() as running:
        eventually(lambda: files.output.exists() and files.output.stat().st_size)
        running.send_signal(signal.SIGSTOP)
        files.assert_refuses(["--overwrite"], "another run")
        running.kill()


def test_a_shared_prefix_is_computed_once_however_the_lines_are_ordered(files):
    choose = random.Random(0)

    def tokens(count):
        return [choose.randrange(3, 2000) for _ in range(count)]

    start = tokens(32)
    documents = [start + tokens(64) for _ in range(12)]
    prompts = [document + tokens(3) for document in documents for _ in range(5)]
    choose.shuffle(prompts)
    files.write(line(i, prompt=prompt, max_tokens=1) for i, prompt in enumerate(prompts))
    # The cache holds only three of the documents.
    results = files.run("--kv-cache-tokens=320", "--max-running=2")
    usages = [one["response"]["body"]["usage"] for one in results]
    computed = sum(u["prompt_tokens"] - u["prompt_tokens_details"]["cached_tokens"] for u in usages)
    assert computed == 32 + 12 * 64 + 60 * 3


def test_a_line_may_name_an_adapter(files, tmp_path):
    body = {"prompt": "It was", "temperature": 0}
    files.write([line("base", **body), line("tuned", model="tuned", **body)])
    (_, base), (_, tuned) = replies(files.run("--lora", f"tuned={write_adapter(tmp_path, 0)}"))
    assert base != tuned
