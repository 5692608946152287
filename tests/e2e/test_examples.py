"""The programs in examples/, and the Python in the docs."""

import json
import re
import runpy
import shutil
import subprocess
import sys

import grpc
import pytest
from harness import (
    BUILD,
    BUNDLED,
    PATIENCE,
    ROOT,
    Server,
    endless,
    environment,
    eventually,
    pb_grpc,
    request,
    user,
)

EXAMPLES = ROOT / "examples"
QUESTION = "Why is the sky blue?"


def run(*command):
    return subprocess.check_output(command, text=True, env=environment(None), timeout=PATIENCE)


@pytest.fixture(scope="module")
def answer(server):
    return server.choice(chat=user(QUESTION), max_tokens=256).text


def test_python(server, answer):
    assert run(sys.executable, EXAMPLES / "stream.py", QUESTION, server.address) == answer + "\n"


def test_python_resumes(server, monkeypatch):
    monkeypatch.setenv("no_grpc_proxy", "127.0.0.1")
    stream = runpy.run_path(EXAMPLES / "stream.py")["stream"]
    settings = {"temperature": 1, "max_tokens": 2000, "ignore_eos": True}
    asked = request(**settings)
    with Server(BUNDLED, exit_code=-9) as doomed:
        pieces = stream(asked, [doomed.ready().address, server.address])
        text = next(pieces)
        doomed.process.kill()
        text += "".join(pieces)
        assert not doomed.events("request"), "it finished before it was killed"
    assert text == server.choice(**settings, sampling={"seed": asked.sampling.seed}).text


@pytest.mark.all
def test_cpp(server, answer):
    assert run(BUILD / "stream_example", QUESTION, server.address) == answer + "\n"


@pytest.mark.all
@pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not on the PATH")
def test_grpcurl(server, answer):
    output = run(EXAMPLES / "stream.sh", server.address)
    chunks = json.loads("[" + output.replace("}\n{", "},{") + "]")
    assert "".join(chunk["choices"][0].get("text", "") for chunk in chunks) == answer


def test_the_service_config_spreads_calls_and_retries_a_refusal():
    options = [("grpc.service_config", (EXAMPLES / "service-config.json").read_text())]
    options += [("grpc.enable_http_proxy", 0)]
    flags = "--max-running", 1, "--max-queue", 9
    with Server(BUNDLED, *flags) as full, Server(BUNDLED, *flags) as free:
        target = f"ipv4:{full.ready().address},{free.ready().address}"
        with grpc.insecure_channel(target, options) as channel:
            stub = pb_grpc.InferenceServiceStub(channel)

            def both_have_had(refusals):
                assert stub.Generate(request(), timeout=PATIENCE).choices
                return free.events("request") and full.events("request", **refusals)

            eventually(lambda: both_have_had({}))
            busy = full.stub.GenerateStream(endless())
            next(busy)
            eventually(lambda: both_have_had({"status": "RESOURCE_EXHAUSTED"}))
            busy.cancel()


@pytest.mark.parametrize("page", ["openai.md", "kserve.md"])
def test_the_python_in_the_docs(server, page, capsys, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    code = code.replace("127.0.0.1:8000", server.addresses["http"])
    exec(code.replace("127.0.0.1:50051", server.address), {})
    prompt = {"chat": user(QUESTION)} if page == "openai.md" else {"text": "Once upon a time"}
    assert capsys.readouterr().out == server.choice(**prompt, max_tokens=64).text
